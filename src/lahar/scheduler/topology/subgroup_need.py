"""The next step of a job with subgroups, each of which starts whole or not at all."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from lahar.cluster.subgroups import Division, Subgroup
from lahar.objects.resources import Resources
from lahar.scheduler.waiting.need import Need, Run, Shortfall


class _Unstarted(NamedTuple):
    """The pending pods of a subgroup that is not whole."""

    division: Division
    core: list[Run]
    extra: list[Run]


class SubgroupNeed(Need, frozen=True):
    """It leaves a choice among subgroups. A choice that has been made is a plain `Need`."""

    @cached_property
    def size(self) -> int:
        return self.pinned(self.runs).size

    @cached_property
    def fewest(self) -> int:
        for_subgroups = sum(
            sum(sorted(part.lacking for part in self.parts if part.subgroup.division == role and part.lacking)[:count])
            for role, count in self.missing
            if isinstance(role, Division)
        )
        smallest = 0 if None in self.runs_by_subgroup else min(part.lacking for part in self.parts)
        return max(for_subgroups, smallest, Shortfall(self.missing).pods)

    @cached_property
    def leaves_choice(self) -> bool:
        return True

    def first_choice(self) -> Resources:
        return self.pinned(self.runs).first_choice()

    def pinned(self, order: Sequence[Run]) -> Need:
        choice = self.choice(order) or self.choice(self.runs)
        assert choice
        return choice

    def choice(self, order: Sequence[Run]) -> Need | None:
        """The subgroups that `minSubGroups` calls for, then those that are all of use, then single pods if they do."""
        unstarted, single = self._sorted_out(order)
        shortfall = Shortfall(self.missing)
        required = Counter({role: count for role, count in self.missing if isinstance(role, Division)})
        chosen: list[Run] = []

        def is_all_of_use(each: _Unstarted) -> bool:
            return shortfall.of_use(each.core) == sum(run.pods for run in each.core)

        def makes_up_for_single_pods(each: _Unstarted) -> bool:
            return shortfall.pods > shortfall.of_use(single) < shortfall.of_use(single + each.core + each.extra)

        for is_wanted in (lambda each: required[each.division] > 0, is_all_of_use, makes_up_for_single_pods):
            passed_over = []
            for each in unstarted:
                if (shortfall.pods or required[each.division] > 0) and is_wanted(each):
                    required[each.division] -= 1
                    chosen += each.core
                    single += each.extra
                    for run in each.core:
                        shortfall.fill(run.role, run.pods)
                else:
                    passed_over.append(each)
            unstarted = passed_over
        chosen += [run._replace(pods=pods) for run in single if (pods := shortfall.fill(run.role, run.pods))]
        if shortfall.pods or +required:
            return None
        used = {run.subgroup for run in chosen}
        parts = tuple([part for part in self.parts if part.subgroup in used])
        return Need.of_all(chosen, self.tether, parts)

    def _sorted_out(self, order: Sequence[Run]) -> tuple[list[_Unstarted], list[Run]]:
        """The subgroups that these pods could make whole, and the pods that can start alone."""
        lacking = {part.subgroup: part.lacking for part in self.parts if part.lacking}
        unstarted, single = dict[Subgroup, _Unstarted](), []
        for run in order:
            if run.subgroup is None or run.subgroup not in lacking:
                single.append(run)
                continue
            each = unstarted.setdefault(run.subgroup, _Unstarted(run.subgroup.division, [], []))
            core = min(run.pods, lacking[run.subgroup])
            lacking[run.subgroup] -= core
            for runs, pods in ((each.core, core), (each.extra, run.pods - core)):
                if pods:
                    runs.append(run._replace(pods=pods))
        return [each for subgroup, each in unstarted.items() if not lacking[subgroup]], single
