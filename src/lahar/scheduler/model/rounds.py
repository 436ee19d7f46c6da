"""Spreads a long run of preemptions over several cycles, so that a new job need not wait for its end."""

from collections.abc import Hashable

from lahar.scheduler.model.work import Work

_FEWEST_STEPS = 150
"""Even in a hurry, a cycle gives its preemptors so many steps, so that the round ends. A step is about 0.5 ms."""
_STEPS_FOR_A_SEARCH = 10
"""A search takes these, and one more for each pod that it evaluates. A turn that ends with a count takes one."""
_DOUBLES_AFTER = 30
"""Those steps double for every so many seconds that a round has lasted, or a stream of new preemptors could keep it
going for ever. Until it ends, no failed preemptor is tried again and no broken gang is released."""


class Round:
    """One turn for each preemptor. Unless the driver is in a hurry, that all happens in one cycle."""

    def __init__(self, work: Work) -> None:
        self.is_hurried = False
        """This says whether the driver wants this cycle to end."""
        self.is_cut_short = False
        """This says whether this cycle has left preemptors for the next."""
        self._work = work
        self._is_continued = self._has_given_turn = False
        self._steps = self._doublings = 0
        self._first_version, self._began_at = -1, 0.0
        self._failed: set[Hashable] = set()
        self._failed_earlier: set[Hashable] = set()

    @property
    def is_spread(self) -> bool:
        """Returns whether only a few preemptors may get a turn in this cycle. No work is then done for all of them."""
        return self.is_hurried or self._is_continued

    def begin_cycle(self, version: int, now: float) -> None:
        """Prepares for a cycle on this version of the cluster."""
        self._is_continued = self.is_cut_short
        if self._is_continued:
            self._failed_earlier |= self._failed
        else:
            self._failed_earlier, self._first_version, self._began_at = set(), version, now
        self._doublings = int(max(now - self._began_at, 0) / _DOUBLES_AFTER)
        self.is_hurried, self.is_cut_short, self._failed = False, False, set()
        self._steps, self._has_given_turn = -self._work.victims_evaluated, False

    def needs_another_cycle(self, version: int) -> bool:
        """Returns whether a preemptor still waits for its turn, or has had it before the cluster changed."""
        return self.is_cut_short or (bool(self._failed_earlier) and version != self._first_version)

    def has_failed(self, preemptor: Hashable) -> bool:
        """Returns whether it has had its turn in an earlier cycle. Were it tried again, the rest might never be."""
        return preemptor in self._failed_earlier

    def note_failure(self, preemptor: Hashable) -> None:
        self._failed.add(preemptor)

    def note_search(self) -> None:
        self._steps += _STEPS_FOR_A_SEARCH

    def may_take_turn(self) -> bool:
        """Returns whether there is time for another turn. There always is for the first, so that the round ends."""
        steps = self._steps + self._work.victims_evaluated
        has_had_enough = self._has_given_turn and steps >> self._doublings >= _FEWEST_STEPS
        self.is_cut_short |= self.is_hurried and has_had_enough
        self._steps += 1
        self._has_given_turn = True
        return not self.is_cut_short
