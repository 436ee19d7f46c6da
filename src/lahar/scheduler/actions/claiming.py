"""What `preempt`, `reclaim` and their gang variants share: who claims, in what order, and what comes of a plan."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from math import inf

from lahar.cluster import Horizon, Job, Queue, Reason, State
from lahar.scheduler.actions.action import Action
from lahar.scheduler.actions.turns import in_turns
from lahar.scheduler.backlog import Twins
from lahar.scheduler.config.settings import Brake
from lahar.scheduler.context import Context
from lahar.scheduler.decisions import Decision, Nominate, Pause
from lahar.scheduler.need import Need, missing_of
from lahar.scheduler.policy import Policy
from lahar.scheduler.search import Found
from lahar.scheduler.trial import Trial
from lahar.scheduler.victims import reasons
from lahar.scheduler.victims.plan import Plan
from lahar.scheduler.victims.rules import ClaimRules
from lahar.scheduler.victims.search import VictimSearch, claim_of

_PODS_PRICED_A_SECOND = 2000
"""A failed search that priced more pods than this is not repeated for as many seconds as it has multiples of it."""


class ClaimAction(Action):
    """An action that evicts so that a waiting job can start."""

    claims = True

    def rules(self, policy: Policy) -> ClaimRules:
        raise NotImplementedError

    def run(self, context: Context) -> Iterator[Decision]:
        yield from Claiming(context, self).serve(context.backlog.claimants())


def actions_that_evict(context: Context) -> list[ClaimAction]:
    brake = context.evictor.settings.brake
    return [each for each in context.actions if isinstance(each, ClaimAction) and brake(each.name) is Brake.ON]


def plan_again(context: Context) -> Iterator[Decision]:
    """A claimant whose hold is no longer good gets a new plan before others can take what was freed for it."""
    for action in actions_that_evict(context):
        if lost := context.holds.lost():
            context.prepare_action()
            yield from Claiming(context, action, only=lost).serve(context.backlog.claimants())


class EarlyClaims:
    """Lets a claimant claim in its turn of `allocate`, if a job that it could evict might else take its idle room."""

    def __init__(self, context: Context, after: Action, rivals: Collection[Twins]) -> None:
        later = context.actions[context.actions.index(after) :]
        claimings = [Claiming(context, action) for action in actions_that_evict(context) if action in later]
        lowest: dict[Queue, int] = {}
        for twins in rivals if claimings else ():
            if (
                twins.need
                and twins.priority < lowest.get(twins.queue, inf)
                and not context.search.lacks_room(twins.need)
            ):
                lowest[twins.queue] = twins.priority
        self.claimants: dict[Twins, list[Claiming]] = {}
        for twins in context.backlog.claimants() if lowest else ():
            if urgent := [each for each in claimings if each.has_rival(twins, lowest) and each.is_worth_trying(twins)]:
                self.claimants[twins] = urgent

    def claim(self, job: Job, twins: Twins) -> Iterator[Decision]:
        for claiming in self.claimants.get(twins, ()):
            if job in twins.jobs and twins not in claiming.refused:
                yield from claiming.turn(job, twins)


def challenged(context: Context, held: Collection[Job]) -> set[Job]:
    """The held jobs whose room a waiting job of higher priority may yet take in this cycle."""
    if not held or all(action.rules(context.policy).is_reclaim for action in actions_that_evict(context)):
        return set()
    highest: dict[Queue, float] = {}
    for twins in context.backlog.claimants():
        highest[twins.queue] = max(twins.priority, highest.get(twins.queue, -inf))
    return {job for job in held if job.queue and job.priority < highest.get(job.queue, -inf)}


class Claiming:
    """One run of one action."""

    def __init__(self, context: Context, action: ClaimAction, only: Collection[Job] | None = None) -> None:
        self._context, self._action, self._only = context, action.name, only
        self.rules = action.rules(context.policy)
        self._brake = context.evictor.settings.brake(action.name)
        self._searches: dict[Twins, VictimSearch] = {}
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
        search = VictimSearch(self._context, self.rules, self._context.vacancies.fences(twins), inside=job)
        plan = search.run(self._context.backlog.lineup(job), need)
        if isinstance(plan, Plan):
            if plan.victims and self._brake is Brake.REPORT:
                yield from self._context.evictor.report(self._action, job, plan.victims)
            if (
                plan.victims
                and self._brake is Brake.ON
                and not self._context.evictor.over_budget(plan.victims, self._context.now)
            ):
                yield from self._carry_out(job, plan)
            else:
                plan.undo()

    def has_rival(self, twins: Twins, lowest: Mapping[Queue, int]) -> bool:
        """Whether jobs that these twins might evict are about to start, given the lowest priority of each queue's."""
        if not self.rules.is_reclaim:
            return lowest.get(twins.queue, inf) < twins.priority
        assert twins.claim
        others = [queue for queue in lowest if queue is not twins.queue]
        return bool(
            others and self.rules.strata(claim_of(self._context.backlog.lineup(twins.any_job), twins.claim), others)
        )

    def is_worth_trying(self, twins: Twins) -> bool:
        """Sets aside, before their jobs are sorted, twins for which a count shows that no eviction could be enough."""
        context = self._context
        assert twins.claim
        if self._brake is Brake.OFF:
            self._refuse(twins, reasons.BRAKE_IS_OFF)
        elif (later := twins.claims_again_at.get(self._action, -inf)) > context.now and self._only is None:
            self.refused.add(twins)
            context.call_again(later)
        elif not context.promises and (
            reason := self._search(twins).rule_out(context.backlog.lineup(twins.any_job), twins.claim)
        ):
            self._refuse(twins, reason)
        return twins not in self.refused

    def _next_step(self, job: Job) -> Twins | None:
        return None if job in self._reported or self._only is not None else self._context.backlog.claim_of(job)

    def turn(self, job: Job, twins: Twins) -> Iterator[Decision]:
        context = self._context
        assert twins.claim
        rivals = self._rivals(job, twins)
        lifted = context.holds.lift(rivals) if rivals else None
        priced = context.work.victims_priced
        search = VictimSearch(context, self.rules, context.vacancies.fences(twins)) if lifted else self._search(twins)
        plan = search.run(context.backlog.lineup(job), twins.claim)

        objection = plan if isinstance(plan, Reason) else context.evictor.over_budget(plan.victims, context.now)
        if isinstance(plan, Plan) and not objection and (plan.victims or lifted or self._only is not None):
            if self._brake is Brake.REPORT:
                self._reported[job] = plan
                context.backlog.note(twins, self._action, reasons.OnlyReported(len(plan.victims)))
                yield from context.evictor.report(self._action, job, plan.victims)
                return
            if lifted:
                yield from context.evictor.withdraw_returned([pod for pods in lifted.victims.values() for pod in pods])
                self._searches.clear()
            yield from self._carry_out(job, plan)
            if lifted:
                context.holds.put_down_what_fits(lifted)
            if not plan.victims and self._only is None and context.runs("allocate"):
                yield from context.holds.start([job])
            return

        if isinstance(plan, Plan):
            plan.undo()
        if lifted:
            context.holds.put_down(lifted)
        if (seconds := (context.work.victims_priced - priced) / _PODS_PRICED_A_SECOND) > 1:
            twins.claims_again_at[self._action] = context.now + seconds
        if objection or not self._promise_leftovers(job, twins):
            self._refuse(twins, objection)
        yield Pause()

    def _promise_leftovers(self, job: Job, twins: Twins) -> bool:
        """A job that fits what earlier victims leave over needs none of its own. One that fits now is `allocate`'s."""
        found = self._context.search_or_borrow(job, twins, twins.claim)
        if not isinstance(found, Found):
            return False
        if found.horizon is Horizon.NOW:
            found.trial.undo()
        else:
            self._context.promises.make(job, found.trial, is_minimum=self._is_under_minimum(job))
        return found.horizon is Horizon.LATER

    def _rivals(self, job: Job, twins: Twins) -> list[Job]:
        """The jobs with a promise that this one could preempt. To take their room costs nobody any work."""
        context = self._context
        if self.rules.is_reclaim or self._brake is not Brake.ON:
            return []
        lower = [other for other in context.promises if other.queue is job.queue and other.priority < job.priority]
        if not lower or not twins.claim:
            return []
        found = context.search_within_share(job, twins, twins.claim)
        if isinstance(found, Found):
            found.trial.undo()
            return []
        claim = claim_of(context.backlog.lineup(job), twins.claim)
        return [other for other in lower if self.rules.may_take_promise(claim, context.promises.pods(other))]

    def _carry_out(self, job: Job, plan: Plan) -> Iterator[Decision]:
        context, trial = self._context, Trial(self._context.cluster)
        for seat in plan.seats:
            trial.adopt(seat.pod, State.PROMISED)
        context.promises.make(job, trial, is_minimum=self._is_under_minimum(job))
        nominations = context.holds.hold(job)
        context.commits += 1
        if plan.victims:
            context.evictor.commit(self._action, job, plan.victims, context.now)
            yield context.evictor.describe(self._action, job, plan.victims, nominations)
            context.refile_changed()
        else:
            yield Nominate(nominations)

    def _is_under_minimum(self, job: Job) -> bool:
        return bool(missing_of(job, self._context.policy.claim_minimums(job)))

    def _search(self, twins: Twins) -> VictimSearch:
        if twins not in self._searches:
            self._searches[twins] = VictimSearch(self._context, self.rules, self._context.vacancies.fences(twins))
        return self._searches[twins]

    def _refuse(self, twins: Twins, why: Reason | None) -> None:
        self.refused.add(twins)
        self._searches.pop(twins, None)
        self._context.backlog.note(twins, self._action, why)
