"""A threshold from when it is first met until it no longer is."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from math import fsum, inf, isfinite

from lahar.pressure.contracts import Level, Shortage
from lahar.pressure.pods import Pod


@dataclass
class Alarm:
    shortage: Shortage
    met_since: float
    hard_since: float = inf
    next_look: float = -inf
    """Before this, no victim is looked for."""
    reliefs: Mapping[str, float] = field(default_factory=dict)
    """By UID, while the level is hard. A pod without a figure has none, and so is never a victim."""
    _lost: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The last relief of each pod that has gone or lost its figure within the lag, and when it did."""
    _soft_hold: float = 0

    def renew(self, shortage: Shortage, pods: Sequence[Pod], now: float) -> None:
        if shortage.is_urgent and not self.shortage.is_urgent:
            self.next_look = -inf
        self.shortage = shortage
        if shortage.level is Level.HARD:
            self.hard_since = min(self.hard_since, now)
        else:
            self.hard_since, self._soft_hold = inf, shortage.hold
        earlier, self.reliefs = self.reliefs, _reliefs(pods, shortage) if shortage.level is Level.HARD else {}
        lost = self._lost | {uid: (earlier[uid], now) for uid in earlier.keys() - self.reliefs.keys()}
        self._lost = {uid: each for uid, each in lost.items() if now - each[1] < shortage.lag}

    def level(self, now: float) -> Level | None:
        """The highest that has lasted for its own hold time."""
        if now - self.hard_since >= self.shortage.hold:
            return Level.HARD
        return Level.SOFT if self.met_since < self.hard_since and now - self.met_since >= self._soft_hold else None

    def shortfall(self, staying: Set[str]) -> float:
        """What will still be short once the pods that leave, or have just left, no longer show in the figure."""
        held = {uid: relief for uid, (relief, _) in self._lost.items()} | dict(self.reliefs)
        return self.shortage.shortfall - fsum(relief for uid, relief in held.items() if uid not in staying)


def _reliefs(pods: Sequence[Pod], shortage: Shortage) -> dict[str, float]:
    figures = ((pod.uid, shortage.relief(pod)) for pod in pods)
    return {uid: relief for uid, relief in figures if relief is not None and isfinite(relief) and relief >= 0}
