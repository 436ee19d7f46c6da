"""Looks for the smallest change that starts a job. Whatever is offered has started it in a trial."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from lahar.cluster import Reason
from lahar.explanation.causes import without_numbers
from lahar.explanation.levers import Lever, Setting, changes_of
from lahar.explanation.trials import Attempt, Trials

_MOST_OFFERED = 3
_MOST_TOGETHER = 4


class Remedy(NamedTuple):
    settings: Sequence[Setting]
    attempt: Attempt

    @property
    def is_concession(self) -> bool:
        return any(lever.is_concession for lever, _ in self.settings)


class Remedies:
    """Where moving a limit only uncovers the next obstacle, it stays lifted and the search goes on from there."""

    def __init__(self, trials: Trials, levers_against: Callable[[Reason], Iterable[Lever]]) -> None:
        self.found: list[Remedy] = []
        """The best first."""
        self.furthest: Remedy | None = None
        """Limits that are in the way, and what still stops the job once they are lifted."""
        self.is_cut_short = False
        self._trials, self._levers_against = trials, levers_against
        self._attempts: dict[tuple[tuple[str, int], ...], Attempt] = {}

        step: Remedy | None = Remedy((), trials.baseline)
        while step and len(step.settings) < _MOST_TOGETHER:
            self.furthest = step if step.settings else None
            step = self._go_on_from(step)
            if not all(remedy.is_concession for remedy in self.found):
                self.furthest = None
                break
        self.found.sort(key=lambda each: (each.is_concession, len(each.settings), _victims(each.attempt)))

    def _go_on_from(self, step: Remedy) -> Remedy | None:
        """Tries each lever on top of those that are lifted. Returns the first that leads on to another obstacle."""
        reason, lifted, further = step.attempt.reason, {lever.name for lever, _ in step.settings}, None
        for lever in self._levers_against(reason) if reason else ():
            if lever.name in lifted or (lever.is_concession and step.settings and self.found):
                continue
            if len(self.found) == _MOST_OFFERED or not self._may_try():
                break
            tried = self._pull(lever, step.settings)
            if tried.attempt.outcome:
                for position in reversed(range(len(tried.settings))):
                    tried = self._narrowed(tried, position)
                self.found.append(tried)
            elif not (further or lever.is_concession) and reason and (then := tried.attempt.reason):
                further = tried if without_numbers(then) != without_numbers(reason) else None
        return further

    def _pull(self, lever: Lever, lifted: Sequence[Setting]) -> Remedy:
        """By what the numbers suggest, and else all the way: the first of the new room may go to jobs ahead."""
        tried = self._try([*lifted, (lever, lever.guess)])
        if tried.attempt.outcome or lever.guess == lever.values[-1] or not self._may_try():
            return tried
        return self._try([*lifted, (lever, lever.values[-1])])

    def _narrowed(self, remedy: Remedy, position: int) -> Remedy:
        """Moves one lever back until a step more would fail. The answer is usually near the guess."""
        lever, value = remedy.settings[position]
        fails, works, guess = -1, lever.values.index(value), lever.values.index(lever.guess)
        stride = 1
        while works - fails > 1 and self._may_try():
            if fails < guess < works:
                probe = guess
            elif works <= guess:
                probe = max(works - stride, (fails + works) // 2)
            else:
                probe = min(fails + stride, (fails + works) // 2)
            stride *= 1 if probe == guess else 4
            settings = list(remedy.settings)
            settings[position] = (lever, lever.values[probe])
            if (tried := self._try(settings)).attempt.outcome:
                remedy, works = tried, probe
            else:
                fails = probe
        return remedy

    def _try(self, settings: Sequence[Setting]) -> Remedy:
        key = tuple((lever.name, value) for lever, value in settings)
        if key not in self._attempts:
            attempt = self._trials.run(changes_of(settings))
            self.is_cut_short |= attempt is None
            self._attempts[key] = attempt or self._trials.baseline
        return Remedy(settings, self._attempts[key])

    def _may_try(self) -> bool:
        self.is_cut_short |= self._trials.are_spent
        return not self._trials.are_spent


def _victims(attempt: Attempt) -> int:
    return sum(len(each.victims) for each in attempt.plan.evictions)
