"""The scheduler's idea of time. It reads no clock: the driver says what time it is, and is told when to call again."""

from math import inf


class Timers:
    """The time of this cycle, and the earliest time at which some part has asked for another."""

    def __init__(self) -> None:
        self.now = -inf
        self.began = inf
        """The time of this scheduler's first cycle. What happened before may have been another process's doing."""
        self.next = inf
        """This is when the phases are to run again even if nothing happens. Each run of them works this out afresh."""

    def advance(self, now: float) -> None:
        self.now, self.began = now, min(self.began, now)

    def wake_at(self, moment: float) -> None:
        self.next = min(self.next, moment)
