"""`task-topology`: within a job, roles that attract each other share nodes, and those that repel keep apart.

The job's pods are sorted into buckets, each of which is a set of pods that would best share a node.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import permutations
from typing import Annotated

import numpy as np

from lahar.plugin import CPU, MEMORY, Depends, Job, Key, Nodes, Plugin, Pod, Scorer, Scores, Shape, SortKey, State
from lahar.plugins.common.weights import SignedWeight

_AFFINITY_KEY = "volcano.sh/task-topology-affinity"
_ANTI_AFFINITY_KEY = "volcano.sh/task-topology-anti-affinity"
_ORDER_KEY = "volcano.sh/task-topology-task-order"
ANNOTATIONS = (_AFFINITY_KEY, _ANTI_AFFINITY_KEY, _ORDER_KEY)
_TERMINATING = (State.RELEASING, State.LINGERING)
_SIZE_OF = {CPU: 1.0, MEMORY: 2.0**-20}
"""A thousandth of a core counts as much as a MiB, and as a thousandth of anything else."""


class TaskTopology(Plugin):
    """Puts a job's roles on the same nodes or on different ones, as its annotations ask."""

    name = "task-topology"
    depends = Depends.CLUSTER
    skips_checks = True
    weight: Annotated[SignedWeight, Key("task-topology.weight")] = 1
    """A node that can hold all of the largest set of pods that belong together scores 100 times this."""

    def pod_order(self, pod: Pod) -> SortKey:
        layout = _layout(pod.job)
        return (0, *layout.place[pod]) if layout and pod in layout.place else (1,)

    def trait(self, pod: Pod) -> tuple[Job, str] | None:
        """The bucket is left out, since equal pods are placed in their order and so the next one's bucket is known."""
        layout = _layout(pod.job)
        return (pod.job, pod.role) if pod.job and layout and pod in layout.place else None

    def scorers(self) -> list[Scorer]:
        return [Scorer(self._score, Depends.CLUSTER, self.weight, lambda shape, _: shape.trait(self))]

    def _score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        job, role = shape.trait(self) or (None, "")
        if not ((layout := _layout(job)) and (pod := layout.next_pod(role, shape))):
            return None
        members = layout.bucket_of[pod].pods
        others = [each for each in members if each.state is State.PENDING and each is not pod]
        raw = nodes.count(members) - nodes.count(layout.repelling(role)) + _how_many_fit([pod, *others], nodes)
        return raw * (100 / layout.largest)


def _how_many_fit(pods: list[Pod], nodes: Nodes) -> Scores:
    """Counts for each node how many of the pods fit there, if they are taken in order."""
    fitting = np.full(len(nodes), float(len(pods)))
    for resource in {name for shape in {pod.shape for pod in pods} for name in shape.request}:
        sums = np.cumsum([pod.shape.request[resource] for pod in pods], dtype=np.float64)
        fitting = np.minimum(fitting, sums.searchsorted(nodes.free(resource).clip(0), side="right"))
    return fitting


def _has_rules(job: Job) -> bool:
    return _AFFINITY_KEY in job.annotations or _ANTI_AFFINITY_KEY in job.annotations


@dataclass(eq=False)
class Bucket:
    """Some of a job's pods that would best share a node."""

    pods: list[Pod] = field(default_factory=list)
    roles: Counter[str] = field(default_factory=Counter)
    unplaced: int = 0
    size: float = 0
    """This is the size of its unplaced pods, in the units of `_SIZE_OF`."""

    def add(self, pod: Pod) -> None:
        self.pods.append(pod)
        self.roles[pod.role] += 1
        if not pod.node_name:
            self.unplaced += 1
            self.size += sum(amount * _SIZE_OF.get(name, 1000) for name, amount in pod.shape.request.items())


