"""Defines what a producer, which is a scheduler's action or an agent's plugin, asks of the eviction queue."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from lahar.objects import Metadata


class Lane(IntEnum):
    """Says how urgent an eviction is.

    Lanes are served in this order.
    """

    PRESSURE = auto()
    """A node is about to run out."""
    PREEMPTION = auto()
    """A preemptor waits for the room."""
    SLOW = auto()
    """Nobody has a right to the room, so disruption budgets may refuse."""

    @classmethod
    def of(cls, action: str) -> "Lane":
        """Returns the lane for the victims of one of the scheduler's actions."""
        return cls.SLOW if action in ("consolidate", "shuffle", "release") else cls.PREEMPTION

    @property
    def label(self) -> str:
        """Returns its value of the metric's label `lane`. That is public, and calls preemption `claim`."""
        return "claim" if self is Lane.PREEMPTION else self.name.lower()


class WholeJob(NamedTuple):
    """A job that loses all of its pods or none."""

    key: str
    mark: str
    """This is what the job's PodGroup is annotated with meanwhile, so that another process could finish evicting it."""


class Request(NamedTuple):
    """A request to evict one pod."""

    pod: Metadata
    node: str
    why: str
    """The reason, for the log. It may name objects of any namespace."""
    grace_seconds: int
    whole_job: WholeJob | None = None
    is_doubtful: bool = False
    """The pod could not be evicted before. So it goes first, and the rest of its unit follows only if it has gone."""
    facts: Mapping[str, object] = {}
    """Further fields for the log."""
    why_for_owner: str | None = None
    """The reason as the pod's owner may see it. It is given only if `why` says more than that."""

    @property
    def message(self) -> str:
        """Returns what is written on the pod, and in its Events."""
        return self.why_for_owner or self.why


@dataclass(frozen=True, slots=True, eq=False)
class EvictionUnit:
    """Requests that enter the queue together and leave it together."""

    producer: str
    lane: Lane
    requests: tuple[Request, ...]
    preemptors: tuple[Metadata, ...] = ()
    """The pods that are nominated for the room."""
    is_under_way: bool = False
    """This says whether this is the rest of a job that has begun to go whole."""
    is_dry_run: bool = False
    """A dry run takes its turn and is prepared like any other unit, and is then only reported."""
    unnominated: tuple[tuple[Metadata, str], ...] = ()
    """The pods that are meant to get the room but are not nominated for it, each with its node."""
