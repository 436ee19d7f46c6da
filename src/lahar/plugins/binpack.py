"""`binpack`: fills nodes that are already in use, and so leaves whole ones for large pods."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from lahar.plugin import Key, Nodes, Plugin, Scores, Shape
from lahar.plugins.common.weights import SignedWeight, Weight, unlisted_weights, weights_for


class Binpack(Plugin):
    """Scores a node by how full the pod would leave it: the weighted mean over the resources it asks for."""

    name = "binpack"
    skips_checks = True
    weight: Annotated[SignedWeight, Key("binpack.weight")] = 1
    """A full node scores 100 times this."""
    cpu: Annotated[Weight, Key("binpack.cpu")] = 1
    """The weight of CPU."""
    memory: Annotated[Weight, Key("binpack.memory")] = 1
    """The weight of memory."""
    resources: Annotated[list[str], Key("binpack.resources")] = []
    """Other resources that count. GPUs do only if they are listed."""
    resource_weights: Annotated[dict[str, Weight], Key("binpack.resources.")] = {}
    """The weight of each listed resource, 1 unless given."""

    def argument_warnings(self) -> Iterator[str]:
        return unlisted_weights(self, "binpack.resources")

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        weights = weights_for(shape.request, self)
        if not weights or not self.weight:
            return None
        fullness = np.zeros(len(nodes))
        for name, weight in weights.items():
            fullness += weight * nodes.fraction_used(name, shape.request[name])
        return fullness / sum(weights.values()) * (100 * self.weight)