class Layout:
    """The buckets of one job, and the order in which its pods are placed.

    It is made once. Where each pod stands is read from the pod, so a transaction that is undone leaves no trace here.
    """

    def __init__(self, job: Job) -> None:
        self._by_role: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in job.pods:
            if pod.role and (pod.state is State.PENDING or (pod.node_name and pod.state not in _TERMINATING)):
                self._by_role[pod.role].append(pod)
        attracting, repelling, order = _stated(job)
        self._attracts, self._repels = _partners(attracting), _partners(repelling)
        precedence = {role: ((*order, role).index(role), self._strongest_rule(role)) for role in self._by_role}
        ruled = [pod for role in self._attracts.keys() | self._repels.keys() for pod in self._by_role[role]]
        # Shorter names first, so that worker-2 comes before worker-10.
        buckets = self._fill(sorted(ruled, key=lambda pod: (precedence[pod.role], len(pod.name), pod.name)))

        self.largest = max((len(bucket.pods) for bucket in buckets), default=1)
        self.bucket_of = {pod: bucket for bucket in buckets for pod in bucket.pods}
        self.place = {
            pod: (-bucket.unplaced, age, position)
            for age, bucket in enumerate(buckets)
            for position, pod in enumerate(bucket.pods)
        }
        """Says where each pod of a role with a rule stands in the order of placing."""
        for pods in self._by_role.values():
            pods.sort(key=lambda pod: self.place.get(pod, ()))

    def next_pod(self, role: str, shape: Shape) -> Pod | None:
        pending = (pod for pod in self._by_role[role] if pod.state is State.PENDING and not pod.obstacle)
        return next((pod for pod in pending if pod.shape.plain is shape.plain), None)

    def repelling(self, role: str) -> list[Pod]:
        return [pod for other in self._repels.get(role, ()) for pod in self._by_role[other]]

    def _strongest_rule(self, role: str) -> int:
        attracted = self._attracts.get(role, set())
        return (role in self._repels.get(role, ()), bool(attracted - {role}), role in attracted, True).index(True)

    def _fill(self, pods: list[Pod]) -> list[Bucket]:
        by_node: defaultdict[str, Bucket] = defaultdict(Bucket)
        for pod in pods:
            if pod.node_name:
                by_node[pod.node_name].add(pod)
        buckets = list(by_node.values())
        # A bucket that repels a role goes on doing so while that role is dealt, so it is looked at only once.
        welcoming: dict[str, list[Bucket]] = {}
        for pod in (pod for pod in pods if not pod.node_name):
            pulls = {bucket: self._pull(bucket, pod.role) for bucket in welcoming.get(pod.role, buckets)}
            welcoming = {pod.role: (open_ones := [bucket for bucket, pull in pulls.items() if pull >= 0])}
            if not open_ones:
                open_ones.append(Bucket())
                buckets += open_ones
            min(open_ones, key=lambda bucket: (-pulls.get(bucket, 0), bucket.size)).add(pod)
        return buckets

    def _pull(self, bucket: Bucket, role: str) -> int:
        attracted, repelled = self._attracts.get(role, ()), self._repels.get(role, ())
        return sum(pods * ((other in attracted) - (other in repelled)) for other, pods in bucket.roles.items())


def _layout(job: Job | None) -> Layout | None:
    return job.remember(Layout, lambda: Layout(job)) if job and _has_rules(job) else None


def _stated(job: Job) -> tuple[list[list[str]], list[list[str]], list[str]]:
    """Reads the sets of roles that attract, those that repel, and the order of roles.

    As in Volcano, a role that the job lacks, or that a set repeats, voids all three annotations.
    """
    attracting, repelling, [order, *_] = (
        [list(filter(None, map(str.strip, group.split(",")))) for group in job.annotations.get(key, "").split(";")]
        for key in ANNOTATIONS
    )
    roles = {pod.role for pod in job.pods}
    is_sound = all(len(roles.intersection(group)) == len(group) for group in (*attracting, *repelling, order))
    return (attracting, repelling, order) if is_sound else ([], [], [])


def _partners(groups: list[list[str]]) -> dict[str, set[str]]:
    """Returns the roles that share a set with each role. One that is alone in its set is paired with itself."""
    partners: dict[str, set[str]] = {}
    for roles in groups:
        # A role that is named alone is its own partner.
        members = roles * 2 if len(roles) == 1 else roles
        for one, other in permutations(members, 2):
            partners.setdefault(one, set()).add(other)
    return partners
