"""A threshold from when it is first met until it no longer is."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from math import fsum, inf

from lahar.pressure.contracts import Level, Shortage


@dataclass
class Alarm:
    shortage: Shortage
    met_since: float
    hard_since: float = inf
    next_look: float = -inf
    """Before this, no victim is looked for."""
    _freeing: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By UID, the relief that a leaving pod was last seen to hold, and when it was first missed."""

    def renew(self, shortage: Shortage, now: float) -> None:
        self.shortage = shortage
        self.hard_since = min(self.hard_since, now) if shortage.level is Level.HARD else inf

    def level(self, now: float) -> Level | None:
        """The highest that has lasted for the hold time."""
        if now - self.hard_since >= self.shortage.hold:
            return Level.HARD
        return Level.SOFT if now - self.met_since >= self.shortage.hold else None

    def expect(self, uid: str, relief: float) -> None:
        self._freeing[uid] = relief, inf

    def shortfall(self, reliefs: Mapping[str, float], leaving: Set[str], staying: Set[str], now: float) -> float:
        """What will still be short once the pods that leave, or have just left, no longer show in the figure."""
        self._freeing = {
            uid: (relief, min(missed, now))
            for uid, (relief, missed) in self._freeing.items()
            if uid not in staying and now - missed < self.shortage.lag
        }
        for uid in leaving & reliefs.keys():
            self.expect(uid, reliefs[uid])
        return self.shortage.shortfall - fsum(relief for relief, _ in self._freeing.values())
