"""`enqueue` admits jobs. Many controllers create a job's pods only once it is admitted."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from math import inf
from typing import Annotated

from lahar.cluster import Job, Queue, Reason, State
from lahar.configurable.arguments import Key
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.actions.action import Action
from lahar.scheduler.actions.eviction_forecast import forecasting
from lahar.scheduler.actions.turns import in_fixed_order
from lahar.scheduler.admission.commitments import Owed
from lahar.scheduler.admission.unborn_pods import placeholder_needs
from lahar.scheduler.context import Context
from lahar.scheduler.contracts.views import Commitments
from lahar.scheduler.decisions import JOBS_BETWEEN_PAUSES, Decision, Pause
from lahar.scheduler.placement.search import would_fit
from lahar.scheduler.reservations.reasons import HeldBack
from lahar.scheduler.waiting.twins import Lane, Twins


class Enqueue(Action):
    """Admits the jobs that the plugins vote for, that fit idle room, or that preempt or reclaim could start."""

    name = "enqueue"
    ignored_resources: Annotated[list[str], Key("ignoredResources")] = []
    """Device resources that admission leaves out of `minResources`, such as those no node lists."""

    def run(self, context: Context) -> Iterator[Decision]:
        if not context.backlog.waiting(Lane.ADMISSION):
            return
        admission = _Admission(context, self)
        open_cases = {twins for twins in context.backlog.awake(Lane.ADMISSION) if not admission.is_hopeless(twins)}
        # Jobs without `minResources` get no vote and are owed nothing, so their order does not matter.
        unvoted = [twins for twins in context.backlog.awake(Lane.ADMISSION) if twins.any_job.min_resources is None]
        line = [(job, twins) for twins in unvoted for job in twins.jobs]
        if context.backlog.own_reasons:
            open_cases = {twins for twins in open_cases if not admission.is_shut_out(twins)}
        line += in_fixed_order(context.policy, open_cases.difference(unvoted))
        only_if_short: set[Twins] = set()
        refused_in: set[tuple[Twins, str]] = set()
        for position, (job, twins) in enumerate(line, 1):
            if twins not in open_cases or (twins in only_if_short and admission.would_be_held_back(job)):
                continue
            if (twins, job.namespace) in refused_in:
                continue
            if reason := admission.refusal(job, twins):
                admission.refuse(twins, reason)
                if job.namespace in admission.lapsed:
                    refused_in.add((twins, job.namespace))
                else:
                    (only_if_short.add if admission.would_be_held_back(job) else open_cases.remove)(twins)
            else:
                admission.admit(job, twins)
            if reason or position % JOBS_BETWEEN_PAUSES == 0:
                yield Pause()
        yield from admission.admit_claimants()

    def asked(self, job: Job) -> Resources:
        stated, ignored = job.min_resources or Resources(), self.ignored_resources
        return stated.beyond({name: stated[name] for name in ignored}) if ignored else stated

    def would_admit_when_idle(self, context: Context, job: Job) -> bool:
        """Whether only other jobs stand in the way of its admission."""
        nodes = context.cluster.nodes
        books = context.commitments.as_if_idle(Resources(nodes.used).beyond(nodes.unqueued))
        return job.min_resources is None or not context.policy.admission_refusal(job, self.asked(job), books)


class _Admission:
    def __init__(self, context: Context, action: Enqueue) -> None:
        self._context = context
        self._books = context.commitments
        self._action, self._asked = action, action.asked
        self._unstuck: Owed | None = None
        self._unstuck_without_pods: dict[tuple[Queue | None, str], Owed] = {}
        """The part of `_unstuck` that is owed to jobs with no pod to place, by queue and by lapsed namespace."""
        self.lapsed = self._books.namespaces_that_lapsed()
        self._admitted_since: list[Job] = []
        self._can_start: dict[Twins, bool] = {}

    def is_hopeless(self, twins: Twins) -> bool:
        """Puts to sleep twins that were refused before, and will be until room or a commitment is freed."""
        job = twins.any_job
        if not self._context.memory.last_refusal(twins) or not (reason := self._vote(job, self._books.all)):
            return False
        if not (self._vote(job, self._books.none) or self._lacks_room(job, twins)):
            return False
        self.refuse(twins, reason)
        self._context.memory.sleep(twins)
        return True

    def refusal(self, job: Job, twins: Twins) -> Reason | None:
        reason = self._vote(job, self._books.all)
        if reason is None or self._vote(job, self._books.none) or self._lacks_room(job, twins):
            return reason
        if self.would_be_held_back(job) or self._vote(job, self._books_against(job, twins.queue)):
            return reason
        return reason if twins.need and not self._could_start(twins) else None

    def admit_claimants(self) -> Iterator[Pause]:
        """Admits the refused jobs that evictions could start, if the vote passes with the victims gone."""
        context, backlog = self._context, self._context.backlog
        if not backlog.files_claims:
            return
        with forecasting(context) as forecast:
            refused = backlog.waiting(Lane.ADMISSION)
            open_cases = {twins for twins in refused if forecast.is_possible(twins, self._asked(twins.any_job))}
            books = self._without_stuck_jobs() if open_cases else self._books.all
            admitted: list[Job] = []
            for job, twins in in_fixed_order(context.policy, open_cases):
                if twins not in open_cases:
                    continue
                plan = forecast.plan(job, twins, self._asked(job))
                victims = [pod for each in forecast.plans for pod in each.victims.was]
                if plan and not self._vote(job, self._books.supposing(books, victims, admitted)):
                    admitted.append(job)
                else:
                    open_cases.remove(twins)
                    if plan:
                        forecast.plans.pop().undo()
                yield Pause()
        for job in admitted:
            backlog.admit(job, context.now)
            context.note_commit(job)

    def admit(self, job: Job, twins: Twins) -> None:
        self._context.admit(job, twins)
        self._books.refresh()
        self._admitted_since.append(job)

    def refuse(self, twins: Twins, reason: Reason) -> None:
        """A full cluster calls for more nodes, which are no use to a job that its queue would hold back."""
        if reason.calls_for_nodes:
            limit = self._context.policy.over_limit(twins.queue, self._asked(twins.any_job))
            reason = limit if limit and not limit.calls_for_nodes else reason
        self._context.backlog.refuse(twins, reason)

    def would_be_held_back(self, job: Job) -> bool:
        """Room that is idle for a reservation is no ground to admit the whole backlog."""
        until = self._held_until.get((job.queue, job.min_resources))
        return until is not None and not (until < inf and self._context.now + (job.runtime or inf) <= until)

    def is_shut_out(self, twins: Twins) -> bool:
        """Refuses, before they are sorted, twins that the vote refuses and that would all be held back."""
        if not (
            all(map(self.would_be_held_back, twins.jobs)) and (reason := self._vote(twins.any_job, self._books.all))
        ):
            return False
        self.refuse(twins, reason)
        return True

    @cached_property
    def _held_until(self) -> dict[Hashable, float]:
        """By the queue and size of the jobs that the last cycle held back."""
        reasons = self._context.backlog.own_reasons.items()
        return {(job.queue, job.min_resources): why.until for job, why in reasons if isinstance(why, HeldBack)}

    def _vote(self, job: Job, commitments: Commitments) -> Reason | None:
        if job.min_resources is None:
            return None
        return self._context.policy.admission_refusal(job, self._asked(job), commitments)

    def _without_stuck_jobs(self) -> Owed:
        jobs = self._admitted_since if self._unstuck else self._books.owed_jobs()
        self._unstuck, self._admitted_since = self._unstuck or self._books.none, []
        jobs = [job for job in jobs if not self._is_stuck(job)]
        self._books.owe(self._unstuck, jobs)
        for job in jobs:
            if not job.has_pods_to_place:
                key = (job.queue, job.namespace if job.namespace in self.lapsed else "")
                self._books.owe(self._unstuck_without_pods.setdefault(key, self._books.none), [job])
        return self._unstuck

    def _books_against(self, job: Job, queue: Queue) -> Owed:
        """What still counts against a job that fits idle room.

        If it is within its queue's share, other queues' jobs without pods do not. They cost their owners nothing, and
        a new one each minute would keep the room idle for ever.
        """
        books, share = self._without_stuck_jobs(), self._context.policy.deserved(queue) or {}
        asked = {name: amount for name, amount in self._asked(job).items() if name != PODS and name in share}
        is_within = asked and all(
            books.committed(queue, name) + amount <= share[name] for name, amount in asked.items()
        )
        set_aside = [
            part
            for (theirs, lapsed), part in self._unstuck_without_pods.items()
            if (is_within and theirs is not queue) or lapsed not in ("", job.namespace)
        ]
        return books.without(set_aside) if set_aside else books

    def _is_stuck(self, job: Job) -> bool:
        """Whether it cannot place its pods, or has none and was never going to be admitted."""
        if not job.has_pods_to_place:
            # A PodGroup has no status subresource, so its creator can write `Inqueue` itself.
            has_admitted_itself = job.seen_at > self._context.began and job.served_at == -inf
            return has_admitted_itself or not self._action.would_admit_when_idle(self._context, job)
        if job.count(State.PROMISED):
            return False
        if isinstance(self._context.backlog.own_reasons.get(job), HeldBack):
            return True
        twins = self._context.backlog.twins_of(job, Lane.ORDINARY)
        return twins is None or self._context.backlog.is_asleep(twins) or not self._could_start(twins)

    def _could_start(self, twins: Twins) -> bool:
        if twins not in self._can_start:
            context = self._context
            assert twins.need
            refuse = partial(context.policy.over_limit, twins.queue)
            found = context.search.run(context.backlog.lineup(twins.any_job), twins.need, refuse)
            self._can_start[twins] = would_fit(found)
        return self._can_start[twins]

    def _lacks_room(self, job: Job, twins: Twins) -> bool:
        if twins.need:
            return self._context.search.lacks_room(twins.need)
        placer = self._context.placer
        return not any(
            placer.could_hold(need, {shape: placer.room_on_open_nodes(shape) for shape in need.shapes})
            for need in placeholder_needs(self._context.cluster, job, self._asked(job))
        )
