"""Searches for the smallest changes to limits that would start a job.

The search is given the limits that could be behind a reason. It lifts each in a simulation, and if the job then starts,
moves the limit back as far as it can. If the job only runs into another obstacle, the limit stays lifted and the search
goes on with the limits behind the new reason.
"""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from lahar.cluster import Reason
from lahar.explanation.answer import OfferedChange, RemainingObstacle, StatedReason, Step
from lahar.explanation.room import cause_of
from lahar.explanation.simulations import Edit, Patch, SimulatedCycle, Simulations
from lahar.manifests.workloads import api_group
from lahar.objects import Api, Metadata, Object
from lahar.report.plan import Plan
from lahar.scheduler import Configuration

_MOST_OFFERED = 3
_MOST_TOGETHER = 4


class Kubectl(NamedTuple):
    """A kubectl command: its arguments, and what it reads from standard input."""

    arguments: Sequence[str]
    input: str = ""

    def for_shell(self, flags: Sequence[str]) -> str:
        """Returns the command as a line for a shell. It has these flags, so as to reach the same cluster."""
        command = shlex.join(["kubectl", *flags, *self.arguments])
        return f"printf %s {shlex.quote(self.input)} | {command}" if self.input else command


class LimitChange(NamedTuple):
    """A change to one limit, both as a person would make it and as a simulation applies it."""

    words: str
    commands: Sequence[Kubectl] = ()
    edits: Sequence[Edit] = ()
    """These are what the scheduler sees of the commands, once the controllers have done their part."""
    configuration: Configuration | None = None

    @classmethod
    def by_patch(cls, words: str, target: Object, patch: Patch) -> "LimitChange":
        """Returns a change that is one merge patch, which is the same for kubectl and for the scheduler."""
        return cls(words, [patch_command(target.api, target.metadata, patch)], [Edit(target, patch)])


def patch_command(api: Api, target: Metadata, patch: Patch | list[Patch]) -> Kubectl:
    """Returns the command for a merge patch or, if given a list, for a JSON patch.

    The kind is put before the name, so that no name can pass for a flag.
    """
    kind = ".".join(filter(None, [api.kind.lower(), api_group(api.api_version)]))
    namespace = [f"--namespace={target.namespace}"] if target.namespace else []
    how = "--type=json" if isinstance(patch, list) else "--type=merge"
    return Kubectl(["patch", f"{kind}/{target.name}", *namespace, how, "-p", _compact(patch)])


def create_command(manifest: Patch) -> Kubectl:
    return Kubectl(["create", "-f", "-"], _compact(manifest))


def _compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


class AdjustableLimit(NamedTuple):
    """One limit, the values that it could be given, and how to give it one of them."""

    name: str
    values: Sequence[int]
    """They are in order from the smallest change to the largest."""
    guess: int
    """This is the value that the numbers in the job's reason suggest. It is one of `values`."""
    change: Callable[[int], LimitChange]
    is_concession: bool = False
    """A concession gives the job less than it asks for."""

    @classmethod
    def of_one_change(cls, name: str, change: LimitChange) -> "AdjustableLimit":
        """Returns a limit that is either there or not, such as a closed queue."""
        return cls(name, range(1), 0, lambda _: change)


_Setting = tuple[AdjustableLimit, int]


class _Combination(NamedTuple):
    """New values for some limits, and the cycle that was simulated with all of them."""

    settings: Sequence[_Setting]
    result: SimulatedCycle

    @property
    def is_concession(self) -> bool:
        return any(limit.is_concession for limit, _ in self.settings)

    @property
    def victims(self) -> int:
        return sum(len(each.victims) for each in self.result.plan.evictions)


