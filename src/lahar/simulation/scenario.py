"""What the command line says of a workload. It stands apart so that other commands need not import the readers."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from lahar import objects
from lahar.objects.requests import pod_request
from lahar.objects.resources import Resources
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME


class Format(StrEnum):
    SWF = "swf"
    CSV = "csv"


class Options(NamedTuple):
    format: Format | None = None
    """Of the first file, whatever its name."""
    nodes: int | None = None
    node_size: Resources | None = None
    scheduler_names: Sequence[str] = (SCHEDULER_NAME,)
    default_queue: str = DEFAULT_QUEUE


class Replicas(NamedTuple):
    pod: objects.Pod
    copies: int = 0
    """How many more there are like it. They are named after their group, and numbered from `first_number`."""
    first_number: int = 1


class Arrival(NamedTuple):
    at: float
    """Unix time."""
    duration: float
    """For how long it really runs. The scheduler is not told."""
    group: objects.PodGroup
    pods: tuple[Replicas, ...]

    def size(self, resource: str) -> int:
        return sum(pod_request(each.pod)[resource] * (1 + each.copies) for each in self.pods)


class Workload(NamedTuple):
    standing: Sequence[objects.Object | objects.Unreadable]
    """What is there from the start: nodes, queues, and any pods that are bound."""
    arrivals: Sequence[Arrival]
    """In order, and at least one."""
    durations: dict[str, float]
    """Of the standing jobs that end, by key."""
