"""Filters and scorers: a plugin's rules about nodes. Users import this from `lahar.plugin`."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Nodes, Pod, Shape
from lahar.cluster.nodes import Mask, Scores


class Depends(Enum):
    """What a filter or a score reads beside the shape. The less it reads, the longer its answers are kept."""

    NODE = auto()
    """The nodes' objects: labels, taints, allocatable."""
    LOAD = auto()
    """The node's object, and what the pods on that same node hold."""
    CLUSTER = auto()
    """Other nodes and their pods. It is asked again for every pod, so it should say None quickly where it can."""


Applies = Callable[[Shape, Nodes], object]
"""A short cut for a rule that depends on the cluster. It reads only the shape and the nodes' objects,
and is false if the rule would say None wherever the pods are."""


class Filter(NamedTuple):
    cause: str
    """Ends the phrase "12 nodes ...", for those that it turns down."""
    passes: Callable[[Shape, Nodes], Mask | None]
    depends: Depends
    clashes: Callable[[Shape, Nodes], Iterable[Pod]] | None = None
    """Given if eviction can cure a refusal: the pods that would all have to go, for a view of one node."""
    applies: Applies | None = None


class Scorer(NamedTuple):
    score: Callable[[Shape, Nodes], Scores | None]
    depends: Depends
    weight: float = 1
    applies: Applies | None = None


def scale(raw: NDArray[Any], *, reverse: bool = False) -> Scores:
    """Whole numbers from 0 to 100, in proportion to the highest of `raw`, which must not be negative.

    Each result depends on the other nodes, so the score that uses this must declare `Depends.CLUSTER`.
    """
    highest = raw.max(initial=0)
    scaled: Scores = np.floor(raw * 100.0 / highest) if highest else np.zeros(len(raw))
    return 100 - scaled if reverse else scaled
