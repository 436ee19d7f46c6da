"""The agent as a state machine: a sample goes in, and the evictions and taints that are wanted now come out.

Each step asks the plugins, times what they say, and orders at most one eviction for each hard shortage. An order is
repeated in every verdict until its cause has gone, or until the caller reports how it ended, through `evicted`,
`refused`, `failed` or `dropped`.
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
    GangStatus,
    LeavingPods,
    VictimRanking,
    count_to_cure,
    is_protected,
    to_blame,
    worth_evicting,
)

# These times are in seconds.
URGENT_RETRY, SLOW_RETRY = 30, 300
"""A pod whose eviction was refused is passed over for this long, depending on whether the shortage is urgent."""
LOOK_AGAIN = 2
"""The pause before the next search for a victim, after an eviction failed or was useless or not yet needed."""
FAILED_AGAIN = 10
"""The pause once evicting has failed for every pod that may go, and then for one of them a second time."""
LONGEST_GAP = 10
"""If a sample is this much later than the period, a threshold may not have stayed met, so timers start again."""
REPEAT_EVENT = 300
"""The same Event is recorded on the Node at most once in this time."""


class Cause(NamedTuple):
    """Identifies one finding of one plugin, so that it can be followed from sample to sample."""

    plugin: str
    subject: str
    """The scope of a shortage, or the UID of an offender."""


class EvictionOrder(NamedTuple):
    """A pod to evict, and why. It is repeated in each verdict until it has ended or is no longer wanted."""

    cause: Cause
    pod: Pod
    why: str
    grace_seconds: int
    is_urgent: bool = False
    facts: Mapping[str, object] = {}


class NodeEvent(NamedTuple):
    """An Event to record on the Node, and in the log."""

    plugin: str
    reason: str
    message: str
    """Tenants may be able to read the Node's Events, so this names no pod."""
    for_the_log: str = ""
    """The log adds this to the message. It may name a pod."""


@dataclass
class Verdict:
    """Says what the judge wants done after one step."""

    orders: list[EvictionOrder] = field(default_factory=list)
    given_up: list[EvictionOrder] = field(default_factory=list)
    """The orders that were refused earlier, and are no longer wanted."""
    taints: dict[str, float] = field(default_factory=dict)
    """The taints that the node should have, each with the time at which it lifts if the node stays calm."""
    levels: dict[Cause, Level] = field(default_factory=dict)
    """The level of each shortage that has lasted for its `hold` time."""
    events: list[NodeEvent] = field(default_factory=list)
    failures: dict[str, Exception] = field(default_factory=dict)
    """The exception of each plugin that raised one in this step."""

    # Reading cgroups and PodGroups is costly, so the judge asks for them only when a choice depends on them. The caller
    # fetches what is asked for, and may then step the judge again at once.
    needs_figures: bool = False
    needs_gangs: set[str] = field(default_factory=set)


@dataclass
class Alarm:
    """Follows one shortage from the sample that first shows it until it is over."""

    shortage: Shortage
    met_since: float
    hard_since: float = inf
    next_look: float = -inf
    """No victim is looked for before this time."""
    reliefs: Mapping[str, float] = field(default_factory=dict)
    """Each pod's relief by UID, while the level is hard. A pod without a figure has none, and is never a victim."""
    _lost: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each pod that has gone or lost its figure within the shortage's lag: its last relief, and when it went."""
    _soft_hold: float = 0

    def renew(self, shortage: Shortage, pods: Sequence[Pod], now: float) -> None:
        """Takes in the shortage as the latest sample shows it."""
        if shortage.is_urgent and not self.shortage.is_urgent:
            self.next_look = -inf
        self.shortage = shortage
        if shortage.level is Level.HARD:
            self.hard_since = min(self.hard_since, now)
        else:
            self.hard_since, self._soft_hold = inf, shortage.hold
        earlier = self.reliefs
        self.reliefs = _reliefs(pods, shortage) if shortage.level is Level.HARD else {}
        lost = self._lost | {uid: (earlier[uid], now) for uid in earlier.keys() - self.reliefs.keys()}
        self._lost = {uid: each for uid, each in lost.items() if now - each[1] < shortage.lag}

    def level(self, now: float) -> Level | None:
        """Returns the highest level that has lasted for its own `hold` time, if any has."""
        if now - self.hard_since >= self.shortage.hold:
            return Level.HARD
        return Level.SOFT if self.met_since < self.hard_since and now - self.met_since >= self._soft_hold else None

    def shortfall(self, staying: Set[str]) -> float:
        """Returns what will be short once the pods that leave, or have just left, no longer show in the figure."""
        reliefs = {uid: relief for uid, (relief, _) in self._lost.items()} | dict(self.reliefs)
        return self.shortage.shortfall - fsum(relief for uid, relief in reliefs.items() if uid not in staying)


