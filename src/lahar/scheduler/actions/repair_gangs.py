"""What a cycle does about each broken gang: completes it, waits, releases it, or finishes its eviction."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from lahar.cluster import Job, Pod, Reason, State
from lahar.cluster.states import EVICTABLE, PLACED
from lahar.cluster.subgroups import SubgroupPolicy
from lahar.objects.volcano import Phase
from lahar.scheduler.actions.release_reasons import CannotBeCompleted, GoingWhole
from lahar.scheduler.evictions import RELEASE
from lahar.scheduler.model.decisions import Decision
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.broken_gangs import Break, give_last_try
from lahar.scheduler.pending.job_class import Stage
from lahar.scheduler.placement.search import Found, would_fit
from lahar.scheduler.preemption.rules import Guards
from lahar.scheduler.preemption.taken import Taken
from lahar.scheduler.preemption.units import Unit

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context

_UNBOUND_REST = "unbound rest"
"""Asks for the releases that need no `releaseBrokenGangsAfter`."""
_BUDGET_RETRY = 60.0
"""Seconds. The hourly budget comes back without any event."""


class BrokenGangs:
    def __init__(self, context: "Context") -> None:
        self._context = context
        self._guards = Guards(context.policy)
        self._breaks: dict[Job, Break] = {}
        self._paused: dict[Job, Break] = {}
        """Kept while binds are unconfirmed, or each refused try would set the clock back."""

    def __bool__(self) -> bool:
        return bool(self._breaks)

    def note(self, job: Job, *, is_whole: bool) -> None:
        earlier = self._breaks.pop(job, None) or self._paused.pop(job, None)
        if not is_whole and job.source and job.count(*PLACED):
            self._breaks[job] = earlier if earlier and earlier.resume() else Break(job, self._context.now)
        elif earlier and job.source and job.count(State.BINDING):
            earlier.pause()
            self._paused[job] = earlier

    def note_start(self, job: Job) -> None:
        if job in self._breaks:
            self.note(job, is_whole=self._context.policy.is_whole(job))

    def finish_evictions(self) -> Iterator[Decision]:
        """A PodGroup that is marked and broken was being evicted whole when an earlier process ended."""
        context = self._context
        for job in self._in_order():
            if pods := self._marked_pods(job):
                victims = self._take(job, pods, GoingWhole())
                context.commits += 1
                yield context.victim_books.commit(RELEASE, RELEASE, victims, context.now, is_under_way=True)

    def _marked_pods(self, job: Job) -> list[Pod]:
        """Tenants can write the mark too. So it must not lie in the future, and it overrides no guard."""
        mark = job.stored.evicting_pods_created_by
        if mark is None or mark > self._context.now:
            return []
        pods = [pod for pod in job.pods if pod.state in EVICTABLE and pod.created <= mark and not pod.refusal]
        return [] if not pods or self._guards.of_owner(pods) else pods

    def spare_the_mended(self) -> Iterator[Decision]:
        """A gang that is queued for release stays after all, if it can now be made whole."""
        context, by_asker = self._context, self._context.cluster.evictions.withdrawable()
        queued = by_asker.get(RELEASE, []) + by_asker.get(_UNBOUND_REST, [])
        for job in sorted({pod.job for pod in queued if pod.job}, key=lambda job: job.key):
            pods = [pod for pod in queued if pod.job is job]
            returned = context.victim_books.put_back(pods)
            context.backlog.refile(job)
            is_mended = context.policy.is_whole(job) or self._could_start(job)
            returned.undo()
            context.backlog.refile(job)
            if is_mended:
                yield from context.victim_books.withdraw(pods)

    def complete_the_cut_short(self) -> Iterator[Decision]:
        """They were admitted and given room once, so they go before all others, whatever their queues' shares."""
        context, backlog = self._context, self._context.backlog
        cut_short = [job for job, broken in self._breaks.items() if self._is_owed_its_rest(job, broken)]
        for job in sorted(cut_short, key=context.policy.job_order) if context.runs("allocate") else ():
            if job_class := backlog.class_of(job, Stage.ADMISSION):
                context.admit(job, job_class)
            job_class = backlog.class_of(job, Stage.ORDINARY)
            if job_class and job_class.need and not backlog.is_asleep(job_class) and job not in context.promises:
                refuse = partial(context.policy.over_limit, job_class.queue)
                if isinstance(found := context.search.run(backlog.pending_pods(job), job_class.need, refuse), Found):
                    yield from context.commit(job, job_class, found)

    def _is_owed_its_rest(self, job: Job, broken: Break) -> bool:
        backlog = self._context.backlog
        job_class = backlog.class_of(job, Stage.ORDINARY) or backlog.class_of(job, Stage.ADMISSION)
        need = job_class.need if job_class and backlog.lacks_minimum(job) else None
        return need is not None and broken.is_owed_its_rest(need, self._context.began)

    def release_overdue(self) -> Iterator[Decision]:
        context, settings = self._context, self._context.victim_books.settings
        for job in self._in_order() if settings.release is not Brake.OFF else ():
            broken, pods = self._breaks[job], [pod for pod in job.pods if pod.state in PLACED]
            # A release is meant to start the gang again. Without a controller, a pod and its work are simply gone.
            if not all(pod.has_controller for pod in pods):
                continue
            for_binds = self._deadline_for_binds(job)
            deadline = min(for_binds, broken.since + (settings.release_after or inf))
            if context.now < deadline:
                context.call_again(deadline)
            elif give_last_try(job, deadline):
                context.cluster.touch(job)
                context.commits += 1
                context.call_again(context.now)
            elif pods and job not in context.promises and not self._guards.against(pods, job.queue):
                role, needed = next(each for each in context.policy.floors(job) if job.ready(each.role) < each.pods)
                asker, cause = (RELEASE, None) if for_binds == inf else (_UNBOUND_REST, context.backlog.reason(job))
                of = "subgroups" if isinstance(role, SubgroupPolicy) else "pods"
                why = CannotBeCompleted(job.ready(role), needed, context.now - broken.since, cause, of)
                yield from self._release(job, self._take(job, pods, why), asker)

    def _deadline_for_binds(self, job: Job) -> float:
        """Where the configuration lets gangs start in part, the release of one would only start it in part again."""
        backlog, now = self._context.backlog, self._context.now
        return (
            self._breaks[job].deadline(now, lacks_pods=backlog.lacks_pods(job)) if backlog.lacks_minimum(job) else inf
        )

    def _release(self, job: Job, victims: Taken, asker: str) -> Iterator[Decision]:
        context, books = self._context, self._context.victim_books
        if books.settings.release is Brake.REPORT:
            yield from books.report(RELEASE, None, victims)
        elif books.over_budget(victims, context.now):
            context.call_again(context.now + _BUDGET_RETRY)
        else:
            context.commits += 1
            # It stays admitted, so that its controller makes new pods and it keeps its place in line.
            job.decided_phase, job.served_at = Phase.INQUEUE, context.now
            yield books.commit(RELEASE, asker, victims, context.now)
            return
        victims.undo()

    def _take(self, job: Job, pods: Sequence[Pod], ground: Reason) -> Taken:
        victims = Taken(self._context.cluster)
        victims.take(Unit(job, pods, True), ground)
        return victims

    def _could_start(self, job: Job) -> bool:
        context = self._context
        job_class = context.backlog.class_to_place(job)
        return job_class is not None and would_fit(context.search_within_share(job, job_class))

    def _in_order(self) -> list[Job]:
        return sorted(self._breaks, key=lambda job: job.key)
