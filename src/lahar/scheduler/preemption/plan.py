"""Makes one plan for a preemptor: a node for each of its pods, and the victims that must go for them.

`make` is greedy. Each pod takes free room if there is any, and otherwise the node that costs least to clear. Pods
that must share a domain of the network are placed together, as one piece.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from lahar.cluster import Horizon, Job, Node, Pod, Reason, Shape, State
from lahar.cluster.nodes import Amounts
from lahar.cluster.pod import PLACED, request_of
from lahar.cluster.transaction import Position
from lahar.framework.views import Claim
from lahar.objects.resources import Resources
from lahar.scheduler.model.constraints import NodeMask
from lahar.scheduler.model.proposal import Assignment, Proposal
from lahar.scheduler.placement.attempt import in_passes
from lahar.scheduler.placement.backtracking import Backtracking
from lahar.scheduler.placement.search import GangSearch
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.clearing import Candidate
from lahar.scheduler.preemption.domains import cheapest_domains, snuggest_domains
from lahar.scheduler.preemption.pool import PlanCost
from lahar.scheduler.preemption.preemptor import Piece, Preemptor
from lahar.scheduler.preemption.reasons import NO_GROUND, NotOwed
from lahar.scheduler.preemption.reprieve import Reprieve
from lahar.scheduler.preemption.units import Cost, Unit


class VictimPlan:
    """One way to start a preemptor. While it stands, its victims are leaving and its pods are tentatively placed."""

    def __init__(self, search: GangSearch, candidates: Candidates, preemptor: Preemptor) -> None:
        cluster = search.cluster
        self.proposal = Proposal(cluster.transaction())
        self.assignments: list[Assignment] = []
        self.has_taken = False
        """This says whether it has had any victim, even one that it has put back since."""
        self.has_made_queue_room = False
        self.short: set[str] = set()
        """The resources for lack of which it took victims."""
        self._cluster, self._placer, self._policy, self._candidates = (
            cluster,
            search.placer,
            candidates.pool.rules.policy,
            candidates,
        )
        self._claim, self._check_queue = preemptor.claim, preemptor.check_queue
        self._suspended: dict[Pod, Position] = {}
        self._stuck: tuple[Shape, int] | None = None
        """The shape that last found no node, and how many pods had nodes then."""
        self._stuck_pieces: dict[Hashable, int] = {}
        """For each kind of piece that found no domain, how many pods had nodes then."""

    def make(self, pieces: Sequence[Piece], masks: Sequence[NodeMask], first: Candidate | None = None) -> bool:
        """Takes `first`, and then what is cheapest for each pod in turn. If this fails, roll the proposal back."""
        preempting = next(shape for piece in pieces for _, shape in piece.pods if shape.may_preempt)
        if first and not self._take(first, preempting):
            return False
        if not (in_passes(pieces, partial(self._assign_piece, masks=masks)) and self._make_queue_room(preempting)):
            return False
        return self._put_back_needless()

    def make_without(self, units: Sequence[Unit], search: Backtracking, costs: Amounts | None = None) -> bool:
        """Finds nodes as if all these units had gone, and then keeps only the victims that those nodes need.

        If this fails, roll the proposal back.
        """
        for unit in units:
            self._placer.work.evaluate(len(unit.pods))
            self.proposal.take(unit.pods, NO_GROUND)
        if not self._has_queue_room():
            return False
        self.assignments = search.place(self.proposal.transaction, State.TENTATIVE, costs=costs) or []
        if not (self.assignments and self._put_back_needless()):
            return False

        # Each victim needs a ground, with the earlier ones gone. A queue's last may take it under its share.
        needed = [unit for job, pods in self.proposal.victims_by_job().items() for unit in _units_of(job, pods)]
        self.proposal.reprieve(list(self.proposal.victims))
        needed.sort(key=lambda unit: size_of(unit, self._claim))
        for unit, short in [(unit, self._short_of(unit)) for unit in needed]:
            if not (
                ground := self._candidates.pool.judge(
                    unit, self._claim._replace(short=short), self.assignments[0].shape
                )
            ):
                return False
            self.proposal.take(unit.pods, ground)
        return True

    def cost(self) -> PlanCost:
        """Returns the key by which plans compare."""
        pool = self._candidates.pool
        units = [Unit(job, pods, not job.count(*PLACED)) for job, pods in self.proposal.victims_by_job().items()]
        return pool.plan_cost(self._claim, units, list(map(pool.cost, units)), have_gone=True)

    def suspend(self) -> None:
        """Takes the plan out of the cluster, so that another can be made and compared with it."""
        self._suspended = self.proposal.transaction.suspend()

    def resume(self) -> None:
        self.proposal.transaction.resume(self._suspended)

    def _put_back_needless(self) -> bool:
        """Reprieves all that can stay. Returns False if a victim turns out to be a neighbour that the job needs."""
        reprieve = Reprieve(
            self._cluster, self._placer, self._policy, self.assignments, self.proposal, self._has_queue_room
        )
        if not reprieve.preemptor_fits():
            return False
        reprieve.put_back(self._cost_of)
        return True

    def _short_of(self, unit: Unit) -> set[str]:
        """Returns what the preemptor's pods lack on the unit's nodes, or else in its queue, while nobody has gone."""
        nodes, table = {pod.node for pod in unit.pods}, self._cluster.nodes
        short = {
            name
            for _, shape, node in self.assignments
            if node in nodes and node.facts
            for name in shape.request
            if table.used_on(name, node, Horizon.LATER) > node.facts.allocatable[name]
        }
        # What an allocator lacks cannot be read off a meter, but these pods would not go if they held none of it.
        short |= {name for pod in unit.pods for name in pod.surcharge if name in self._claim.request}
        return short or set(self._short_in_queue())

    def _short_in_queue(self) -> list[str]:
        return [name for name, amount in self._claim.request.items() if self._check_queue(Resources({name: amount}))]

    def _assign_piece(self, piece: Piece, masks: Sequence[NodeMask]) -> bool:
        if piece.subgroup is None:
            return in_passes(
                [each for each in piece.pods if each[0].node is None], lambda each: self._assign(*each, masks)
            )
        assigned, taken = len(self.assignments), len(self.proposal.victims)
        if self._stuck_pieces.get(piece.kind) == assigned:
            return False
        if piece.is_snug:
            domains = snuggest_domains(self._placer, self._candidates, piece.subgroup, masks)
        else:
            domains = cheapest_domains(self._placer, self._candidates, self._claim, piece.subgroup, masks)
        for domain in domains:
            self._candidates.forget_costs()
            is_assigned = self._assign_piece(Piece(piece.pods), [*masks, domain])
            self._candidates.forget_costs()
            self._stuck = None
            if is_assigned:
                return True
            self.proposal.transaction.revert([each.pod for each in self.assignments[assigned:]])
            del self.assignments[assigned:]
            self.proposal.reprieve(list(self.proposal.victims)[taken:])
        self._stuck_pieces[piece.kind] = assigned
        return False

    def _assign(self, pod: Pod, shape: Shape, masks: Sequence[NodeMask]) -> bool:
        if self._stuck == (shape, len(self.assignments)):
            return False
        self._placer.work.pause()
        has_room = self._placer.counts.total_room(shape, Horizon.LATER)
        node = self._placer.choose(shape, Horizon.LATER, masks) if has_room else None
        if node is None and shape.may_preempt:
            node = self._clear_a_node(shape, masks)
        if node:
            self.assignments.append(Assignment(pod, shape, node))
            self.proposal.transaction.move(pod, State.TENTATIVE, node)
        else:
            self._stuck = (shape, len(self.assignments))
        return node is not None

    def _clear_a_node(self, shape: Shape, masks: Sequence[NodeMask]) -> Node | None:
        while found := self._candidates.cheapest_node(
            self._claim, shape, masks, has_victims=bool(self.proposal.victims)
        ):
            node, candidate = found
            if self._take(candidate, shape, partial(self._placer.accepts, shape, node, Horizon.LATER)):
                return node
        return None

    def _has_queue_room(self) -> bool:
        return not self._check_queue(self._claim.request)

    def _make_queue_room(self, shape: Shape) -> bool:
        """Takes victims on any node, until the queue's limit lets the preemptor in."""
        request = self._claim.request
        while refusal := self._check_queue(request):
            claim = self._claim._replace(short=self._short_in_queue())
            # Other queues' pods can count against a limit that they share, but never against this queue's share.
            candidate = self._candidates.cheapest_holder(claim, shape, only_own=isinstance(refusal, NotOwed))
            if candidate is None:
                return False
            self.has_made_queue_room = True
            self._take(candidate, shape, partial(self._is_eased, refusal))
        return True

    def _is_eased(self, refusal: Reason) -> bool:
        return self._check_queue(self._claim.request) != refusal

    def _take(self, candidate: Candidate, shape: Shape, helps: Callable[[], bool] = lambda: True) -> bool:
        """Takes a candidate's units, judging each with the earlier ones gone. If one has no ground, or they do not
        help, all stay.
        """
        claim = self._claim._replace(short=candidate.short)
        taken: list[Pod] = []
        self.short.update(candidate.short)
        # A queue's last victim may take it under its share, so the largest goes last. Ties go by name.
        short = sorted(candidate.short)
        by_name = sorted(candidate.units, key=lambda unit: min(pod.key for pod in unit.pods))
        for unit in sorted(by_name, key=lambda unit: [request_of(unit.pods)[name] for name in short]):
            if not (ground := self._candidates.pool.judge(unit, claim, shape)):
                break
            self.has_taken = True
            self.proposal.take(unit.pods, ground)
            taken += unit.pods
        else:
            if helps():
                return True
        self._candidates.banned.update(unit.pods)
        self.proposal.reprieve(taken)
        return False

    def _cost_of(self, job: Job, pods: Sequence[Pod]) -> tuple[int, int, Cost]:
        cost = self._candidates.pool.cost(Unit(job, pods, not job.count(*PLACED)))
        return (cost.queue_rank, job.priority, cost)


def _units_of(job: Job, pods: Sequence[Pod]) -> list[Unit]:
    """Divides what a job has lost into the units in which it can lose that."""
    if not job.count(*PLACED):
        return [Unit(job, pods, True)]
    return [Unit(job, pods, False)] if job.subgroups else [Unit(job, [pod], False) for pod in pods]


def size_of(unit: Unit, claim: Claim) -> list[int]:
    """Returns the key that puts the largest unit last, in what the preemptor asks for."""
    request = request_of(unit.pods)
    return [request[name] for name, _ in claim.request.scarce_first()]
