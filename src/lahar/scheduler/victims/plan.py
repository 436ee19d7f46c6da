"""One plan for a claimant: a node for each of its pods, and the victims that must go for them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, Reason, Shape, State
from lahar.cluster.pod import request_of
from lahar.cluster.states import PLACED
from lahar.objects.resources import Resources
from lahar.scheduler.contracts.views import Claim
from lahar.scheduler.placement.attempt import QueueCheck
from lahar.scheduler.placement.given_nodes import Seat, in_passes
from lahar.scheduler.placement.placer import Fence, Placer
from lahar.scheduler.policy import Policy
from lahar.scheduler.victims.bids import Offer
from lahar.scheduler.victims.domains import cheapest_domains, snuggest_domains
from lahar.scheduler.victims.market import Market
from lahar.scheduler.victims.pieces import Piece
from lahar.scheduler.victims.sparing import Sparing
from lahar.scheduler.victims.taken import Taken
from lahar.scheduler.victims.units import Harm, Unit


class Plan:
    """While it stands, the books show its victims as leaving and its pods as sketched."""

    def __init__(
        self, cluster: Cluster, placer: Placer, policy: Policy, market: Market, claim: Claim, refuse: QueueCheck
    ) -> None:
        self.seats: list[Seat] = []
        self.victims = Taken(cluster)
        self.has_taken = False
        self.has_made_queue_room = False
        self.short: set[str] = set()
        self._cluster, self._placer, self._policy, self._market = cluster, placer, policy, market
        self._claim, self._refuse = claim, refuse
        self._set_aside: list[Pod] = []
        self._stuck: tuple[Shape, int] | None = None
        """The shape that last found no node, and how many pods were seated then."""
        self._stuck_pieces: dict[Hashable, int] = {}
        """The same for each kind of piece that found no domain."""

    def make(self, pieces: Sequence[Piece], fences: Sequence[Fence], first: Offer | None = None) -> bool:
        """Takes `first`, and then what is cheapest for each pod in turn. Undo it if this fails."""
        preempting = next(shape for piece in pieces for _, shape in piece.pods if shape.may_preempt)
        if first and not self._take(first, preempting):
            return False
        if not (in_passes(pieces, partial(self._seat_piece, fences=fences)) and self._make_queue_room(preempting)):
            return False
        sparing = Sparing(self._cluster, self._placer, self._policy, self.seats, self.victims, self._has_queue_room)
        if not sparing.claimant_fits():
            return False
        sparing.put_back(self._dearness)
        return True

    def harm(self) -> tuple[int, int, Harm]:
        """For comparing plans: the last queue to pay, the highest job priority, and then the rest."""
        parts = [self._dearness(job, pods) for job, pods in self.victims.by_job().items()]
        harm = Harm.of([harm for _, _, harm in parts])
        return (harm.queue_rank, max((priority for _, priority, _ in parts), default=-(2**31)), harm)

    def undo(self) -> None:
        for seat in self.seats:
            self._cluster.move(seat.pod, State.PENDING, None)
        self._set_aside = list(self.victims.was)
        self.victims.undo()

    def redo(self) -> None:
        self.victims.take_again(self._set_aside)
        for seat in self.seats:
            self._cluster.move(seat.pod, State.SKETCHED, seat.node)

    def _seat_piece(self, piece: Piece, fences: Sequence[Fence]) -> bool:
        if piece.subgroup is None:
            return in_passes(
                [each for each in piece.pods if each[0].node is None], lambda each: self._seat(*each, fences)
            )
        seated, taken = len(self.seats), len(self.victims)
        if self._stuck_pieces.get(piece.kind) == seated:
            return False
        if piece.is_snug:
            domains = snuggest_domains(self._placer, self._market, piece.subgroup, fences)
        else:
            domains = cheapest_domains(self._placer, self._market, self._claim, piece.subgroup, fences)
        for domain in domains:
            self._market.forget_prices()
            is_seated = self._seat_piece(Piece(piece.pods), [*fences, domain])
            self._market.forget_prices()
            self._stuck = None
            if is_seated:
                return True
            while len(self.seats) > seated:
                self._cluster.move(self.seats.pop().pod, State.PENDING, None)
            self.victims.put_back(list(self.victims.was)[taken:])
        self._stuck_pieces[piece.kind] = seated
        return False

    def _seat(self, pod: Pod, shape: Shape, fences: Sequence[Fence]) -> bool:
        if self._stuck == (shape, len(self.seats)):
            return False
        has_room = self._placer.room(shape, Horizon.LATER).any()
        node = self._placer.choose(shape, Horizon.LATER, fences) if has_room else None
        if node is None and shape.may_preempt:
            node = self._clear_a_node(shape, fences)
        if node:
            self.seats.append(Seat(pod, shape, node))
            self._cluster.move(pod, State.SKETCHED, node)
        else:
            self._stuck = (shape, len(self.seats))
        return node is not None

    def _clear_a_node(self, shape: Shape, fences: Sequence[Fence]) -> Node | None:
        while found := self._market.cheapest_node(self._claim, shape, fences):
            node, offer = found
            if self._take(offer, shape, partial(self._placer.accepts, shape, node, Horizon.LATER)):
                return node
        return None

    def _has_queue_room(self) -> bool:
        return not self._refuse(self._claim.request)

    def _make_queue_room(self, shape: Shape) -> bool:
        request = self._claim.request
        while refusal := self._refuse(request):
            short = [name for name, amount in request.items() if self._refuse(Resources({name: amount}))]
            offer = self._market.cheapest_holder(self._claim._replace(short=short), shape)
            if offer is None:
                return False
            self.has_made_queue_room = True
            self._take(offer, shape, partial(self._is_eased, refusal))
        return True

    def _is_eased(self, refusal: Reason) -> bool:
        return self._refuse(self._claim.request) != refusal

    def _take(self, offer: Offer, shape: Shape, helps: Callable[[], bool] = lambda: True) -> bool:
        """Each unit is judged with the earlier ones gone. If one has no ground then, or they do not help, all stay."""
        claim = self._claim._replace(short=offer.short)
        taken: list[Pod] = []
        self.short.update(offer.short)
        # A queue's last victim may take it under its share, so the largest goes last.
        short = sorted(offer.short)
        for unit in sorted(offer.units, key=lambda unit: [request_of(unit.pods)[name] for name in short]):
            if not (ground := self._market.pool.judge(unit, claim, shape)):
                break
            self.has_taken = True
            self.victims.take(unit, ground)
            taken += unit.pods
        else:
            if helps():
                return True
        self._market.banned.update(unit.pods)
        self.victims.put_back(taken)
        return False

    def _dearness(self, job: Job, pods: Sequence[Pod]) -> tuple[int, int, Harm]:
        harm = self._market.pool.harm(Unit(job, pods, not job.count(*PLACED)))
        return (harm.queue_rank, job.priority, harm)
