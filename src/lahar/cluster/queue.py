"""The record that is kept of a queue."""

from dataclasses import dataclass, field

from lahar import objects
from lahar.objects.quantity import CPU, MEMORY, UNLIMITED
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.volcano import ROOT_QUEUE, QueueSpec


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
    job_count: int = 0

    @property
    def is_open(self) -> bool:
        return self.state == "Open"

    @property
    def parent_name(self) -> str | None:
        return None if self.name == ROOT_QUEUE else self.spec.parent or ROOT_QUEUE

    def read(self, queue: objects.Queue) -> None:
        self.exists, self.problem = True, None
        self.created, self.state, self.spec = queue.metadata.created, queue.status.state or "Open", queue.spec
        # To Volcano a zero forbids a device, but for CPU and memory it is the same as no entry.
        self.capability = Resources(
            (name, amount)
            for name, amount in queue.spec.capability.items()
            if amount < UNLIMITED and (amount or name not in (CPU, MEMORY))
        )

    def clear(self, problem: str | None = None) -> None:
        self.exists, self.problem = problem is not None, problem
        self.created, self.state, self.spec, self.capability = 0, "Open", QueueSpec(), NOTHING

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"
