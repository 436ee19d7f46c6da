"""Gangs under their minimums whose other members still hold nodes: these go whole, or not at all."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lahar.cluster import Job, Pod, Reason
from lahar.cluster.states import EVICTABLE, PLACED
from lahar.objects.duration import Duration
from lahar.objects.meta import find_condition
from lahar.objects.selectors import as_integer
from lahar.objects.volcano import EVICTING_ANNOTATION, Phase
from lahar.scheduler.config.settings import Brake
from lahar.scheduler.decisions import Decision
from lahar.scheduler.search import would_fit
from lahar.scheduler.trial import Trial
from lahar.scheduler.victims.rules import Guards
from lahar.scheduler.victims.taken import Taken
from lahar.scheduler.victims.units import Unit

if TYPE_CHECKING:
    from lahar.scheduler.context import Context

RELEASE = "release"
_BUDGET_RETRY = 60.0
"""Seconds. The hourly budget comes back without any event."""


class CannotBeCompleted(Reason, frozen=True):
    code = "BrokenGang"

    ready: int
    needed: int
    seconds: float

    def __str__(self) -> str:
        return (
            f"its gang has had {self.ready:,} of the {self.needed:,} pods it needs for {Duration(round(self.seconds))}"
        )


class GoingWhole(Reason, frozen=True):
    code = "BrokenGang"

    def __str__(self) -> str:
        return "its job had begun to be evicted whole"


class BrokenGangs:
    def __init__(self, context: "Context") -> None:
        self._context = context
        self._guards = Guards(context.policy)
        self._since: dict[Job, float] = {}

    def note(self, job: Job, *, is_whole: bool) -> None:
        if not is_whole and job.group and job.count(*PLACED):
            self._since.setdefault(job, _broken_since(job, self._context.now))
        else:
            self._since.pop(job, None)

    def note_start(self, job: Job) -> None:
        if job in self._since:
            self.note(job, is_whole=self._context.policy.is_whole(job))

    def finish_evictions(self) -> Iterator[Decision]:
        """A PodGroup that is marked and broken was being evicted whole when an earlier process ended."""
        context = self._context
        for job in self._in_order():
            mark = as_integer(job.annotations.get(EVICTING_ANNOTATION))
            pods = [pod for pod in job.pods if pod.state in EVICTABLE and mark is not None and pod.created <= mark]
            if pods := [pod for pod in pods if not pod.refusal]:
                victims = self._take(job, pods, GoingWhole())
                eviction = context.evictor.describe(RELEASE, None, victims)
                context.evictor.commit(RELEASE, RELEASE, victims, context.now, has_begun=True)
                context.commits += 1
                yield eviction._replace(is_under_way=True)

    def spare_the_mended(self) -> Iterator[Decision]:
        """A gang that is queued for release stays after all, if it can now be made whole."""
        context, queued = self._context, self._context.cluster.evictions.withdrawable().get(RELEASE, [])
        for job in sorted({pod.job for pod in queued if pod.job}, key=lambda job: job.key):
            pods, returned = [pod for pod in queued if pod.job is job], Trial(context.cluster)
            for pod in pods:
                returned.move(pod, context.cluster.evictions.queued[pod].was, pod.node)
            context.backlog.refile(job)
            is_mended = context.policy.is_whole(job) or self._could_start(job)
            returned.undo()
            context.backlog.refile(job)
            if is_mended:
                yield from context.evictor.withdraw(pods)

    def release_overdue(self) -> Iterator[Decision]:
        context, settings = self._context, self._context.evictor.settings
        if settings.release_after is None or settings.release is Brake.OFF:
            return
        for job in self._in_order():
            since, pods = self._since[job], [pod for pod in job.pods if pod.state in PLACED]
            if context.now < since + settings.release_after:
                context.call_again(since + settings.release_after)
            elif pods and job not in context.promises and not self._guards.against(pods, job.queue):
                role, needed = next(each for each in context.policy.floors(job) if job.ready(each.role) < each.pods)
                why = CannotBeCompleted(job.ready(role), needed, context.now - since)
                yield from self._release(job, self._take(job, pods, why))

    def _release(self, job: Job, victims: Taken) -> Iterator[Decision]:
        context, evictor = self._context, self._context.evictor
        if evictor.settings.release is Brake.REPORT:
            yield from evictor.report(RELEASE, None, victims)
        elif evictor.over_budget(victims, context.now):
            context.call_again(context.now + _BUDGET_RETRY)
        else:
            evictor.commit(RELEASE, RELEASE, victims, context.now)
            context.commits += 1
            # It stays admitted, so that its controller makes new pods and it keeps its place in line.
            job.decided_phase = Phase.INQUEUE
            yield evictor.describe(RELEASE, None, victims)
            return
        victims.undo()

    def _take(self, job: Job, pods: Sequence[Pod], ground: Reason) -> Taken:
        victims = Taken(self._context.cluster)
        victims.take(Unit(job, pods, True), ground)
        return victims

    def _could_start(self, job: Job) -> bool:
        context = self._context
        twins = context.backlog.twins_to_place(job)
        return twins is not None and would_fit(context.search_within_share(job, twins))

    def _in_order(self) -> list[Job]:
        return sorted(self._since, key=lambda job: job.key)


def _broken_since(job: Job, now: float) -> float:
    """After a restart, its condition remembers. Volcano leaves stale ones, but then `Scheduled` stands beside them."""
    conditions = job.group.status.conditions if job.group and job.group.status.phase == Phase.UNKNOWN else ()
    waiting, scheduled = (find_condition(conditions, kind) for kind in ("Unschedulable", "Scheduled"))
    if (
        waiting
        and waiting.status == "True"
        and waiting.last_transition_time
        and not (scheduled and scheduled.status == "True")
    ):
        return min(waiting.last_transition_time.timestamp(), now)
    return now
