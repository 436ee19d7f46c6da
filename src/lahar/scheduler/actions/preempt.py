"""`preempt`, `reclaim` and their gang variants evict so that a waiting job can start.

They differ only in their rules: `preempt` takes from the job's own queue, and `reclaim` from queues that hold more than
their shares. `Preemption` is the one run that all four make.
"""

from collections.abc import Collection, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from math import inf
from typing import Annotated

from lahar.cluster import Horizon, Job, Pod, Reason, State
from lahar.cluster.pod import EVICTABLE
from lahar.cluster.priority_bands import Bands
from lahar.configurable.arguments import Key
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.resources import Resources
from lahar.scheduler.actions import NO_ERROR_CACHE, BuiltInAction
from lahar.scheduler.actions.loop import JobLoop, Reranking, Rescreening, in_changing_order, in_fixed_order
from lahar.scheduler.actions.resume import nominate_where_room_is_left, start_nominated_jobs
from lahar.scheduler.cycle import Cycle, Displaced, Purpose
from lahar.scheduler.evictions import BRAKE_IS_OFF, OnlyReported
from lahar.scheduler.model.constraints import UNCONSTRAINED, Constraints
from lahar.scheduler.model.decisions import Decision, Pause, Placement, placements_of
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.proposal import Proposal, would_fit
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.model.timers import Rest
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.preemptor import claim_of
from lahar.scheduler.preemption.rules import PreemptionRules
from lahar.scheduler.preemption.search import VictimSearch

_PODS_EVALUATED_A_SECOND = 2000
"""After a search that failed, the next waits a second for every so many pods that it evaluated."""
_SLOW_GRACES = (86_400, inf)
"""The longest grace periods that are accepted, one after the other, when no pod that leaves quickly would do."""
_SAMPLING_ARGUMENTS = (
    "enableTopologyAwarePreemption",
    "topologyAwarePreemptWorkerNum",
    "minCandidateNodesPercentage",
    "minCandidateNodesAbsolute",
    "maxCandidateNodesAbsolute",
)
_NO_DOMAINS = {"maxDomains": "the search considers every domain"}


class PreemptionAction(BuiltInAction):
    """An action that evicts so that a waiting job can start."""

    def rules(self, policy: Policy) -> PreemptionRules:
        raise NotImplementedError

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        yield from Preemption(cycle, cycle.setup.preemptions[self.name]).serve()
        # The jobs that neither kind of victim could start get a last turn, with both kinds.
        if self.name == next(reversed(list(cycle.setup.preemptions))) and cycle.pending.may_have_preemptors:
            for rules in cycle.joint_preemptions():
                cycle.begin_phase()
                yield from Preemption(cycle, rules).serve()


class Preempt(PreemptionAction):
    """Evicts pods of a waiting job's own queue, and then lets a job's pods displace its lesser ones."""

    name = "preempt"
    inert_arguments = NO_ERROR_CACHE | dict.fromkeys(
        _SAMPLING_ARGUMENTS, "the search always covers every node and filter"
    )

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, self.name, "preempt")

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        yield from super().run(cycle)
        if running := cycle.pending.running_preemptors():
            preemption = Preemption(cycle, cycle.setup.preemptions[self.name])
            for job, _ in list(in_fixed_order(cycle, running)):
                yield from preemption.serve_inside(job)


class GangPreempt(PreemptionAction):
    """Evicts jobs of lower priority in a waiting job's own queue. No plugin's switch applies to it."""

    name = "gangpreempt"

    whole_bundles: Annotated[bool, Key("allowWholeBundle")] = True
    """Whether a gang may be taken whole."""

    inert_arguments = _NO_DOMAINS

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, self.name, "preempt", whole_bundles=self.whole_bundles)


class Reclaim(PreemptionAction):
    """Evicts pods of queues over their shares, for a job whose queue stays within its own."""

    name = "reclaim"
    inert_arguments = NO_ERROR_CACHE

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, self.name, "reclaim")


class GangReclaim(PreemptionAction):
    """The same as reclaim, but no plugin's switch applies to it."""

    name = "gangreclaim"

    whole_bundles: Annotated[bool, Key("allowWholeBundle")] = True
    """Whether a gang may be taken whole."""

    inert_arguments = _NO_DOMAINS

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, self.name, "reclaim", whole_bundles=self.whole_bundles)


