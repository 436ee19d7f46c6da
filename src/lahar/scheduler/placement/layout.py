"""Reads a job's network topology and subgroups into its needs, and checks nodes that were chosen earlier."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from lahar.cluster import Job, Node, Pod, State
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask
from lahar.cluster.subgroups import Subgroup, SubgroupPolicy, Subgroups
from lahar.framework.answers import Minimum
from lahar.objects.literals import as_integer
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.model.need import Kind, Need, Part, PodSet, TopologyConstraint
from lahar.scheduler.model.subgroup_need import SubgroupNeed
from lahar.scheduler.placement.domain_counts import allowed

_UNTIED = (State.TENTATIVE, State.STUCK, State.LINGERING)


def topology_constraint_of(
    topology: NetworkTopology | None, pods: Iterable[Pod], waiting: Iterable[PodSet] = ()
) -> TopologyConstraint | None:
    return None if topology is None else TopologyConstraint.of(topology, occupied_by(pods), waiting)


def occupied_by(pods: Iterable[Pod]) -> frozenset[Node]:
    """A victim that may yet be spared still ties the job to its domain. A pod that is being deleted does not."""
    return frozenset(
        [pod.node for pod in pods if pod.node and pod.deletion_deadline is None and pod.state not in _UNTIED]
    )


def subgroup_needs(
    subgroups: Subgroups,
    pending: Mapping[Kind, Sequence[Pod]],
    missing: tuple[Minimum, ...],
    topology_constraint: TopologyConstraint | None,
    *,
    is_growth: bool,
    are_gangs: bool,
) -> Iterator[Need]:
    """The next step for `allocate` and the next for `backfill`. `is_growth` says that no minimum is missing."""
    by_subgroup: dict[Subgroup | None, list[PodSet]] = {}
    priorities: dict[Subgroup | None, int] = {}
    for (shape, role, subgroup), pods in pending.items():
        if pods:
            by_subgroup.setdefault(subgroup, []).append(PodSet(shape, role, len(pods), subgroup))
            priorities[subgroup] = max(pods[0].priority, priorities.get(subgroup, pods[0].priority))
    in_turn = sorted(filter(None, by_subgroup), key=lambda each: _turn(subgroups, each, priorities[each]))
    offered_subgroups = _enough_of_each(subgroups, in_turn, by_subgroup, sum(pods for _, pods in missing))
    parts = [part for each in offered_subgroups if (part := _part(subgroups, each, by_subgroup[each], are_gangs))]

    pod_sets = [pod_set for part in parts for pod_set in by_subgroup[part.subgroup]] + by_subgroup.get(None, [])
    # A subgroup that is not whole is placed in one step, its best-effort pods too.
    mixed = {pod_set.subgroup for pod_set in pod_sets if not pod_set.shape.is_best_effort} & {
        p.subgroup for p in parts if p.lacking
    }
    best_effort = [pod_set for pod_set in pod_sets if pod_set.shape.is_best_effort and pod_set.subgroup not in mixed]
    ordinary = [pod_set for pod_set in pod_sets if not pod_set.shape.is_best_effort or pod_set.subgroup in mixed]
    for offered in (ordinary and ordinary + ([] if is_growth else best_effort), best_effort):
        used = {pod_set.subgroup for pod_set in offered}
        need = SubgroupNeed(
            tuple(offered), missing, topology_constraint, tuple([part for part in parts if part.subgroup in used])
        )
        if choice := need.choice(need.pod_sets):
            if choice.size == sum(pod_set.pods for pod_set in offered):
                yield choice
            else:
                yield need if need.parts else Need(need.pod_sets, missing, topology_constraint)


def is_well_laid(job: Job, assignments: Mapping[Pod, Node], minimums: Iterable[Minimum], network: Network) -> bool:
    """Whether, with these pending pods on these nodes, their subgroups would be whole and every limit kept."""

    def is_close_enough(topology: NetworkTopology | None, pods: Mapping[Pod, None]) -> bool:
        if (topology_constraint := topology_constraint_of(topology, pods)) is None:
            return True
        occupied = topology_constraint.occupied | {assignments[pod] for pod in pods if pod in assignments}
        return bool(allowed(network, topology_constraint._replace(occupied=occupied)).any())

    if subgroups := job.subgroups:
        required = {role: count for role, count in minimums if isinstance(role, SubgroupPolicy)}
        if any(
            subgroups.whole_after(subgroup_policy, assignments, 1) < count
            for subgroup_policy, count in required.items()
        ):
            return False
        for subgroup in filter(None, set(map(subgroups.of, assignments))):
            members, subgroup_policy = subgroups.members[subgroup], subgroup.policy
            ready = subgroups.ready[subgroup] + sum(pod in assignments for pod in members)
            if (subgroup_policy in required and ready < subgroup_policy.size) or not is_close_enough(
                subgroup_policy.topology, members
            ):
                return False
    return is_close_enough(job.spec.topology, job.pods)


def nodes_for_replacement(pod: Pod, network: Network) -> Mask:
    """Where the limits of its job and its subgroup let the successor of a running pod go."""
    job, nodes = pod.job, network.mask(network.whole)
    topology_constraints = [topology_constraint_of(job.spec.topology, job.pods)] if job else []
    if job and job.subgroups and (subgroup := job.subgroups.of(pod)):
        topology_constraints.append(topology_constraint_of(subgroup.policy.topology, job.subgroups.members[subgroup]))
    for topology_constraint in filter(None, topology_constraints):
        nodes &= network.mask(*allowed(network, topology_constraint, only_widest=True).nonzero()[0])
    return nodes


def _enough_of_each(
    subgroups: Subgroups, in_turn: Iterable[Subgroup], pending: Mapping[Subgroup | None, list[PodSet]], most: int
) -> Iterator[Subgroup]:
    """Equal subgroups that have not begun can stand in for each other, so a step needs only the first few."""
    seen = Counter[Hashable]()
    for subgroup in in_turn:
        pod_sets = pending[subgroup]
        has_begun = sum([pod_set.pods for pod_set in pod_sets]) < len(subgroups.members[subgroup])
        kind = subgroup if has_begun else (subgroup.policy.position, *[pod_set[:3] for pod_set in pod_sets])
        seen[kind] += 1
        if seen[kind] <= most:
            yield subgroup


def _part(subgroups: Subgroups, subgroup: Subgroup, pod_sets: Sequence[PodSet], is_gang: bool) -> Part | None:
    """None if its pending pods cannot make it whole."""
    members = subgroups.members[subgroup]
    lacking = max(subgroup.policy.size - subgroups.ready[subgroup], 0) if is_gang else 0
    if lacking > sum(pod_set.pods for pod_set in pod_sets):
        return None
    return Part(subgroup, lacking, topology_constraint_of(subgroup.policy.topology, members, pod_sets))


def _turn(subgroups: Subgroups, subgroup: Subgroup, priority: int) -> tuple[bool, int, int, tuple[str, ...], int]:
    subgroup_policy, values = subgroup
    is_broken = 0 < subgroups.ready.get(subgroup, 0) < subgroup_policy.size
    return (not is_broken, -priority, as_integer(values[0]) or 0, values, subgroup_policy.position)
