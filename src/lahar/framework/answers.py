"""What a plugin answers with. Users import this from `lahar.plugin`."""

from enum import Enum, auto
from typing import Any, NamedTuple

from lahar.cluster import Reason
from lahar.cluster.subgroups import SubgroupPolicy

SortKey = Any
"""Anything that `sorted` can order. Lower goes first."""


class Vote(Enum):
    PERMIT = auto()
    ABSTAIN = auto()
    REJECT = auto()


class Minimum(NamedTuple):
    """So many of a job's pods must run together: of those with this role, or of all if it is None.

    With one of its subgroup policies for a role, so many of those subgroups must, and each starts whole or not at all.
    """

    role: str | SubgroupPolicy | None
    pods: int


class Ground(Reason, frozen=True):
    """A vote for an eviction that says why."""


class Rejected(Reason, frozen=True):
    code = "Rejected"

    plugin: str

    def __str__(self) -> str:
        return f"plugin {self.plugin} does not admit it"
