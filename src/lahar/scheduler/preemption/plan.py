"""One plan for a claimant: a node for each of its pods, and the victims that must go for them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, Reason, Shape, State
from lahar.cluster.pod import request_of
from lahar.cluster.states import PLACED
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.resources import Resources
from lahar.scheduler.placement.attempt import QueueCheck
from lahar.scheduler.placement.given_nodes import Assignment, in_passes
from lahar.scheduler.placement.placer import NodeMask, Placer
from lahar.scheduler.preemption.bids import Candidate
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.domains import cheapest_domains, snuggest_domains
from lahar.scheduler.preemption.pieces import Piece
from lahar.scheduler.preemption.reprieve import Reprieve
from lahar.scheduler.preemption.taken import Taken
from lahar.scheduler.preemption.units import Cost, Unit


class Plan:
    """While it stands, the books show its victims as leaving and its pods as sketched."""

    def __init__(
        self, cluster: Cluster, placer: Placer, policy: Policy, candidates: Candidates, claim: Claim, refuse: QueueCheck
    ) -> None:
        self.assignments: list[Assignment] = []
        self.victims = Taken(cluster)
        self.has_taken = False
        self.has_made_queue_room = False
        self.short: set[str] = set()
        self._cluster, self._placer, self._policy, self._candidates = cluster, placer, policy, candidates
        self._claim, self._refuse = claim, refuse
        self._set_aside: list[Pod] = []
        self._stuck: tuple[Shape, int] | None = None
        """The shape that last found no node, and how many pods were seated then."""
        self._stuck_pieces: dict[Hashable, int] = {}
        """The same for each kind of piece that found no domain."""

    def make(self, pieces: Sequence[Piece], masks: Sequence[NodeMask], first: Candidate | None = None) -> bool:
        """Takes `first`, and then what is cheapest for each pod in turn. Undo it if this fails."""
        preempting = next(shape for piece in pieces for _, shape in piece.pods if shape.may_preempt)
        if first and not self._take(first, preempting):
            return False
        if not (in_passes(pieces, partial(self._assign_piece, masks=masks)) and self._make_queue_room(preempting)):
            return False
        reprieve = Reprieve(
            self._cluster, self._placer, self._policy, self.assignments, self.victims, self._has_queue_room
        )
        if not reprieve.preemptor_fits():
            return False
        reprieve.put_back(self._cost_of)
        return True

    def cost(self) -> tuple[int, int, Cost]:
        """For comparing plans: the last queue to pay, the highest job priority, and then the rest."""
        parts = [self._cost_of(job, pods) for job, pods in self.victims.by_job().items()]
        cost = Cost.of([cost for _, _, cost in parts])
        return (cost.queue_rank, max((priority for _, priority, _ in parts), default=-(2**31)), cost)

    def undo(self) -> None:
        for assignment in self.assignments:
            self._cluster.move(assignment.pod, State.PENDING, None)
        self._set_aside = list(self.victims.was)
        self.victims.undo()

    def redo(self) -> None:
        self.victims.take_again(self._set_aside)
        for assignment in self.assignments:
            self._cluster.move(assignment.pod, State.TENTATIVE, assignment.node)

    def _assign_piece(self, piece: Piece, masks: Sequence[NodeMask]) -> bool:
        if piece.subgroup is None:
            return in_passes(
                [each for each in piece.pods if each[0].node is None], lambda each: self._assign(*each, masks)
            )
        assigned, taken = len(self.assignments), len(self.victims)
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
            while len(self.assignments) > assigned:
                self._cluster.move(self.assignments.pop().pod, State.PENDING, None)
            self.victims.put_back(list(self.victims.was)[taken:])
        self._stuck_pieces[piece.kind] = assigned
        return False

    def _assign(self, pod: Pod, shape: Shape, masks: Sequence[NodeMask]) -> bool:
        if self._stuck == (shape, len(self.assignments)):
            return False
        has_room = self._placer.room(shape, Horizon.LATER).any()
        node = self._placer.choose(shape, Horizon.LATER, masks) if has_room else None
        if node is None and shape.may_preempt:
            node = self._clear_a_node(shape, masks)
        if node:
            self.assignments.append(Assignment(pod, shape, node))
            self._cluster.move(pod, State.TENTATIVE, node)
        else:
            self._stuck = (shape, len(self.assignments))
        return node is not None

    def _clear_a_node(self, shape: Shape, masks: Sequence[NodeMask]) -> Node | None:
        while found := self._candidates.cheapest_node(self._claim, shape, masks):
            node, candidate = found
            if self._take(candidate, shape, partial(self._placer.accepts, shape, node, Horizon.LATER)):
                return node
        return None

    def _has_queue_room(self) -> bool:
        return not self._refuse(self._claim.request)

    def _make_queue_room(self, shape: Shape) -> bool:
        request = self._claim.request
        while refusal := self._refuse(request):
            short = [name for name, amount in request.items() if self._refuse(Resources({name: amount}))]
            candidate = self._candidates.cheapest_holder(self._claim._replace(short=short), shape)
            if candidate is None:
                return False
            self.has_made_queue_room = True
            self._take(candidate, shape, partial(self._is_eased, refusal))
        return True

    def _is_eased(self, refusal: Reason) -> bool:
        return self._refuse(self._claim.request) != refusal

    def _take(self, candidate: Candidate, shape: Shape, helps: Callable[[], bool] = lambda: True) -> bool:
        """Each unit is judged with the earlier ones gone. If one has no ground then, or they do not help, all stay."""
        claim = self._claim._replace(short=candidate.short)
        taken: list[Pod] = []
        self.short.update(candidate.short)
        # A queue's last victim may take it under its share, so the largest goes last.
        short = sorted(candidate.short)
        for unit in sorted(candidate.units, key=lambda unit: [request_of(unit.pods)[name] for name in short]):
            if not (ground := self._candidates.pool.judge(unit, claim, shape)):
                break
            self.has_taken = True
            self.victims.take(unit, ground)
            taken += unit.pods
        else:
            if helps():
                return True
        self._candidates.banned.update(unit.pods)
        self.victims.put_back(taken)
        return False

    def _cost_of(self, job: Job, pods: Sequence[Pod]) -> tuple[int, int, Cost]:
        cost = self._candidates.pool.cost(Unit(job, pods, not job.count(*PLACED)))
        return (cost.queue_rank, job.priority, cost)
