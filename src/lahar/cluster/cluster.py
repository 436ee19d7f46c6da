"""The cluster's state, kept up to date one object at a time."""

from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heappop, heappush
from math import inf

from lahar import objects
from lahar.cluster.job import Job
from lahar.cluster.meter import Horizon
from lahar.cluster.neighbours import Neighbours
from lahar.cluster.node import Node, NodeFacts, read_node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Nodes
from lahar.cluster.pod import Pod, observed_state, read_pod
from lahar.cluster.queue import Queue
from lahar.cluster.reason import BindFailed
from lahar.cluster.shape import Shape, ShapeTable
from lahar.cluster.states import PLACED, SEATS, Seat, State
from lahar.cluster.terms import PodSelector
from lahar.objects.volcano import DEFAULT_QUEUE, GROUP_ANNOTATION, SCHEDULER_NAME

STRANDED_AFTER = 120.0
"""Seconds past its deletion deadline after which a pod's room is no longer expected to come free."""


class Cluster:
    """Watch events come in through `apply` and `remove`; the scheduler's own decisions through `place` and `move`."""

    def __init__(
        self, scheduler_names: Collection[str] = (SCHEDULER_NAME,), default_queue: str = DEFAULT_QUEUE
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self.jobs: dict[str, Job] = {}
        self.queues: dict[str, Queue] = {}
        self.priority_classes: dict[str, objects.PriorityClass] = {}
        self.nodes = NodeTable()
        self.neighbours = Neighbours(self.pods, self.nodes)
        self.changed_jobs: set[Job] = set()
        """Jobs whose needs may have changed. The scheduler empties this set, and the next."""
        self.progressed_jobs: set[Job] = set()
        """Jobs of which only the status has changed."""
        self.version = 0
        """Counts the events that could alter a decision. A placed pod starting to run is not one."""
        self.eased = 0
        """Counts the events that could let a waiting job start: room freed, a node or a limit changed."""
        self._scheduler_names = frozenset(scheduler_names)
        self._default_queue = default_queue
        self._default_priority = 0
        self._shapes = ShapeTable()
        self._now = -inf
        self._deadlines: list[tuple[float, str]] = []
        self._retry_at: dict[Pod, float] = {}

    def apply(self, item: objects.Object | objects.Unreadable) -> None:
        """Takes in an object, new or changed."""
        match item:
            case objects.Pod():
                self._apply_pod(item)
            case objects.PodGroup():
                self._apply_group(item.metadata.key, item)
            case objects.Node():
                self._apply_node(item.metadata.name, read_node(item))
            case objects.Queue():
                self._apply_queue(item.metadata.name, item)
            case objects.PriorityClass():
                self._apply_priority_class(item.metadata.name, item)
            case objects.Namespace():
                self._reselect(self.neighbours.relabel_namespace(item.metadata.name, item.metadata.labels))
            case objects.Unreadable(objects.PodGroup):
                self._apply_group(item.metadata.key, None, item.problem)
            case objects.Unreadable(objects.Queue):
                self._apply_queue(item.metadata.name, None, item.problem)

    def remove(self, kind: type[objects.Object], key: str) -> None:
        match kind:
            case objects.Pod if key in self.pods:
                self._drop_pod(self.pods[key])
            case objects.PodGroup:
                self._apply_group(key, None)
            case objects.Node:
                self._apply_node(key, None)
            case objects.Queue:
                self._apply_queue(key, None)
            case objects.PriorityClass:
                self._apply_priority_class(key, None)
            case objects.Namespace:
                self._reselect(self.neighbours.relabel_namespace(key, {}))

    def take_back(self, key: str, uid: str, error: str, retry_at: float) -> None:
        """Undoes a bind that failed. The pod is not tried again before `retry_at`."""
        pod = self.pods.get(key)
        if pod and pod.uid == uid and pod.state is State.BINDING and pod.node:
            pod.obstacle = BindFailed(pod.node.name, error)
            self._retry_at[pod] = retry_at
            heappush(self._deadlines, (retry_at, key))
            self._observe(pod, State.PENDING, None)

    def advance(self, now: float) -> None:
        """Lets time pass: failed binds may be tried again, and overdue deletions stop counting as room."""
        self._now = now
        while self._deadlines and self._deadlines[0][0] <= now:
            pod = self.pods.get(heappop(self._deadlines)[1])
            if pod and self._retry_at.get(pod, inf) <= now:
                del self._retry_at[pod]
                pod.obstacle = None
                self._touch(pod.job)
            if pod and pod.state is State.RELEASING:
                self._observe(pod, State.RELEASING, pod.node)

    @property
    def next_deadline(self) -> float:
        return self._deadlines[0][0] if self._deadlines else inf

    def view(self, horizon: Horizon) -> Nodes:
        return Nodes(self.nodes, self.neighbours, horizon)

    def shape_of(self, pod: Pod) -> Shape:
        """The pod's shape, split further if selectors in use match the pod."""
        if self.neighbours.users and (selectors := frozenset(self.neighbours.selectors_matching(pod))):
            return self._shapes.selected(pod.shape, selectors)
        return pod.shape

    def place(self, pods: Sequence[Pod], state: State, choose: Callable[[], Node | None]) -> int:
        """Puts equal pending pods of one job on the nodes that `choose` gives, until it gives none."""
        placed, seat = 0, SEATS[state]
        for pod in pods:
            if (node := choose()) is None:
                break
            pod.state, pod.node = state, node
            self._seat(pod, node, seat, 1)
            placed += 1
        if placed and pods[0].job:
            pods[0].job.recount(pods[0], State.PENDING, state, placed)
        return placed

    def move(self, pod: Pod, state: State, node: Node | None) -> None:
        """Changes a pod's state and node in every book."""
        old, new = SEATS.get(pod.state), SEATS.get(state)
        if old is not new or pod.node is not node:
            if old and pod.node:
                self._seat(pod, pod.node, old, -1)
            if new and node:
                self._seat(pod, node, new, 1)
        if pod.job:
            pod.job.recount(pod, pod.state, state)
        pod.state, pod.node = state, node

    def _seat(self, pod: Pod, node: Node, seat: Seat, sign: int) -> None:
        self.nodes.seat(pod, node, seat, sign)
        self.neighbours.seat(pod, node, seat, sign)

    def _apply_pod(self, item: objects.Pod) -> None:
        key, state = item.metadata.key, observed_state(item)
        old = self.pods.get(key)
        is_ours = item.spec.scheduler_name in self._scheduler_names
        if not item.spec.node_name and (not is_ours or item.metadata.deletion_timestamp):
            return self.remove(objects.Pod, key)
        pod = read_pod(item, self._shapes)
        node_name = item.spec.node_name
        if old and old.uid == pod.uid and state is State.PENDING:
            if old.state is State.BINDING and old.node:
                state, node_name = State.BINDING, old.node.name
            elif old in self._retry_at:
                pod.obstacle = old.obstacle
        group = item.metadata.annotations.get(GROUP_ANNOTATION, "")
        job_key = f"{pod.namespace}/{group}" if group or state is State.PENDING else None
        if old and job_key == (old.job and old.job.key) and _same_to_the_scheduler(old, pod):
            pod = self._update_pod(old, pod)
        else:
            self._replace_pod(old, pod, job_key)
        self._observe(pod, state, self.nodes.named(node_name) if state in SEATS else None)
        return None

    def _update_pod(self, pod: Pod, news: Pod) -> Pod:
        if pod.obstacle != news.obstacle:
            pod.obstacle = news.obstacle
            self._retry_at.pop(pod, None)
            self._touch(pod.job)
        self._set_deletion_deadline(pod, news.deletion_deadline)
        return pod

    def _replace_pod(self, old: Pod | None, pod: Pod, job_key: str | None) -> None:
        if old:
            if old.uid == pod.uid and old in self._retry_at and pod.obstacle is old.obstacle:
                self._retry_at[pod] = self._retry_at[old]
            self._drop_pod(old)
        self.pods[pod.key] = pod
        deadline, pod.deletion_deadline = pod.deletion_deadline, None
        self._set_deletion_deadline(pod, deadline)
        if job_key:
            pod.job = self._job(job_key)
            pod.job.pods[pod] = None
            pod.job.recount(pod, None, pod.state)
        self._touch(pod.job)
        self._reselect(self.neighbours.add(pod))

    def _set_deletion_deadline(self, pod: Pod, deadline: float | None) -> None:
        if deadline is not None and deadline != pod.deletion_deadline:
            heappush(self._deadlines, (deadline + STRANDED_AFTER, pod.key))
        pod.deletion_deadline = deadline

    def _drop_pod(self, pod: Pod) -> None:
        if pod.state is not State.SUCCEEDED:
            self._observe(pod, State.FAILED, None)
        del self.pods[pod.key]
        self._retry_at.pop(pod, None)
        self._reselect(self.neighbours.remove(pod))
        if job := pod.job:
            del job.pods[pod]
            job.recount(pod, pod.state, None)
            self._touch(job)
            self._forget_if_unused(job)

    def _observe(self, pod: Pod, state: State, node: Node | None) -> None:
        """A move that comes from outside, and so is news to the scheduler."""
        if state is State.RELEASING and not self._will_leave(pod, node):
            state = State.STRANDED
        was, left = pod.state, pod.node
        if (was, left) == (state, node):
            return
        self.move(pod, state, node)
        if was in PLACED and state in PLACED and left is node:
            if pod.job:
                self.progressed_jobs.add(pod.job)
            return
        self._touch(pod.job)
        # A pod on a closed node adds to what shares are cut from. Any other arrival only takes room.
        if not (was is State.PENDING and state in PLACED and node and node.facts and node.facts.is_open):
            self.eased += 1
        if left and left is not node:
            self.nodes.forget_if_unused(left)
            if pod.job and state is State.FAILED:
                pod.job.vacated += (left,)

    def _will_leave(self, pod: Pod, node: Node | None) -> bool:
        is_overdue = pod.deletion_deadline is not None and pod.deletion_deadline + STRANDED_AFTER <= self._now
        return not is_overdue and node is not None and node.facts is not None and node.facts.is_ready

    def _reselect(self, selectors: Iterable[PodSelector]) -> None:
        """The pending pods that these selectors may match can have other shapes now."""
        for selector in selectors:
            self.version += 1
            pods = self.neighbours.pods_near(selector)
            self.changed_jobs.update(pod.job for pod in pods if pod.job and pod.state is State.PENDING)

    def _apply_group(self, key: str, group: objects.PodGroup | None, problem: str | None = None) -> None:
        job = self._job(key)
        before = (_essence(job.group), job.phase, job.problem)
        job.read(group)
        job.problem = problem
        self.progressed_jobs.add(job)
        if before != (_essence(group), job.phase, problem):
            left = job.queue
            job.move_to(self._queue(group.spec.queue or self._default_queue) if group else None)
            job.priority = self._priority_of(job)
            self._touch(job)
            if left:
                self._ease()
                self._forget_queue_if_unused(left)
        self._forget_if_unused(job)

    def _apply_node(self, name: str, facts: NodeFacts | None) -> None:
        node = self.nodes.named(name)
        if facts != node.facts:
            self.nodes.update(node, facts)
            self._ease()
            for pod in [pod for pod in node.pods if pod.deletion_deadline is not None]:
                self._observe(pod, State.RELEASING, node)
        self.nodes.forget_if_unused(node)

    def _apply_queue(self, name: str, item: objects.Queue | None, problem: str | None = None) -> None:
        queue = self._queue(name)
        was_usable, before = (queue.exists, queue.problem), (queue.spec, queue.state, queue.created)
        if item:
            queue.read(item)
        else:
            queue.clear(problem)
        if was_usable != (queue.exists, queue.problem):
            self.changed_jobs.update(job for job in self.jobs.values() if job.queue is queue)
            self._ease()
        if before != (queue.spec, queue.state, queue.created):
            self._ease()
        self._forget_queue_if_unused(queue)

    def _apply_priority_class(self, name: str, item: objects.PriorityClass | None) -> None:
        self.priority_classes.pop(name, None)
        if item:
            self.priority_classes[name] = item
        # Two defaults can exist through a race, and then Kubernetes takes the lower.
        defaults = [each.value for each in self.priority_classes.values() if each.global_default]
        self._default_priority = min(defaults, default=0)
        for job in self.jobs.values():
            if job.priority != (priority := self._priority_of(job)):
                job.priority = priority
                self._touch(job)

    def _priority_of(self, job: Job) -> int:
        named = self.priority_classes.get(job.spec.priority_class_name)
        return named.value if named else self._default_priority if job.group else 0

    def _job(self, key: str) -> Job:
        if key not in self.jobs:
            namespace, _, name = key.partition("/")
            self.jobs[key] = Job(namespace, name)
        return self.jobs[key]

    def _queue(self, name: str) -> Queue:
        return self.queues.get(name) or self.queues.setdefault(name, Queue(name))

    def _forget_if_unused(self, job: Job) -> None:
        if not (job.group or job.problem or job.pods):
            del self.jobs[job.key]

    def _forget_queue_if_unused(self, queue: Queue) -> None:
        if not (queue.exists or queue.job_count):
            del self.queues[queue.name]

    def _touch(self, job: Job | None) -> None:
        self.version += 1
        if job:
            self.changed_jobs.add(job)

    def _ease(self) -> None:
        self.version += 1
        self.eased += 1


def _same_to_the_scheduler(old: Pod, new: Pod) -> bool:
    return (
        old.shape is new.shape
        and (old.uid, old.created, old.role, old.priority) == (new.uid, new.created, new.role, new.priority)
        and old.labels == new.labels
    )


def _essence(group: objects.PodGroup | None) -> object:
    """A PodGroup without its status, which is mostly the echo of our own writes."""
    if group is None:
        return None
    meta = group.metadata
    return (meta.uid, meta.creation_timestamp, meta.labels, meta.annotations, group.spec)
