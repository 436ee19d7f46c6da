"""`enqueue` admits jobs. Many controllers create a job's pods only once it is admitted."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from math import inf
from typing import Annotated

from lahar.cluster import Job, Queue, Reason, State
from lahar.configurable.arguments import Key
from lahar.framework.views import Commitments
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.actions.eviction_forecast import forecasting
from lahar.scheduler.actions.loop import in_fixed_order
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import JOBS_BETWEEN_PAUSES, Decision, Pause
from lahar.scheduler.model.placeholders import placeholder_needs
from lahar.scheduler.pending.admitted import Owed
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.search import would_fit
from lahar.scheduler.reservations.reasons import HeldBack


class Enqueue(BuiltInAction):
    """Admits the jobs that the plugins vote for, that fit idle room, or that preempt or reclaim could start."""

    name = "enqueue"
    ignored_resources: Annotated[list[str], Key("ignoredResources")] = []
    """Device resources that admission leaves out of `minResources`, such as those no node lists."""

    def run(self, context: Context) -> Iterator[Decision]:
        if not context.backlog.waiting(Stage.ADMISSION):
            return
        admission = _Admission(context, self)
        open_cases = {
            job_class for job_class in context.backlog.awake(Stage.ADMISSION) if not admission.is_hopeless(job_class)
        }
        # Jobs without `minResources` get no vote and are owed nothing, so their order does not matter.
        unvoted = [
            job_class for job_class in context.backlog.awake(Stage.ADMISSION) if job_class.any_job.min_resources is None
        ]
        line = [(job, job_class) for job_class in unvoted for job in job_class.jobs]
        if context.backlog.own_reasons:
            open_cases = {job_class for job_class in open_cases if not admission.is_shut_out(job_class)}
        line += in_fixed_order(context.policy, open_cases.difference(unvoted))
        only_if_short: set[JobClass] = set()
        refused_in: set[tuple[JobClass, str]] = set()
        for position, (job, job_class) in enumerate(line, 1):
            if job_class not in open_cases or (job_class in only_if_short and admission.would_be_held_back(job)):
                continue
            if (job_class, job.namespace) in refused_in:
                continue
            if reason := admission.refusal(job, job_class):
                admission.refuse(job_class, reason)
                if job.namespace in admission.lapsed:
                    refused_in.add((job_class, job.namespace))
                else:
                    (only_if_short.add if admission.would_be_held_back(job) else open_cases.remove)(job_class)
            else:
                admission.admit(job, job_class)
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
        self._can_start: dict[JobClass, bool] = {}

    def is_hopeless(self, job_class: JobClass) -> bool:
        """Puts to sleep twins that were refused before, and will be until room or a commitment is freed."""
        job = job_class.any_job
        if not self._context.memory.last_refusal(job_class) or not (reason := self._vote(job, self._books.all)):
            return False
        if not (self._vote(job, self._books.none) or self._lacks_room(job, job_class)):
            return False
        self.refuse(job_class, reason)
        self._context.memory.sleep(job_class)
        return True

    def refusal(self, job: Job, job_class: JobClass) -> Reason | None:
        reason = self._vote(job, self._books.all)
        if reason is None or self._vote(job, self._books.none) or self._lacks_room(job, job_class):
            return reason
        if self.would_be_held_back(job) or self._vote(job, self._books_against(job, job_class.queue)):
            return reason
        return reason if job_class.need and not self._could_start(job_class) else None

    def admit_claimants(self) -> Iterator[Pause]:
        """Admits the refused jobs that evictions could start, if the vote passes with the victims gone."""
        context, backlog = self._context, self._context.backlog
        if not backlog.files_claims:
            return
        with forecasting(context) as forecast:
            refused = backlog.waiting(Stage.ADMISSION)
            open_cases = {
                job_class for job_class in refused if forecast.is_possible(job_class, self._asked(job_class.any_job))
            }
            books = self._without_stuck_jobs() if open_cases else self._books.all
            admitted: list[Job] = []
            for job, job_class in in_fixed_order(context.policy, open_cases):
                if job_class not in open_cases:
                    continue
                plan = forecast.plan(job, job_class, self._asked(job))
                victims = [pod for each in forecast.plans for pod in each.victims.was]
                if plan and not self._vote(job, self._books.supposing(books, victims, admitted)):
                    admitted.append(job)
                else:
                    open_cases.remove(job_class)
                    if plan:
                        forecast.plans.pop().undo()
                yield Pause()
        for job in admitted:
            backlog.admit(job, context.now)
            context.note_commit(job)

    def admit(self, job: Job, job_class: JobClass) -> None:
        self._context.admit(job, job_class)
        self._books.refresh()
        self._admitted_since.append(job)

    def refuse(self, job_class: JobClass, reason: Reason) -> None:
        """A full cluster calls for more nodes, which are no use to a job that its queue would hold back."""
        if reason.calls_for_nodes:
            limit = self._context.policy.over_limit(job_class.queue, self._asked(job_class.any_job))
            reason = limit if limit and not limit.calls_for_nodes else reason
        self._context.backlog.refuse(job_class, reason)

    def would_be_held_back(self, job: Job) -> bool:
        """Room that is idle for a reservation is no ground to admit the whole backlog."""
        until = self._held_until.get((job.queue, job.min_resources))
        return until is not None and not (until < inf and self._context.now + (job.runtime or inf) <= until)

    def is_shut_out(self, job_class: JobClass) -> bool:
        """Refuses, before they are sorted, twins that the vote refuses and that would all be held back."""
        if not (
            all(map(self.would_be_held_back, job_class.jobs))
            and (reason := self._vote(job_class.any_job, self._books.all))
        ):
            return False
        self.refuse(job_class, reason)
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
        job_class = self._context.backlog.class_of(job, Stage.ORDINARY)
        return job_class is None or self._context.backlog.is_asleep(job_class) or not self._could_start(job_class)

    def _could_start(self, job_class: JobClass) -> bool:
        if job_class not in self._can_start:
            context = self._context
            assert job_class.need
            refuse = partial(context.policy.over_limit, job_class.queue)
            found = context.search.run(context.backlog.pending_pods(job_class.any_job), job_class.need, refuse)
            self._can_start[job_class] = would_fit(found)
        return self._can_start[job_class]

    def _lacks_room(self, job: Job, job_class: JobClass) -> bool:
        if job_class.need:
            return self._context.search.lacks_room(job_class.need)
        placer = self._context.placer
        return not any(
            placer.could_hold(need, {shape: placer.room_on_open_nodes(shape) for shape in need.shapes})
            for need in placeholder_needs(self._context.cluster, job, self._asked(job))
        )
