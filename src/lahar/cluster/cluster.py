"""The cluster's state, kept up to date one object at a time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from math import ceil, inf
from operator import attrgetter

from lahar import objects
from lahar.cluster.allocator import Allocator
from lahar.cluster.charging import SYSTEM_CLASS_PREFIX, Quotas, priority_of, queue_of, started_pods
from lahar.cluster.devices.allocations import Allocations
from lahar.cluster.devices.allocator import DeviceAllocator
from lahar.cluster.devices.ledger import Devices
from lahar.cluster.events import Event, JobHeld, LoadsMeasured, ObjectDeleted, PodEvent
from lahar.cluster.evictions import EvictionCount, EvictionTracker
from lahar.cluster.history.history import History, Records
from lahar.cluster.job import Job
from lahar.cluster.label_charges import LabelCharges
from lahar.cluster.neighbours import Neighbours
from lahar.cluster.node import Horizon, Node, NodeFacts, read_node
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Nodes
from lahar.cluster.pod import EVICTABLE, LONGEST_WAIT_FOR_VICTIM, OCCUPANCY, Occupancy, Pod, State
from lahar.cluster.pod_events import PodEvents
from lahar.cluster.podgroups import essence_of, read_spec, read_status
from lahar.cluster.priority_bands import PriorityBands
from lahar.cluster.queue import Queue, link_queues
from lahar.cluster.shape import Shape, ShapeTable, Traits
from lahar.cluster.terms import PodSelector
from lahar.cluster.transaction import Transaction
from lahar.cluster.volumes.allocator import VolumeAllocator
from lahar.cluster.volumes.ledger import Volumes
from lahar.objects.core import default_class
from lahar.objects.devices import DEVICE_KINDS
from lahar.objects.disruption_budget import Budgets
from lahar.objects.history import HistoryMap
from lahar.objects.hypernode import HyperNodeSpec
from lahar.objects.job_priorities import JobPriority, job_priorities_in
from lahar.objects.node_load import Load
from lahar.objects.podgroups import GROUP_KINDS, AnyGroup, CoschedulingGroup, KubernetesGroup, job_key
from lahar.objects.resources import Resources
from lahar.objects.storage import STORAGE_KINDS
from lahar.objects.volcano import DEFAULT_QUEUE, ROOT_QUEUE, SCHEDULER_NAME

_usability = attrgetter("exists", "problem")
_allocators, _surcharge = attrgetter("allocators"), attrgetter("surcharge")
_settings = attrgetter("exists", "problem", "spec", "state", "created", "annotations")


class Cluster:
    """The records of pods, jobs, queues and nodes, with their running totals.

    A driver reports what happens through `apply` and `advance`, between cycles. The scheduler changes the state through
    a `transaction`. Both come down to `move`, which keeps every total in step with a pod's state and node.
    """

    def __init__(
        self,
        scheduler_names: Collection[str] = (SCHEDULER_NAME,),
        default_queue: str = DEFAULT_QUEUE,
        node_labels: Collection[tuple[str, str]] = (),
    ) -> None:
        """Makes an empty cluster. If `node_labels` are given, a node that has none of them is treated as absent."""
        self.pods: dict[str, Pod] = {}
        self.jobs: dict[str, Job] = {}
        self.queues: dict[str, Queue] = {}
        self.shapes = ShapeTable()
        self.nodes = NodeTable()
        self.neighbours = Neighbours(self.pods, self.nodes)
        self.bands = PriorityBands(self.nodes)
        self.volumes = Volumes(self.nodes, self.view(Horizon.NOW))
        self.label_charges = LabelCharges(self.nodes, self.view(Horizon.NOW))
        self.devices = Devices(self.nodes, self.view(Horizon.NOW), self.pods, self.label_charges.model_of)
        self.evictions = EvictionTracker()
        self.traits_of: Callable[[Pod], tuple[Traits, Traits]] | None = None
        """A scheduler sets this if its plugins tell pods apart by more than their shapes."""
        self.nominations: dict[Pod, str] = {}
        """This names the node for which each pending pod is nominated. An empty name means that we have cleared it."""
        self.changed_jobs: set[Job] = set()
        """These jobs' needs may have changed. The scheduler empties this set, and `progressed_jobs` too."""
        self.progressed_jobs: set[Job] = set()
        """Only the status of these jobs has changed."""
        self.max_grace = inf
        """A victim is given at most so many seconds of grace."""
        self.version = 0
        """This counts the events that could alter a decision. A placed pod that starts to run is not one of them."""
        self.wakeups = 0
        """This counts the events that could let a waiting job start, such as freed room or a changed limit."""
        self.allocators: tuple[Allocator, ...] = (
            VolumeAllocator(self.volumes, self.nodes, self.view(Horizon.NOW)),
            DeviceAllocator(self.devices, self.view(Horizon.NOW)),
        )
        self.enclosing: Transaction | None = None
        """If this is set, all other transactions nest in it, so that whole cycles can be undone."""
        self.budgets = Budgets()
        self.quotas = Quotas()
        self.evictions.earlier = EvictionCount(scheduler_names)
        records = Records(self.jobs, self.queues, self.nodes, self.devices, self.label_charges, self.evictions)
        self.history = History(records, scheduler_names, on_restore=self.reconsider_jobs)
        self._pod_events = PodEvents(self, scheduler_names)
        self._priority_classes: dict[str, objects.PriorityClass] = {}
        self._default_class: objects.PriorityClass | None = None
        self._job_priorities: dict[str, JobPriority] = {}
        self._queues_are_linked = True
        self._default_queue = default_queue
        self._node_labels = node_labels

    def apply(self, item: objects.Object | objects.Unreadable | Event) -> None:  # noqa: C901 (one case for each kind)
        """Takes in a new or changed object, or an event. Call it only between cycles."""
        match item:
            case objects.Pod():
                self._pod_events.apply(item)
            case objects.PodGroup() | CoschedulingGroup() | KubernetesGroup():
                self._apply_group(job_key(type(item), item.metadata.key), item)
            case objects.Node():
                is_ours = not self._node_labels or not item.metadata.labels.items().isdisjoint(self._node_labels)
                self._apply_node(item.metadata.name, read_node(item) if is_ours else None)
            case objects.HyperNode():
                self._apply_hypernode(item.metadata.name, item.spec)
            case objects.Queue():
                self._apply_queue(item.metadata.name, item)
                self._read_root_annotations(item.metadata)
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
            case ObjectDeleted():
                self._remove(item.kind, item.key)
            case PodEvent():
                self._pod_events.handle(item)
            case HistoryMap():
                self.history.offer(item)
            case JobHeld(key, why) if job := self.jobs.get(key):
                job.decide_hold(why)
                self.touch(job)
                self.wake_waiting_jobs()
            case LoadsMeasured():
                self._apply_loads(item.readings)
            case _ if isinstance(item, STORAGE_KINDS):
                self._apply_storage(type(item), item.metadata.key, item)
            case _ if isinstance(item, DEVICE_KINDS):
                self.devices.apply(type(item), item.metadata.key, item)

    def reconsider_nodes(self) -> None:
        """Notes that filters and scores may have other answers now, although no node's object has changed."""
        self.nodes.forget_answers()
        self.wake_waiting_jobs()

    def reconsider_jobs(self) -> None:
        """Has the scheduler read every job again, and try those that wait."""
        self.changed_jobs.update(self.jobs.values())
        self.wake_waiting_jobs()

    def advance(self, now: float, stuck_after: float, max_grace: float | None = None) -> None:
        """Lets time pass, and works out what follows from several objects together. Call it before each cycle.

        What failed may be tried again, and overdue deletions stop counting as room.
        """
        self.max_grace = inf if max_grace is None else max_grace
        self._pod_events.advance(now, stuck_after)
        if self.label_charges.renew_rules(self.queues.values(), have_changed=not self._queues_are_linked):
            self.devices.note_models()
            self.wake_waiting_jobs()
        if not self._queues_are_linked:
            self.devices.note_queues(self.queues.values())
        if self.devices.is_in_use:
            self._settle_devices()
        self.reshape(self.label_charges.settle())
        if not self._queues_are_linked:
            for queue in link_queues(self.queues):
                self.changed_jobs.update(queue.jobs)
            if self.traits_of:  # A trait may come from the pod's queue, or from any above it.
                self.changed_jobs.update(job for job in self.jobs.values() if job.count(State.PENDING))
            self._queues_are_linked = True
            self.history.note_queues()
            self._charge(self.jobs.values())
        else:
            self._charge(self.changed_jobs)
        for pod in self.nodes.check_overfill():
            self.touch(pod.job)
            self.wake_waiting_jobs()

    def used_outside_queues(self, resource: str) -> int:
        """Returns how much of the resource is in use on nodes without being charged to a queue that exists."""
        lost = sum(queue.allocated[resource] for queue in self.queues.values() if not queue.exists)
        return self.nodes.unqueued[resource] + lost - self.nodes.overcharged[resource]

    @property
    def next_deadline(self) -> float:
        """Returns the next time at which `advance` will have something to change."""
        return -inf if self.devices.has_deferred else self._pod_events.next_deadline

    def transaction(self) -> Transaction:
        """Opens a transaction. As a context manager, it rolls back unless it is committed."""
        return Transaction(self, self.enclosing)

    def view(self, horizon: Horizon) -> Nodes:
        return Nodes(self.nodes, self.neighbours, horizon)

    def shape_of(self, pod: Pod) -> Shape:
        """Returns the pod's shape, split further by the selectors that match it, its allocators and its traits."""
        shape = pod.shape
        if self.neighbours.users or pod.allocators:
            selectors = frozenset(self.neighbours.selectors_matching(pod))
            demands = {each: demand for each in pod.allocators if (demand := each.demand_of(pod))}
            if selectors or demands:
                shape = self.shapes.split(shape, selectors, demands)
        if self.traits_of and any(traits := self.traits_of(pod)):
            return self.shapes.with_traits(shape, *traits)
        return shape

    def shape_of_placeholder(self, job: Job, request: Resources) -> Shape:
        """Returns the shape of a pod that the job does not have yet, and of which only the size is known."""
        shape = self.shapes.tolerating_all(request)
        if self.traits_of is None:
            return shape
        pod = Pod(job.namespace, "", "", job.created, {}, "", job.priority, "", shape, None, job=job)
        return self.shapes.with_traits(shape, *traits) if any(traits := self.traits_of(pod)) else shape

    def add_stand_in(self, like: Pod, transaction: Transaction) -> Pod:
        """Adds a pending pod like the one that a controller would create in this one's place, until a rollback."""
        assert like.job
        # No pod's name has a space in it.
        pod = like.copy(f"{like.name} {like.uid} (replacement)", like.created)
        # An ephemeral volume is made anew. The old one shows where that is possible, for as long as it lasts.
        gone = {key for key, is_own in pod.claims if is_own and not self.volumes.catalog.is_lasting(key)}
        pod.claims = tuple([use._replace(is_ephemeral=False) for use in pod.claims if use.key not in gone])
        self._pod_events.add_stand_in(pod, like.job)
        transaction.on_rollback(partial(self._pod_events.remove_stand_in, pod, like.job))
        self.devices.read_at_once(pod)
        for allocator in pod.allocators:
            allocator.review(pod)
        return pod

    def place(self, pods: Sequence[Pod], state: State, choose: Callable[[], Node | None]) -> int:
        """Puts equal pending pods of one job on the nodes that `choose` gives, and returns how many got one."""
        placed, occupancy, is_plain = (
            0,
            OCCUPANCY[state],
            not (self.label_charges.is_in_use or any(map(_allocators, pods))),
        )
        for pod in pods:
            if (node := choose()) is None:
                break
            if is_plain:
                pod.state, pod.node = state, node
                self._occupy((pod,), (node,), occupancy, 1)
            else:
                self.move(pod, state, node)
            placed += 1
        if is_plain and placed and pods[0].job:
            pods[0].job.recount(pods[0], State.PENDING, state, placed)
        return placed

    def place_on(self, pods: Sequence[Pod], state: State, nodes: Sequence[Node]) -> None:
        """Puts equal pending pods of one job on these nodes. Their nodes are known, so it counts them in one step.

        What allocators charge them must not depend on their nodes.
        """
        by_label = self.label_charges.is_in_use
        for pod, node in zip(pods, nodes, strict=True):
            for allocator in pod.allocators:
                allocator.move(pod, state, node)
            if by_label:
                self.label_charges.move(pod, state, node)
            pod.state, pod.node = state, node
        self._occupy(pods, nodes, OCCUPANCY[state], 1)
        if job := pods[0].job:
            for equal in [list(each) for _, each in groupby(pods, _surcharge)] if by_label else [pods]:
                job.recount(equal[0], State.PENDING, state, len(equal))

    def move(self, pod: Pod, state: State, node: Node | None, allocations: Allocations = ()) -> None:
        """Changes a pod's state and node, and every total that depends on them. It gets back these `allocations`."""
        for allocator in pod.allocators:
            allocator.move(pod, state, node, allocations)
        if self.label_charges.is_in_use:
            self.label_charges.move(pod, state, node)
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
        """Takes equal pods that have ended off their nodes. The caller must update their job's totals."""
        ended = State.SUCCEEDED
        if pods[0].state in EVICTABLE:
            self.evictions.circles.note_end(pods[0])
        for pod in pods:
            for allocator in pod.allocators:
                allocator.move(pod, ended, None)
            if pod.label_charge:
                self.label_charges.move(pod, ended, None)
        if occupancy := OCCUPANCY.get(pods[0].state):
            self._occupy(pods, [pod.node for pod in pods if pod.node], occupancy, -1)
        for pod in pods:
            pod.state, pod.node = ended, None

    def is_slow_to_leave(self, pod: Pod) -> bool:
        """Returns whether the pod, if it were evicted, could take longer to end than a preemptor waits."""
        return pod.grace_seconds > LONGEST_WAIT_FOR_VICTIM and self.max_grace > LONGEST_WAIT_FOR_VICTIM

    def grace_at_time_limit(self, pod: Pod) -> int:
        """Returns the seconds of grace that the pod gets at its job's time limit.

        A pod can go on working in its grace period, and its owner chooses that. So here it is capped even by default.
        """
        most = LONGEST_WAIT_FOR_VICTIM if self.max_grace == inf else self.max_grace
        # Zero would remove the pod, and free its room, while its processes still run.
        return min(pod.grace_seconds, max(ceil(most), 1))

    def takes_nominated_room(self, pod: Pod) -> bool:
        """Returns whether a placed pod stands in room for which another scheduler has since nominated a pod."""
        node, table = pod.node, self.nodes
        if not (
            node and node.facts and (kept := table.foreign_nominations.kept_from(pod.shape.priority).get(node.name))
        ):
            return False
        room = node.facts.allocatable
        is_short = any(table.used_on(name, node, Horizon.LATER) + kept[name] > room[name] for name in pod.shape.request)
        return is_short or any(kept[rival] for port in pod.shape.host_ports for rival in port.rivals)

    def touch(self, job: Job | None) -> None:
        """Notes a change that could alter a decision. If a job is given, the scheduler will read it again."""
        self.version += 1
        if job:
            job.remembered = None
            self.changed_jobs.add(job)

    def wake_waiting_jobs(self) -> None:
        """Notes a change that could let any waiting job start, so that the scheduler tries them again."""
        self.version += 1
        self.wakeups += 1

    def reselect(self, selectors: Iterable[PodSelector]) -> None:
        """Notes that the pending pods which these selectors may match can have other shapes now."""
        for selector in selectors:
            self.version += 1
            pods = self.neighbours.pods_near(selector)
            self.changed_jobs.update(pod.job for pod in pods if pod.job and pod.state is State.PENDING)

    def reshape(self, pods: Iterable[Pod]) -> None:
        """Notes that these pending pods ask something else of an allocator now, and so can have other shapes."""
        for pod in pods:
            self.touch(pod.job)

    def attach_allocators(self, pod: Pod) -> None:
        """Gives the pod to each allocator that serves it, and does not have it yet."""
        for allocator in self.allocators:
            if allocator.serves(pod) and allocator not in pod.allocators:
                pod.allocators += (allocator,)
                self.reshape(allocator.add(pod))

    def job(self, key: str) -> Job:
        """Returns the job with this key, and makes a record for it if there is none."""
        if key not in self.jobs:
            namespace, _, name = key.partition("/")
            self.jobs[key] = Job(namespace, name, objects.PodGroup.api.kind)
        return self.jobs[key]

    def title_of(self, key: str) -> str:
        """Returns the full title of the job with this key. Any other text is returned as it is."""
        return job.full_title if (job := self.jobs.get(key)) else key

    def queue(self, name: str) -> Queue:
        """Returns the queue with this name, and makes a record for it if there is none."""
        return self.queues.get(name) or self.queues.setdefault(name, Queue(name))

    def forget_job_if_unused(self, job: Job) -> None:
        if not (job.source or job.problem or job.pods):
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

    def _remove(self, kind: type[objects.Object], key: str) -> None:
        match kind:
            case objects.Pod:
                self._pod_events.remove(key)
            case _ if kind in GROUP_KINDS:
                self._apply_group(job_key(kind, key), None)
            case objects.Node:
                self._apply_node(key, None)
            case objects.HyperNode:
                self._apply_hypernode(key, None)
            case objects.Queue:
                self._apply_queue(key, None)
                self._read_job_priorities(objects.Metadata(key))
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
            case _ if kind in DEVICE_KINDS:
                self.devices.apply(kind, key, None)

    def _apply_loads(self, readings: Mapping[str, Load | objects.NodeMetrics]) -> None:
        if readings or self.nodes.loads:
            self.nodes.loads = dict(readings)
            self.reconsider_nodes()

    def _apply_unreadable(self, item: objects.Unreadable) -> None:
        match item:
            case objects.Unreadable(kind) if kind in GROUP_KINDS:
                self._apply_group(job_key(kind, item.metadata.key), None, item.problem)
            case objects.Unreadable(objects.Queue):
                self._apply_queue(item.metadata.name, None, item.problem)
                self._read_root_annotations(item.metadata)
            case objects.Unreadable(objects.HyperNode):
                self._apply_hypernode(item.metadata.name, item.problem)
            case objects.Unreadable(remains=objects.Pod() as remains):
                self._pod_events.apply(remains)
            case objects.Unreadable(objects.Pod | objects.ResourceQuota | objects.Node):
                self._remove(item.kind, item.metadata.key)
            case objects.Unreadable(kind) if kind in STORAGE_KINDS:
                self._apply_storage(kind, item.metadata.key, item)
            case objects.Unreadable(kind) if kind in DEVICE_KINDS:
                self.devices.apply(kind, item.metadata.key, item)

    def _apply_group(self, key: str, group: AnyGroup | None, problem: str | None = None) -> None:
        job = self.job(key)
        before = (essence_of(job.source), job.phase, job.problem)
        if group:
            job.declare(group, read_spec(group), read_status(group))
        else:
            job.lose_source(problem)
        self.progressed_jobs.add(job)
        if before != (essence_of(group), job.phase, problem):
            had_queue = job.queue is not None
            self._rank(job)
            self.touch(job)
            if had_queue:
                self.wake_waiting_jobs()
        self.forget_job_if_unused(job)

    def _apply_node(self, name: str, facts: NodeFacts | None) -> None:
        node = self.nodes.named(name)
        facts = facts and self.devices.extended.added_to(facts)
        if facts != node.facts:
            self.devices.note_node(node.facts, facts)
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
        was_usable, before, spec = _usability(queue), _settings(queue), queue.spec
        if item:
            queue.read(item)
        else:
            queue.clear(problem)
        if was_usable != _usability(queue):
            self.changed_jobs.update(queue.jobs)
        if spec != queue.spec or not queue.exists:
            self.evictions.circles.histories.clear()
        if before != _settings(queue):
            self._queues_are_linked = False
            self.wake_waiting_jobs()
        self.forget_queue_if_unused(queue)

    def _read_root_annotations(self, queue: objects.Metadata) -> None:
        if queue.name == ROOT_QUEUE:
            self.evictions.earlier.read(queue.annotations)
            self.history.namespace = queue.annotations.get(self.history.names.annotation) or None
        self._read_job_priorities(queue)

    def _read_job_priorities(self, queue: objects.Metadata) -> None:
        if queue.name != ROOT_QUEUE:
            return
        before = self._job_priorities
        try:
            self._job_priorities = job_priorities_in(queue.annotations)
        except ValueError:  # Each job then has the class that it asks for. `lahar queues` warns of it.
            self._job_priorities = {}
        for key in sorted({key for key, _ in before.items() ^ self._job_priorities.items()}):
            if (job := self.jobs.get(key)) and self._rank(job):
                self.touch(job)
                self.wake_waiting_jobs()

    def _apply_priority_class(self, name: str, item: objects.PriorityClass | None) -> None:
        self._priority_classes.pop(name, None)
        if item:
            self._priority_classes[name] = item
        self._default_class = default_class(self._priority_classes.values())
        for job in self.jobs.values():
            if self._rank(job):
                self.touch(job)

    def _charge(self, jobs: Iterable[Job]) -> None:
        """Ranks again the jobs whose pods may decide their queue or priority, and notes the queue on started pods."""
        known = [job for job in jobs if self.jobs.get(job.key) is job]
        for job in [job for job in known if _depends_on_pods(job, self._default_queue)]:
            job.infer_phase()
            if self._rank(job):
                self.touch(job)
                self.wake_waiting_jobs()
            if job.queue and job.queue.exists:
                for pod in started_pods(job):
                    pod.queue = pod.queue or job.queue.name

    def _rank(self, job: Job) -> bool:
        """Gives the job its queue and its priority, and returns whether that changed anything."""
        name, barred = queue_of(job, self.queues, self._default_queue)
        queue = None if name is None else self.queue(name)
        left = job.queue
        given = self._job_priorities.get(job.key)
        priority, may_preempt = priority_of(job, self._priority_classes, self._default_class, given)
        if (queue, barred, priority, may_preempt) == (left, job.shut_out_by, job.priority, job.may_preempt):
            return False
        self.bands.count_job(job, -1)
        job.move_to(queue, priority)
        job.shut_out_by, job.may_preempt = barred, may_preempt
        self.bands.count_job(job, 1)
        if self.devices.usage.uses:
            self.devices.holdings.note_new_queue(job)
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

    def _settle_devices(self) -> None:
        """Works out what follows from the slices, classes and claims that have changed."""
        served = self.devices.extended.classes
        if self.devices.renew_inventory():
            if served or self.devices.extended.classes:
                for node in self.nodes.ordered:
                    self._apply_node(node.name, node.facts)
            # Pods that ask for an extended resource may have come before the class that serves it.
            if self.devices.extended.classes.keys() - served.keys():
                for pod in self.pods.values():
                    self.attach_allocators(pod)
        news = self.devices.settle()
        self.reshape(news.pods)
        if self.label_charges.is_in_use:
            for pod in news.pods:
                self.label_charges.move(pod, pod.state, pod.node)
        if news.may_help:
            self.wake_waiting_jobs()
        elif news.has_taken:
            self.touch(None)

    def _apply_quota(self, key: str, quota: objects.ResourceQuota | None) -> None:
        if self.quotas.apply(key, quota):
            self.touch(None)

    def _apply_budget(self, key: str, budget: objects.PodDisruptionBudget | None) -> None:
        self.budgets.put(key, budget)
        self.touch(None)


def _depends_on_pods(job: Job, default_queue: str) -> bool:
    """Returns whether its pods may decide a job's queue or priority. For most waiting jobs, only the PodGroup does."""
    if job.spec.inherits_from_pods:
        return True
    is_as_stated = job.source and job.queue and job.queue.name == (job.spec.queue or default_queue)
    is_waiting = job.count(State.PENDING) == len(job.pods)
    return not (is_as_stated and is_waiting) or job.spec.priority_class.startswith(SYSTEM_CLASS_PREFIX)
