"""The reason in a PodGroup's condition, which is also the first line of `lahar explain`."""

from lahar.cluster import Reason
from lahar.objects.volcano import Phase
from lahar.scheduler.model.decisions import JobStatus


class MinimumBound(Reason, frozen=True):
    """The job waits for nothing, because its minimum of pods has been bound."""

    code = "MinimumBound"

    def __str__(self) -> str:
        return "the pods that it needs have been bound"


def condition_of(job: JobStatus) -> Reason | None:
    """Returns `MinimumBound` for a job that has completed or runs with its minimum, and else why it waits."""
    if job.phase is Phase.COMPLETED or (job.phase is Phase.RUNNING and job.has_minimum):
        return MinimumBound()
    return job.reason
