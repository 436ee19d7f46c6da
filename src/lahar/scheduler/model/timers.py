"""The scheduler's idea of time. It reads no clock: the driver says what time it is, and is told when to call again."""

from math import inf
from operator import attrgetter
from typing import NamedTuple

from lahar.cluster import Job


class Rest(NamedTuple):
    """Says until when a costly search is not made again."""

    until: float
    news: int | None = None
    """If this is given, the search also waits until `Timers.news` has moved on, since it would only fail again."""


class Timers:
    """The time of this cycle, and the earliest time at which some part has asked for another."""

    def __init__(self) -> None:
        self.now = -inf
        self.began = inf
        """The time of this scheduler's first cycle. What happened before may have been another process's doing."""
        self.next = inf
        """This is when the phases are to run again even if nothing happens. Each run of them works this out afresh."""
        self.next_retry = inf
        """The same, for searches that were put off because of their cost."""
        self.news = 0
        """This counts the runs of the phases that had any other cause than such a retry."""

    def advance(self, now: float) -> None:
        self.now, self.began = now, min(self.began, now)

    def wake_at(self, moment: float) -> None:
        self.next = min(self.next, moment)

    def retry_at(self, moment: float) -> None:
        self.next_retry = min(self.next_retry, moment)

    def is_resting(self, rest: Rest | None) -> bool:
        """Returns whether the search is to be left out of this cycle. If it has missed any news, it gets a later one.

        A retry is no news. Otherwise two searches that rest at different times would wake each other for ever.
        """
        if rest is None:
            return False
        if rest.news == self.news:
            return True
        if self.now < rest.until:
            self.retry_at(rest.until)
            return True
        return False


class Alarms:
    """Has a time for each of some jobs, and finds those that are due without a look at the others until any is."""

    def __init__(self) -> None:
        self.next = inf
        self._times: dict[Job, float] = {}

    def set(self, job: Job, moment: float) -> None:
        if moment < inf:
            self._times[job], self.next = moment, min(self.next, moment)
        elif self._times.pop(job, None) is not None and not self._times:
            self.next = inf

    def due(self, now: float) -> list[Job]:
        """Returns the jobs whose time has come, and forgets them."""
        if now < self.next:
            return []
        jobs = [job for job, moment in self._times.items() if moment <= now]
        for job in jobs:
            del self._times[job]
        self.next = min(self._times.values(), default=inf)
        return sorted(jobs, key=attrgetter("key"))
