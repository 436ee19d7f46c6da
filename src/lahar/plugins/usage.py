"""`usage`: places pods by how busy nodes really are."""

from typing import Annotated

import numpy as np
from msgspec import Struct

from lahar.plugin import Depends, Filter, Key, Mask, Nodes, Overview, Plugin, Scores, Shape
from lahar.plugins.common.node_load import Percent, fresh_load, next_expiry
from lahar.plugins.common.weights import Weight


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    """The loads above which a node takes no pod."""

    cpu: Percent = 80
    mem: Percent = 80

    def __str__(self) -> str:
        return f"cpu {self.cpu:g}, mem {self.mem:g}"


class Usage(Plugin):
    """Keeps pods off nodes whose load is above a threshold, and prefers cooler ones. Unknown load scores 0."""

    name = "usage"
    depends = Depends.NODE
    skips_checks = True
    weight: Annotated[Weight, Key("usage.weight")] = 5
    """An idle node scores 100 times this."""
    cpu: Annotated[Weight, Key("cpu.weight")] = 1
    """The weight of CPU."""
    memory: Annotated[Weight, Key("memory.weight")] = 1
    """The weight of memory."""
    thresholds: Thresholds = Thresholds()
    """In percent, under the keys `cpu` and `mem`."""

    def begin(self, cluster: Overview) -> None:
        self._cluster = cluster

    def next_change(self) -> float:
        return next_expiry(self._cluster.nodes, self._cluster.now)

    def filters(self) -> list[Filter]:
        return [Filter("too busy", self._passes, Depends.NODE, ignores_size=True)]

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        if not self.cpu + self.memory:
            return None
        cpu, memory = fresh_load(nodes, self._cluster.now)
        idle = (self.cpu * (100 - cpu) + self.memory * (100 - memory)) / (self.cpu + self.memory)
        scores: Scores = np.nan_to_num(self.weight * idle.clip(0, 100))
        return scores

    def _passes(self, shape: Shape, nodes: Nodes) -> Mask:
        cpu, memory = fresh_load(nodes, self._cluster.now)
        return ~((cpu > self.thresholds.cpu) | (memory > self.thresholds.mem))
