"""`enqueue` admits jobs. Many controllers create a job's pods only once it is admitted.

The plugins vote on each job, counting what earlier jobs are still owed. A job that they refuse gets a second vote if it
fits idle room, without the jobs that are stuck, and another if evictions could start it, without its victims.
"""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from itertools import filterfalse, product
from math import inf
from operator import attrgetter
from typing import Annotated

from lahar.cluster import Horizon, Job, Pod, Queue, Reason, State
from lahar.cluster.priority_bands import Bands
from lahar.configurable.arguments import Key
from lahar.objects.quantity import PODS
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.actions import BuiltInAction
from lahar.scheduler.actions.loop import Rescreening, in_fixed_order
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.model.constraints import UNCONSTRAINED, NodeMask
from lahar.scheduler.model.decisions import JOBS_BETWEEN_PAUSES, Decision, Pause
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods, placeholder_needs
from lahar.scheduler.model.proposal import Proposal
from lahar.scheduler.pending.admitted import Owed
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.preemption.preemptor import claim_of
from lahar.scheduler.preemption.search import VictimSearch

_MOST_PLACEHOLDERS = 20_000
"""No victims are sought for a job that would have more placeholders than this."""


class Enqueue(BuiltInAction):
    """Admits the jobs that the plugins vote for, that fit idle room, or that preempt or reclaim could start."""

    name = "enqueue"

    ignored_resources: Annotated[list[str], Key("ignoredResources")] = []
    """Device resources that admission leaves out of `minResources`, such as those no node lists."""

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        if not cycle.pending.count(Stage.ADMISSION):
            return
        admission = _Admission(cycle)
        yield from admission.admit_by_vote()
        if cycle.setup.preemptions:
            yield from admission.admit_preemptors()


