"""Defines what a simulation replays, and the options for reading it.

`lahar --help` imports this, so it imports little.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from lahar import objects
from lahar.objects.podgroups import AnyGroup, job_key
from lahar.objects.resources import Resources
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME

GPU = "nvidia.com/gpu"


class TraceFormat(StrEnum):
    """The formats in which a trace of jobs can be written."""

    SWF = "swf"
    CSV = "csv"
    SACCT = "sacct"


class ScenarioOptions(NamedTuple):
    """Holds what the command line says about how to read a scenario, and which nodes to add."""

    format: TraceFormat | None = None
    """The format of the first file, whatever its name suggests."""
    nodes: int | None = None
    node_size: Resources | None = None
    scheduler_names: Sequence[str] = (SCHEDULER_NAME,)
    default_queue: str = DEFAULT_QUEUE
    model_nodes: Sequence[tuple[str, int]] = ()
    """These are models of GPU, each with the number of nodes to add for it."""
    model_label: str | None = None
    """This is the label that names a node's model, if it is not the usual one."""
    columns: Mapping[str, str] = {}
    """This has, for some of Lahar's columns, the trace's column that holds their values."""
    rack_size: int | None = None
    """The added nodes stand in racks of so many."""
    default_duration: float | None = None
    default_checkpoint: float = 0
    queue_sets: Sequence[str] = ()
    """These are files of Queues, and the scenario is to be replayed with each."""


class Replicas(NamedTuple):
    """One pod, and a number of further pods that are equal to it."""

    pod: objects.Pod
    copies: int = 0
    """This says how many further pods there are. They are named after their group, and numbered from `first_number`."""
    first_number: int = 1


class Arrival(NamedTuple):
    """A job that is submitted during the replay."""

    at: float
    """This is when it arrives, in Unix time."""
    duration: float
    """This says how long it really runs. The scheduler is not told."""
    group: AnyGroup
    pods: tuple[Replicas, ...]

    @property
    def key(self) -> str:
        """Returns the key of its job."""
        return job_key(type(self.group), self.group.metadata.key)


class QueueSet(NamedTuple):
    """The Queues of one file, which take the place of their namesakes for one replay."""

    name: str
    queues: Sequence[objects.Object | objects.Unreadable]


def queue_name(item: objects.Object | objects.Unreadable) -> str | None:
    """Returns the object's name if it is a Queue, whether or not it can be read."""
    kind = item.kind if isinstance(item, objects.Unreadable) else type(item)
    return item.metadata.name if kind is objects.Queue else None


class Scenario(NamedTuple):
    """A cluster at the start of a replay, and the jobs that then arrive."""

    initial: Sequence[objects.Object | objects.Unreadable]
    """The objects that are there from the start, such as nodes, queues and bound pods."""
    arrivals: Sequence[Arrival]
    """The jobs in order of arrival. There is at least one."""
    durations: dict[str, float]
    """This says how long each of the initial jobs runs, by key, if it is known to end."""
    needs_cards: bool = False
    """This is true if the GPUs of a trace have become requests for vGPU cards."""
    needs_racks: bool = False
    """This is true if some job of a trace asks for a rack."""
    default_duration: float | None = None
    """An initial job that is not in `durations` runs for this long. Without it, such a job never ends."""
    checkpoints: Mapping[str, float] = {}
    """This has the time between checkpoints of each job that states one, by key."""
    default_checkpoint: float = 0
    queue_sets: Sequence[QueueSet] = ()
    notes: Sequence[str] = ()
    """These say what was assumed in reading it."""

    def under(self, queue_set: QueueSet) -> "Scenario":
        """Returns the scenario as it would be after the set's Queues had been applied."""
        replaced = set(map(queue_name, queue_set.queues))
        kept = [each for each in self.initial if queue_name(each) not in replaced]
        return self._replace(initial=[*queue_set.queues, *kept])
