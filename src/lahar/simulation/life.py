"""What becomes of one job."""

from dataclasses import dataclass, field

from lahar.cluster import Job


@dataclass(slots=True, eq=False)
class Life:
    """A job works while it has its minimum. If it falls under that, it has to begin again."""

    job: Job
    queue: str
    arrival: float
    duration: float
    """Infinite if it is not known to end."""
    pods: int
    size: int
    """What its pods ask of the resource that is measured, without those that had ended before the replay."""
    running: int = 0
    """Its pods that run and have not been deleted."""
    held: int = 0
    holdings: list[tuple[float, int]] = field(default_factory=list)
    """Each change of `held`, with its time."""
    at_work_since: float | None = None
    attempts: list[tuple[float, float]] = field(default_factory=list)
    """When it worked. All but the last of a finished job were cut short."""
    is_finished: bool = False
    lost: float = 0
    """Resource times seconds."""

    @property
    def has_minimum(self) -> bool:
        return self.running >= max(self.job.spec.min_member, 1)

    def hold(self, more: int, now: float) -> None:
        self.held += more
        self.holdings.append((now, more))

    def stop(self, now: float) -> None:
        assert self.at_work_since is not None
        self.attempts.append((self.at_work_since, now))
        self.at_work_since = None

    def cut_short(self, now: float) -> None:
        self.stop(now)
        began = self.attempts[-1][0]
        self.lost += sum(more * (now - max(at, began)) for at, more in self.holdings)