class _Admission:
    """One run of `enqueue`."""

    def __init__(self, cycle: Cycle) -> None:
        self._cycle, self._pending, self._quota = cycle, cycle.pending, cycle.admitted
        self._lapsed = self._quota.namespaces_that_lapsed()
        self._owed_to_unstuck: Owed | None = None
        self._owed_without_pods: dict[tuple[Queue | None, str], Owed] = {}
        """The part of that which is owed to jobs with no pod to place, by queue and by namespace that has lapsed."""
        self._admitted_since: list[Job] = []
        self._fits: dict[JobClass, bool] = {}

    def admit_by_vote(self) -> Iterator[Pause]:
        cycle = self._cycle
        # Jobs without `minResources` get no vote and are owed nothing, so they need not be sorted.
        unvoted = filterfalse(attrgetter("has_vote"), self._pending.awake(Stage.ADMISSION))
        for position, (job, job_class) in enumerate([(job, each) for each in unvoted for job in each.jobs], 1):
            self._admit(job, job_class)
            if position % JOBS_BETWEEN_PAUSES == 0:
                yield Pause()

        classes, refused = self._hopeful_classes(), set[JobClass]()
        if not classes:
            return
        voted = in_fixed_order(cycle, classes, refused)
        rescreening = Rescreening(cycle, len(classes))

        # Some refusals hold only for part of a class: for the jobs that are too long, or for one namespace's.
        refused_if_long: set[JobClass] = set()
        refused_in: set[tuple[JobClass, str]] = set()
        for position, (job, job_class) in enumerate(voted, 1):
            if (job_class, job.namespace) in refused_in or (
                job_class in refused_if_long and self._would_be_held_back(job)
            ):
                continue
            if reason := self._refusal(job, job_class):
                self._refuse(job_class, reason)
                if job.namespace in self._lapsed:
                    refused_in.add((job_class, job.namespace))
                elif self._would_be_held_back(job):
                    refused_if_long.add(job_class)
                else:
                    refused.add(job_class)
                if rescreening.is_due_after_failure():
                    voted.keep_only(set(cycle.screen.could_be_admitted(self._quota.all, self._owed_at_least())))
            else:
                self._admit(job, job_class)
                rescreening.note_success()
            if reason or position % JOBS_BETWEEN_PAUSES == 0:
                yield Pause()

    def admit_preemptors(self) -> Iterator[Pause]:
        """Admits the refused jobs that evictions could start, if the vote passes with the victims gone."""
        cycle, probe = self._cycle, _EvictionProbe(self._cycle)
        if not (hopeful := list(filter(probe.is_hopeful, probe.screened()))):
            return
        owed, refused = self._without_stuck_jobs(), set[JobClass]()
        admitted: list[Job] = []
        victims: list[Pod] = []
        # The proposals stand until the end, so that two jobs are not admitted on the strength of the same victims.
        with cycle.cluster.transaction() as supposed:
            for job, job_class in in_fixed_order(cycle, hopeful, refused):
                refused.add(job_class)
                if cycle.round.has_failed(job_class):
                    continue
                if not cycle.round.may_take_turn():
                    break
                if proposal := probe.proposal_for(job, job_class):
                    with proposal:
                        commitments = self._quota.supposing(owed, [*victims, *proposal.victims], admitted)
                        if not self._quota.vote(job, commitments):
                            supposed.absorb(proposal.transaction)
                            victims += proposal.victims
                            admitted.append(job)
                            refused.remove(job_class)
                if job_class in refused:
                    cycle.round.note_failure(job_class)
                yield Pause()
        for job in admitted:
            cycle.admit(job)

    def _admit(self, job: Job, job_class: JobClass) -> None:
        self._cycle.admit(job, job_class)
        self._quota.refresh()
        self._admitted_since.append(job)

    def _hopeful_classes(self) -> list[JobClass]:
        """Sets aside, before their jobs are sorted, the classes that are sure to be refused."""
        screen, pending, quota = self._cycle.screen, self._pending, self._quota
        if screen.suits(pending.count(Stage.ADMISSION, only_awake=True)):
            pending.sleep_all_but(Stage.ADMISSION, screen.could_be_admitted(quota.all, quota.none))
        classes = pending.awake(Stage.ADMISSION)
        if screen.suits(len(classes)):
            return classes
        classes = [job_class for job_class in classes if not self._is_hopeless(job_class)]
        return [each for each in classes if not self._is_shut_out(each)] if self._cycle.backfill.held_back else classes

    def _owed_at_least(self) -> Owed:
        """Returns what counts against every job that fits idle room."""
        owed = self._without_stuck_jobs()
        return owed.without(self._owed_without_pods.values()) if self._owed_without_pods else owed

    def _refusal(self, job: Job, job_class: JobClass) -> Reason | None:
        """Returns the first vote's refusal, unless the job fits idle room and passes the second vote."""
        quota = self._quota
        reason = quota.vote(job, quota.all)
        if reason is None or quota.vote(job, quota.none) or self._lacks_room(job, job_class):
            return reason
        if self._would_be_held_back(job) or quota.vote(job, self._owed_before(job, job_class.queue)):
            return reason
        return reason if job_class.need and not self._fits_now(job_class) else None

    def _refuse(self, job_class: JobClass, reason: Reason) -> None:
        """Records the reason. A full cluster calls for more nodes, which are no use if the queue would refuse too."""
        if reason.calls_for_nodes:
            limit = self._cycle.policy.over_limit(job_class.queue, self._quota.asked(job_class.any_job))
            reason = limit if limit and not limit.calls_for_nodes else reason
        self._pending.refuse(job_class, reason)

    def _is_hopeless(self, job_class: JobClass) -> bool:
        """Puts to sleep a class that was refused before, and will be until room is freed or less is owed."""
        quota, job = self._quota, job_class.any_job
        if not self._pending.last_refusal(job_class) or not (reason := quota.vote(job, quota.all)):
            return False
        if not (quota.vote(job, quota.none) or self._lacks_room(job, job_class)):
            return False
        self._refuse(job_class, reason)
        self._cycle.pending.sleep(job_class)
        return True

    def _is_shut_out(self, job_class: JobClass) -> bool:
        """Refuses, before its jobs are sorted, a class that fails the vote and whose jobs would all be held back."""
        if not all(map(self._would_be_held_back, job_class.jobs)):
            return False
        if reason := self._quota.vote(job_class.any_job, self._quota.all):
            self._refuse(job_class, reason)
        return reason is not None

    def _would_be_held_back(self, job: Job) -> bool:
        """Goes by the jobs like it that are held back. Room that is idle for a reservation must not admit them all."""
        until = self._held_back_until.get(_likeness(job))
        if until is None:
            return False
        return (
            not self._cycle.now + (self._cycle.cluster.history.expected_runtime(job, "shortest") or inf) <= until < inf
        )

    @cached_property
    def _held_back_until(self) -> dict[Hashable, float]:
        return {_likeness(job): until for job, until in self._cycle.backfill.held_back.items()}

    def _owed_before(self, job: Job, queue: Queue) -> Owed:
        """Returns what still counts against a job that fits idle room.

        A job without pods costs its owner nothing, so a new one each minute could keep the room idle for ever. Those
        of other queues are therefore left out if this job is within its share. So are those of another namespace that
        already has a job whose pods never came.
        """
        owed, share = self._without_stuck_jobs(), self._cycle.policy.deserved(queue) or {}
        asked = {name: amount for name, amount in self._quota.asked(job).items() if name != PODS and name in share}
        is_within = asked and all(owed.committed(queue, name) + amount <= share[name] for name, amount in asked.items())
        left_out = [
            part
            for (theirs, lapsed), part in self._owed_without_pods.items()
            if (is_within and theirs is not queue) or lapsed not in ("", job.namespace)
        ]
        return owed.without(left_out) if left_out else owed

    def _without_stuck_jobs(self) -> Owed:
        """Returns what is owed to the jobs that are not stuck. After the first call, only newcomers are added."""
        quota = self._quota
        jobs = self._admitted_since if self._owed_to_unstuck else self._likely_unstuck()
        self._owed_to_unstuck, self._admitted_since = self._owed_to_unstuck or quota.none, []
        for job in jobs:
            if not self._is_stuck(job):
                quota.owe(self._owed_to_unstuck, [job])
                if not job.has_pods_to_place:
                    key = (job.queue, job.namespace if job.namespace in self._lapsed else "")
                    quota.owe(self._owed_without_pods.setdefault(key, quota.none), [job])
        return self._owed_to_unstuck

    def _likely_unstuck(self) -> set[Job]:
        """Returns the admitted jobs that are owed room, without whole classes of those that are stuck."""
        cycle, quota = self._cycle, self._quota
        jobs = {*quota.owed_without_pods(), *filter(quota.is_owed, cycle.nominations)}
        if cycle.screen.suits(self._pending.count(Stage.ORDINARY, only_awake=True)):
            cycle.screen.before_allocate()
        for job_class in self._pending.awake(Stage.ORDINARY):
            if any(map(quota.is_owed, job_class.jobs)) and self._fits_now(job_class):
                jobs.update(filter(quota.is_owed, job_class.jobs))
        return jobs

    def _is_stuck(self, job: Job) -> bool:
        """Returns whether an admitted job cannot place its pods, or has none and would never have been admitted."""
        if not job.has_pods_to_place:
            # A PodGroup has no status subresource, so its creator can write `Inqueue` itself.
            has_admitted_itself = job.seen_at > self._cycle.timers.began and job.served_at == -inf
            return has_admitted_itself or not self._quota.would_admit_when_idle(job)
        if job.count(State.PROMISED):
            return False
        if job in self._cycle.backfill.held_back:
            return True
        job_class = self._pending.class_of(job, Stage.ORDINARY)
        return job_class is None or self._pending.is_asleep(job_class) or not self._fits_now(job_class)

    def _fits_now(self, job_class: JobClass) -> bool:
        if job_class not in self._fits:
            self._fits[job_class] = self._cycle.would_fit(job_class.any_job, job_class, Purpose.PROBING)
        return self._fits[job_class]

    def _lacks_room(self, job: Job, job_class: JobClass) -> bool:
        """Returns whether a count shows that the job's pods, or else its placeholders, do not fit idle room."""
        cycle, counts = self._cycle, self._cycle.placer.counts
        if job_class.need:
            return cycle.lacks_room(job_class)
        masks = cycle.maintenance.masks(job)
        return not any(
            counts.could_hold(
                need, counts.within(masks, {each: counts.room_on_open_nodes(each) for each in need.shapes})
            )
            for need in placeholder_needs(cycle.cluster, job, self._quota.asked(job))
        )


