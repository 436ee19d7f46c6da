"""The next step of a job with subgroups, each of which starts whole or not at all."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from lahar.cluster.subgroups import Subgroup, SubgroupPolicy
from lahar.objects.resources import Resources
from lahar.scheduler.model.need import Need, PodSet, Shortfall


class _Unstarted(NamedTuple):
    """The pending pods of a subgroup that is not whole."""

    policy: SubgroupPolicy
    core: list[PodSet]
    extra: list[PodSet]


class SubgroupNeed(Need, frozen=True):
    """It leaves a choice among subgroups. A choice that has been made is a plain `Need`."""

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
        """The subgroups that `minSubGroups` calls for, then those that are all of use, then single pods if they do."""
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
        """The subgroups that these pods could make whole, and the pods that can start alone."""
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
