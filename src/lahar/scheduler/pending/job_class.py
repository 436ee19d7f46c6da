"""Twins: waiting jobs of one queue and priority that need the same, so that one answer serves them all."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum

from lahar.cluster import Job, Queue, Reason
from lahar.scheduler.model.need import Need


class Stage(StrEnum):
    """What a job waits for, by the action that gives it."""

    ADMISSION = "enqueue"
    ORDINARY = "allocate"
    BEST_EFFORT = "backfill"
    BEHIND_PROMISE = "preempt"
    """Spare pods of a job whose minimum is only promised. They may join the promise, but not be bound before it."""


@dataclass(slots=True, eq=False)
class JobClass:
    key: Hashable
    stage: Stage
    queue: Queue
    priority: int
    need: Need | None
    """None only for unadmitted jobs that do not have their pods yet."""
    is_starving: bool = False
    """Whether others may be evicted for them."""
    claim: Need | None = None
    """What evictions would have to make room for: always a whole minimum, whatever the switches say."""
    jobs: dict[Job, None] = field(default_factory=dict)
    reason: Reason | None = None
    notes: dict[str, Reason] = field(default_factory=dict)
    """Why each action that evicts cannot help."""
    claims_again_at: dict[str, float] = field(default_factory=dict)

    @property
    def any_job(self) -> Job:
        return next(iter(self.jobs))
