"""The protocol for things that a pod is given by name along with its node: volumes and devices.

Plain resources are only counted. An allocator instead decides which particular thing each pod gets, so it has to say
where a pod can go, follow the pod through every tentative move, and name what must be written before the bind.

What it gives must follow from where the pods are, or else stand in `Pod.allocations`. A transaction restores both, and
so takes back all that a pod was given. The scheduler asks an allocator only about the pods and shapes that list it.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.devices.allocations import Allocations
from lahar.objects.resources import Resources

if TYPE_CHECKING:
    from lahar.cluster.node import Horizon, Node
    from lahar.cluster.nodes import Amounts, Classes, Mask, Scores
    from lahar.cluster.pod import Pod, State
    from lahar.cluster.shape import Shape

Cause = str | Callable[["Mask"], str]
"""A cause ends the phrase "12 nodes ...". One that needs numbers is a function of the nodes that it has ruled out."""


class Surcharges(NamedTuple):
    """What a pod would be charged beyond its request, where that depends on its node."""

    codes: NDArray[np.intp]
    """This gives each node's place in `amounts`."""
    amounts: Sequence[Resources]

    def plus(self, other: "Surcharges") -> "Surcharges":
        amounts = [ours + theirs for ours in self.amounts for theirs in other.amounts]
        return Surcharges(self.codes * len(other.amounts) + other.codes, amounts)


class ClaimBinding(NamedTuple):
    """A plan for how an unbound claim is to get what it asks for, on the node of its pod."""

    claim: str
    node: str
    target: str = ""
    """This names a thing that exists, such as a volume. If it is empty, one is to be made for the node."""


class Allocator(Protocol):
    """Assigns things to pods. Where one has a say, a count of room is only an upper bound, and never a proof of fit."""

    # These methods follow the pods.

    def serves(self, pod: "Pod") -> bool:
        """Returns whether the pod asks for anything of this allocator's kind."""

    def add(self, pod: "Pod") -> Iterable["Pod"]:
        """Takes in a pod that has no node yet. Returns the pending pods whose demands have changed with that."""

    def remove(self, pod: "Pod") -> Iterable["Pod"]:
        """Forgets a pod that has no node. Returns the pending pods whose demands have changed with that."""

    def move(self, pod: "Pod", state: "State", node: "Node | None", restored: Allocations = ()) -> None:
        """Assigns or releases what the pod needs, or gives back what it had. The pod's record has not changed yet."""

    def review(self, pod: "Pod") -> None:
        """Gives a pending pod an obstacle if it cannot be tried as things stand, or lifts one that it gave."""

    def demand_of(self, pod: "Pod") -> Hashable:
        """Returns what the pod asks of a node, for its shape. A false value says that any node will do."""

    # These methods say where a shape can go.

    def reach(self, shape: "Shape") -> Iterator[tuple[Cause, "Mask"]]:
        """Yields each cause that rules out nodes whatever runs on them, with the nodes that pass."""

    def contention(self, shape: "Shape", horizon: "Horizon") -> Iterator[tuple[Cause, "Mask"]]:
        """Yields each cause that rules out nodes because of what other pods use, with the nodes that pass."""

    def most_pods(self, shape: "Shape", horizon: "Horizon | None") -> "Amounts":
        """Returns the most pods of the shape that each node could be given then. None means after any evictions."""

    def exact_room(self, shape: "Shape") -> "Amounts | None":
        """Returns how many such pods each node can be given now, if that is all that the allocator has to say of them.

        Several can then be placed in one step. They must all be charged the same.
        """

    def scores(self, shape: "Shape", horizon: "Horizon") -> "Scores | None":
        """Returns what to add to each node's score, for what the pod would be given there."""

    def looks_around(self, shape: "Shape") -> bool:
        """Returns whether a pod on another node can keep this shape out."""

    def is_settled_by_first_pod(self, shape: "Shape") -> bool:
        """Returns whether the first pod's node decides where the others may go, as it does for a shared volume."""

    def shared_domains(self, shape: "Shape") -> "Classes | None":
        """For such a shape, returns the sets of nodes that its pods could share."""

    def competes(self, shape: "Shape", other: "Shape") -> bool:
        """Returns whether a pod of one shape must keep off a node that is reserved for a pod of the other."""

    # These methods say what a pod is charged beyond its request.

    def least_surcharge(self, demand: Hashable) -> Resources:
        """Returns an amount that no node would give it for less."""

    def surcharges(self, shape: "Shape", *, when_bare: bool) -> Surcharges | None:
        """Returns the amount on each node, as it is or with nothing in use. None says that it is the least on all."""

    # These methods serve the search for victims.

    def rivals(self, shape: "Shape") -> set["Pod"]:
        """Returns the pods, on any node, that must all go before this shape can start."""

    def holders(self, shape: "Shape", node: "Node") -> Iterable["Pod"]:
        """Returns the pods that may hold something which the shape needs on this node."""

    def shortage(self, shape: "Shape", node: "Node", victims: Collection["Pod"], pods: int) -> Collection[str]:
        """Names what the node would still lack for so many such pods, without the victims and terminating pods."""

    # These say what is to be written before a bind.

    def unbound_claims(self, pods: Iterable["Pod"]) -> tuple[ClaimBinding, ...]:
        """Returns the claims that must be bound before these pods, which have their nodes, can be."""

    @property
    def bind_timeout(self) -> float:
        """Returns the seconds for which pods may keep their nodes while those claims are being bound."""
