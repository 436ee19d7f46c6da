"""A PodGroup's phase, as its pods give it."""

from lahar.cluster import Job, State
from lahar.objects.volcano import Phase


def next_phase(job: Job, has_minimum: bool, is_promised: bool) -> Phase:
    """Binds that the API server has not confirmed do not count yet."""
    finished, is_binding = job.count(State.SUCCEEDED, State.FAILED), job.count(State.BINDING) > 0
    started = job.count(State.BOUND, State.RUNNING) + finished
    is_starting = is_promised or is_binding
    is_idle = started == finished and not is_starting and not job.count(State.PENDING)
    phase, min_member = job.phase, job.spec.min_member

    if phase is Phase.PENDING and not started:
        return Phase.PENDING
    if job.count(State.RUNNING) and not has_minimum:
        return Phase.UNKNOWN
    # A completed group stays so when its pods are cleaned up, or it would be admitted again and be owed room for ever.
    if is_idle and (finished >= min_member or phase is Phase.COMPLETED):
        return Phase.COMPLETED
    if started >= max(min_member, 1):
        return Phase.RUNNING
    if is_binding and phase in (Phase.RUNNING, Phase.UNKNOWN):
        return phase
    return Phase.INQUEUE if phase is Phase.INQUEUE or is_starting or not min_member else Phase.PENDING
