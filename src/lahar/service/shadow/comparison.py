"""Sets what Lahar would do against what the acting scheduler is seen to do."""

import logging
from collections import Counter as Tally
from collections.abc import Callable
from math import inf

from prometheus_client import CollectorRegistry, Counter

from lahar.cluster import Pod
from lahar.cluster.reason import counted
from lahar.service.shadow.plan import Act, Intent, ShadowPlan

log = logging.getLogger(__name__)

HEAD_START = 5.0
"""The acting scheduler gets this many seconds to do the same. Volcano comes round once a second."""

REMEMBERED = 60.0
"""An intent is kept for this many seconds after it lapses, since the first eviction of several changes the plan."""

_DONE = {
    Act.ADMIT: "admitted",
    Act.START: "started",
    Act.EVICT: "evicted",
    Act.KEEP_WAITING: "held",
    Act.KEEP_RUNNING: "kept running",
}


class Comparison:
    """Logs and counts each difference once."""

    def __init__(self, registry: CollectorRegistry, title_of: Callable[[str], str] = str) -> None:
        self._title_of = title_of
        self.latest = ShadowPlan()
        self._since: dict[Intent, float] = {}
        """This says since when each current intent has stood, unless it has been reported as a difference."""
        self._last_meant: dict[Intent, float] = {}
        self._reported: dict[Intent, None] = {}
        self._totals = Tally[Act]()
        self._count = Counter(
            "lahar_dry_run_differences", "Where the acting scheduler did otherwise.", ["would"], registry=registry
        )
        for act in Act:
            self._count.labels(act)

    @property
    def next_deadline(self) -> float:
        return min(self._since.values(), default=inf) + HEAD_START

    def update(self, plan: ShadowPlan, now: float) -> None:
        self.latest = plan
        for intent, particulars in plan.intents.items():
            if intent not in self._last_meant:
                facts = {"event": "would", "would": intent.act, "subject": intent.subject}
                log.info("would %s %s: %s", intent.act, self._subject(intent), particulars, extra={"facts": facts})
        awaited = (each for each in plan.intents if each not in self._reported and each not in plan.unhurried)
        self._since = {intent: self._since.get(intent, now) for intent in awaited}
        self._last_meant = {intent: at for intent, at in self._last_meant.items() if now < at + REMEMBERED}
        self._last_meant |= dict.fromkeys(plan.intents, now)
        for intent in [intent for intent, since in self._since.items() if now >= since + HEAD_START]:
            del self._since[intent]
            self._differ(intent, plan.intents[intent])

    def would_evict(self, pod: str) -> bool:
        return Intent(Act.EVICT, pod) in self._last_meant

    def saw_eviction(self, pod: Pod, message: str) -> None:
        if meant := self.latest.victims and self.latest.victims.strike_off(pod):
            self.forget(meant, Act.EVICT)
        elif not self.would_evict(pod.key):
            others = sum(intent.act is Act.EVICT for intent in self.latest.intents)
            instead = f"{counted(others, 'other pod')} only" if others else "nobody more"
            self._differ(Intent(Act.KEEP_RUNNING, pod.key), f"it was evicted ({message}); Lahar would evict {instead}")

    def saw_bind(self, job: str, *, is_plan_current: bool) -> None:
        start = Intent(Act.START, job)
        # A job that keeps getting new pods always has some to start, but it has not been left waiting.
        self._since.pop(start, None)
        if is_plan_current and (reason := self.latest.waiting.get(job)) and start not in self._last_meant:
            self._differ(Intent(Act.KEEP_WAITING, job), str(reason))

    def forget(self, subject: str, *acts: Act) -> None:
        for act in acts:
            self._reported.pop(Intent(act, subject), None)
            self._last_meant.pop(Intent(act, subject), None)

    def sum_up(self) -> None:
        totals = ", ".join(f"{_DONE[act]} {self._totals[act]:,}" for act in Act)
        log.info("unlike the acting scheduler, Lahar would have %s", totals, extra={"facts": {"event": "summary"}})

    def _differ(self, intent: Intent, particulars: str) -> None:
        if intent not in self._reported:
            self._reported[intent] = None
            self._totals[intent.act] += 1
            self._count.labels(intent.act).inc()
            facts = {"event": "difference", "would": intent.act, "subject": intent.subject}
            done, subject = _DONE[intent.act], self._subject(intent)
            log.warning("would have %s %s: %s", done, subject, particulars, extra={"facts": facts})

    def _subject(self, intent: Intent) -> str:
        is_pod = intent.act in (Act.EVICT, Act.KEEP_RUNNING)
        return intent.subject if is_pod else self._title_of(intent.subject)
