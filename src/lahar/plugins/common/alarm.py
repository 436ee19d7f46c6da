"""For plugins whose answer about a job changes at some moment."""

from math import inf

from lahar.plugin import Overview, Plugin


class AlarmPlugin(Plugin):
    """A moment is kept until it comes, since a job that sleeps is not asked about again before then."""

    _now: float = -inf
    _alarm: float = inf
    """The soonest moment that was asked about and had not passed."""

    def begin(self, cluster: Overview) -> None:
        self._now = cluster.now
        if self._alarm <= cluster.now:
            self._alarm = inf

    def next_change(self) -> float:
        return self._alarm

    def _has_passed(self, moment: float) -> bool:
        if self._now < moment < self._alarm:
            self._alarm = moment
        return moment <= self._now
