"""Reads a job's pending pods into the needs that they make up.

Many controllers create pods only once the job is admitted. Until then the job is judged by placeholders: its
`minResources`, divided into pods. Admission, preemption and backfill all get those from here, so that they agree.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from lahar.cluster import Cluster, Job, Node, Pod, Shape, State
from lahar.cluster.job import SubgroupPolicy
from lahar.framework.answers import Minimum
from lahar.framework.policy import Policy
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.model.need import (
    Need,
    PodKind,
    PodSet,
    Shortfall,
    TopologyConstraint,
    occupied_by,
    topology_constraint_of,
)
from lahar.scheduler.model.subgroup_need import subgroup_needs

_ONE_MORE = (Minimum(None, 1),)
_ROLES_TRIED = 3
_NO_NODES = frozenset[str]()


def missing_of(job: Job, minimums: Iterable[Minimum]) -> tuple[Minimum, ...]:
    """Returns what these minimums still call for."""
    return tuple([Minimum(role, short) for role, pods in minimums if (short := pods - job.ready(role)) > 0])


class PendingPods:
    """Holds a job's pending pods, in the order in which they are to be placed."""

    @classmethod
    def of(cls, job: Job, cluster: Cluster, policy: Policy) -> "PendingPods":
        # Pods that name no group cannot be tried. A flood of them would be sorted again whenever one gets a group.
        is_read = job.name and job.count(State.PENDING)
        pending = [pod for pod in job.pods if pod.state is State.PENDING] if is_read else []
        for pod in pending:
            for allocator in pod.allocators:
                allocator.review(pod)
        if len(pending) > 1:
            pending.sort(key=policy.pod_order)
        return cls(job, pending, policy.minimums(job), cluster.shape_of)

    @classmethod
    def of_placeholders(cls, job: Job, need: Need) -> "PendingPods":
        """Makes nameless pods for a job that has none yet, so that a search can place one of `placeholder_needs`."""
        shapes = [pod_set.shape for pod_set in need.pod_sets for _ in range(pod_set.pods)]
        pods = [Pod(job.namespace, "", "", job.created, {}, "", job.priority, "", shape, None) for shape in shapes]
        return cls(job, pods, [], attrgetter("shape"))

    def __init__(self, job: Job, pending: list[Pod], minimums: list[Minimum], shape_of: Callable[[Pod], Shape]) -> None:
        self.job = job
        self.minimums = minimums
        self.blocked: list[Pod] = []
        """These pods cannot be tried, since each has an obstacle of its own, such as a scheduling gate."""
        self.refused_nodes: frozenset[str] = _NO_NODES
        """A bind of one of the job's pods to each of these nodes has been refused."""
        self._pods: dict[PodKind, list[Pod]] = {}
        self._order: list[tuple[PodKind, int]] = []
        """Each entry says which kind of pod comes next, and how many of them."""
        self._occupied: frozenset[Node] | None = None
        """Once asked for, this is kept up to date, or a job that grows would read all its pods at each step."""
        subgroups = job.subgroups
        for pod in pending:
            if pod.failures and not pod.failures.refused_nodes <= self.refused_nodes:
                self.refused_nodes |= pod.failures.refused_nodes
            if pod.obstacle:
                self.blocked.append(pod)
                continue
            kind = (shape_of(pod), pod.role, subgroups.of(pod) if subgroups else None)
            self._pods.setdefault(kind, []).append(pod)
            earlier = self._order.pop()[1] if self._order and self._order[-1][0] == kind else 0
            self._order.append((kind, earlier + 1))

    def missing(self) -> tuple[Minimum, ...]:
        return missing_of(self.job, self.minimums)

    def needs(self, minimums: Sequence[Minimum] | None = None) -> Sequence[Need]:
        """Returns the next step for `allocate` and the next for `backfill`, if the job has the pods for them."""
        missing = self.missing() if minimums is None else missing_of(self.job, minimums)
        topology_constraint = self._topology_constraint(topology) if (topology := self.job.spec.topology) else None
        if subgroups := self.job.subgroups:
            are_gangs = any(isinstance(role, SubgroupPolicy) for role, _ in (*self.minimums, *(minimums or ())))
            goal = missing or _ONE_MORE
            return list(
                subgroup_needs(
                    subgroups, self._pods, goal, topology_constraint, is_growth=not missing, are_gangs=are_gangs
                )
            )
        needs = _needs(tuple(self._order), missing)
        return (
            [replace(need, topology_constraint=topology_constraint) for need in needs] if topology_constraint else needs
        )

    def next_pods(self, pod_set: PodSet, skip: int, count: int) -> Sequence[Pod]:
        return self._pods[pod_set.kind][skip : skip + count]

    def pods_for(self, need: Need) -> list[tuple[Pod, Shape]]:
        """Returns the pods of a need that leaves no choice, in its order."""
        taken, pods = Counter[PodKind](), []
        for pod_set in need.pod_sets:
            pods += [(pod, pod_set.shape) for pod in self.next_pods(pod_set, taken[pod_set.kind], pod_set.pods)]
            taken[pod_set.kind] += pod_set.pods
        return pods

    def drop_placed(self) -> None:
        """Forgets the pods that have got nodes. Pods of one kind are always taken from the front."""
        placed: dict[PodKind, int] = {}
        for kind, pods in self._pods.items():
            placed[kind] = next((i for i, pod in enumerate(pods) if pod.state is State.PENDING), len(pods))
            if self._occupied is not None:
                self._occupied |= occupied_by(pods[: placed[kind]])
            del pods[: placed[kind]]
        order = []
        for kind, count in self._order:
            gone = min(count, placed[kind])
            placed[kind] -= gone
            if count > gone:
                order.append((kind, count - gone))
        self._order = order

    def _topology_constraint(self, topology: NetworkTopology) -> TopologyConstraint:
        if self._occupied is None:
            self._occupied = occupied_by(self.job.pods)
        waiting = [PodSet(shape, role, len(pods)) for (shape, role, _), pods in self._pods.items() if pods]
        return TopologyConstraint.of(topology, self._occupied, waiting)


