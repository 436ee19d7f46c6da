"""Makes one plan for a preemptor: a node for each of its pods, and the victims that must go for them.

The plan is greedy. Each pod takes free room if there is any, and otherwise the node that costs least to clear. Pods
that must share a domain of the network are placed together, as one piece.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, Reason, Shape, State
from lahar.cluster.nodes import Amounts
from lahar.cluster.pod import PLACED, request_of
from lahar.cluster.transaction import Position
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.resources import Resources
from lahar.scheduler.model.constraints import NodeMask, QueueCheck
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.proposal import Assignment, Proposal
from lahar.scheduler.placement.attempt import in_passes
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.preemption.candidates import Candidates
from lahar.scheduler.preemption.clearing import Candidate
from lahar.scheduler.preemption.domains import cheapest_domains, snuggest_domains
from lahar.scheduler.preemption.reprieve import Reprieve
from lahar.scheduler.preemption.units import Cost, Unit


class Piece(NamedTuple):
    """Holds pods of the preemptor that are placed together."""

    pods: Sequence[tuple[Pod, Shape]]
    subgroup: Need | None = None
    """This is given if the pods must share a domain of their own."""
    is_snug: bool = False
    """If this is true, they get the smallest domain that holds them, and not the cheapest."""

    @property
    def kind(self) -> Hashable:
        """Pieces of one kind can stand in for each other."""
        return (self.subgroup and self.subgroup.topology_constraint, *(shape for _, shape in self.pods))


def pieces_of(pending_pods: PendingPods, need: Need) -> list[Piece]:
    """Splits the need into pieces. A soft topology makes none, since nobody is evicted for what is only a wish."""
    if not need.parts:
        return [Piece(pending_pods.pods_for(need))]
    return [Piece(pending_pods.pods_for(each), each if each.is_limited else None) for each in need.pieces()]


def rearranged(pieces: Sequence[Piece], room: Callable[[Shape], Amounts]) -> Iterator[Sequence[Piece]]:
    """Yields other arrangements, for when the cheapest domain for one piece was the only one for another."""
    if not any(piece.subgroup for piece in pieces) or len({piece.kind for piece in pieces}) < 2:
        return
    snug = [piece._replace(is_snug=True) for piece in pieces]
    yield snug
    places = {shape: room(shape).sum() for shape in {shape for piece in pieces for _, shape in piece.pods}}
    hardest_first = sorted(snug, key=lambda piece: min(places[shape] for _, shape in piece.pods))
    if hardest_first != snug:
        yield hardest_first


class VictimPlan:
    """One way to start a preemptor. While it stands, its victims are leaving and its pods are tentatively placed."""

    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        policy: Policy,
        candidates: Candidates,
        claim: Claim,
        check_queue: QueueCheck,
    ) -> None:
        self.proposal = Proposal(cluster.transaction())
        self.assignments: list[Assignment] = []
        self.has_taken = False
        """This says whether it has had any victim, even one that it has put back since."""
        self.has_made_queue_room = False
        self.short: set[str] = set()
        """The resources for lack of which it took victims."""
        self._cluster, self._placer, self._policy, self._candidates = cluster, placer, policy, candidates
        self._claim, self._check_queue = claim, check_queue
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
        reprieve = Reprieve(
            self._cluster, self._placer, self._policy, self.assignments, self.proposal, self._has_queue_room
        )
        if not reprieve.preemptor_fits():
            return False
        reprieve.put_back(self._cost_of)
        return True

    def cost(self) -> tuple[int, int, Cost]:
        """Returns the key by which plans compare: the last queue to lose pods, the highest job priority, the rest."""
        parts = [self._cost_of(job, pods) for job, pods in self.proposal.victims_by_job().items()]
        cost = Cost.of([cost for _, _, cost in parts])
        return (cost.queue_rank, max((priority for _, priority, _ in parts), default=-(2**31)), cost)

    def suspend(self) -> None:
        """Takes the plan out of the cluster, so that another can be made and compared with it."""
        self._suspended = self.proposal.transaction.suspend()

    def resume(self) -> None:
        self.proposal.transaction.resume(self._suspended)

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
            short = [name for name, amount in request.items() if self._check_queue(Resources({name: amount}))]
            candidate = self._candidates.cheapest_holder(self._claim._replace(short=short), shape)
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
        # A queue's last victim may take it under its share, so the largest goes last.
        short = sorted(candidate.short)
        for unit in sorted(candidate.units, key=lambda unit: [request_of(unit.pods)[name] for name in short]):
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
