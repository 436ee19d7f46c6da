"""`consolidate` moves running pods, for a waiting job that would fit if the idle room were not scattered.

The one victim search chooses the pods. A plan stands only if the gang search then finds room for all their
replacements. `moves.py` keeps that room in the later cycles.
"""

from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from lahar.cluster import Horizon, Job, Pod, Reason, State
from lahar.cluster.moves import CONSOLIDATE
from lahar.cluster.pod import request_of
from lahar.cluster.transaction import Transaction
from lahar.objects.resources import dominant_share
from lahar.scheduler.actions import BuiltInAction
from lahar.scheduler.actions.loop import Reranking, in_changing_order
from lahar.scheduler.actions.moves import begin_moves, constraints_for_replacements
from lahar.scheduler.cycle import Cycle, Purpose
from lahar.scheduler.evictions import BRAKE_IS_OFF, OnlyReported
from lahar.scheduler.model.decisions import JOBS_BETWEEN_PAUSES, Decision, Pause
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.proposal import Assignment, Proposal
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.model.timers import Rest
from lahar.scheduler.pending.job_class import JobClass, Stage
from lahar.scheduler.placement.attempt import assign_all
from lahar.scheduler.preemption import reasons
from lahar.scheduler.preemption.moving import Moved, MovesQueued, MovingRules, NoRoomElsewhere, TooLittleFree

MOST_TURNS = 16
"""So many jobs get a search in one cycle, or one in a hurry. The others get theirs in the next cycles."""
_MOST_PLANS = 12
_MOST_ORDERS = 4
_PODS_EVALUATED_A_CYCLE = 20_000
_PODS_EVALUATED_A_SECOND = 2000
"""After a costly run, the action rests for a second for every so many pods that it evaluated."""
_PODS_FOR_A_STAND_IN = 10
"""To place a stand-in costs about as much as to evaluate so many pods."""
_REST_WITHIN_A_ROUND = 1.0
_LONGEST_QUEUE = 300.0
"""No move is begun while the earlier ones would take so many seconds to leave the eviction queue."""


class Consolidate(BuiltInAction):
    """Moves running pods to other nodes, so that a waiting job fits the idle room."""

    name = CONSOLIDATE

    def __init__(self) -> None:
        super().__init__()
        self._rest: Rest | None = None
        self._tried: set[JobClass] = set()
        """These classes have had their turns in a round that takes several cycles."""

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        if not (cycle.has_allocated and cycle.pending.count(Stage.ORDINARY)) or cycle.round.is_cut_short:
            return
        if cycle.timers.is_resting(self._rest):
            return
        evaluated, run = cycle.work.victims_evaluated, _Consolidation(cycle, self._tried)
        is_finished = yield from run.serve()
        self._tried = set() if is_finished else run.refused
        seconds = (cycle.work.victims_evaluated - evaluated) / _PODS_EVALUATED_A_SECOND
        if not is_finished:
            self._rest = Rest(cycle.now + max(seconds, _REST_WITHIN_A_ROUND))
            cycle.timers.retry_at(self._rest.until)
        elif seconds > _REST_WITHIN_A_ROUND:
            self._rest = Rest(cycle.now + seconds, cycle.timers.news)