@lru_cache(maxsize=256)
def _needs(order: tuple[tuple[PodKind, int], ...], missing: tuple[Minimum, ...]) -> tuple[Need, ...]:
    """Returns the needs of a job without topology or subgroups. They are cached, since many jobs are alike."""
    goal = missing or _ONE_MORE
    if len(order) == len(goal) == 1 and goal[0].role is None:  # Most jobs have equal pods and one minimum.
        [((shape, role, _), count)] = order
        return (Need((PodSet(shape, role, goal[0].pods),), goal),) if count >= goal[0].pods else ()
    shortfall = Shortfall(goal)
    listed: dict[PodKind, int] = {}
    ordinary: list[PodSet] = []
    best_effort: list[PodSet] = []
    for kind, count in order:
        shape, role, _ = kind
        # Pods that this step could not use are left out.
        if count := min(count, shortfall.wants(role) - listed.get(kind, 0)):
            listed[kind] = listed.get(kind, 0) + count
            (best_effort if shape.is_best_effort else ordinary).append(PodSet(shape, role, count))
    # Best-effort pods that make up a minimum are placed along with the others, or the gang would start in part.
    if ordinary and missing:
        ordinary += best_effort
    needs = [Need(tuple(pod_sets), goal) for pod_sets in (ordinary, best_effort) if pod_sets]
    return tuple([need for need in needs if need.could_be_met()])


def placeholder_needs(cluster: Cluster, job: Job, asked: Resources) -> list[Need]:
    """Returns each likely way to divide what the job asks for into pods, the likeliest first."""
    members, counts = max(job.spec.min_member, 1), likely_pod_counts(job)
    ways = [_equal_parts(asked, count) for count in counts]
    # A launcher's CPUs may be what keeps its workers from fitting. So last come the workers with only their own part.
    if any(map(_is_device, asked)):
        for count in (count for count in counts if count < members):
            own = {name: amount if _is_device(name) else amount * count // members for name, amount in asked.items()}
            ways.append(_equal_parts(Resources(own), count))
    needs = []
    for parts in ways:
        pod_sets = [PodSet(cluster.shape_of_placeholder(job, request), "", pods) for request, pods in parts.items()]
        constraint = topology_constraint_of(job.spec.topology, job.pods, pod_sets)
        needs.append(Need(tuple(pod_sets), (Minimum(None, parts.total()),), constraint))
    return needs


def likely_pod_counts(job: Job) -> tuple[int, ...]:
    """Returns the numbers of pods that may share the job's `minResources`, the likeliest first.

    A launcher beside two workers of 8 GPUs is not three pods of over 5 GPUs, which two nodes would not hold. Nor is one
    beside three such workers four pods of 6 GPUs. So the pods are also counted without one or two small ones.
    """
    members, by_role = max(job.spec.min_member, 1), job.spec.min_by_role
    devices = [amount for name, amount in (job.min_resources or {}).items() if _is_device(name)]
    if len(by_role) > 1 and 0 < max(by_role.values()) < members:
        # The devices are likeliest to be the largest role's, but a few workers may stand beside many servers.
        roles = sorted({pods for pods in by_role.values() if pods > 1} or {1}, reverse=True)
        even = [pods for pods in roles[1:_ROLES_TRIED] if devices and not any(amount % pods for amount in devices)]
        return (roles[0], *even, members)
    if len(by_role) == 1 and sum(by_role.values()) == members:
        return (members,)
    counts = [count for count in (members, members - 1, members - 2) if count == members or count > 1]
    even = [count for count in counts if not any(amount % count for amount in devices)]
    return tuple(dict.fromkeys([*(even or [max(members - 1, 1)]), members]))


def _equal_parts(total: Resources, count: int) -> Counter[Resources]:
    """Divides the total into so many requests, and returns how many there are of each.

    Devices come only in whole numbers, so the first few pods get one more. What is left over of CPU or memory is too
    little to matter, and is dropped so that most jobs have pods of one shape.
    """
    left_over = {name: amount % count for name, amount in total.items() if _is_device(name)}
    parts, start = Counter[Resources](), 0
    for end in sorted({*left_over.values(), count} - {0}):
        amounts = {name: amount // count + (start < left_over.get(name, 0)) for name, amount in total.items()}
        parts[Resources({name: amount for name, amount in amounts.items() if amount} | {PODS: 1})] = end - start
        start = end
    return parts


def _is_device(resource: str) -> bool:
    return "/" in resource
