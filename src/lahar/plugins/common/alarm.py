"""A base class for plugins whose answer about a job or a pod changes at some moment."""

from math import inf

from lahar.plugin import Overview, Plugin


class AlarmPlugin(Plugin):
    """A plugin that reads the time through `_has_passed`, and so has the scheduler woken when an answer changes.

    The alarm outlasts the cycle, since a job that sleeps is not asked about again until it is woken. Only the soonest
    moment is kept: when that comes the jobs are tried again, and they set the alarm for the next.
    """

    _now: float = -inf
    _alarm: float = inf
    """This is the soonest moment that was asked about and had not passed."""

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
