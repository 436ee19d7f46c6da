"""What a producer asks of the eviction queue."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from lahar.objects import Metadata


class Lane(IntEnum):
    """In the order in which they are served."""

    PRESSURE = auto()
    """A node is about to run out."""
    CLAIM = auto()
    """A job waits for the room."""
    SLOW = auto()
    """Nobody waits."""

    @classmethod
    def of(cls, action: str) -> "Lane":
        """For what the scheduler evicts."""
        return cls.SLOW if action in ("shuffle", "release") else cls.CLAIM


class WholeJob(NamedTuple):
    """A job that loses all of its pods or none."""

    key: str
    mark: str
    """What its PodGroup says meanwhile, so that another process could finish."""


class Request(NamedTuple):
    pod: Metadata
    node: str
    why: str
    """For the log. It may name objects of any namespace."""
    grace_seconds: int
    whole_job: WholeJob | None = None
    is_doubtful: bool = False
    """It could not be evicted before, so it goes first, and the rest of its unit only if it has."""
    facts: Mapping[str, object] = {}
    """For the log."""
    why_for_owner: str | None = None
    """Given if `why` says more than the pod's owner may know."""

    @property
    def message(self) -> str:
        """What is written on the pod, and in its Events."""
        return self.why_for_owner or self.why


@dataclass(frozen=True, slots=True, eq=False)
class Unit:
    """Requests that enter the queue together and leave it together."""

    producer: str
    lane: Lane
    requests: tuple[Request, ...]
    preemptors: tuple[Metadata, ...] = ()
    """The pods that get the room."""
    is_under_way: bool = False
    """The rest of a job that has begun to go whole."""
    is_dry_run: bool = False
    """It takes its turn and is prepared like any other, and is then only reported."""
    unnominated: tuple[tuple[Metadata, str], ...] = ()
    """The pods that are to get the room although none is held for them, each with its node."""
