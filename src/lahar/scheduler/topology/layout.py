"""Reads a job's network topology and subgroups into its needs, and checks nodes that were chosen earlier."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from lahar.cluster import Job, Node, Pod, State
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask
from lahar.cluster.subgroups import Division, Subgroup, Subgroups
from lahar.objects.literals import as_integer
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.contracts.answers import Minimum
from lahar.scheduler.topology.counting import allowed
from lahar.scheduler.topology.subgroup_need import SubgroupNeed
from lahar.scheduler.waiting.need import Kind, Need, Part, Run, Tether

_UNTIED = (State.SKETCHED, State.STRANDED, State.LINGERING)


def tether_of(topology: NetworkTopology | None, pods: Iterable[Pod], waiting: Iterable[Run] = ()) -> Tether | None:
    return None if topology is None else Tether.of(topology, occupied_by(pods), waiting)


def occupied_by(pods: Iterable[Pod]) -> frozenset[Node]:
    """A victim that may yet be spared still ties the job to its domain. A pod that is being deleted does not."""
    return frozenset(
        [pod.node for pod in pods if pod.node and pod.deletion_deadline is None and pod.state not in _UNTIED]
    )


def subgroup_needs(
    subgroups: Subgroups,
    pending: Mapping[Kind, Sequence[Pod]],
    missing: tuple[Minimum, ...],
    tether: Tether | None,
    *,
    is_growth: bool,
    are_gangs: bool,
) -> Iterator[Need]:
    """The next step for `allocate` and the next for `backfill`. `is_growth` says that no minimum is missing."""
    by_subgroup: dict[Subgroup | None, list[Run]] = {}
    priorities: dict[Subgroup | None, int] = {}
    for (shape, role, subgroup), pods in pending.items():
        if pods:
            by_subgroup.setdefault(subgroup, []).append(Run(shape, role, len(pods), subgroup))
            priorities[subgroup] = max(pods[0].priority, priorities.get(subgroup, pods[0].priority))
    in_turn = sorted(filter(None, by_subgroup), key=lambda each: _turn(subgroups, each, priorities[each]))
    offered_subgroups = _enough_of_each(subgroups, in_turn, by_subgroup, sum(pods for _, pods in missing))
    parts = [part for each in offered_subgroups if (part := _part(subgroups, each, by_subgroup[each], are_gangs))]

    runs = [run for part in parts for run in by_subgroup[part.subgroup]] + by_subgroup.get(None, [])
    # A subgroup that is not whole is placed in one step, its best-effort pods too.
    mixed = {run.subgroup for run in runs if not run.shape.is_best_effort} & {p.subgroup for p in parts if p.lacking}
    best_effort = [run for run in runs if run.shape.is_best_effort and run.subgroup not in mixed]
    ordinary = [run for run in runs if not run.shape.is_best_effort or run.subgroup in mixed]
    for offered in (ordinary and ordinary + ([] if is_growth else best_effort), best_effort):
        used = {run.subgroup for run in offered}
        need = SubgroupNeed(tuple(offered), missing, tether, tuple([part for part in parts if part.subgroup in used]))
        if choice := need.choice(need.runs):
            if choice.size == sum(run.pods for run in offered):
                yield choice
            else:
                yield need if need.parts else Need(need.runs, missing, tether)


def is_well_laid(job: Job, seats: Mapping[Pod, Node], minimums: Iterable[Minimum], network: Network) -> bool:
    """Whether, with these pending pods on these nodes, their subgroups would be whole and every limit kept."""

    def is_close_enough(topology: NetworkTopology | None, pods: Mapping[Pod, None]) -> bool:
        if (tether := tether_of(topology, pods)) is None:
            return True
        occupied = tether.occupied | {seats[pod] for pod in pods if pod in seats}
        return bool(allowed(network, tether._replace(occupied=occupied)).any())

    if subgroups := job.subgroups:
        required = {role: count for role, count in minimums if isinstance(role, Division)}
        if any(subgroups.whole_after(division, seats, 1) < count for division, count in required.items()):
            return False
        for subgroup in filter(None, set(map(subgroups.of, seats))):
            members, division = subgroups.members[subgroup], subgroup.division
            ready = subgroups.ready[subgroup] + sum(pod in seats for pod in members)
            if (division in required and ready < division.size) or not is_close_enough(division.topology, members):
                return False
    return is_close_enough(job.spec.network_topology, job.pods)


def nodes_for_replacement(pod: Pod, network: Network) -> Mask:
    """Where the limits of its job and its subgroup let the successor of a running pod go."""
    job, nodes = pod.job, network.mask(network.whole)
    tethers = [tether_of(job.spec.network_topology, job.pods)] if job else []
    if job and job.subgroups and (subgroup := job.subgroups.of(pod)):
        tethers.append(tether_of(subgroup.division.topology, job.subgroups.members[subgroup]))
    for tether in filter(None, tethers):
        nodes &= network.mask(*allowed(network, tether, only_widest=True).nonzero()[0])
    return nodes


def _enough_of_each(
    subgroups: Subgroups, in_turn: Iterable[Subgroup], pending: Mapping[Subgroup | None, list[Run]], most: int
) -> Iterator[Subgroup]:
    """Equal subgroups that have not begun can stand in for each other, so a step needs only the first few."""
    seen = Counter[Hashable]()
    for subgroup in in_turn:
        runs = pending[subgroup]
        has_begun = sum([run.pods for run in runs]) < len(subgroups.members[subgroup])
        kind = subgroup if has_begun else (subgroup.division.position, *[run[:3] for run in runs])
        seen[kind] += 1
        if seen[kind] <= most:
            yield subgroup


def _part(subgroups: Subgroups, subgroup: Subgroup, runs: Sequence[Run], is_gang: bool) -> Part | None:
    """None if its pending pods cannot make it whole."""
    members = subgroups.members[subgroup]
    lacking = max(subgroup.division.size - subgroups.ready[subgroup], 0) if is_gang else 0
    if lacking > sum(run.pods for run in runs):
        return None
    return Part(subgroup, lacking, tether_of(subgroup.division.topology, members, runs))


def _turn(subgroups: Subgroups, subgroup: Subgroup, priority: int) -> tuple[bool, int, int, tuple[str, ...], int]:
    division, values = subgroup
    is_broken = 0 < subgroups.ready.get(subgroup, 0) < division.size
    return (not is_broken, -priority, as_integer(values[0]) or 0, values, division.position)