class _EvictionProbe:
    """Finds out whether `preempt` or `reclaim` could start a job that is not admitted yet, and may have no pods."""

    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._actions = {
            rules: cycle.new_prices() for rules in (*cycle.preemptions_that_are_on(), *cycle.joint_preemptions())
        }
        self._searches: dict[JobClass, list[VictimSearch]] = {}
        self._possible = cycle.screen.passes()
        self._uncounted: set[JobClass] = set()

    def screened(self) -> list[JobClass]:
        """Returns the starving classes that wait for admission, without those that the screen rules out."""
        return [each for each in self._not_ruled_out() if each.is_starving] if self._actions else []

    def _not_ruled_out(self) -> list[JobClass]:
        cycle = self._cycle
        if not cycle.screen.suits(cycle.pending.count(Stage.ADMISSION)):
            return cycle.pending.waiting(Stage.ADMISSION)

        def bands_for(search: VictimSearch, like: JobClass, request: Resources) -> Bands | None:
            for pods, need in self._steps(like.any_job, like):
                return search.bands_for(claim_of(pods, need)._replace(request=request), need)
            return None

        left: dict[JobClass, None] = {}
        for rules, prices in self._actions.items():
            search = cycle.victim_search(rules, UNCONSTRAINED, prices)
            left |= dict.fromkeys(cycle.screen.could_preempt(Stage.ADMISSION, partial(bands_for, search)))
        return list(left)

    def is_hopeful(self, job_class: JobClass) -> bool:
        """Returns whether the class is to get a turn. If few will get one in this cycle, its count waits until then."""
        if self._cycle.round.is_spread:
            self._uncounted.add(job_class)
        return job_class in self._uncounted or self._is_possible(job_class)

    def _is_possible(self, job_class: JobClass) -> bool:
        """Returns False if a count shows that no evictions could be enough."""
        self._cycle.work.pause()
        if self._possible.covers(job_class):
            return True
        steps = self._steps(job_class.any_job, job_class)
        if any(not search.rule_out(pods, need) for pods, need in steps for search in self._searches_for(job_class)):
            self._possible.add(job_class)
            return True
        return False

    def proposal_for(self, job: Job, job_class: JobClass) -> Proposal | None:
        """Returns a proposal that has victims. A job that needs none is a matter for the vote."""
        if job_class in self._uncounted and not self._is_possible(job_class):
            return None
        self._uncounted.discard(job_class)
        self._cycle.round.note_search()
        for (pods, need), search in product(self._steps(job, job_class), self._searches_for(job_class)):
            if search.would_take_nobody(pods, need):
                continue
            if isinstance(outcome := search.run(pods, need, any_will_do=True), Proposal):
                if outcome.victims:
                    return outcome
                outcome.rollback()
        return None

    def _searches_for(self, job_class: JobClass) -> list[VictimSearch]:
        cycle = self._cycle
        if job_class not in self._searches:
            constraints = cycle.constraints(job_class.any_job, job_class, None, Purpose.PROBING_EVICTIONS)
            if job_class.preemption_need is None:
                # Placeholders tolerate everything, and would otherwise count on nodes that no real pod could use.
                is_open = NodeMask("cordoned or not Ready", cycle.cluster.view(Horizon.LATER).is_open())
                constraints = constraints._replace(masks=[*constraints.masks, is_open])
            self._searches[job_class] = [
                cycle.victim_search(rules, constraints, prices, longest_grace=inf)
                for rules, prices in self._actions.items()
            ]
        return self._searches[job_class]

    def _steps(self, job: Job, job_class: JobClass) -> Iterator[tuple[PendingPods, Need]]:
        """Yields the job's own pods with their need, or else each likely set of placeholders."""
        cycle = self._cycle
        if job_class.preemption_need:
            yield cycle.pending.pods_of(job), job_class.preemption_need
            return
        for need in placeholder_needs(cycle.cluster, job, cycle.admitted.asked(job)):
            if need.size <= _MOST_PLACEHOLDERS:
                yield PendingPods.of_placeholders(job, need), need


def _likeness(job: Job) -> Hashable:
    """Returns what a job must share with one that is held back, to be taken as held back too.

    Jobs that ask for the same devices count as alike. Otherwise every job of a backlog of odd sizes would be admitted.
    """
    asked = job.min_resources or NOTHING
    devices = frozenset([(name, amount) for name, amount in asked.items() if "/" in name])
    return (job.queue, job.spec.min_member, devices) if devices else (job.queue, job.min_resources)
