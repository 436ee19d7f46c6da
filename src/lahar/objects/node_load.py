"""Defines how busy a node really is, as opposed to what its pods request."""

from typing import NamedTuple

from lahar.objects.meta import Api, Object, Timestamp
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import NOTHING, Resources


class Load(NamedTuple):
    """One reading of a node's real use."""

    cpu: float
    """This and `memory` are in percent."""
    memory: float
    at: float
    """The Unix time of the reading."""


class NodeMetrics(Object, frozen=True):
    """A node's use, from the metrics API. That cannot be watched, so this kind is not among `KINDS`."""

    api = Api("metrics.k8s.io/v1beta1", "NodeMetrics", "nodes")

    timestamp: Timestamp | None = None
    usage: Resources = NOTHING

    def load(self, allocatable: Resources) -> Load | None:
        if self.timestamp is None or not all(name in self.usage and allocatable[name] for name in (CPU, MEMORY)):
            return None
        cpu, memory = (100 * self.usage[name] / allocatable[name] for name in (CPU, MEMORY))
        return Load(cpu, memory, self.timestamp.timestamp())