class _Consolidation:
    """One run of the action: who gets a turn, and what comes of each search."""

    def __init__(self, cycle: Cycle, tried: set[JobClass]) -> None:
        self.refused = set(tried)
        self._cycle, self._pending = cycle, cycle.pending
        self._free: dict[str, int] = {}
        self._rules: MovingRules | None = None
        self._prices = cycle.new_prices()
        self._queued = sum(each.action == CONSOLIDATE for each in cycle.cluster.evictions.queued.values())
        self._supposed = cycle.cluster.transaction()
        """What was only reported stands until the run ends, so that two jobs are not reported with the same room."""

    def serve(self) -> Generator[Decision, None, bool]:
        """Gives the waiting jobs their turns. Returns False if some are left for a later cycle."""
        cycle, hopeful = self._cycle, []
        unexplained = self._pending.unexplained(CONSOLIDATE)
        for position, job_class in enumerate(self._pending.waiting(Stage.ORDINARY), 1):
            if job_class not in self.refused and self._is_worth_trying(job_class, explains=job_class in unexplained):
                hopeful.append(job_class)
            if position % JOBS_BETWEEN_PAUSES == 0:
                yield Pause()
        if not hopeful:
            return True

        turns, most_evaluated = 0, cycle.work.victims_evaluated + _PODS_EVALUATED_A_CYCLE
        with self._supposed:
            for job, job_class in in_changing_order(
                cycle, hopeful, self.refused, lambda _: None, Reranking.EVERY_QUEUE
            ):
                if not (need := self._need_of(job, job_class)):
                    continue
                most_turns = 1 if cycle.round.is_hurried else MOST_TURNS
                if turns >= most_turns or cycle.work.victims_evaluated > most_evaluated:
                    return False
                if self._is_worth_trying(job_class, explains=True):
                    turns += 1
                    yield from self._take_turn(job, job_class, need)
                else:
                    self.refused.add(job_class)
                yield Pause()
        return True

    def _is_worth_trying(self, job_class: JobClass, *, explains: bool) -> bool:
        """Returns whether the idle room adds up to enough, and the queue could have it without borrowing."""
        cycle, need = self._cycle, job_class.need
        assert need
        settings, job = cycle.setup.evictions, job_class.any_job
        note = BRAKE_IS_OFF if settings.consolidate is Brake.OFF else self._lack_in_all(need)
        if not (note or cycle.constraints(job, job_class, None, Purpose.CONSOLIDATING).refusal_of(job, need)):
            if self._queued < settings.shuffle_rate * _LONGEST_QUEUE:
                return True
            note = MovesQueued(self._queued)
        if explains or type(note) is not type(job_class.notes.get(CONSOLIDATE)):
            self._pending.add_note(job_class, CONSOLIDATE, note)
        return False

    def _lack_in_all(self, need: Need) -> Reason | None:
        for name, amount in need.least.scarce_first():
            # What is charged beyond the request, such as a model of GPU, need not be the same after a move.
            if any(name in shape.request for shape in need.shapes):
                if (free := self._free.get(name)) is None:
                    each = self._cycle.cluster.view(Horizon.LATER).free(name)
                    free = self._free[name] = int(np.maximum(each, 0).sum(dtype=float))
                if amount > free:
                    return TooLittleFree(name, amount, free)
        return None

    def _need_of(self, job: Job, job_class: JobClass) -> Need | None:
        """Returns the job's whole minimum, or its next pod. It returns None if nothing may be moved for this job."""
        cycle, why = self._cycle, None
        if not job.may_preempt:
            why = reasons.NEVER_PREEMPTS
        elif not all(pod.may_preempt_now for pod in job.pods if pod.state is State.PENDING):
            why = reasons.BIND_WAS_REFUSED
        elif job not in cycle.cluster.evictions.moves:
            return next(iter(self._pending.pods_of(job).needs(cycle.policy.preemption_minimums(job))), None)
        if len(job_class.jobs) == 1:
            self._pending.add_note(job_class, CONSOLIDATE, why)
        return None

    def _take_turn(self, job: Job, job_class: JobClass, need: Need) -> Iterator[Decision]:
        cycle, note = self._cycle, None
        # A job that fits the idle room waits for some other reason, which no move is to get round.
        if not cycle.would_fit(job, job_class, Purpose.PROBING, need):
            outcome = self._search(job, job_class, need)
            if isinstance(outcome, tuple):
                note = yield from self._carry_out(job, *outcome)
                if note is None or isinstance(note, OnlyReported):
                    self._pending.add_note(job_class, CONSOLIDATE, note)
                    self._free, self._rules, self._prices = {}, None, cycle.new_prices()
                    return
            else:
                note = outcome
        self.refused.add(job_class)
        self._pending.add_note(job_class, CONSOLIDATE, note)

    def _search(self, job: Job, job_class: JobClass, need: Need) -> tuple[Proposal, dict[Pod, str]] | Reason | None:
        """Returns a proposal that stands in the cluster, with the node of each victim's replacement.

        Victims that find no room are ruled out, and the next cheapest are sought.
        """
        cycle, pods = self._cycle, self._pending.pods_of(job)
        rules = self._rules = self._rules or MovingRules(cycle.cluster, cycle.policy, cycle.placer)
        rules.ruled_out.clear()
        constraints = cycle.constraints(job, job_class, need, Purpose.CONSOLIDATING)
        victims: list[int] = []
        while len(victims) < _MOST_PLANS:
            outcome = cycle.victim_search(rules, constraints, self._prices).run(pods, need)
            if isinstance(outcome, Reason):
                if not victims:
                    return outcome
                break
            with outcome.transaction.undone_if_abandoned():
                found = self._room_for_victims(job, outcome) if outcome.victims else None
            if isinstance(found, dict):
                return outcome, found
            outcome.rollback()
            if found is None:
                return None
            rules.ruled_out.update(found)
            victims.append(len(outcome.victims))
        return NoRoomElsewhere(len(victims), victims[0])

    def _room_for_victims(self, job: Job, proposal: Proposal) -> dict[Pod, str] | list[Pod]:
        """Returns the node of each victim's replacement, or else the victims that are to blame.

        The jobs with the largest pods are placed first. One that finds no room is put first for the next try.
        """
        cycle, losses = self._cycle, proposal.victims_by_job()
        total = cycle.cluster.nodes.total
        order = sorted(losses, key=lambda each: -max(dominant_share(request_of([pod]), total) for pod in losses[each]))
        for _ in range(_MOST_ORDERS):
            with proposal.transaction.nested() as attempt:
                nominated = proposal.pods
                for pod in nominated:
                    attempt.move(pod, State.PROMISED, pod.node)
                nodes: dict[Pod, str] = {}
                for loser in order:
                    cycle.work.evaluate(len(losses[loser]) * _PODS_FOR_A_STAND_IN)
                    constraints = partial(constraints_for_replacements, cycle, loser, making_room_for=job)
                    if (found := cycle.replacements.find_room(loser, losses[loser], constraints, attempt)) is None:
                        break
                    nodes |= found
                else:
                    return nodes if self._still_fit(nominated, attempt) else losses[order[0]]
            if loser is order[0]:
                break
            order.remove(loser)
            order.insert(0, loser)
        return self._to_blame(losses[loser], proposal)

    @staticmethod
    def _to_blame(victims: list[Pod], proposal: Proposal) -> list[Pod]:
        """Returns those of one job's victims that are on the first of their nodes which the waiting job is to get.

        Its pods on other nodes may yet fit without these.
        """
        wanted = {pod.node for pod in proposal.pods}
        first = next((pod.node for pod in victims if pod.node in wanted), victims[0].node)
        return [pod for pod in victims if pod.node is first]

    def _still_fit(self, pods: list[Pod], attempt: Transaction) -> bool:
        """Returns whether the waiting job's pods keep their nodes, as the replacements may count in their spread."""
        cycle = self._cycle
        assignments = [Assignment(pod, cycle.cluster.shape_of(pod), pod.node) for pod in pods if pod.node]
        if not any(each.shape.terms.required_spread for each in assignments):
            return True
        for pod in pods:
            attempt.move(pod, State.PENDING, None)
        return assign_all(attempt, cycle.placer, assignments, State.PROMISED)

    def _carry_out(
        self, job: Job, proposal: Proposal, nodes: dict[Pod, str]
    ) -> Generator[Decision, None, Reason | None]:
        """Evicts the victims and keeps room for their replacements. Returns why that is not done."""
        cycle, losses = self._cycle, proposal.victims_by_job()
        with proposal:
            proposal.victims.update({pod: Moved(node) for pod, node in nodes.items()})
            refusal = yield from cycle.evict(proposal, CONSOLIDATE, job)
            if isinstance(refusal, OnlyReported):
                self._supposed.absorb(proposal.transaction)
        for loser, victims in losses.items():
            theirs = {pod: nodes[pod] for pod in victims}
            if refusal is None:
                begin_moves(cycle, loser, theirs)
                self._queued += len(victims)
            elif isinstance(refusal, OnlyReported):
                cycle.replacements.keep(theirs, self._supposed)
        return refusal
