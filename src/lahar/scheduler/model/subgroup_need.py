"""Works out the next step of a job with subgroups, each of which starts whole or not at all."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lahar.cluster import Pod
from lahar.cluster.job import Subgroup, SubgroupPolicy, Subgroups
from lahar.framework.answers import Minimum
from lahar.objects.literals import as_integer
from lahar.objects.resources import Resources
from lahar.scheduler.model.need import (
    Need,
    Part,
    PodKind,
    PodSet,
    Shortfall,
    TopologyConstraint,
    topology_constraint_of,
)


class _Unstarted(NamedTuple):
    """Holds the pending pods of a subgroup that is not whole: the `core` that would make it so, and the rest."""

    policy: SubgroupPolicy
    core: list[PodSet]
    extra: list[PodSet]


class SubgroupNeed(Need, frozen=True):
    """A need that leaves a choice among subgroups. Once the choice has been made, it is a plain `Need`."""

    @cached_property
    def size(self) -> int:
        return self.pinned(self.pod_sets).size

    @cached_property
    def fewest(self) -> int:
        for_subgroups = sum(
            sum(sorted(part.lacking for part in self.parts if part.subgroup.policy == role and part.lacking)[:count])
            for role, count in self.missing
            if isinstance(role, SubgroupPolicy)
        )
        smallest = 0 if None in self.pod_sets_by_subgroup else min(part.lacking for part in self.parts)
        return max(for_subgroups, smallest, Shortfall(self.missing).pods)

    @cached_property
    def leaves_choice(self) -> bool:
        return True

    def first_choice(self) -> Resources:
        return self.pinned(self.pod_sets).first_choice()

    def pinned(self, order: Sequence[PodSet]) -> Need:
        choice = self.choice(order) or self.choice(self.pod_sets)
        assert choice
        return choice

    def choice(self, order: Sequence[PodSet]) -> Need | None:
        """Chooses subgroups in three passes, and makes up the rest of the minimum with single pods.

        First come those that `minSubGroups` calls for, then those whose pods are all of use, and last those that are
        needed because there are too few single pods.
        """
        unstarted, single = self._sorted_out(order)
        shortfall = Shortfall(self.missing)
        required = Counter({role: count for role, count in self.missing if isinstance(role, SubgroupPolicy)})
        chosen: list[PodSet] = []

        def is_all_of_use(each: _Unstarted) -> bool:
            return shortfall.of_use(each.core) == sum(pod_set.pods for pod_set in each.core)

        def makes_up_for_single_pods(each: _Unstarted) -> bool:
            return shortfall.pods > shortfall.of_use(single) < shortfall.of_use(single + each.core + each.extra)

        for is_wanted in (lambda each: required[each.policy] > 0, is_all_of_use, makes_up_for_single_pods):
            passed_over = []
            for each in unstarted:
                if (shortfall.pods or required[each.policy] > 0) and is_wanted(each):
                    required[each.policy] -= 1
                    chosen += each.core
                    single += each.extra
                    for pod_set in each.core:
                        shortfall.fill(pod_set.role, pod_set.pods)
                else:
                    passed_over.append(each)
            unstarted = passed_over
        chosen += [
            pod_set._replace(pods=pods) for pod_set in single if (pods := shortfall.fill(pod_set.role, pod_set.pods))
        ]
        if shortfall.pods or +required:
            return None
        used = {pod_set.subgroup for pod_set in chosen}
        parts = tuple([part for part in self.parts if part.subgroup in used])
        return Need.of_all(chosen, self.topology_constraint, parts)

    def _sorted_out(self, order: Sequence[PodSet]) -> tuple[list[_Unstarted], list[PodSet]]:
        """Returns the subgroups that these pods could make whole, and the pods that can start alone."""
        lacking = {part.subgroup: part.lacking for part in self.parts if part.lacking}
        unstarted, single = dict[Subgroup, _Unstarted](), []
        for pod_set in order:
            if pod_set.subgroup is None or pod_set.subgroup not in lacking:
                single.append(pod_set)
                continue
            each = unstarted.setdefault(pod_set.subgroup, _Unstarted(pod_set.subgroup.policy, [], []))
            core = min(pod_set.pods, lacking[pod_set.subgroup])
            lacking[pod_set.subgroup] -= core
            for pod_sets, pods in ((each.core, core), (each.extra, pod_set.pods - core)):
                if pods:
                    pod_sets.append(pod_set._replace(pods=pods))
        return [each for subgroup, each in unstarted.items() if not lacking[subgroup]], single


def subgroup_needs(
    subgroups: Subgroups,
    pending: Mapping[PodKind, Sequence[Pod]],
    missing: tuple[Minimum, ...],
    topology_constraint: TopologyConstraint | None,
    *,
    is_growth: bool,
    are_gangs: bool,
) -> Iterator[Need]:
    """Yields the next step for `allocate` and the next for `backfill`. In growth, no minimum is missing."""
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
    incomplete = {part.subgroup for part in parts if part.lacking}
    mixed = incomplete & {pod_set.subgroup for pod_set in pod_sets if not pod_set.shape.is_best_effort}
    best_effort = [pod_set for pod_set in pod_sets if pod_set.shape.is_best_effort and pod_set.subgroup not in mixed]
    ordinary = [pod_set for pod_set in pod_sets if not pod_set.shape.is_best_effort or pod_set.subgroup in mixed]
    if ordinary and not is_growth:
        ordinary += best_effort
    for offered in (ordinary, best_effort):
        used = {pod_set.subgroup for pod_set in offered}
        need = SubgroupNeed(
            tuple(offered), missing, topology_constraint, tuple([part for part in parts if part.subgroup in used])
        )
        if choice := need.choice(need.pod_sets):
            if choice.size == sum(pod_set.pods for pod_set in offered):
                yield choice
            else:
                yield need if need.parts else Need(need.pod_sets, missing, topology_constraint)


def _enough_of_each(
    subgroups: Subgroups, in_turn: Iterable[Subgroup], pending: Mapping[Subgroup | None, list[PodSet]], most: int
) -> Iterator[Subgroup]:
    """Leaves out all but the first few of equal subgroups that have not begun, since any of them would do."""
    seen = Counter[Hashable]()
    for subgroup in in_turn:
        pod_sets = pending[subgroup]
        has_begun = sum([pod_set.pods for pod_set in pod_sets]) < len(subgroups.members[subgroup])
        kind = subgroup if has_begun else (subgroup.policy.position, *[pod_set[:3] for pod_set in pod_sets])
        seen[kind] += 1
        if seen[kind] <= most:
            yield subgroup


def _part(subgroups: Subgroups, subgroup: Subgroup, pod_sets: Sequence[PodSet], is_gang: bool) -> Part | None:
    """Describes the subgroup for a need, or returns None if its pending pods cannot make it whole."""
    members = subgroups.members[subgroup]
    lacking = max(subgroup.policy.size - subgroups.ready[subgroup], 0) if is_gang else 0
    if lacking > sum(pod_set.pods for pod_set in pod_sets):
        return None
    return Part(subgroup, lacking, topology_constraint_of(subgroup.policy.topology, members, pod_sets))


def _turn(subgroups: Subgroups, subgroup: Subgroup, priority: int) -> tuple[bool, int, int, tuple[str, ...], int]:
    """Returns the key by which subgroups take turns: broken ones first, then by priority, then by their labels."""
    subgroup_policy, values = subgroup
    is_broken = 0 < subgroups.ready.get(subgroup, 0) < subgroup_policy.size
    return (not is_broken, -priority, as_integer(values[0]) or 0, values, subgroup_policy.position)
