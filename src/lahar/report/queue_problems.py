"""Finds the settings of queues that cannot work as they are written, for `queues`, `preflight` and the status page."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from lahar.cluster import Cluster, Queue
from lahar.configurable.spelling import nearest
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.job_priorities import job_priorities_in
from lahar.objects.quantity import IN_GROUP, MODEL_PREFIX, describe_amount
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import NODE_GROUP_LIMITS_ANNOTATION, ROOT_QUEUE
from lahar.report.gpu_models import model_of
from lahar.report.text import abridged
from lahar.scheduler import Scheduler


class QueueProblem(NamedTuple):
    """One setting of a queue that cannot work."""

    queue: str
    problem: str


def queue_problems(cluster: Cluster, scheduler: Scheduler) -> list[QueueProblem]:
    """Returns the problems in order of queue. The scheduler must have run a cycle or a survey on the cluster."""
    return sorted(_Checks(cluster, scheduler).run(), key=lambda each: each.queue)


class _Checks:
    """Compares the queues with each other, with the nodes and with the plugins."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._queues = [queue for _, queue in sorted(cluster.queues.items()) if queue.exists]
        self._children: defaultdict[Queue | None, list[Queue]] = defaultdict(list)
        for queue in self._queues:
            # Queues whose parents form a loop are left out, as their plugin warns of that.
            if not queue.ancestors or queue.ancestors[-1].parent_name in (None, ROOT_QUEUE):
                self._children[queue.ancestors[0] if queue.ancestors else None].append(queue)
        self._rules = {rule.name: rule for rule in cluster.label_charges.rules}
        """The plugins keep count of these models, and of these resources in node groups."""
        self._nodes = [node.facts for node in cluster.nodes.ordered if node.facts]
        # A node that is cordoned for a while adds nothing to the total, but it shows that a name is spelt rightly.
        listed = {name for room in {node.allocatable for node in self._nodes} for name in room if room[name]}
        classes = {
            CLASS_PREFIX + name for name, each in cluster.devices.usage.inventory.classes.items() if each.bits.any()
        }
        models = filter(None, (model_of(node, cluster.label_charges.model_label) for node in cluster.nodes.ordered))
        self._known = {*listed, *classes, *models, *(name for name in cluster.nodes.total if IN_GROUP not in name)}
        # Many queues name the same few things.
        self._absence, self._absence_in_group = cache(self._why_absent), cache(self._why_absent_in_group)

    def run(self) -> Iterator[QueueProblem]:
        for queue in self._queues:
            for check in (self._of_names, self._of_plugins, self._of_children, self._of_node_groups):
                yield from (QueueProblem(queue.name, problem) for problem in check(queue))
        yield from self._of_all_guarantees()
        try:
            job_priorities_in(root.annotations if (root := self._cluster.queues.get(ROOT_QUEUE)) else {})
        except ValueError as error:
            yield QueueProblem(ROOT_QUEUE, f"{error}, so each job has the priority that it asks for")

    def _of_names(self, queue: Queue) -> Iterator[str]:
        """Leaves out the root, whose amounts Volcano writes and nobody can change."""
        if not self._nodes:
            return
        if queue.name != ROOT_QUEUE:
            for name in _stated(queue):
                if name not in self._known:
                    yield f"it has a quota for {name}, but {self._absence(name)}"
        for name in sorted(queue.max_per_user.keys() - self._known):
            yield f"it limits each user's {name}, but {self._absence(name)}"

    def _why_absent(self, name: str) -> str:
        if name.startswith(MODEL_PREFIX):
            models = [each for each in self._known if each.startswith(MODEL_PREFIX)]
            label = self._cluster.label_charges.model_label
            if not models:
                return f"no node has the label {label}"
            return f"no node has that model in its label {label}{_nearest(name, models)}"
        if CLASS_PREFIX in name:
            return f"no node has such devices{_nearest(name, [each for each in self._known if CLASS_PREFIX in each])}"
        return f"no node has that resource{_nearest(name, self._known)}"

    def _of_plugins(self, queue: Queue) -> Iterator[str]:
        warning = self._scheduler.inspect(self._cluster).policy.queue_warning(queue)
        resource = getattr(warning, "resource", None)
        if warning and (resource is None or resource in self._known or not self._nodes):
            yield str(warning)
        models = [name for name in _stated(queue) if name.startswith(MODEL_PREFIX)]
        if unkept := [name for name in models if name not in self._rules]:
            yield f"no plugin keeps its quota for {abridged(unkept)}: add `capacity` or `proportion`"
        elif share := self._scheduler.share_of(queue):
            # A guarantee must be repeated in `deserved`, so only what goes beyond it was meant as a share.
            meant = [name for name in models if queue.deserved[name] > queue.guarantee[name]]
            if unshared := [name for name in meant if name not in share.deserved]:
                yield f"it deserves {abridged(unshared)}, but only the `capacity` plugin gives shares by model"

    def _of_children(self, queue: Queue) -> Iterator[str]:
        for name, amount in sum((child.deserved for child in self._children.get(queue, ())), NOTHING).scarce_first():
            stated, verb = (queue.deserved, "deserves") if name in queue.deserved else (queue.capability, "may hold")
            if name in stated and amount > stated[name]:
                theirs, own = describe_amount(name, amount), describe_amount(name, stated[name])
                yield f"its children deserve {theirs} {name} together, but it {verb} only {own}"

    def _of_node_groups(self, queue: Queue) -> Iterator[str]:
        limits = queue.node_group_limits
        if isinstance(limits, str):
            yield f"its {NODE_GROUP_LIMITS_ANNOTATION} cannot be read, so `nodegroup` starts none of its jobs: {limits}"
        elif limits.keys() - self._rules.keys():
            yield f"no plugin keeps its {NODE_GROUP_LIMITS_ANNOTATION}: add `nodegroup`"
        elif self._nodes:
            yield from dict.fromkeys(filter(None, map(self._absence_in_group, limits)))

    def _why_absent_in_group(self, name: str) -> str | None:
        label, group, resource, _ = self._rules[name]
        rooms = {node.allocatable for node in self._nodes if node.labels.get(label) == group}
        if not rooms:
            groups = {node.labels[label] for node in self._nodes if label in node.labels}
            return f"it has a limit in node group {group}, but no node is in that group{_nearest(group, groups)}"
        listed = {each for room in rooms for each in room if room[each]}
        if resource is None or resource in listed:
            return None
        limit = f"it has a limit on {resource} in node group {group}"
        return f"{limit}, but no node there lists that resource{_nearest(resource, listed)}"

    def _of_all_guarantees(self) -> Iterator[QueueProblem]:
        """Blames the queue with the largest guarantee. One that is too large by itself has been reported already."""
        total = self._cluster.nodes.total
        if any((share := self._scheduler.share_of(queue)) and share.is_of_branch for queue in self._queues):
            tops = [
                each
                for top in self._children[None]
                for each in (self._children[top] if top.name == ROOT_QUEUE else [top])
            ]
            guarantees = {queue.name: self._of_branch(queue) for queue in tops}
        else:
            guarantees = {queue.name: self._possible(queue.guarantee) for queue in self._queues}
        for name, amount in sum(guarantees.values(), NOTHING).scarce_first():
            if amount > total[name]:
                first, *others = sorted(
                    (queue for queue in guarantees if guarantees[queue][name]),
                    key=lambda queue: -guarantees[queue][name],
                )
                who = f"it and {abridged(others)} are" if others else "the queues below it are"
                together, there = describe_amount(name, amount), describe_amount(name, total[name])
                yield QueueProblem(first, f"{who} guaranteed {together} {name} together, but there are only {there}")

    def _of_branch(self, queue: Queue) -> Resources:
        below = sum(map(self._of_branch, self._children.get(queue, ())), NOTHING)
        return below.at_least(self._possible(queue.guarantee))

    def _possible(self, guarantee: Resources) -> Resources:
        return Resources((name, n) for name, n in guarantee.items() if n <= self._cluster.nodes.total[name])


def _stated(queue: Queue) -> list[str]:
    return sorted({*queue.capability, *queue.deserved, *queue.guarantee})


def _nearest(name: str, known: Collection[str]) -> str:
    return f"; the nearest is {nearest(name, sorted(known))}" if known else ""
