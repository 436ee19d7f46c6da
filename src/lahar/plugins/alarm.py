"""For plugins whose answer about a job changes at some moment."""

from math import inf


class Alarm:
    """A moment is kept until it comes, since a job that sleeps is not asked about again before then."""

    def __init__(self) -> None:
        self.next = inf
        """The soonest moment that was asked about and had not passed."""
        self._now = -inf

    def begin(self, now: float) -> None:
        self._now = now
        if self.next <= now:
            self.next = inf

    def has_passed(self, moment: float) -> bool:
        if self._now < moment < self.next:
            self.next = moment
        return moment <= self._now
