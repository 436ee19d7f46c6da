"""The agent as a state machine: a sample goes in, and the evictions and taints that are wanted now come out.

Each pass asks the plugins, times what they say, and orders at most one pod out for each hard shortage. An order stands
until `evicted`, `refused`, `failed` or `dropped` settles it, or its cause has gone.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil, fsum, inf, isfinite
from typing import NamedTuple

from msgspec.structs import replace

from lahar.objects.duration import Duration
from lahar.pressure.contracts import Level, Offender, Plugin, Shortage, importance
from lahar.pressure.samples import Pod, Sample
from lahar.pressure.settings import Settings
from lahar.pressure.victims import (
    NO_GANG,
    STUCK_AFTER,
    Departures,
    Gang,
    Ranking,
    count_to_cure,
    is_protected,
    to_blame,
    worth_evicting,
)

# In seconds.
URGENT_RETRY, SLOW_RETRY = 30, 300
"""How long a pod that could not be evicted is passed over."""
LOOK_AGAIN = 2
"""After evicting has failed, or was found to be of no use or not yet needed."""
FAILED_AGAIN = 10
"""After evicting has failed for every pod that may go, and then once more."""
LONGEST_GAP = 10
"""With samples this much further apart than the period, nobody knows whether a threshold stayed met."""
REPEAT_NEWS = 300


class Cause(NamedTuple):
    plugin: str
    subject: str
    """A shortage's scope, or an offender's UID."""


class Order(NamedTuple):
    """A pod to evict. It is repeated in each verdict until it is settled or no longer wanted."""

    cause: Cause
    pod: Pod
    why: str
    grace_seconds: int
    is_urgent: bool = False
    facts: Mapping[str, object] = {}


class News(NamedTuple):
    plugin: str
    reason: str
    message: str
    """It goes into an Event on the Node, which tenants may be able to read, so it names no pod."""
    for_the_log: str = ""
    """What only the log adds to it."""


@dataclass
class Verdict:
    orders: list[Order] = field(default_factory=list)
    given_up: list[Order] = field(default_factory=list)
    """Refused earlier, and no longer wanted."""
    taints: dict[str, float] = field(default_factory=dict)
    """When each is to lift, if the node stays calm."""
    levels: dict[Cause, Level] = field(default_factory=dict)
    """Of the thresholds that have been met for their hold time."""
    news: list[News] = field(default_factory=list)
    failures: dict[str, Exception] = field(default_factory=dict)
    """What each plugin raised."""

    # These are dear, so the judge asks only when a choice hangs on them. It may then be stepped again at once.
    needs_figures: bool = False
    needs_gangs: set[str] = field(default_factory=set)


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


class Judge:
    def __init__(
        self, plugins: Sequence[Plugin], settings: Settings, taints: Mapping[str, float], *, is_dry_run: bool = False
    ) -> None:
        """`taints` are those of an earlier process, with the times at which they lift."""
        self.paused_until = -inf
        """Until then, only what is urgent is ordered."""
        self.unanswered: dict[str, tuple[Order, float]] = {}
        """By UID, the pods that could not be asked to leave, and when that last happened. They go to the back."""
        self.plugins = {plugin.name: plugin for plugin in plugins}
        self.settings = settings
        self.is_dry_run = is_dry_run
        self._taints = dict(taints)
        self._departures = Departures(settings.urgent_grace, is_dry_run=is_dry_run)
        self._alarms: dict[Cause, Alarm] = {}
        self._offenders: dict[Cause, tuple[Offender, float]] = {}
        self._orders: dict[Cause, Order] = {}
        self._refused: dict[str, tuple[Order, float]] = {}
        self._told: dict[tuple[Cause, str], float] = {}
        self._now = -inf
        self._gangs: Mapping[str, Gang] = {}
        self._verdict = Verdict()

    def step(self, sample: Sample, gangs: Mapping[str, Gang]) -> Verdict:
        self._verdict = verdict = Verdict()
        self._gangs = gangs
        self._advance(sample)
        sample = replace(sample, taints=frozenset(self._taints))
        for plugin in self.plugins.values():
            with self._contained(plugin.name):
                self._ask(plugin, sample)
        self._sound_alarms()
        self._withdraw_needless(sample)
        ranking = Ranking(sample.pods, gangs, self._departures, {uid: at for uid, (_, at) in self.unanswered.items()})
        hard = [cause for cause, level in verdict.levels.items() if level is Level.HARD]
        for cause in sorted(hard, key=lambda cause: not self._alarms[cause].shortage.is_urgent):
            if cause in self._alarms:  # Its plugin may just have failed.
                with self._contained(cause.plugin):
                    self._relieve(cause, sample, ranking)
        self._order_offenders(sample, ranking)
        verdict.orders = [*self._orders.values()]
        verdict.taints = dict(self._taints)
        verdict.needs_gangs = ranking.unread
        return verdict

    def evicted(self, order: Order, now: float) -> None:
        self._departures.record(order.pod, order.grace_seconds, now, is_urgent=order.is_urgent)
        self._refused.pop(order.pod.uid, None)
        self._orders = {cause: each for cause, each in self._orders.items() if each.pod.uid != order.pod.uid}

    def refused(self, order: Order, now: float) -> None:
        """The pod yields to the next."""
        self._refused[order.pod.uid] = order, now
        self.dropped(order)

    def failed(self, order: Order, now: float) -> None:
        """The API server gave an error or no answer, which may or may not concern this pod alone.

        The other pods are tried before it is tried again, so that one broken webhook does not hold up the agent.
        """
        if alarm := self._alarms.get(order.cause):
            alarm.next_look = now + (FAILED_AGAIN if order.pod.uid in self.unanswered else LOOK_AGAIN)
        self.unanswered[order.pod.uid] = order, now
        self.dropped(order)

    def dropped(self, order: Order) -> None:
        """Nothing came of it, through no fault of the pod."""
        if (standing := self._orders.get(order.cause)) and standing.pod.uid == order.pod.uid:
            del self._orders[order.cause]

    def _advance(self, sample: Sample) -> None:
        if not 0 <= sample.time - self._now <= self.settings.period + LONGEST_GAP:
            self._alarms, self._offenders = {}, {}
            self._departures.last_eviction = -inf  # The clock may have been set back.
        self._now = now = sample.time
        self._taints = {key: until for key, until in self._taints.items() if until > now}
        self._told = {topic: when for topic, when in self._told.items() if now - when < REPEAT_NEWS}
        self._departures.forget_all_but(sample.pods, before=now - STUCK_AFTER)

    @contextmanager
    def _contained(self, plugin: str) -> Iterator[None]:
        """A plugin that raises loses its timers and its orders. Its taint lifts after the quiet period."""
        try:
            yield
        except Exception as error:
            self._verdict.failures[plugin] = error
            self._forget(plugin)
            self._orders = {cause: order for cause, order in self._orders.items() if cause.plugin != plugin}

    def _forget(self, plugin: str) -> None:
        self._alarms = {cause: each for cause, each in self._alarms.items() if cause.plugin != plugin}
        self._offenders = {cause: each for cause, each in self._offenders.items() if cause.plugin != plugin}

    def _ask(self, plugin: Plugin, sample: Sample) -> None:
        alarms, offenders = self._alarms, self._offenders
        self._forget(plugin.name)
        for shortage in plugin.shortages(sample):
            cause = Cause(plugin.name, shortage.scope)
            self._alarms[cause] = alarm = alarms.get(cause) or Alarm(shortage, self._now)
            alarm.renew(shortage, sample.pods, self._now)
        for offender in plugin.offenders(sample):
            cause = Cause(plugin.name, offender.pod.uid)
            self._offenders[cause] = offender, offenders[cause][1] if cause in offenders else self._now

    def _sound_alarms(self) -> None:
        for cause, alarm in self._alarms.items():
            if level := alarm.level(self._now):
                self._verdict.levels[cause] = level
                self._raise_taint(cause.plugin)
                if level is alarm.shortage.level:
                    self._tell(cause, f"{level.name.title()}Pressure", str(alarm.shortage))

    def _withdraw_needless(self, sample: Sample) -> None:
        if not (self._orders or self._refused or self.unanswered):
            return
        pods = {pod.uid: pod for pod in sample.pods}

        def is_wanted(order: Order) -> bool:
            has_cause = self._verdict.levels.get(order.cause) is Level.HARD or order.cause in self._offenders
            pod = pods.get(order.pod.uid)
            return has_cause and pod is not None and self._is_evictable(pod, is_urgent=order.is_urgent)

        def is_as_urgent(order: Order) -> bool:
            return order.cause not in self._alarms or order.is_urgent >= self._alarms[order.cause].shortage.is_urgent

        self._orders = {cause: each for cause, each in self._orders.items() if is_wanted(each) and is_as_urgent(each)}
        self.unanswered = {uid: each for uid, each in self.unanswered.items() if is_wanted(each[0])}
        self._verdict.given_up = [order for order, _ in self._refused.values() if not is_wanted(order)]
        for order in self._verdict.given_up:
            del self._refused[order.pod.uid]

    def _relieve(self, cause: Cause, sample: Sample, ranking: Ranking) -> None:
        alarm, now = self._alarms[cause], self._now
        is_urgent = alarm.shortage.is_urgent
        if now < alarm.next_look or not self._can_choose(sample, is_urgent=is_urgent):
            return
        standing = self._orders.pop(cause, None)
        leaving = {order.pod.uid for order in self._orders.values() if order.is_urgent >= is_urgent}
        leaving |= {pod.uid for pod in sample.pods if self._departures.is_leaving(pod, now, is_urgent=is_urgent)}
        staying = [pod for pod in sample.pods if pod.uid not in leaving]
        reliefs, shortfall = alarm.reliefs, alarm.shortfall({pod.uid for pod in staying})
        if shortfall <= 0:
            alarm.next_look = now if is_urgent and not self.is_dry_run else now + LOOK_AGAIN
            return
        blamed = to_blame(staying, alarm.shortage.resource, reliefs, shortfall)
        allowed = [pod for pod in blamed if pod.is_batch or not alarm.shortage.batch_only]
        eligible = [pod for pod in allowed if self._is_eligible(pod, is_urgent=is_urgent)]
        useful = worth_evicting(eligible, reliefs, shortfall)
        if not useful:
            alarm.next_look = now + LOOK_AGAIN
            self._cannot_relieve(cause, blamed, {pod.uid for pod in eligible}, shortfall)
        elif standing and any(pod.uid == standing.pod.uid for pod in useful):
            self._orders[cause] = standing  # It may be in flight, so a change of mind could cost two pods.
        else:
            ranked = ranking.order(useful, lambda pod: self.plugins[cause.plugin].rank(pod, alarm.shortage))
            if ranking.is_sure_of(ranked, count_to_cure(ranked, reliefs, shortfall)):
                self._order_out(cause, ranked[0], reliefs[ranked[0].uid])

    def _cannot_relieve(self, cause: Cause, blamed: Sequence[Pod], eligible: Set[str], shortfall: float) -> None:
        shortage, reliefs = self._alarms[cause].shortage, self._alarms[cause].reliefs
        held, needed = map(shortage.describe, (sum(reliefs[uid] for uid in eligible), shortfall))
        message, name = f"{shortage}; the pods that may go hold {held} of the {needed} needed", ""
        if kept := [pod for pod in blamed if pod.uid not in eligible]:
            largest = max(kept, key=lambda pod: reliefs[pod.uid])
            message += f", and a pod that holds {shortage.describe(reliefs[largest.uid])} cannot be evicted"
            name = f": {largest.metadata.key}"
        self._tell(cause, "CannotRelieve", message, for_the_log=name)

    def _order_out(self, cause: Cause, pod: Pod, relief: float) -> None:
        alarm = self._alarms[cause]
        shortage, lasted = alarm.shortage, Duration(round(self._now - alarm.hard_since, 1))
        why = f"{shortage}, and has been for {lasted}; this pod holds {shortage.describe(relief)}"
        facts = {"measured": float(shortage.measured), "threshold": float(shortage.threshold)}
        grace = self._grace(pod, is_urgent=shortage.is_urgent)
        self._orders[cause] = Order(cause, pod, why, grace, shortage.is_urgent, facts)

    def _order_offenders(self, sample: Sample, ranking: Ranking) -> None:
        if not self._offenders:
            return
        # The sample's own pods are judged, whatever a plugin has made of them.
        pods, ordered = {pod.uid: pod for pod in sample.pods}, {order.pod.uid for order in self._orders.values()}
        has_candidate = any(not self._offenders[each][0].is_forced for each in self._orders if each in self._offenders)
        forced: dict[str, Cause] = {}
        candidates: dict[str, Cause] = {}
        for cause, (offender, since) in self._offenders.items():
            pod, is_due = pods.get(cause.subject), self._now - since >= offender.hold
            if pod and is_due and pod.uid not in ordered and self._is_eligible(pod, is_urgent=False):
                (forced if offender.is_forced else candidates).setdefault(pod.uid, cause)
        rivals = [] if has_candidate else [pods[uid] for uid in candidates if uid not in forced]
        if not (forced or rivals) or not self._can_choose(sample, is_urgent=False):
            return
        ranked = [*ranking.order((pods[uid] for uid in forced), importance), *ranking.order(rivals, importance)]
        count = len(forced) + bool(rivals)
        for pod in ranked[:count] if ranking.is_sure_of(ranked, count) else ():
            cause = forced.get(pod.uid) or candidates[pod.uid]
            self._orders[cause] = Order(cause, pod, self._offenders[cause][0].why, self._grace(pod, is_urgent=False))
            self._raise_taint(cause.plugin)

    def _can_choose(self, sample: Sample, *, is_urgent: bool) -> bool:
        """Only on figures that were read just now, and since the last eviction."""
        if self._now <= self._departures.last_eviction or (not is_urgent and self._now < self.paused_until):
            return False
        self._verdict.needs_figures |= not sample.is_fresh
        return sample.is_fresh

    def _is_evictable(self, pod: Pod, *, is_urgent: bool) -> bool:
        can_be_asked = self._departures.can_be_asked(pod, self._now, is_urgent=is_urgent)
        gang = self._gangs.get(pod.gang or "", NO_GANG)
        return can_be_asked and not (gang.is_exempt or is_protected(pod, self.settings))

    def _is_eligible(self, pod: Pod, *, is_urgent: bool) -> bool:
        refused_at = self._refused[pod.uid][1] if pod.uid in self._refused else -inf
        has_rested = self._now - refused_at >= (URGENT_RETRY if is_urgent else SLOW_RETRY)
        return has_rested and self._is_evictable(pod, is_urgent=is_urgent)

    def _grace(self, pod: Pod, *, is_urgent: bool) -> int:
        """Zero would remove the pod, and free its room, while its processes still run."""
        return max(1, min(pod.grace_seconds, ceil(self.settings.urgent_grace)) if is_urgent else pod.grace_seconds)

    def _raise_taint(self, plugin: str) -> None:
        if key := self.plugins[plugin].taint:
            self._taints[key] = self._now + self.settings.quiet_period

    def _tell(self, cause: Cause, reason: str, message: str, for_the_log: str = "") -> None:
        if (cause, reason) not in self._told:
            self._told[cause, reason] = self._now
            self._verdict.news.append(News(cause.plugin, reason, message, for_the_log))
