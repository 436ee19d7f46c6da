"""The cluster's state, kept up to date one object at a time."""

from collections.abc import Collection, Iterable, Mapping
from math import inf
from operator import attrgetter

from lahar import objects
from lahar.cluster.books import Books
from lahar.cluster.charging import SYSTEM_CLASS_PREFIX, priority_of, queue_of, started_pods
from lahar.cluster.eviction_count import EvictionCount
from lahar.cluster.job import Job
from lahar.cluster.node import NodeFacts, read_node
from lahar.cluster.pod_events import PodEvents
from lahar.cluster.queue import link_queues
from lahar.cluster.quotas import Quotas
from lahar.cluster.reason import BindFailed
from lahar.cluster.states import State
from lahar.objects.core import default_class
from lahar.objects.hypernode import HyperNodeSpec
from lahar.objects.node_load import Load
from lahar.objects.storage import STORAGE_KINDS
from lahar.objects.volcano import DEFAULT_QUEUE, ROOT_QUEUE, SCHEDULER_NAME

_usability = attrgetter("exists", "problem")
_settings = attrgetter("exists", "problem", "spec", "state", "created", "annotations")


class Cluster(Books):
    """Drivers report what happens through these methods. The scheduler decides through those of `Books`."""

    def __init__(
        self,
        scheduler_names: Collection[str] = (SCHEDULER_NAME,),
        default_queue: str = DEFAULT_QUEUE,
        node_labels: Collection[tuple[str, str]] = (),
    ) -> None:
        """If `node_labels` are given, a node that has none of them is as good as absent."""
        super().__init__()
        self.budgets: dict[str, objects.PodDisruptionBudget] = {}
        self.quotas = Quotas()
        self.evictions.earlier = EvictionCount(scheduler_names)
        self._pod_events = PodEvents(self, scheduler_names)
        self._priority_classes: dict[str, objects.PriorityClass] = {}
        self._default_class: objects.PriorityClass | None = None
        self._queues_are_linked = True
        self._default_queue = default_queue
        self._node_labels = node_labels

    def apply(self, item: objects.Object | objects.Unreadable) -> None:  # noqa: C901 (one case for each kind)
        """Takes in an object, new or changed."""
        match item:
            case objects.Pod():
                self._pod_events.apply(item)
            case objects.PodGroup():
                self._apply_group(item.metadata.key, item)
            case objects.Node():
                is_ours = not self._node_labels or not item.metadata.labels.items().isdisjoint(self._node_labels)
                self._apply_node(item.metadata.name, read_node(item) if is_ours else None)
            case objects.HyperNode():
                self._apply_hypernode(item.metadata.name, item.spec)
            case objects.Queue():
                self._apply_queue(item.metadata.name, item)
                self._read_eviction_count(item.metadata)
            case objects.PriorityClass():
                self._apply_priority_class(item.metadata.name, item)
            case objects.Namespace():
                self.reselect(self.neighbours.relabel_namespace(item.metadata.name, item.metadata.labels))
            case objects.PodDisruptionBudget():
                self._apply_budget(item.metadata.key, item)
            case objects.ResourceQuota():
                self._apply_quota(item.metadata.key, item)
            case objects.NodeMetrics():
                self.nodes.loads[item.metadata.name] = item
                self.reconsider_nodes()
            case objects.Unreadable():
                self._apply_unreadable(item)
            case _ if isinstance(item, STORAGE_KINDS):
                self._apply_storage(type(item), item.metadata.key, item)

    def remove(self, kind: type[objects.Object], key: str) -> None:
        match kind:
            case objects.Pod:
                self._pod_events.remove(key)
            case objects.PodGroup:
                self._apply_group(key, None)
            case objects.Node:
                self._apply_node(key, None)
            case objects.HyperNode:
                self._apply_hypernode(key, None)
            case objects.Queue:
                self._apply_queue(key, None)
            case objects.PriorityClass:
                self._apply_priority_class(key, None)
            case objects.PodDisruptionBudget:
                self._apply_budget(key, None)
            case objects.ResourceQuota:
                self._apply_quota(key, None)
            case objects.Namespace:
                self.reselect(self.neighbours.relabel_namespace(key, {}))
            case _ if kind in STORAGE_KINDS:
                self._apply_storage(kind, key, None)

    def take_back(self, key: str, uid: str, error: str, retry_at: float) -> None:
        """Undoes a bind that failed. The pod is not tried again before `retry_at`."""
        self._pod_events.take_back(key, uid, error, retry_at)

    def call_off(self, key: str, uid: str) -> None:
        """Undoes a bind that was never sent. The pod may be placed again at once."""
        self._pod_events.call_off(key, uid)

    def hold_back(self, key: str, uid: str, refusal: BindFailed) -> None:
        """A dry run shows that this pending pod's bind would be refused."""
        self._pod_events.hold_back(key, uid, refusal)

    def give_up_on_volumes(self, key: str, uid: str, error: str, retry_at: float, *, blames_node: bool) -> None:
        """Takes back a pod that waited for claims. If its node is to blame, others are tried first."""
        self._pod_events.give_up_on_volumes(key, uid, error, retry_at, blames_node=blames_node)

    def spare(self, key: str, uid: str, why: str, until: float) -> None:
        """Undoes an eviction that was refused or failed. The pod is not chosen again before `until`."""
        self._pod_events.spare(key, uid, why, until)

    def forget_nomination(self, key: str) -> None:
        """The books' own outranks what a pod shows, which is wrong while another process decides."""
        if pod := self.pods.get(key):
            self.nominations.pop(pod, None)

    def report_loads(self, readings: Mapping[str, Load | objects.NodeMetrics]) -> None:
        """Replaces all that is known of how busy the nodes are."""
        if readings or self.nodes.loads:
            self.nodes.loads = dict(readings)
            self.reconsider_nodes()

    def reconsider_nodes(self) -> None:
        """Filters and scores may have other answers now, although no node's object has changed."""
        self.nodes.forget_answers()
        self.wake_waiting_jobs()

    def advance(self, now: float, stuck_after: float, max_grace: float | None = None) -> None:
        """Lets time pass, and works out what follows from several objects together. Call it before each cycle.

        What failed may be tried again, and overdue deletions stop counting as room.
        """
        self.max_grace = inf if max_grace is None else max_grace
        self._pod_events.advance(now, stuck_after)
        if not self._queues_are_linked:
            for queue in link_queues(self.queues):
                self.changed_jobs.update(queue.jobs)
            if self.traits_of:  # A trait may come from the pod's queue, or from any above it.
                self.changed_jobs.update(job for job in self.jobs.values() if job.count(State.PENDING))
            self._queues_are_linked = True
            self._charge(self.jobs.values())
        else:
            self._charge(self.changed_jobs)
        for pod in self.nodes.check_overfill():
            self.touch(pod.job)
            self.wake_waiting_jobs()

    def held_outside_queues(self, resource: str) -> int:
        """How much of the nodes is taken, beside what the queues that exist are charged for."""
        lost = sum(queue.allocated[resource] for queue in self.queues.values() if not queue.exists)
        return self.nodes.unqueued[resource] + lost - self.nodes.overcharged[resource]

    @property
    def next_deadline(self) -> float:
        return self._pod_events.next_deadline

    def _apply_unreadable(self, item: objects.Unreadable) -> None:
        match item:
            case objects.Unreadable(objects.PodGroup):
                self._apply_group(item.metadata.key, None, item.problem)
            case objects.Unreadable(objects.Queue):
                self._apply_queue(item.metadata.name, None, item.problem)
                self._read_eviction_count(item.metadata)
            case objects.Unreadable(objects.HyperNode):
                self._apply_hypernode(item.metadata.name, item.problem)
            case objects.Unreadable(remains=objects.Pod() as remains):
                self._pod_events.apply(remains)
            case objects.Unreadable(objects.Pod | objects.ResourceQuota | objects.Node):
                self.remove(item.kind, item.metadata.key)
            case objects.Unreadable(kind) if kind in STORAGE_KINDS:
                self._apply_storage(kind, item.metadata.key, item)

    def _apply_group(self, key: str, group: objects.PodGroup | None, problem: str | None = None) -> None:
        job = self.job(key)
        before = (_essence(job.group), job.phase, job.problem)
        job.read(group, problem)
        self.progressed_jobs.add(job)
        if before != (_essence(group), job.phase, problem):
            had_queue = job.queue is not None
            self._rank(job)
            self.touch(job)
            if had_queue:
                self.wake_waiting_jobs()
        self.forget_job_if_unused(job)

    def _apply_node(self, name: str, facts: NodeFacts | None) -> None:
        node = self.nodes.named(name)
        if facts != node.facts:
            self.nodes.update(node, facts)
            self._pod_events.node_changed(node)
            self.wake_waiting_jobs()
        self.nodes.forget_if_unused(node)

    def _apply_hypernode(self, name: str, spec: HyperNodeSpec | str | None) -> None:
        before = self.nodes.hypernodes.pop(name, None)
        if spec is not None:
            self.nodes.hypernodes[name] = spec
        if spec != before:
            self.reconsider_nodes()

    def _apply_queue(self, name: str, item: objects.Queue | None, problem: str | None = None) -> None:
        queue = self.queue(name)
        was_usable, before = _usability(queue), _settings(queue)
        if item:
            queue.read(item)
        else:
            queue.clear(problem)
        if was_usable != _usability(queue):
            self.changed_jobs.update(queue.jobs)
        if before != _settings(queue):
            self._queues_are_linked = False
            self.wake_waiting_jobs()
        self.forget_queue_if_unused(queue)

    def _read_eviction_count(self, queue: objects.Metadata) -> None:
        if queue.name == ROOT_QUEUE:
            self.evictions.earlier.read(queue.annotations)

    def _apply_priority_class(self, name: str, item: objects.PriorityClass | None) -> None:
        self._priority_classes.pop(name, None)
        if item:
            self._priority_classes[name] = item
        self._default_class = default_class(self._priority_classes.values())
        for job in self.jobs.values():
            if self._rank(job):
                self.touch(job)

    def _charge(self, jobs: Iterable[Job]) -> None:
        """Ranks again those of the jobs whose pods may have a say in it, and notes on started pods their queue."""
        known = [job for job in jobs if self.jobs.get(job.key) is job]
        for job in [job for job in known if _depends_on_pods(job, self._default_queue)]:
            if self._rank(job):
                self.touch(job)
                self.wake_waiting_jobs()
            if job.queue and job.queue.exists:
                for pod in started_pods(job):
                    pod.queue = pod.queue or job.queue.name

    def _rank(self, job: Job) -> bool:
        """Gives the job its queue and its priority, and tells whether that changed anything."""
        name, barred = queue_of(job, self.queues, self._default_queue)
        queue, left = None if name is None else self.queue(name), job.queue
        priority, may_preempt = priority_of(job, self._priority_classes, self._default_class)
        if (queue, barred, priority, may_preempt) == (left, job.shut_out_by, job.priority, job.may_preempt):
            return False
        self.bands.count_job(job, -1)
        job.move_to(queue, priority)
        job.shut_out_by, job.may_preempt = barred, may_preempt
        self.bands.count_job(job, 1)
        if job.allocated:
            self.nodes.unchecked.update(pod.node for pod in job.pods if pod.node)
        if left:
            self.forget_queue_if_unused(left)
        return True

    def _apply_storage(
        self, kind: type[objects.Object], key: str, item: objects.Object | objects.Unreadable | None
    ) -> None:
        if self.volumes.could_help(kind, key, item):
            self.wake_waiting_jobs()
        self.reshape(self.volumes.apply(kind, key, item))

    def _apply_quota(self, key: str, quota: objects.ResourceQuota | None) -> None:
        if self.quotas.apply(key, quota):
            self.touch(None)

    def _apply_budget(self, key: str, budget: objects.PodDisruptionBudget | None) -> None:
        self.budgets.pop(key, None)
        if budget:
            self.budgets[key] = budget
        self.touch(None)


def _depends_on_pods(job: Job, default_queue: str) -> bool:
    """False for the usual waiting job, whose PodGroup alone settles its queue and priority."""
    is_as_stated = job.group and job.queue and job.queue.name == (job.spec.queue or default_queue)
    is_waiting = job.count(State.PENDING) == len(job.pods)
    return not (is_as_stated and is_waiting) or job.spec.priority_class_name.startswith(SYSTEM_CLASS_PREFIX)


def _essence(group: objects.PodGroup | None) -> object:
    """A PodGroup without its status, which is mostly the echo of our own writes."""
    if group is None:
        return None
    meta = group.metadata
    return (meta.uid, meta.creation_timestamp, meta.labels, meta.annotations, group.spec)
