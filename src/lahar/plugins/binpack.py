"""`binpack`: fills nodes that are already in use, and so leaves whole ones for large pods."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from lahar.plugin import CPU, MEMORY, Key, Nodes, Plugin, Scores, Shape

Weight = Annotated[float, Meta(ge=0, le=1e9)]


class Binpack(Plugin):
    """Scores a node by how full the pod would leave it: the weighted mean over the resources it asks for."""

    name = "binpack"
    weight: Annotated[float, Key("binpack.weight"), Meta(ge=-1e9, le=1e9)] = 1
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
        for name in sorted(self.resource_weights.keys() - self.resources):
            yield f"the weight of {name} has no effect, as binpack.resources does not list it"

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        weights = {name: self.resource_weights.get(name, 1) for name in self.resources}
        weights |= {CPU: self.cpu, MEMORY: self.memory}
        weights = {name: weight for name, weight in weights.items() if weight and shape.request[name]}
        if not weights or not self.weight:
            return None
        fullness = np.zeros(len(nodes))
        for name, weight in weights.items():
            fullness += weight * nodes.fraction_used(name, shape.request[name])
        return fullness * (100 * self.weight / sum(weights.values()))
