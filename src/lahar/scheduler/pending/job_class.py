"""Job classes: waiting jobs of one queue and priority that need the same, so that one answer serves them all."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum

from lahar.cluster import Job, Queue, Reason
from lahar.scheduler.model.need import Need
from lahar.scheduler.model.timers import Rest
from lahar.scheduler.pending.maintenance import Overlap


class Stage(StrEnum):
    """Says what a job waits for. Each value is the name of the action that gives it."""

    ADMISSION = "enqueue"
    ORDINARY = "allocate"
    BEST_EFFORT = "backfill"
    BEHIND_NOMINATION = "preempt"
    """These are surplus pods of a job whose minimum is nominated. They may be nominated too, but not bound first."""


@dataclass(slots=True, eq=False)
class JobClass:
    """Jobs that are interchangeable to a search. If it fails for one of them, the others are not tried."""

    key: Hashable
    stage: Stage
    queue: Queue
    priority: int
    need: Need | None
    """The jobs' next step. It is None only for jobs that are not admitted, and have no pods yet or get no vote."""
    is_starving: bool = False
    """This says whether the plugins let others be evicted for these jobs."""
    preemption_need: Need | None = None
    """This is what evictions would have to make room for. That is always a whole minimum, whatever the switches say."""
    peers: Hashable = None
    """The classes with equal peers are alike, but for their size, to the hooks that take a Claim."""
    has_vote: bool = False
    """This says whether its jobs wait for admission and state `minResources`, so that the plugins vote on them."""
    is_guarded: bool = False
    """This says whether its pods cannot be evicted, which puts a limit of their own on them."""
    maintenance: Overlap | None = None
    """This says which maintenance windows its jobs would run into."""
    jobs: dict[Job, None] = field(default_factory=dict)
    reason: Reason | None = None
    """This says why the latest try failed."""
    notes: dict[str, Reason] = field(default_factory=dict)
    """This says why each action that evicts cannot help."""
    rests: dict[str, Rest] = field(default_factory=dict)
    """For each action whose search for victims was costly and failed, when it may search again."""

    @classmethod
    def of_one(cls, job: Job, stage: Stage, need: Need | None = None) -> "JobClass":
        """Makes a class that is filed nowhere, for a job that has to be compared with those that wait."""
        assert job.queue
        return cls(job, stage, job.queue, job.priority, need, jobs={job: None})

    @property
    def any_job(self) -> Job:
        return next(iter(self.jobs))
