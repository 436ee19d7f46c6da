"""What `preempt`, `reclaim` and their gang variants share: who claims, in what order, and what comes of a plan."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import inf

from lahar.cluster import Horizon, Job, Queue, Reason, State
from lahar.cluster.states import LONGEST_WAIT_FOR_VICTIM
from lahar.framework.policy import Policy
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.actions.loop import in_turns
from lahar.scheduler.actions.resume import Lifted
from lahar.scheduler.cycle import Context
from lahar.scheduler.model.decisions import Decision, Nominate, Pause, Placement, PodRef
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.placement.search import Found, would_fit
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.plan import Plan
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.search import VictimSearch, claim_of
from lahar.scheduler.preemption.taken import Taken
from lahar.scheduler.reservations.reservation import Reservation
from lahar.scheduler.trial import Trial

_PODS_PRICED_A_SECOND = 2000
"""A failed search that priced more pods than this is not repeated for as many seconds as it has multiples of it."""


class PreemptionAction(BuiltInAction):
    """An action that evicts so that a waiting job can start."""

    claims = True

    def rules(self, policy: Policy) -> PreemptionRules:
        raise NotImplementedError

    def run(self, context: Context) -> Iterator[Decision]:
        yield from Claiming(context, self).serve(context.backlog.claimants())


class Claiming:
    """One run of one action."""

    def __init__(self, context: Context, action: PreemptionAction, only: Collection[Job] | None = None) -> None:
        self._context, self._action, self._only = context, action.name, only
        self.rules = action.rules(context.policy)
        self._brake = context.victim_books.settings.brake(action.name)
        self._searches: dict[JobClass, dict[tuple[Reservation, ...], VictimSearch]] = {}
        self.refused: set[JobClass] = set()
        self._reported: dict[Job, Plan] = {}

    def serve(self, claimants: Iterable[JobClass]) -> Iterator[Decision]:
        context, served = self._context, []
        for job_class in claimants:
            if self._only is None or not job_class.jobs.keys().isdisjoint(self._only):
                served += [job_class] if self.is_worth_trying(job_class) else []
                yield Pause()
        try:
            for job, job_class in in_turns(context.policy, served, self.refused, self._next_step, queues_interact=True):
                if self._only is None or job in self._only:
                    yield from self.turn(job, job_class)
        finally:
            for plan in reversed(self._reported.values()):
                plan.undo()

    def serve_inside(self, job: Job, job_class: JobClass, need: Need) -> Iterator[Decision]:
        """Lets a job's next pod displace its own lesser ones."""
        context = self._context
        if self._brake is Brake.OFF:
            return
        plan = self._new_search(job_class, inside=job).run(context.backlog.pending_pods(job), need)
        if not isinstance(plan, Plan):
            return
        if plan.victims and not self._objection_to(job, plan.victims):
            if self._brake is Brake.ON:
                yield from self._carry_out(job, plan)
                return
            yield from context.victim_books.report(self._action, job, plan.victims)
        plan.undo()

    def has_rival(self, job_class: JobClass, lowest: Mapping[Queue, int]) -> bool:
        """Whether jobs that these twins might evict are about to start, given the lowest priority of each queue's."""
        if not self.rules.is_reclaim:
            return lowest.get(job_class.queue, inf) < job_class.priority
        assert job_class.claim
        claim = claim_of(self._context.backlog.pending_pods(job_class.any_job), job_class.claim)
        return bool(self.rules.bands(claim, lowest))

    def is_worth_trying(self, job_class: JobClass) -> bool:
        """Sets aside, before their jobs are sorted, twins for which a count shows that no eviction could be enough."""
        context = self._context
        assert job_class.claim
        if self._brake is Brake.OFF:
            self._refuse(job_class, reasons.BRAKE_IS_OFF)
        elif (later := job_class.claims_again_at.get(self._action, -inf)) > context.now and self._only is None:
            self.refused.add(job_class)
            context.call_again(later)
        elif not self._lesser_promises(job_class):
            pending_pods = context.backlog.pending_pods(job_class.any_job)
            if reason := self._search(job_class).rule_out(pending_pods, job_class.claim):
                self._refuse(job_class, reason)
        return job_class not in self.refused

    def turn(self, job: Job, job_class: JobClass) -> Iterator[Decision]:
        context, evaluated = self._context, self._context.work.victims_evaluated
        assert job_class.claim
        reserved = self._reserved_against(job, job_class)
        lifted = context.holds.lift(rivals) if (rivals := self._rivals(job, job_class)) else None
        search = self._new_search(job_class, reserved) if lifted else self._search(job_class, reserved)
        search.checks_share = job not in context.holds.awaiting_slow_victims
        plan = search.run(context.backlog.pending_pods(job), job_class.claim)
        search.checks_share = True

        objection = plan if isinstance(plan, Reason) else self._objection_to(job, plan.victims)
        if isinstance(plan, Plan):
            # A plan without victims is a claim only if it takes another's promise, or renews the job's own hold.
            if not objection and (plan.victims or lifted or self._only is not None):
                yield from self._act_on(plan, job, job_class, lifted)
                return
            plan.undo()
        if lifted:
            context.holds.put_down(lifted)
        if isinstance(plan, Reason) and search.has_left_out_slow_pods:
            objection = (yield from self._evict_slow_pods(job, job_class, reserved)) or objection
        if (seconds := (context.work.victims_evaluated - evaluated) / _PODS_PRICED_A_SECOND) > 1:
            job_class.claims_again_at[self._action] = context.now + seconds
        if objection or not self._promise_leftovers(job, job_class):
            self._refuse(job_class, objection)
        yield Pause()

    def _objection_to(self, job: Job, victims: Taken) -> Reason | None:
        """Why the job may not have these victims yet, although each of them may go."""
        context, history = self._context, job.preemptions
        if victims and history and context.now < history.paused_until:
            context.call_again(history.paused_until)
            return reasons.Paused(history.failures, history.pause)
        return context.victim_books.over_budget(victims, context.now)

    def _evict_slow_pods(
        self, job: Job, job_class: JobClass, reserved: Sequence[Reservation]
    ) -> Generator[Decision, None, Reason | None]:
        """The last resort, or a long grace period would be a guard that anybody can set. Says why the job waits on.

        The job holds no room meanwhile, since idle nodes would be lost for hours. Its other victims stay until the
        slow ones are about to end.
        """
        context, cluster = self._context, self._context.cluster
        assert job_class.claim
        for longest in (86_400, inf):
            supposed = Trial(cluster)
            for pod in [pod for pod in cluster.nodes.stuck if pod.state is State.LINGERING]:
                if (pod.deletion_deadline or context.now + pod.grace_seconds) <= context.now + longest:
                    supposed.move(pod, State.RELEASING, pod.node)
            search = self._new_search(job_class, reserved, longest_grace=longest)
            plan = search.run(context.backlog.pending_pods(job), job_class.claim)
            if isinstance(plan, Plan):
                break
            supposed.undo()
        else:
            return None
        slow = [pods for pods in plan.victims.by_job().values() if any(map(cluster.is_slow_to_leave, pods))]
        unheld = tuple(Placement(PodRef.of(assignment.pod), assignment.node.name) for assignment in plan.assignments)
        plan.undo()
        supposed.undo()
        victims = Taken(cluster)
        victims.grounds = plan.victims.grounds
        victims.take_again(chain.from_iterable(slow))
        if not victims:
            return reasons.AwaitsSlowVictims()
        if job.preemptions:
            job.preemptions.note_failure()
            context.cluster.changed_jobs.add(job)
        objection = self._objection_to(job, victims)
        if self._brake is Brake.REPORT and not objection:
            objection = reasons.OnlyReported(len(victims))
            yield from context.victim_books.report(self._action, job, victims)
        if objection:
            victims.undo()
            return objection
        context.commits += 1
        yield context.victim_books.commit(self._action, job, victims, context.now)._replace(unheld=unheld)
        context.refile_changed()
        self._searches.clear()
        context.holds.awaiting_slow_victims.add(job)
        return reasons.AwaitsSlowVictims()

    def _next_step(self, job: Job) -> JobClass | None:
        return None if job in self._reported or self._only is not None else self._context.backlog.claim_of(job)

    def _act_on(self, plan: Plan, job: Job, job_class: JobClass, lifted: Lifted | None) -> Iterator[Decision]:
        context = self._context
        if self._brake is Brake.REPORT:
            # It stands until the action ends, so that later claimants are not reported with the same victims.
            self._reported[job] = plan
            context.backlog.note(job_class, self._action, reasons.OnlyReported(len(plan.victims)))
            yield from context.victim_books.report(self._action, job, plan.victims)
            return
        if lifted:
            yield from context.victim_books.withdraw_returned(pod for pods in lifted.victims.values() for pod in pods)
        yield from self._carry_out(job, plan)
        if lifted:
            self._searches.clear()
            context.holds.put_down_what_fits(lifted)
            if not plan.victims and context.runs("allocate"):
                yield from context.holds.start([job])

    def _promise_leftovers(self, job: Job, job_class: JobClass) -> bool:
        """A job that fits what earlier victims leave over needs none of its own. One that fits now is `allocate`'s."""
        found = None if self._reported else self._context.search_or_borrow(job, job_class, job_class.claim)
        if not isinstance(found, Found):
            return False
        if found.horizon is Horizon.NOW:
            found.trial.undo()
        else:
            self._context.promises.make(job, found.trial, is_minimum=self._context.policy.lacks_preemption_minimum(job))
        return found.horizon is Horizon.LATER

    def _rivals(self, job: Job, job_class: JobClass) -> list[Job]:
        """The jobs with a promise that this one could preempt. To take their room costs nobody any work."""
        context = self._context
        lower = self._lesser_promises(job_class)
        if not lower or not job_class.claim:
            return []
        if would_fit(context.search_within_share(job, job_class, job_class.claim)):
            return []
        claim = claim_of(context.backlog.pending_pods(job), job_class.claim)
        return [other for other in lower if self.rules.may_take_promise(claim, context.promises.pods(other))]

    def _lesser_promises(self, job_class: JobClass) -> list[Job]:
        if self.rules.is_reclaim or self._brake is not Brake.ON:
            return []
        return self._context.promises.below(job_class.queue, job_class.priority)

    def _carry_out(self, job: Job, plan: Plan) -> Iterator[Decision]:
        context, trial = self._context, Trial(self._context.cluster)
        for assignment in plan.assignments:
            trial.adopt(assignment.pod, State.PROMISED)
        context.promises.make(job, trial, is_minimum=context.policy.lacks_preemption_minimum(job))
        nominations = context.holds.hold(job)
        context.commits += 1
        if plan.victims:
            yield context.victim_books.commit(self._action, job, plan.victims, context.now, nominations)
            context.refile_changed()
        else:
            yield Nominate(nominations)
        context.reservations.renew()

    def _reserved_against(self, job: Job, job_class: JobClass) -> list[Reservation]:
        """None for a job that `allocate` has yet to start: to fence off its room would cost others theirs."""
        context = self._context
        reserved = context.reservations.that_bind_claim(job, job_class)
        return [] if reserved and would_fit(context.search_or_borrow(job, job_class, job_class.claim)) else reserved

    def _search(self, job_class: JobClass, reserved: Sequence[Reservation] = ()) -> VictimSearch:
        searches, key = self._searches.setdefault(job_class, {}), tuple(reserved)
        if key not in searches:
            searches[key] = self._new_search(job_class, reserved)
        return searches[key]

    def _new_search(
        self,
        job_class: JobClass,
        reserved: Sequence[Reservation] = (),
        inside: Job | None = None,
        *,
        longest_grace: float = LONGEST_WAIT_FOR_VICTIM,
    ) -> VictimSearch:
        masks = [*self._context.vacancies.masks(job_class), *(each.fence_for_claims() for each in reserved)]
        return VictimSearch(self._context, self.rules, masks, inside, longest_grace=longest_grace)

    def _refuse(self, job_class: JobClass, why: Reason | None) -> None:
        self.refused.add(job_class)
        self._searches.pop(job_class, None)
        self._context.backlog.note(job_class, self._action, why)
