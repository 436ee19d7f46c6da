"""The records and running totals, and the one way in which a pod moves among them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

from lahar.cluster.evictions import Evictions
from lahar.cluster.job import Job
from lahar.cluster.meter import Horizon
from lahar.cluster.neighbours import Neighbours
from lahar.cluster.node import Node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Nodes
from lahar.cluster.pod import Pod
from lahar.cluster.priority_bands import PriorityBands
from lahar.cluster.queue import Queue
from lahar.cluster.shape import Shape, ShapeTable, Traits
from lahar.cluster.states import LONGEST_WAIT_FOR_VICTIM, OCCUPANCY, Occupancy, State
from lahar.cluster.terms import PodSelector
from lahar.cluster.volumes.ledger import Volumes
from lahar.objects.resources import Resources


class Books:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.jobs: dict[str, Job] = {}
        self.queues: dict[str, Queue] = {}
        self.shapes = ShapeTable()
        self.nodes = NodeTable()
        self.neighbours = Neighbours(self.pods, self.nodes)
        self.bands = PriorityBands(self.nodes)
        self.volumes = Volumes(self.nodes)
        self.evictions = Evictions()
        self.traits_of: Callable[[Pod], tuple[Traits, Traits]] | None = None
        """Set by a scheduler whose plugins tell pods apart by more than their shapes."""
        self.nominations: dict[Pod, str] = {}
        """The node that is held for a pending pod. An empty name is one that we have cleared."""
        self.changed_jobs: set[Job] = set()
        """Jobs whose needs may have changed. The scheduler empties this set, and the next."""
        self.progressed_jobs: set[Job] = set()
        """Jobs of which only the status has changed."""
        self.max_grace = inf
        """The most seconds of grace that a victim is given."""
        self.version = 0
        """Counts the events that could alter a decision. A placed pod starting to run is not one."""
        self.wakeups = 0
        """Counts the events that could let a waiting job start: room freed, a node or a limit changed."""

    def view(self, horizon: Horizon) -> Nodes:
        return Nodes(self.nodes, self.neighbours, horizon)

    def shape_of(self, pod: Pod) -> Shape:
        """The pod's shape, split further by the selectors in use that match it, its volume claims and its traits."""
        shape = pod.shape
        if self.neighbours.users or pod.claims:
            selectors = frozenset(self.neighbours.selectors_matching(pod))
            mounts = self.volumes.mounts_of(pod) if pod.claims else ()
            shape = self.shapes.split(shape, selectors, mounts) if selectors or mounts else shape
        if self.traits_of and any(traits := self.traits_of(pod)):
            return self.shapes.with_traits(shape, *traits)
        return shape

    def shape_of_placeholder(self, job: Job, request: Resources) -> Shape:
        """For a pod that the job does not have yet, and of which only the size is known."""
        shape = self.shapes.tolerating_all(request)
        if self.traits_of is None:
            return shape
        pod = Pod(job.namespace, "", "", job.created, {}, "", job.priority, "", shape, None, job=job)
        return self.shapes.with_traits(shape, *traits) if any(traits := self.traits_of(pod)) else shape

    def place(self, pods: Sequence[Pod], state: State, choose: Callable[[], Node | None]) -> int:
        """Puts equal pending pods of one job on the nodes that `choose` gives, until it gives none."""
        placed, occupancy = 0, OCCUPANCY[state]
        for pod in pods:
            if (node := choose()) is None:
                break
            if pod.claims:
                self.volumes.move(pod, state, node)
            pod.state, pod.node = state, node
            self._occupy((pod,), (node,), occupancy, 1)
            placed += 1
        if placed and pods[0].job:
            pods[0].job.recount(pods[0], State.PENDING, state, placed)
        return placed

    def place_on(self, pods: Sequence[Pod], state: State, nodes: Sequence[Node]) -> None:
        """The same in one step, for pods without claims whose nodes have all been chosen."""
        for pod, node in zip(pods, nodes, strict=True):
            pod.state, pod.node = state, node
        self._occupy(pods, nodes, OCCUPANCY[state], 1)
        if pods[0].job:
            pods[0].job.recount(pods[0], State.PENDING, state, len(pods))

    def move(self, pod: Pod, state: State, node: Node | None) -> None:
        """Changes a pod's state and node in every book."""
        if pod.claims:
            self.volumes.move(pod, state, node)
        old, new = OCCUPANCY.get(pod.state), OCCUPANCY.get(state)
        if old is not new or pod.node is not node:
            if old and pod.node:
                self._occupy((pod,), (pod.node,), old, -1)
            if new and node:
                self._occupy((pod,), (node,), new, 1)
        if pod.job:
            pod.job.recount(pod, pod.state, state)
        pod.state, pod.node = state, node

    def vacate(self, pods: Sequence[Pod]) -> None:
        """Takes equal pods that have ended out of every book but their job's."""
        ended = State.SUCCEEDED
        for pod in pods:
            if pod.claims:
                self.volumes.move(pod, ended, None)
        if occupancy := OCCUPANCY.get(pods[0].state):
            self._occupy(pods, [pod.node for pod in pods if pod.node], occupancy, -1)
        for pod in pods:
            pod.state, pod.node = ended, None

    def send_off(self, pod: Pod) -> None:
        """Books a victim as leaving. On a node that is not Ready it frees nothing."""
        self.move(pod, State.RELEASING if pod.node and pod.node.is_ready else State.STUCK, pod.node)

    def is_slow_to_leave(self, pod: Pod) -> bool:
        """Whether, as a victim, it could take longer to end than a claimant waits."""
        return pod.grace_seconds > LONGEST_WAIT_FOR_VICTIM and self.max_grace > LONGEST_WAIT_FOR_VICTIM

    def takes_nominated_room(self, pod: Pod) -> bool:
        """Whether a pod that has been placed stands in room for which another scheduler has nominated a pod since."""
        node, table = pod.node, self.nodes
        if not (node and node.facts and (kept := table.nominated.kept_from(pod.shape.priority).get(node.name))):
            return False
        room = node.facts.allocatable
        is_short = any(table.held(name, node, Horizon.LATER) + kept[name] > room[name] for name in pod.shape.request)
        return is_short or any(kept[rival] for port in pod.shape.host_ports for rival in port.rivals)

    def undecide(self, pending: Iterable[Pod], nominations: Mapping[Pod, str]) -> None:
        """Takes back cycles of which nothing was carried out. The arguments tell how things stood before them."""
        for pod in pending:
            if pod.state is not State.PENDING:
                self.evictions.queued.pop(pod, None)
                self.move(pod, State.PENDING, None)
        while self.evictions.queued:
            pod, eviction = self.evictions.queued.popitem()
            self.move(pod, eviction.was, pod.node)
        self.nominations.clear()
        self.nominations.update(nominations)
        for job in self.jobs.values():
            job.decided_phase = None

    def touch(self, job: Job | None) -> None:
        self.version += 1
        if job:
            job.remembered = None
            self.changed_jobs.add(job)

    def wake_waiting_jobs(self) -> None:
        self.version += 1
        self.wakeups += 1

    def reselect(self, selectors: Iterable[PodSelector]) -> None:
        """The pending pods that these selectors may match can have other shapes now."""
        for selector in selectors:
            self.version += 1
            pods = self.neighbours.pods_near(selector)
            self.changed_jobs.update(pod.job for pod in pods if pod.job and pod.state is State.PENDING)

    def reshape(self, pods: Iterable[Pod]) -> None:
        """These pending pods' claims read otherwise now."""
        for pod in pods:
            self.touch(pod.job)

    def job(self, key: str) -> Job:
        if key not in self.jobs:
            namespace, _, name = key.partition("/")
            self.jobs[key] = Job(namespace, name)
        return self.jobs[key]

    def queue(self, name: str) -> Queue:
        return self.queues.get(name) or self.queues.setdefault(name, Queue(name))

    def forget_job_if_unused(self, job: Job) -> None:
        if not (job.group or job.problem or job.pods):
            del self.jobs[job.key]
            if queue := job.queue:
                job.move_to(None, 0)
                self.forget_queue_if_unused(queue)

    def forget_queue_if_unused(self, queue: Queue) -> None:
        if not (queue.exists or queue.jobs):
            self.bands.forget(queue)
            del self.queues[queue.name]

    def _occupy(self, pods: Sequence[Pod], nodes: Sequence[Node], occupancy: Occupancy, sign: int) -> None:
        self.nodes.occupy(pods, nodes, occupancy, sign)
        if self.neighbours.counted:
            for pod, node in zip(pods, nodes, strict=True):
                self.neighbours.occupy(pod, node, occupancy, sign)
        if self.bands.counted and occupancy is Occupancy.USING and (job := pods[0].job):
            self.bands.count_pods(job, nodes, pods[0].shape, sign)