class Preemption:
    """One run of one action: who preempts, in what order, and what comes of each search."""

    def __init__(
        self, cycle: Cycle, rules: PreemptionRules, only: Collection[Job] | None = None, *, is_early: bool = False
    ) -> None:
        """If `only` is given, those jobs have lost their nominations, and each gets one turn to find new ones.

        A run that `is_early` happens inside `allocate`. A job that fails in it still gets the action's own turn.
        """
        self.rules = rules
        self.refused: set[JobClass] = set()
        self._cycle, self._pending, self._action, self._only = cycle, cycle.pending, rules.action, only
        self._name = "both" if rules.is_joint else rules.action
        self._turn_name = (self._name, is_early)
        self._brake = cycle.setup.evictions.brake(rules.action)
        self._searches: dict[JobClass, dict[Hashable, VictimSearch]] = {}
        self._prices = cycle.new_prices()
        self._worth_trying = cycle.screen.passes()
        self._uncounted: set[JobClass] = set()
        self._reported: set[Job] = set()
        self._supposed = cycle.cluster.transaction()
        """What was only reported stands until the run ends, so that two jobs are not reported with the same victims."""

    def serve(self) -> Iterator[Decision]:
        """Gives the preemptors their turns."""
        if self._cycle.round.is_cut_short:
            return
        hopeful = []
        classes = self.screened() if self._only is None else self._classes_of(self._only)
        for job_class in classes:
            if self.is_hopeful(job_class):
                hopeful.append(job_class)
            yield Pause()
        if not hopeful:
            return
        # Evictions change the shares of other queues than the preemptor's.
        loop = in_changing_order(self._cycle, hopeful, self.refused, self._next_step, Reranking.EVERY_QUEUE)
        with self._supposed:
            yield from self._serve_in_turn(loop, Rescreening(self._cycle, 0 if self._only else len(hopeful)))

    def _serve_in_turn(self, loop: JobLoop, rescreening: Rescreening) -> Iterator[Decision]:
        cycle = self._cycle
        viable: set[JobClass] | None = None
        """No other class can get anywhere. That holds only until the next success, which may leave room over."""
        for job, job_class in loop:
            if viable is not None and job_class not in viable:
                self.refused.add(job_class)
            elif self._only is None or job in self._only:
                if self._only is not None:
                    yield from self._take_turn(job, job_class)
                elif not (yield from self.take_turn_in_round(job, job_class)):
                    return
                if job_class not in self.refused:
                    viable = None
                    rescreening.note_success()
                    continue
                if rescreening.is_due_after_failure():
                    lendable = [] if cycle.borrowing.has_exemptions else cycle.shares.masks_so_far()
                    viable = cycle.screen.could_be_placed(lendable).union(self.screened())

    def take_turn_in_round(self, job: Job, job_class: JobClass) -> Generator[Decision, None, bool]:
        """Gives the job its turn, and returns False if that is left to the next cycle."""
        turns = self._cycle.round
        if not turns.may_take_turn():
            return False
        is_counted = job_class not in self._uncounted
        self._uncounted.discard(job_class)
        if is_counted or self._is_worth_trying(job_class):
            turns.note_search()
            yield from self._take_turn(job, job_class)
        if job_class in self.refused:
            turns.note_failure((self._turn_name, job_class))
        return True

    def screened(self, *, explains: bool = True) -> list[JobClass]:
        """Returns the preemptors, without those of a long backlog that the screen rules out."""
        cycle, pending = self._cycle, self._pending
        if self._brake is Brake.OFF or not cycle.screen.suits(pending.count(Stage.ORDINARY)):
            return pending.preemptors()
        search = cycle.victim_search(self.rules, UNCONSTRAINED, self._prices)
        unexplained = cycle.screen.unexplained(self._action) if explains and not self.rules.is_joint else set()

        def bands_for(like: JobClass, request: Resources) -> Bands | None:
            assert like.need
            return search.bands_for(
                claim_of(pending.pods_of(like.any_job), like.need)._replace(request=request), like.need
            )

        def explain(classes: Sequence[JobClass], bands: Bands | None) -> None:
            claim = None
            for each in unexplained.intersection(classes):
                assert each.need
                claim = claim or claim_of(pending.pods_of(each.any_job), each.need)
                why = search.refusal_within(
                    bands, Claim(claim.job, claim.queue, claim.pods, each.need.least), each.need
                )
                pending.add_note(each, self._action, why)

        left = cycle.screen.could_preempt(
            Stage.ORDINARY, bands_for, self._nominated_below, explain if unexplained else None
        )
        left += pending.waiting(Stage.BEST_EFFORT, Stage.BEHIND_NOMINATION)
        return [job_class for job_class in left if job_class.preemption_need]

    def _classes_of(self, jobs: Iterable[Job]) -> set[JobClass]:
        return set(filter(None, map(self._pending.class_as_preemptor, jobs)))

    def serve_inside(self, job: Job) -> Iterator[Decision]:
        """Lets the job's next pods displace its own pods of lower priority, one at a time."""
        cycle = self._cycle
        while self._brake is not Brake.OFF and (job_class := self._pending.class_as_preemptor(job)):
            if not (need := job_class.preemption_need) or need.size != 1:
                return
            pods, need = self._pending.pods_of(job), need.pinned(need.pod_sets)
            [(next_pod, _)] = pods.pods_for(need)
            if not any(pod.state in EVICTABLE and pod.priority < next_pod.priority for pod in job.pods):
                return
            constraints = cycle.constraints(job, job_class, need, Purpose.PREEMPTING_ANYWHERE)
            if isinstance(outcome := cycle.victim_search(self.rules, constraints, inside=job).run(pods, need), Reason):
                return
            with outcome:
                if not outcome.victims or (yield from cycle.evict(outcome, self._action, job)):
                    return

    def is_hopeful(self, job_class: JobClass) -> bool:
        """Returns whether the class is to get a turn. If few will get one in this cycle, its count waits until then."""
        turns = self._cycle.round
        if self._only is None and turns.has_failed((self._turn_name, job_class)):
            self.refused.add(job_class)
        elif self._only is None and turns.is_spread:
            self._uncounted.add(job_class)
        else:
            return self._is_worth_trying(job_class)
        return job_class not in self.refused

    def _is_worth_trying(self, job_class: JobClass) -> bool:
        """Refuses a class for which a count shows that no eviction could be enough."""
        cycle, job, need = self._cycle, job_class.any_job, job_class.preemption_need
        assert need
        if self._brake is Brake.OFF:
            self._refuse(job_class, BRAKE_IS_OFF)
        elif self._only is None and cycle.timers.is_resting(job_class.rests.get(self._name)):
            self.refused.add(job_class)
        elif not (self._nominated_below(job_class) or self._worth_trying.covers(job_class)):
            search = self._shared_search(
                job_class, cycle.constraints(job, job_class, need, Purpose.PREEMPTING_ANYWHERE)
            )
            if reason := search.rule_out(self._pending.pods_of(job), need, needs_victims=self._only is None):
                self._refuse(job_class, reason)
            else:
                self._worth_trying.add(job_class)
        return job_class not in self.refused

    def _take_turn(self, job: Job, job_class: JobClass) -> Iterator[Decision]:
        """Searches for victims for one job, and evicts them if all that it needs can be had."""
        cycle, need, evaluated = self._cycle, job_class.preemption_need, self._cycle.work.victims_evaluated
        assert need
        constraints = self._constraints(job, job_class, need)
        if rivals := self._rivals(job, job_class, need):
            displaced = cycle.displace(rivals, cycle.cluster.evictions.withdrawable())
            search = cycle.victim_search(self.rules, constraints)
        else:
            displaced, search = None, self._shared_search(job_class, constraints)
        if not (displaced or self._only) and search.would_take_nobody(self._pending.pods_of(job), need):
            if not self._nominate_for_leftovers(job, job_class, need):
                self._refuse(job_class, search.rule_out(self._pending.pods_of(job), need))
            yield Pause()
            return
        with displaced.transaction if displaced else nullcontext():
            outcome = search.run(self._pending.pods_of(job), need)
            refusal = outcome if isinstance(outcome, Reason) else None
            if isinstance(outcome, Proposal):
                with outcome:
                    # A job that needs no victims is left to `allocate`, unless it takes or renews a nomination.
                    if outcome.victims or displaced or self._only is not None:
                        refusal = yield from self._carry_out(job, job_class, outcome, displaced)
                        if refusal is None:
                            return
        if isinstance(outcome, Reason) and search.has_left_out_slow_pods:
            refusal = (yield from self._evict_slow_pods(job, job_class, need, constraints)) or refusal

        if (seconds := (cycle.work.victims_evaluated - evaluated) / _PODS_EVALUATED_A_SECOND) > 1:
            job_class.rests[self._name] = Rest(cycle.now + seconds, cycle.timers.news)
        if refusal or not self._nominate_for_leftovers(job, job_class, need):
            self._refuse(job_class, refusal)
        yield Pause()

    def _carry_out(
        self, job: Job, job_class: JobClass, proposal: Proposal, displaced: Displaced | None
    ) -> Generator[Decision, None, Reason | None]:
        """Evicts the victims, or reports them. Returns why neither can be done."""
        cycle = self._cycle
        refusal = yield from cycle.evict(proposal, self._action, job, displaced=displaced)
        if isinstance(refusal, OnlyReported):
            self._reported.add(job)
            self._supposed.absorb(proposal.transaction)
            self._pending.add_note(job_class, self._action, refusal)
            return None
        if displaced and refusal is None:
            self._forget_searches()
            nominate_where_room_is_left(cycle, displaced)
            if not proposal.victims and cycle.runs("allocate"):
                yield from start_nominated_jobs(cycle, [job])
        return refusal

    def _evict_slow_pods(
        self, job: Job, job_class: JobClass, need: Need, constraints: Constraints
    ) -> Generator[Decision, None, Reason | None]:
        """Evicts pods with very long grace periods, and returns why the job still waits.

        This is the last resort. Without it, such a period would be a guard that anybody can set. The job is not
        nominated yet, since idle nodes would be lost for hours, and its other victims stay until the slow ones are
        about to end.
        """
        cycle = self._cycle
        found = (self._slow_victims(job, need, constraints, longest) for longest in _SLOW_GRACES)
        victims, expected = next(filter(None, found), ({}, ()))
        if not victims:
            return reasons.AwaitsSlowVictims() if expected else None
        if job.preemptions:
            job.preemptions.note_failure()
            cycle.cluster.changed_jobs.add(job)
        with Proposal(cycle.cluster.transaction()) as proposal:
            for pod, ground in victims.items():
                proposal.take([pod], ground)
            if refusal := (yield from cycle.evict(proposal, self._action, job, expected=expected)):
                return refusal
        self._forget_searches()
        return reasons.AwaitsSlowVictims()

    def _slow_victims(
        self, job: Job, need: Need, constraints: Constraints, longest: float
    ) -> tuple[dict[Pod, Reason], tuple[Placement, ...]] | None:
        """Returns the slow victims of a plan that takes at most so long, if there is one, and where the job goes."""
        cycle, cluster = self._cycle, self._cycle.cluster
        with cluster.transaction() as future:
            for pod in [pod for pod in cluster.nodes.stuck if pod.state is State.LINGERING]:
                if (pod.deletion_deadline or cycle.now + pod.grace_seconds) <= cycle.now + longest:
                    future.move(pod, State.RELEASING, pod.node)
            constraints = constraints._replace(masks=[*constraints.masks, *cycle.maintenance.masks(job, longest)])
            search = cycle.victim_search(self.rules, constraints, longest_grace=longest)
            if isinstance(outcome := search.run(self._pending.pods_of(job), need), Reason):
                return None
            with outcome:
                slow = [pods for pods in outcome.victims_by_job().values() if any(map(cluster.is_slow_to_leave, pods))]
                return {pod: outcome.victims[pod] for pods in slow for pod in pods}, placements_of(outcome.pods)

    def _nominate_for_leftovers(self, job: Job, job_class: JobClass, need: Need) -> bool:
        """Nominates a job that fits what earlier victims leave over. One that fits now is left to `allocate`."""
        cycle = self._cycle
        if self._reported or isinstance(outcome := cycle.place_or_borrow(job, job_class, need), Reason):
            return False
        with outcome:
            if is_later := outcome.horizon is Horizon.LATER:
                cycle.nominate(job, outcome, is_minimum=cycle.policy.lacks_preemption_minimum(job))
        return is_later

    def _constraints(self, job: Job, job_class: JobClass, need: Need) -> Constraints:
        cycle = self._cycle
        has_paid = job in cycle.nominations.awaiting_slow_victims
        constraints = cycle.constraints(
            job, job_class, need, Purpose.PREEMPTING_AGAIN if has_paid else Purpose.PREEMPTING
        )
        if constraints.reservations and would_fit(cycle.place_or_borrow(job, job_class, need)):
            return cycle.constraints(job, job_class, need, Purpose.PREEMPTING_ANYWHERE)
        return constraints

    def _rivals(self, job: Job, job_class: JobClass, need: Need) -> list[Job]:
        """Returns the nominated jobs that this one could preempt. To take their room costs nobody any work."""
        cycle = self._cycle
        if not (lower := self._nominated_below(job_class)):
            return []
        if cycle.would_fit(job, job_class, Purpose.WITHIN_SHARE, need):
            return []
        claim = claim_of(self._pending.pods_of(job), need)
        return [other for other in lower if self.rules.may_take_nomination(claim, cycle.nominations.pods(other))]

    def _nominated_below(self, job_class: JobClass) -> list[Job]:
        if self.rules.is_reclaim or self._brake is not Brake.ON:
            return []
        return self._cycle.nominations.below(job_class.queue, job_class.priority)

    def _shared_search(self, job_class: JobClass, constraints: Constraints) -> VictimSearch:
        """Returns the search that the class uses under these constraints, so that nodes are evaluated only once."""
        searches = self._searches.setdefault(job_class, {})
        key = (constraints.reservations, constraints.check_growth is None)
        if key not in searches:
            searches[key] = self._cycle.victim_search(self.rules, constraints, self._prices)
        return searches[key]

    def _forget_searches(self) -> None:
        self._searches.clear()
        self._prices = self._cycle.new_prices()

    def _next_step(self, job: Job) -> JobClass | None:
        return None if job in self._reported or self._only is not None else self._pending.class_as_preemptor(job)

    def _refuse(self, job_class: JobClass, why: Reason | None) -> None:
        self.refused.add(job_class)
        self._searches.pop(job_class, None)
        if not self.rules.is_joint:  # Each of the two actions has given its own note.
            self._pending.add_note(job_class, self._action, why)
