"""Views of the nodes that show fewer of them, or show them otherwise than they are."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.meter import LARGEST
from lahar.cluster.nodes import Amounts, Nodes
from lahar.cluster.shape import Shape, Staying


class Subset(Nodes):
    """Some of the nodes, which are worked out only if a rule looks at them."""

    def __init__(self, nodes: Nodes, choose: Callable[[], NDArray[np.intp]]) -> None:
        super().__init__(nodes._table, nodes._neighbours, nodes._horizon)
        self._choose = choose
        self._chosen: NDArray[np.intp] | None = None

    @property
    def index(self) -> NDArray[np.intp]:
        if self._chosen is None:
            self._chosen = self._choose()
        return self._chosen


class Unloaded(Nodes):
    """Every node, for a rule that has said that it reads only their objects."""

    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes._table, nodes._neighbours, nodes._horizon)

    def used(self, resource: Hashable) -> Amounts:
        raise LookupError("what is used or free can be read only under Depends.LOAD or Depends.CLUSTER")


class Emptied(Nodes):
    """Every node, as it would be if each pod that can leave had left. It knows only of resources."""

    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes._table, nodes._neighbours, nodes._horizon)

    def used(self, resource: Hashable) -> Amounts:
        return super().used(Staying(resource) if isinstance(resource, str) else resource)


class Shifted(Subset):
    """Some nodes as they would be with so much `more` of some resources used on each."""

    def __init__(self, nodes: Nodes, index: NDArray[np.intp], more: Mapping[Hashable, Amounts]) -> None:
        super().__init__(nodes, lambda: index)
        self._more = more

    def used(self, resource: Hashable) -> Amounts:
        return super().used(resource) + self._more.get(resource, 0)


class Supposed(Subset):
    """Nodes as they would be with so many `more` pods of a shape on each. A node may appear several times."""

    def __init__(self, nodes: Nodes, index: NDArray[np.intp], shape: Shape, more: Amounts) -> None:
        super().__init__(nodes, lambda: index)
        self._footprint = shape.footprint
        self._more = more

    def used(self, resource: Hashable) -> Amounts:
        return super().used(resource) + self._more * min(self._footprint.get(resource, 0), LARGEST)
