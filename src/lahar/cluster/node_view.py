"""One node at a time, for plugins that would rather not think in arrays."""

from collections.abc import Callable, Mapping, Sequence

from lahar.cluster.node import NodeFacts
from lahar.objects.placement import Taint


class NodeView:
    """Users know it as `Node`. The same node may be shown several times, as it would be with more pods on it."""

    __slots__ = ("_facts", "_position", "_used")

    def __init__(self, facts: NodeFacts, position: int, used: Callable[[str], Sequence[int]]) -> None:
        self._facts, self._position, self._used = facts, position, used

    @property
    def name(self) -> str:
        return self._facts.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self._facts.labels

    @property
    def taints(self) -> Sequence[Taint]:
        return self._facts.taints

    def allocatable(self, resource: str) -> int:
        return self._facts.allocatable[resource]

    def used(self, resource: str) -> int:
        return self._used(resource)[self._position]

    def free(self, resource: str) -> int:
        return self.allocatable(resource) - self.used(resource)

    def __index__(self) -> int:
        """So it can stand for its place in the arrays of the `Nodes` that it came from."""
        return self._position

    def __repr__(self) -> str:
        return f"<Node {self.name}>"
