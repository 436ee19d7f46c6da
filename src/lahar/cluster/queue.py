"""The record that is kept of a queue."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from lahar import objects
from lahar.objects.quantity import CPU, MEMORY, UNLIMITED
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.volcano import ROOT_QUEUE, QueueAffinity, QueueSpec, allowed_namespaces

if TYPE_CHECKING:
    from lahar.cluster.job import Job


class GuestList(NamedTuple):
    queue: str
    namespaces: frozenset[str]


@dataclass(slots=True, eq=False, repr=False)
class Queue:
    """A queue, or only the name of one: jobs keep their books in it whether or not it exists."""

    name: str
    exists: bool = False
    problem: str | None = None
    """Why its object could not be read."""
    created: float = 0
    state: str = "Open"
    spec: QueueSpec = field(default_factory=QueueSpec)
    capability: Resources = NOTHING
    """Its hard limits. A resource that is not named has none."""
    allocated: Tally = field(default_factory=Tally)
    demand: Tally = field(default_factory=Tally)
    """What is allocated, and what its pending pods ask for."""
    jobs: "dict[Job, None]" = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    ancestors: tuple["Queue", ...] = ()
    """Nearest first, up to the root, a missing parent or a loop."""
    guest_list: GuestList | None = None
    guest_lists: tuple[GuestList, ...] = ()
    """Its own and its ancestors'. A job's namespace must be on each."""
    below: Tally = field(default_factory=Tally)
    """What its descendants are allocated."""
    placed: Counter[int] = field(default_factory=Counter)
    """How many placed pods it has at each job priority."""
    changes: int = 0
    """Goes up whenever one of its jobs' books do."""

    @property
    def is_open(self) -> bool:
        return self.state == "Open"

    @property
    def affinity(self) -> QueueAffinity | None:
        return self.spec.affinity

    @property
    def parent_name(self) -> str | None:
        return None if self.name == ROOT_QUEUE else self.spec.parent or ROOT_QUEUE

    def branch(self, resource: str) -> int:
        """What it and its descendants are allocated."""
        return self.allocated[resource] + self.below[resource]

    def charge(self, amounts: Mapping[str, int], times: int) -> None:
        self.allocated.add(amounts, times)
        for ancestor in self.ancestors:
            ancestor.below.add(amounts, times)

    def read(self, queue: objects.Queue) -> None:
        self.exists, self.problem, self.annotations = True, None, queue.metadata.annotations
        self.created, self.state, self.spec = queue.metadata.created, queue.status.state or "Open", queue.spec
        namespaces = allowed_namespaces(queue.metadata)
        self.guest_list = None if namespaces is None else GuestList(self.name, namespaces)
        # To Volcano a zero forbids a device, but for CPU and memory it is the same as no entry.
        self.capability = Resources(
            (name, amount)
            for name, amount in queue.spec.capability.items()
            if amount < UNLIMITED and (amount or name not in (CPU, MEMORY))
        )

    def clear(self, problem: str | None = None) -> None:
        self.exists, self.problem, self.annotations = problem is not None, problem, {}
        self.created, self.state, self.spec, self.capability = 0, "Open", QueueSpec(), NOTHING
        self.guest_list = None

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"


def link_queues(queues: Mapping[str, Queue]) -> list[Queue]:
    """Sets every queue's `ancestors`, `below` and `guest_lists`. Returns the queues whose lists have changed."""
    changed = []
    for queue in queues.values():
        queue.below.clear()
    for queue in queues.values():
        path = [queue]
        while (
            queue.exists and (parent := queues.get(path[-1].parent_name or "")) and parent.exists and parent not in path
        ):
            path.append(parent)
            parent.below.add(queue.allocated)
        queue.ancestors = tuple(path[1:])
        if (lists := tuple(each.guest_list for each in path if each.guest_list)) != queue.guest_lists:
            queue.guest_lists = lists
            changed.append(queue)
    return changed
