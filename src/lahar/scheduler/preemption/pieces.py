"""A claimant's pods, in the groups and the orders in which a plan seats them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from lahar.cluster import Pod, Shape
from lahar.cluster.nodes import Amounts
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.pending_pods import PendingPods


class Piece(NamedTuple):
    pods: Sequence[tuple[Pod, Shape]]
    subgroup: Need | None = None
    """Given if the pods must share a domain of their own."""
    is_snug: bool = False
    """Whether that is to be the smallest domain that holds them, and not the cheapest."""

    @property
    def kind(self) -> Hashable:
        """Pieces of one kind can stand in for each other."""
        return (self.subgroup and self.subgroup.topology_constraint, *(shape for _, shape in self.pods))


def pieces_of(pending_pods: PendingPods, need: Need) -> list[Piece]:
    """Nobody is evicted for closeness that is only a wish."""
    if not need.parts:
        return [Piece(pending_pods.pods_for(need))]
    return [Piece(pending_pods.pods_for(each), each if each.is_limited else None) for each in need.pieces()]


def rearranged(pieces: Sequence[Piece], room: Callable[[Shape], Amounts]) -> Iterator[Sequence[Piece]]:
    """For when the cheapest domain for one piece was the only one for another. Equal pieces cannot be in that fix."""
    if not any(piece.subgroup for piece in pieces) or len({piece.kind for piece in pieces}) < 2:
        return
    snug = [piece._replace(is_snug=True) for piece in pieces]
    yield snug
    places = {shape: room(shape).sum() for shape in {shape for piece in pieces for _, shape in piece.pods}}
    hardest_first = sorted(snug, key=lambda piece: min(places[shape] for _, shape in piece.pods))
    if hardest_first != snug:
        yield hardest_first
