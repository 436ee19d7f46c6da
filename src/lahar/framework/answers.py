"""Defines what a plugin answers with: votes, minimums, and rules about nodes.

Users import these from `lahar.plugin`.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Nodes, Pod, Reason, Shape
from lahar.cluster.job import SubgroupPolicy
from lahar.cluster.nodes import Mask, Scores

SortKey = Any
"""A sort key is anything that `sorted` can order. The lowest goes first."""


class Vote(Enum):
    """A plugin's say on admitting a job or on evicting pods. `Policy` counts the votes tier by tier."""

    PERMIT = auto()
    ABSTAIN = auto()
    REJECT = auto()


class Minimum(NamedTuple):
    """Says how many of a job's pods must run together. It counts those with this role, or all if the role is None.

    If the role is one of the job's subgroup policies, `pods` counts subgroups, and each starts whole or not at all.
    """

    role: str | SubgroupPolicy | None
    pods: int


class Ground(Reason, frozen=True):
    """A vote for an eviction that says why."""


class Permitted(Ground, frozen=True):
    """Stands for a vote for an eviction that gave no ground of its own."""

    code = "Permitted"

    plugin: str

    def __str__(self) -> str:
        return f"plugin {self.plugin} permits it"


class Rejected(Reason, frozen=True):
    """A plugin voted against the job's admission, and gave no reason of its own."""

    code = "Rejected"

    plugin: str

    def __str__(self) -> str:
        return f"plugin {self.plugin} does not admit it"


class Depends(Enum):
    """Says what a filter or a score reads beside the shape. The less it reads, the longer its answers are kept."""

    NODE = auto()
    """It reads only the nodes' objects: labels, taints, allocatable."""
    LOAD = auto()
    """It reads the node's object, and what the pods on that same node hold."""
    CLUSTER = auto()
    """It reads other nodes and their pods. It is asked again for every pod, so it should say None quickly if it can."""


Applies = Callable[[Shape, Nodes], object]
"""A test that lets the scheduler skip a rule which depends on the cluster. It reads only the shape and the nodes'
objects, and is false if the rule would say None wherever the pods are."""


class Filter(NamedTuple):
    """A rule that says which nodes may take a pod."""

    cause: str
    """These words end the phrase "12 nodes ...", about the nodes that the filter turns down."""
    passes: Callable[[Shape, Nodes], Mask | None]
    depends: Depends
    clashes: Callable[[Shape, Nodes], Iterable[Pod]] | None = None
    """If eviction can cure a refusal, this is given a view of one node and lists the pods that would all have to go."""
    applies: Applies | None = None
    ignores_size: bool = False
    """Provisional. Declares, under `Depends.NODE`, that of a shape it reads only what `Shape.node_rules` lists."""
    goes_by_terms: bool = False
    """Provisional. Declares, under `Depends.CLUSTER`, that it minds only the pods which a term ties to the shape."""


class Scorer(NamedTuple):
    """A rule that says how much a pod should prefer each node. Its scores are multiplied by its weight."""

    score: Callable[[Shape, Nodes], Scores | None]
    depends: Depends
    weight: float = 1
    applies: Applies | None = None


def scale(raw: NDArray[Any], *, reverse: bool = False) -> Scores:
    """Scales `raw`, which must not be negative, to whole numbers from 0 to 100 in proportion to its highest value.

    Each result depends on the other nodes, so the score that uses this must declare `Depends.CLUSTER`.
    """
    highest = raw.max(initial=0)
    scaled: Scores = np.floor(raw * 100.0 / highest) if highest else np.zeros(len(raw))
    return 100 - scaled if reverse else scaled