def _reliefs(pods: Sequence[Pod], shortage: Shortage) -> dict[str, float]:
    figures = ((pod.uid, shortage.relief(pod)) for pod in pods)
    return {uid: relief for uid, relief in figures if relief is not None and isfinite(relief) and relief >= 0}


class Judge:
    """Turns samples into verdicts for one set of plugins, and remembers timers and orders between steps."""

    def __init__(
        self, plugins: Sequence[Plugin], settings: Settings, taints: Mapping[str, float], *, is_dry_run: bool = False
    ) -> None:
        """The `taints` are those that an earlier process left, with the times at which they lift."""
        self.paused_until = -inf
        """Until this time, only urgent evictions are ordered."""
        self.unanswered: dict[str, tuple[EvictionOrder, float]] = {}
        """The pods whose eviction got an error or no answer, by UID, and when it last did. They are ranked last."""
        self.plugins = {plugin.name: plugin for plugin in plugins}
        self.settings = settings
        self.is_dry_run = is_dry_run
        self._taints = dict(taints)
        self._leaving_pods = LeavingPods(settings.urgent_grace, is_dry_run=is_dry_run)
        self._alarms: dict[Cause, Alarm] = {}
        self._offenders: dict[Cause, tuple[Offender, float]] = {}
        self._orders: dict[Cause, EvictionOrder] = {}
        self._refused: dict[str, tuple[EvictionOrder, float]] = {}
        self._recorded_at: dict[tuple[Cause, str], float] = {}
        self._now = -inf
        self._gangs: Mapping[str, GangStatus] = {}
        self._verdict = Verdict()

    def step(self, sample: Sample, gangs: Mapping[str, GangStatus]) -> Verdict:
        """Judges one sample. `gangs` has the PodGroups that have been read so far, by key."""
        self._verdict = verdict = Verdict()
        self._gangs = gangs
        self._advance(sample)
        sample = replace(sample, taints=frozenset(self._taints))
        for plugin in self.plugins.values():
            with self._containing_failures(plugin.name):
                self._ask(plugin, sample)
        self._raise_alarms()
        self._withdraw_needless(sample)
        ranking = VictimRanking(
            sample.pods, gangs, self._leaving_pods, {uid: at for uid, (_, at) in self.unanswered.items()}
        )
        hard = [cause for cause, level in verdict.levels.items() if level is Level.HARD]
        for cause in sorted(hard, key=lambda cause: not self._alarms[cause].shortage.is_urgent):
            if cause in self._alarms:  # Its plugin may just have failed.
                with self._containing_failures(cause.plugin):
                    self._choose_victim(cause, sample, ranking)
        self._order_offenders(sample, ranking)
        verdict.orders = [*self._orders.values()]
        verdict.taints = dict(self._taints)
        verdict.needs_gangs = ranking.unread
        return verdict

    def evicted(self, order: EvictionOrder, now: float) -> None:
        """Notes that the pod is leaving, so that what it uses counts as about to be freed."""
        self._leaving_pods.record(order.pod, order.grace_seconds, now, is_urgent=order.is_urgent)
        self._refused.pop(order.pod.uid, None)
        self._orders = {cause: each for cause, each in self._orders.items() if each.pod.uid != order.pod.uid}

    def refused(self, order: EvictionOrder, now: float) -> None:
        """Notes that the eviction was refused, as by a disruption budget. The pod is passed over for a while."""
        self._refused[order.pod.uid] = order, now
        self.dropped(order)

    def failed(self, order: EvictionOrder, now: float) -> None:
        """Notes that the API server gave an error or no answer, which may or may not concern this pod alone.

        The other pods are tried before it is tried again, so that one broken webhook does not stop the agent.
        """
        if alarm := self._alarms.get(order.cause):
            alarm.next_look = now + (FAILED_AGAIN if order.pod.uid in self.unanswered else LOOK_AGAIN)
        self.unanswered[order.pod.uid] = order, now
        self.dropped(order)

    def dropped(self, order: EvictionOrder) -> None:
        """Forgets an order that came to nothing through no fault of the pod. The pod may be chosen again at once."""
        if (current := self._orders.get(order.cause)) and current.pod.uid == order.pod.uid:
            del self._orders[order.cause]

    def _advance(self, sample: Sample) -> None:
        """Moves the clock on to this sample, and forgets what has expired."""
        if not 0 <= sample.time - self._now <= self.settings.period + LONGEST_GAP:
            self._alarms, self._offenders = {}, {}
            self._leaving_pods.last_eviction = -inf  # The clock may have been set back.
        self._now = now = sample.time
        self._taints = {key: until for key, until in self._taints.items() if until > now}
        self._recorded_at = {topic: when for topic, when in self._recorded_at.items() if now - when < REPEAT_EVENT}
        self._leaving_pods.forget_all_but(sample.pods, before=now - STUCK_AFTER)

    @contextmanager
    def _containing_failures(self, plugin: str) -> Iterator[None]:
        """Makes a plugin that raises lose its timers and its orders. Its taint lifts after the quiet period."""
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
        """Replaces the plugin's findings with those for this sample. A finding that goes on keeps its timer."""
        alarms, offenders = self._alarms, self._offenders
        self._forget(plugin.name)
        for shortage in plugin.shortages(sample):
            cause = Cause(plugin.name, shortage.scope)
            self._alarms[cause] = alarm = alarms.get(cause) or Alarm(shortage, self._now)
            alarm.renew(shortage, sample.pods, self._now)
        for offender in plugin.offenders(sample):
            cause = Cause(plugin.name, offender.pod.uid)
            since = offenders[cause][1] if cause in offenders else self._now
            self._offenders[cause] = offender, since

    def _raise_alarms(self) -> None:
        for cause, alarm in self._alarms.items():
            if level := alarm.level(self._now):
                self._verdict.levels[cause] = level
                self._raise_taint(cause.plugin)
                if level is alarm.shortage.level:
                    self._record_event(cause, f"{level.name.title()}Pressure", str(alarm.shortage))

    def _withdraw_needless(self, sample: Sample) -> None:
        """Drops the orders whose cause or pod has gone, and those that must be given again as urgent ones."""
        if not (self._orders or self._refused or self.unanswered):
            return
        pods = {pod.uid: pod for pod in sample.pods}

        def is_wanted(order: EvictionOrder) -> bool:
            has_cause = self._verdict.levels.get(order.cause) is Level.HARD or order.cause in self._offenders
            pod = pods.get(order.pod.uid)
            return has_cause and pod is not None and self._is_evictable(pod, is_urgent=order.is_urgent)

        def is_as_urgent(order: EvictionOrder) -> bool:
            alarm = self._alarms.get(order.cause)
            return order.is_urgent or alarm is None or not alarm.shortage.is_urgent

        self._orders = {cause: each for cause, each in self._orders.items() if is_wanted(each) and is_as_urgent(each)}
        self.unanswered = {uid: each for uid, each in self.unanswered.items() if is_wanted(each[0])}
        self._verdict.given_up = [order for order, _ in self._refused.values() if not is_wanted(order)]
        for order in self._verdict.given_up:
            del self._refused[order.pod.uid]

    def _choose_victim(self, cause: Cause, sample: Sample, ranking: VictimRanking) -> None:
        """Orders one eviction for a hard shortage, unless enough pods are leaving or no evictions would cure it."""
        alarm, now = self._alarms[cause], self._now
        is_urgent = alarm.shortage.is_urgent
        if now < alarm.next_look or not self._can_choose(sample, is_urgent=is_urgent):
            return
        current = self._orders.pop(cause, None)
        leaving = {order.pod.uid for order in self._orders.values() if order.is_urgent or not is_urgent}
        leaving |= {pod.uid for pod in sample.pods if self._leaving_pods.is_leaving(pod, now, is_urgent=is_urgent)}
        staying = [pod for pod in sample.pods if pod.uid not in leaving]
        reliefs, shortfall = alarm.reliefs, alarm.shortfall({pod.uid for pod in staying})
        if shortfall <= 0:
            # Enough pods are leaving already. An urgent shortage may grow fast, so it is checked in every pass.
            alarm.next_look = now if is_urgent and not self.is_dry_run else now + LOOK_AGAIN
            return
        blamed = to_blame(staying, alarm.shortage.resource, reliefs, shortfall)
        allowed = [pod for pod in blamed if pod.is_batch or not alarm.shortage.batch_only]
        eligible = [pod for pod in allowed if self._is_eligible(pod, is_urgent=is_urgent)]
        useful = worth_evicting(eligible, reliefs, shortfall)
        if not useful:
            alarm.next_look = now + LOOK_AGAIN
            self._cannot_relieve(cause, blamed, {pod.uid for pod in eligible}, shortfall)
        elif current and any(pod.uid == current.pod.uid for pod in useful):
            self._orders[cause] = current  # It may be in flight, so switching could cost two pods.
        else:
            ranked = ranking.order(useful, lambda pod: self.plugins[cause.plugin].rank(pod, alarm.shortage))
            if ranking.is_sure_of(ranked, count_to_cure(ranked, reliefs, shortfall)):
                self._order_eviction(cause, ranked[0], reliefs[ranked[0].uid])

    def _cannot_relieve(self, cause: Cause, blamed: Sequence[Pod], eligible: Set[str], shortfall: float) -> None:
        """Reports that the pods that may be evicted are not enough, and logs the largest that has to stay."""
        shortage, reliefs = self._alarms[cause].shortage, self._alarms[cause].reliefs
        in_use, needed = map(shortage.describe, (sum(reliefs[uid] for uid in eligible), shortfall))
        message, name = f"{shortage}; the pods that may go hold {in_use} of the {needed} needed", ""
        if kept := [pod for pod in blamed if pod.uid not in eligible]:
            largest = max(kept, key=lambda pod: reliefs[pod.uid])
            message += f", and a pod that holds {shortage.describe(reliefs[largest.uid])} cannot be evicted"
            name = f": {largest.metadata.key}"
        self._record_event(cause, "CannotRelieve", message, for_the_log=name)

    def _order_eviction(self, cause: Cause, pod: Pod, relief: float) -> None:
        alarm = self._alarms[cause]
        shortage, lasted = alarm.shortage, Duration(round(self._now - alarm.hard_since, 1))
        why = f"{shortage}, and has been for {lasted}; this pod holds {shortage.describe(relief)}"
        facts = {"measured": float(shortage.measured), "threshold": float(shortage.threshold)}
        grace = self._grace(pod, is_urgent=shortage.is_urgent)
        self._orders[cause] = EvictionOrder(cause, pod, why, grace, shortage.is_urgent, facts)

    def _order_offenders(self, sample: Sample, ranking: VictimRanking) -> None:
        """Orders the eviction of every forced offender that is due, and of one other if none is under way."""
        if not self._offenders:
            return
        # A plugin may hand back an altered copy of a pod, so the sample's own pod is the one that is judged.
        pods, ordered = {pod.uid: pod for pod in sample.pods}, {order.pod.uid for order in self._orders.values()}
        has_candidate = any(not self._offenders[each][0].is_forced for each in self._orders if each in self._offenders)
        forced: dict[str, Cause] = {}
        candidates: dict[str, Cause] = {}
        for cause, (offender, since) in self._offenders.items():
            pod, is_due = pods.get(cause.subject), self._now - since >= offender.hold
            if not (pod and is_due and pod.uid not in ordered and self._is_eligible(pod, is_urgent=False)):
                continue
            if offender.is_forced:
                forced.setdefault(pod.uid, cause)
            else:
                candidates.setdefault(pod.uid, cause)
        rivals = [] if has_candidate else [pods[uid] for uid in candidates if uid not in forced]
        if not (forced or rivals) or not self._can_choose(sample, is_urgent=False):
            return
        ranked = [*ranking.order((pods[uid] for uid in forced), importance), *ranking.order(rivals, importance)]
        count = len(forced) + (1 if rivals else 0)
        if not ranking.is_sure_of(ranked, count):
            return
        for pod in ranked[:count]:
            cause = forced.get(pod.uid) or candidates[pod.uid]
            self._orders[cause] = EvictionOrder(
                cause, pod, self._offenders[cause][0].why, self._grace(pod, is_urgent=False)
            )
            self._raise_taint(cause.plugin)

    def _can_choose(self, sample: Sample, *, is_urgent: bool) -> bool:
        """Says whether a victim may be chosen now, and asks for new figures if only those are lacking.

        A choice needs figures that were read for this very sample, and after the last eviction.
        """
        if self._now <= self._leaving_pods.last_eviction or (not is_urgent and self._now < self.paused_until):
            return False
        if not sample.is_fresh:
            self._verdict.needs_figures = True
        return sample.is_fresh

    def _is_evictable(self, pod: Pod, *, is_urgent: bool) -> bool:
        can_be_asked = self._leaving_pods.can_be_asked(pod, self._now, is_urgent=is_urgent)
        gang = self._gangs.get(pod.gang or "", NO_GANG)
        return can_be_asked and not (gang.is_exempt or is_protected(pod, self.settings))

    def _is_eligible(self, pod: Pod, *, is_urgent: bool) -> bool:
        """Says whether the pod can be evicted, and was not refused too recently to ask again."""
        refused_at = self._refused[pod.uid][1] if pod.uid in self._refused else -inf
        is_due_again = self._now - refused_at >= (URGENT_RETRY if is_urgent else SLOW_RETRY)
        return is_due_again and self._is_evictable(pod, is_urgent=is_urgent)

    def _grace(self, pod: Pod, *, is_urgent: bool) -> int:
        """Returns the grace period. It is never 0, which would free the pod's room while its processes still run."""
        return max(1, min(pod.grace_seconds, ceil(self.settings.urgent_grace)) if is_urgent else pod.grace_seconds)

    def _raise_taint(self, plugin: str) -> None:
        if key := self.plugins[plugin].taint:
            self._taints[key] = self._now + self.settings.quiet_period

    def _record_event(self, cause: Cause, reason: str, message: str, for_the_log: str = "") -> None:
        if (cause, reason) not in self._recorded_at:
            self._recorded_at[cause, reason] = self._now
            self._verdict.events.append(NodeEvent(cause.plugin, reason, message, for_the_log))
