"""A rate that may be overdrawn: a unit of any size leaves at once, and the next waits until it has been paid for."""

from dataclasses import dataclass
from math import inf

BURST_SECONDS = 1.0
"""How much unused time is saved up, so that a caller who comes a little late loses none of the rate."""


@dataclass(slots=True)
class Pace:
    pods_per_second: float = inf
    # The debt is kept in pods, so that a new rate applies to it too.
    _owed: int = 0
    _since: float = -inf

    @property
    def free_at(self) -> float:
        return self._since + self._owed / self.pods_per_second

    def charge(self, pods: int, now: float) -> None:
        self._since = max(self.free_at, now - BURST_SECONDS)
        self._owed = pods
