"""What `preempt`, `reclaim` and their gang variants share: who claims, in what order, and what comes of a plan."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import inf

from lahar.cluster import Horizon, Job, Queue, Reason, State
from lahar.cluster.states import LONGEST_WAIT_FOR_VICTIM
from lahar.scheduler.actions.action import Action
from lahar.scheduler.actions.turns import in_turns
from lahar.scheduler.config.settings import Brake
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision, Nominate, Pause, Placement, PodRef
from lahar.scheduler.kept_room.holds import Lifted
from lahar.scheduler.placement.search import Found, would_fit
from lahar.scheduler.policy import Policy
from lahar.scheduler.reservations.reservation import Reservation
from lahar.scheduler.trial import Trial
from lahar.scheduler.victims import reasons
from lahar.scheduler.victims.plan import Plan
from lahar.scheduler.victims.rules import ClaimRules
from lahar.scheduler.victims.search import VictimSearch, claim_of
from lahar.scheduler.victims.taken import Taken
from lahar.scheduler.waiting.need import Need
from lahar.scheduler.waiting.twins import Twins

_PODS_PRICED_A_SECOND = 2000
"""A failed search that priced more pods than this is not repeated for as many seconds as it has multiples of it."""


class ClaimAction(Action):
    """An action that evicts so that a waiting job can start."""

    claims = True

    def rules(self, policy: Policy) -> ClaimRules:
        raise NotImplementedError

    def run(self, context: Context) -> Iterator[Decision]:
        yield from Claiming(context, self).serve(context.backlog.claimants())


class Claiming:
    """One run of one action."""

    def __init__(self, context: Context, action: ClaimAction, only: Collection[Job] | None = None) -> None:
        self._context, self._action, self._only = context, action.name, only
        self.rules = action.rules(context.policy)
        self._brake = context.victim_books.settings.brake(action.name)
        self._searches: dict[Twins, dict[tuple[Reservation, ...], VictimSearch]] = {}
        self.refused: set[Twins] = set()
        self._reported: dict[Job, Plan] = {}

    def serve(self, claimants: Iterable[Twins]) -> Iterator[Decision]:
        context, served = self._context, []
        for twins in claimants:
            if self._only is None or not twins.jobs.keys().isdisjoint(self._only):
                served += [twins] if self.is_worth_trying(twins) else []
                yield Pause()
        try:
            for job, twins in in_turns(context.policy, served, self.refused, self._next_step, queues_interact=True):
                if self._only is None or job in self._only:
                    yield from self.turn(job, twins)
        finally:
            for plan in reversed(self._reported.values()):
                plan.undo()

    def serve_inside(self, job: Job, twins: Twins, need: Need) -> Iterator[Decision]:
        """Lets a job's next pod displace its own lesser ones."""
        context = self._context
        if self._brake is Brake.OFF:
            return
        plan = self._new_search(twins, inside=job).run(context.backlog.lineup(job), need)
        if not isinstance(plan, Plan):
            return
        if plan.victims and not self._objection_to(job, plan.victims):
            if self._brake is Brake.ON:
                yield from self._carry_out(job, plan)
                return
            yield from context.victim_books.report(self._action, job, plan.victims)
        plan.undo()

    def has_rival(self, twins: Twins, lowest: Mapping[Queue, int]) -> bool:
        """Whether jobs that these twins might evict are about to start, given the lowest priority of each queue's."""
        if not self.rules.is_reclaim:
            return lowest.get(twins.queue, inf) < twins.priority
        assert twins.claim
        claim = claim_of(self._context.backlog.lineup(twins.any_job), twins.claim)
        return bool(self.rules.strata(claim, lowest))

    def is_worth_trying(self, twins: Twins) -> bool:
        """Sets aside, before their jobs are sorted, twins for which a count shows that no eviction could be enough."""
        context = self._context
        assert twins.claim
        if self._brake is Brake.OFF:
            self._refuse(twins, reasons.BRAKE_IS_OFF)
        elif (later := twins.claims_again_at.get(self._action, -inf)) > context.now and self._only is None:
            self.refused.add(twins)
            context.call_again(later)
        elif not self._lesser_promises(twins):
            lineup = context.backlog.lineup(twins.any_job)
            if reason := self._search(twins).rule_out(lineup, twins.claim):
                self._refuse(twins, reason)
        return twins not in self.refused

    def turn(self, job: Job, twins: Twins) -> Iterator[Decision]:
        context, priced = self._context, self._context.work.victims_priced
        assert twins.claim
        reserved = self._reserved_against(job, twins)
        lifted = context.holds.lift(rivals) if (rivals := self._rivals(job, twins)) else None
        search = self._new_search(twins, reserved) if lifted else self._search(twins, reserved)
        search.checks_share = job not in context.holds.awaiting_slow_victims
        plan = search.run(context.backlog.lineup(job), twins.claim)
        search.checks_share = True

        objection = plan if isinstance(plan, Reason) else self._objection_to(job, plan.victims)
        if isinstance(plan, Plan):
            # A plan without victims is a claim only if it takes another's promise, or renews the job's own hold.
            if not objection and (plan.victims or lifted or self._only is not None):
                yield from self._act_on(plan, job, twins, lifted)
                return
            plan.undo()
        if lifted:
            context.holds.put_down(lifted)
        if isinstance(plan, Reason) and search.has_spared_slow_pods:
            objection = (yield from self._evict_slow_pods(job, twins, reserved)) or objection
        if (seconds := (context.work.victims_priced - priced) / _PODS_PRICED_A_SECOND) > 1:
            twins.claims_again_at[self._action] = context.now + seconds
        if objection or not self._promise_leftovers(job, twins):
            self._refuse(twins, objection)
        yield Pause()

    def _objection_to(self, job: Job, victims: Taken) -> Reason | None:
        """Why the job may not have these victims yet, although each of them may go."""
        context, history = self._context, job.claims
        if victims and history and context.now < history.paused_until:
            context.call_again(history.paused_until)
            return reasons.Paused(history.failures, history.pause)
        return context.victim_books.over_budget(victims, context.now)

    def _evict_slow_pods(
        self, job: Job, twins: Twins, reserved: Sequence[Reservation]
    ) -> Generator[Decision, None, Reason | None]:
        """The last resort, or a long grace period would be a guard that anybody can set. Says why the job waits on.

        The job holds no room meanwhile, since idle nodes would be lost for hours. Its other victims stay until the
        slow ones are about to end.
        """
        context, cluster = self._context, self._context.cluster
        assert twins.claim
        for longest in (86_400, inf):
            supposed = Trial(cluster)
            for pod in [pod for pod in cluster.nodes.stranded if pod.state is State.LINGERING]:
                if (pod.deletion_deadline or context.now + pod.grace_seconds) <= context.now + longest:
                    supposed.move(pod, State.RELEASING, pod.node)
            search = self._new_search(twins, reserved, longest_grace=longest)
            plan = search.run(context.backlog.lineup(job), twins.claim)
            if isinstance(plan, Plan):
                break
            supposed.undo()
        else:
            return None
        slow = [pods for pods in plan.victims.by_job().values() if any(map(cluster.is_slow_to_leave, pods))]
        unheld = tuple(Placement(PodRef.of(seat.pod), seat.node.name) for seat in plan.seats)
        plan.undo()
        supposed.undo()
        victims = Taken(cluster)
        victims.grounds = plan.victims.grounds
        victims.take_again(chain.from_iterable(slow))
        if not victims:
            return reasons.AwaitsSlowVictims()
        if job.claims:
            job.claims.note_failure()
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

    def _next_step(self, job: Job) -> Twins | None:
        return None if job in self._reported or self._only is not None else self._context.backlog.claim_of(job)

    def _act_on(self, plan: Plan, job: Job, twins: Twins, lifted: Lifted | None) -> Iterator[Decision]:
        context = self._context
        if self._brake is Brake.REPORT:
            # It stands until the action ends, so that later claimants are not reported with the same victims.
            self._reported[job] = plan
            context.backlog.note(twins, self._action, reasons.OnlyReported(len(plan.victims)))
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

    def _promise_leftovers(self, job: Job, twins: Twins) -> bool:
        """A job that fits what earlier victims leave over needs none of its own. One that fits now is `allocate`'s."""
        found = None if self._reported else self._context.search_or_borrow(job, twins, twins.claim)
        if not isinstance(found, Found):
            return False
        if found.horizon is Horizon.NOW:
            found.trial.undo()
        else:
            self._context.promises.make(job, found.trial, is_minimum=self._context.policy.lacks_claim_minimum(job))
        return found.horizon is Horizon.LATER

    def _rivals(self, job: Job, twins: Twins) -> list[Job]:
        """The jobs with a promise that this one could preempt. To take their room costs nobody any work."""
        context = self._context
        lower = self._lesser_promises(twins)
        if not lower or not twins.claim:
            return []
        if would_fit(context.search_within_share(job, twins, twins.claim)):
            return []
        claim = claim_of(context.backlog.lineup(job), twins.claim)
        return [other for other in lower if self.rules.may_take_promise(claim, context.promises.pods(other))]

    def _lesser_promises(self, twins: Twins) -> list[Job]:
        if self.rules.is_reclaim or self._brake is not Brake.ON:
            return []
        return self._context.promises.below(twins.queue, twins.priority)

    def _carry_out(self, job: Job, plan: Plan) -> Iterator[Decision]:
        context, trial = self._context, Trial(self._context.cluster)
        for seat in plan.seats:
            trial.adopt(seat.pod, State.PROMISED)
        context.promises.make(job, trial, is_minimum=context.policy.lacks_claim_minimum(job))
        nominations = context.holds.hold(job)
        context.commits += 1
        if plan.victims:
            yield context.victim_books.commit(self._action, job, plan.victims, context.now, nominations)
            context.refile_changed()
        else:
            yield Nominate(nominations)
        context.reservations.renew()

    def _reserved_against(self, job: Job, twins: Twins) -> list[Reservation]:
        """None for a job that `allocate` has yet to start: to fence off its room would cost others theirs."""
        context = self._context
        reserved = context.reservations.that_bind_claim(job, twins)
        return [] if reserved and would_fit(context.search_or_borrow(job, twins, twins.claim)) else reserved

    def _search(self, twins: Twins, reserved: Sequence[Reservation] = ()) -> VictimSearch:
        searches, key = self._searches.setdefault(twins, {}), tuple(reserved)
        if key not in searches:
            searches[key] = self._new_search(twins, reserved)
        return searches[key]

    def _new_search(
        self,
        twins: Twins,
        reserved: Sequence[Reservation] = (),
        inside: Job | None = None,
        *,
        longest_grace: float = LONGEST_WAIT_FOR_VICTIM,
    ) -> VictimSearch:
        fences = [*self._context.vacancies.fences(twins), *(each.fence_for_claims() for each in reserved)]
        return VictimSearch(self._context, self.rules, fences, inside, longest_grace=longest_grace)

    def _refuse(self, twins: Twins, why: Reason | None) -> None:
        self.refused.add(twins)
        self._searches.pop(twins, None)
        self._context.backlog.note(twins, self._action, why)
