"""Spreads a long run of preemptions over several cycles, so that a new job need not wait for its end."""

from collections.abc import Hashable

_FEWEST_TURNS = 4


class Round:
    """One turn for each preemptor. Unless the driver is in a hurry, that all happens in one cycle."""

    def __init__(self) -> None:
        self.is_hurried = False
        """This says whether the driver wants this cycle to end."""
        self.is_cut_short = False
        """This says whether this cycle has left preemptors for the next."""
        self._turns, self._began_at = 0, -1
        self._failed: set[Hashable] = set()
        self._failed_earlier: set[Hashable] = set()

    def begin_cycle(self, version: int) -> None:
        """Prepares for a cycle on this version of the cluster."""
        if self.is_cut_short:
            self._failed_earlier |= self._failed
        else:
            self._failed_earlier, self._began_at = set(), version
        self.is_hurried, self.is_cut_short, self._turns, self._failed = False, False, 0, set()

    def needs_another_cycle(self, version: int) -> bool:
        """Returns whether a preemptor still waits for its turn, or has had it before the cluster changed."""
        return self.is_cut_short or (bool(self._failed_earlier) and version != self._began_at)

    def has_failed(self, preemptor: Hashable) -> bool:
        """Returns whether it has had its turn in an earlier cycle. Were it tried again, the rest might never be."""
        return preemptor in self._failed_earlier

    def note_failure(self, preemptor: Hashable) -> None:
        self._failed.add(preemptor)

    def may_take_turn(self) -> bool:
        """Returns whether there is time for another turn. Every cycle has time for a few, so that the round ends."""
        self._turns += 1
        self.is_cut_short |= self.is_hurried and self._turns > _FEWEST_TURNS
        return not self.is_cut_short
