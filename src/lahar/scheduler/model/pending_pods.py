"""A job's pending pods, and the needs that they make up."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from lahar.cluster import Cluster, Job, Node, Pod, Shape, State
from lahar.cluster.subgroups import SubgroupPolicy
from lahar.framework.answers import Minimum
from lahar.framework.policy import Policy
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.model.need import Kind, Need, PodSet, Shortfall, TopologyConstraint
from lahar.scheduler.placement.layout import occupied_by, subgroup_needs

_ONE_MORE = (Minimum(None, 1),)
_NO_NODES = frozenset[str]()


def missing_of(job: Job, minimums: Iterable[Minimum]) -> tuple[Minimum, ...]:
    """What these minimums still call for."""
    return tuple([Minimum(role, short) for role, pods in minimums if (short := pods - job.ready(role)) > 0])


class PendingPods:
    """A job's pending pods, in the order in which they are to be placed."""

    @classmethod
    def of(cls, job: Job, cluster: Cluster, policy: Policy) -> "PendingPods":
        pending = [pod for pod in job.pods if pod.state is State.PENDING] if job.count(State.PENDING) else []
        for pod in pending:
            for allocator in pod.allocators:
                allocator.review(pod)
        if len(pending) > 1:
            pending.sort(key=policy.pod_order)
        return cls(job, pending, policy.minimums(job), cluster.shape_of)

    def __init__(self, job: Job, pending: list[Pod], minimums: list[Minimum], shape_of: Callable[[Pod], Shape]) -> None:
        self.job = job
        self._minimums = minimums
        self.blocked: list[Pod] = []
        self.refused_nodes: frozenset[str] = _NO_NODES
        self._pods: dict[Kind, list[Pod]] = {}
        self._order: list[tuple[Kind, int]] = []
        """Whose turn it is, and for how many pods."""
        self._occupied: frozenset[Node] | None = None
        """Kept up to date once it is asked for, or a job that grows pod by pod would read all its pods each time."""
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
        return missing_of(self.job, self._minimums)

    def needs(self, minimums: Sequence[Minimum] | None = None) -> Sequence[Need]:
        """The next step for `allocate` and the next for `backfill`, where the job has the pods for them."""
        missing = self.missing() if minimums is None else missing_of(self.job, minimums)
        topology_constraint = self._topology_constraint(topology) if (topology := self.job.spec.topology) else None
        if subgroups := self.job.subgroups:
            are_gangs = any(isinstance(role, SubgroupPolicy) for role, _ in (*self._minimums, *(minimums or ())))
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
        """The pods of a need that leaves no choice, in its order."""
        taken, pods = Counter[Kind](), []
        for pod_set in need.pod_sets:
            pods += [(pod, pod_set.shape) for pod in self.next_pods(pod_set, taken[pod_set.kind], pod_set.pods)]
            taken[pod_set.kind] += pod_set.pods
        return pods

    def drop_placed(self) -> None:
        """Pods of one kind are always taken from the front."""
        placed: dict[Kind, int] = {}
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
def _needs(order: tuple[tuple[Kind, int], ...], missing: tuple[Minimum, ...]) -> tuple[Need, ...]:
    """Cached, as jobs come in crowds of twins."""
    shortfall = Shortfall(missing or _ONE_MORE)
    listed: dict[Kind, int] = {}
    ordinary: list[PodSet] = []
    best_effort: list[PodSet] = []
    for kind, count in order:
        shape, role, _ = kind
        # Pods that this step could not use are left out.
        if count := min(count, shortfall.wants(role) - listed.get(kind, 0)):
            listed[kind] = listed.get(kind, 0) + count
            (best_effort if shape.is_best_effort else ordinary).append(PodSet(shape, role, count))
    # Best-effort pods that make up a minimum are placed along with the others, or the gang would start in part.
    choices = (ordinary and ordinary + (best_effort if missing else []), best_effort)
    needs = [Need(tuple(pod_sets), missing or _ONE_MORE) for pod_sets in choices if pod_sets]
    return tuple([need for need in needs if need.could_be_met()])