class ChangeSearch:
    """One search for changes. `limits_behind` gives the limits that are worth trying against a reason."""

    def __init__(self, simulations: Simulations, limits_behind: Callable[[Reason], Iterable[AdjustableLimit]]) -> None:
        self.is_cut_short = False
        """This is set if the limit of work kept the search from trying something."""
        self._simulations, self._limits_behind = simulations, limits_behind
        self._found: list[_Combination] = []
        self._results: dict[tuple[tuple[str, int], ...], SimulatedCycle] = {}

    def run(self) -> tuple[list[OfferedChange], RemainingObstacle | None]:
        """Returns the changes that work, the best first.

        If there are none, or only concessions, it also returns what still stops the job once limits are lifted.
        """
        lifted: _Combination | None = _Combination((), self._simulations.baseline)
        remaining = None
        while lifted and len(lifted.settings) < _MOST_TOGETHER:
            if lifted.settings and (reason := lifted.result.reason):
                remaining = RemainingObstacle([limit.name for limit, _ in lifted.settings], StatedReason.of(reason))
            lifted = self._lift_one_more(lifted)
            if not all(each.is_concession for each in self._found):
                remaining = None
                break
        self._found.sort(key=lambda each: (each.is_concession, len(each.settings), each.victims))
        return [self._offer(each) for each in self._found], remaining

    def _lift_one_more(self, lifted: _Combination) -> _Combination | None:
        """Tries each limit on top of those that are lifted already, and records every combination that works.

        Returns the first combination that leads to another obstacle, from which the search can go on.
        """
        if not (reason := lifted.result.reason):
            return None
        names, further = {limit.name for limit, _ in lifted.settings}, None
        for limit in self._limits_behind(reason):
            if limit.name in names or (limit.is_concession and lifted.settings and self._found):
                continue
            if len(self._found) == _MOST_OFFERED or not self._may_simulate():
                break
            tried = self._lift(limit, lifted.settings)
            if tried.result.outcome:
                for position in reversed(range(len(tried.settings))):
                    tried = self._narrowed(tried, position)
                self._found.append(tried)
            elif not (further or limit.is_concession) and _is_another_obstacle(tried.result.reason, reason):
                further = tried
        return further

    def _lift(self, limit: AdjustableLimit, lifted: Sequence[_Setting]) -> _Combination:
        """Tries the limit's guess, and if that fails its farthest value.

        The guess can be too small, because the first of the new room may go to jobs that are ahead in line.
        """
        tried = self._simulate([*lifted, (limit, limit.guess)])
        if tried.result.outcome or limit.guess == limit.values[-1] or not self._may_simulate():
            return tried
        return self._simulate([*lifted, (limit, limit.values[-1])])

    def _narrowed(self, working: _Combination, position: int) -> _Combination:
        """Moves one limit of a working combination back, until one step more would fail.

        The answer is usually near the guess. So this strides away from the guess in growing steps, and bisects only
        once a stride would pass the middle of what is left.
        """
        limit, value = working.settings[position]
        fails, works, guess = -1, limit.values.index(value), limit.values.index(limit.guess)
        stride = 1
        while works - fails > 1 and self._may_simulate():
            if fails < guess < works:
                probe = guess
            elif works <= guess:
                probe = max(works - stride, (fails + works) // 2)
            else:
                probe = min(fails + stride, (fails + works) // 2)
            if probe != guess:
                stride *= 4
            settings = list(working.settings)
            settings[position] = (limit, limit.values[probe])
            if (tried := self._simulate(settings)).result.outcome:
                working, works = tried, probe
            else:
                fails = probe
        return working

    def _simulate(self, settings: Sequence[_Setting]) -> _Combination:
        """Simulates these settings, unless that has been done. A cycle that is given up counts as changing nothing."""
        key = tuple((limit.name, value) for limit, value in settings)
        if key not in self._results:
            changes = _changes_of(settings)
            configuration = next((each.configuration for each in changes if each.configuration), None)
            result = self._simulations.run([edit for each in changes for edit in each.edits], configuration)
            if result is None:
                self.is_cut_short = True
            self._results[key] = result or self._simulations.baseline
        return _Combination(settings, self._results[key])

    def _may_simulate(self) -> bool:
        """Returns whether any work is left for a simulation that is wanted. If not, the search has been cut short."""
        if self._simulations.is_out_of_work:
            self.is_cut_short = True
            return False
        return True

    def _offer(self, working: _Combination) -> OfferedChange:
        """Describes a working combination, with all that it changes for other jobs."""
        simulations = self._simulations
        before, (after, _, outcome) = simulations.first_plan, working.result
        assert outcome
        changes, flags = _changes_of(working.settings), simulations.inputs.kubectl_flags
        evicted = {victim.pod for each in before.evictions for victim in each.victims}
        victims = (victim for each in after.evictions for victim in each.victims if victim.pod not in evicted)
        return OfferedChange(
            [Step(change.words, [each.for_shell(flags) for each in change.commands]) for change in changes],
            working.is_concession,
            outcome,
            Counter(victim.job for victim in victims),
            also_starts=sorted(_served(after) - _served(before) - {simulations.goal.job}),
            holds_back=sorted(_served(before) - _served(after)),
        )


def _changes_of(settings: Sequence[_Setting]) -> list[LimitChange]:
    return [limit.change(value) for limit, value in settings]


def _served(plan: Plan) -> set[str]:
    """Returns the jobs that a plan starts or nominates."""
    return {*plan.starts, *(key for key, status in plan.jobs.items() if status.nominations)}


def _is_another_obstacle(new: Reason | None, old: Reason) -> bool:
    """Returns whether there is a new reason that differs from the old one in more than its numbers."""
    return new is not None and _without_numbers(new) != _without_numbers(old)


def _without_numbers(reason: Reason) -> tuple[object, ...]:
    """Returns a key that is equal for two reasons that tell of the same obstacle."""
    cause = cause_of(reason)
    limit = shortage._replace(amount=0) if (shortage := cause.short_of) else None
    return (type(cause), getattr(cause, "queue", None), getattr(cause, "resource", None), limit)
