"""The record that is kept of a node."""

import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from lahar import objects
from lahar.cluster.pod import Pod
from lahar.objects.literals import as_integer
from lahar.objects.placement import Taint
from lahar.objects.quantity import CPU, MEMORY
from lahar.objects.resources import Resources

LENT_ANNOTATIONS = {CPU: "volcano.sh/oversubscription-cpu", MEMORY: "volcano.sh/oversubscription-memory"}


class NodeFacts(NamedTuple):
    """What the node's object says. A heartbeat leaves it equal."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    is_cordoned: bool
    is_ready: bool
    allocatable: Resources
    images: dict[str, int]
    """Sizes in bytes, under each of an image's names."""
    features: frozenset[str]
    """What its kubelet declares that it can do."""

    @property
    def is_open(self) -> bool:
        return self.is_ready and not self.is_cordoned


@dataclass(slots=True, eq=False, repr=False)
class Node:
    name: str
    facts: NodeFacts | None = None
    """None for a node that pods name but that does not exist."""
    index: int = -1
    """Its place in the node table's columns, if it exists."""
    pods: dict[Pod, None] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.facts is not None and self.facts.is_open

    @property
    def is_ready(self) -> bool:
        return self.facts is not None and self.facts.is_ready

    def __repr__(self) -> str:
        return f"<Node {self.name}>"


def read_node(node: objects.Node) -> NodeFacts:
    annotations = node.metadata.annotations
    lent = {name: as_integer(annotations.get(key)) or 0 for name, key in LENT_ANNOTATIONS.items()}
    return NodeFacts(
        name=node.metadata.name,
        labels=node.metadata.labels,
        taints=node.spec.taints,
        is_cordoned=node.spec.unschedulable,
        is_ready=all(each.status == "True" for each in node.status.conditions if each.type == "Ready"),
        allocatable=node.status.allocatable + {name: amount for name, amount in lent.items() if amount > 0},
        images={sys.intern(name): image.size_bytes for image in node.status.images for name in image.names or ()},
        features=frozenset(node.status.declared_features),
    )
