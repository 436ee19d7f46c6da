"""`gang`: a job's minimum starts together, or not at all."""

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import lru_cache

from lahar.plugin import Job, Minimum, Plugin, Reason, State, SubgroupPolicy, counted

_USABLE = (State.PENDING, State.PROMISED, State.BINDING, State.BOUND, State.RUNNING, State.SUCCEEDED)


class NotEnoughPods(Reason, frozen=True):
    """The job has too few pods to reach one of its minimums."""

    code = "NotEnoughPods"

    role: str | SubgroupPolicy | None
    usable: int
    needed: int

    def __str__(self) -> str:
        if isinstance(self.role, SubgroupPolicy):
            subgroups = f"{counted(self.needed, 'subgroup')} of {counted(self.role.size, 'pod')}"
            return f"needs {subgroups} under its policy {self.role.name or self.role.position}, and has {self.usable:,}"
        of_role = "" if self.role is None else f" of role {self.role}"
        return (
            f"needs {counted(self.needed, 'pod')}{of_role} and has {self.usable:,}, not counting failed or deleted ones"
        )


class _Progress(IntEnum):
    """Says how a job stands with its minimums, in the order in which jobs are served."""

    BROKEN = auto()
    """Its other members hold their nodes and can do no work."""
    WAITING = auto()
    WHOLE = auto()


class Gang(Plugin):
    """Keeps jobs to `minMember`, `minTaskMember` and whole subgroups, and serves those under them first."""

    name = "gang"
    skips_checks = True
    has_steady_order = True

    def minimums(self, job: Job) -> Sequence[Minimum]:
        return _minimums(job)

    def flaw(self, job: Job) -> Reason | None:
        for role, needed in _minimums(job):
            if (usable := _usable(job, role)) < needed:
                return NotEnoughPods(role, usable, needed)
        return None

    def starving(self, job: Job) -> bool:
        """It is under its minimum."""
        return not job.count(State.PROMISED) and any(job.ready(role) < needed for role, needed in _minimums(job))

    def job_order(self, job: Job) -> _Progress:
        if not (job.allocated or job.subgroups):
            return _Progress.WHOLE if job.ready() >= job.spec.min_member else _Progress.WAITING
        if all(job.ready(role) >= needed for role, needed in _minimums(job)):
            return _Progress.WHOLE
        # Otherwise a job could start one tiny pod, raise its minimum, and so pass the jobs that have waited longer.
        return _Progress.BROKEN if job.allocated and not job.asks_for_more_than_granted() else _Progress.WAITING


def _minimums(job: Job) -> Sequence[Minimum]:
    stated = _stated(job.spec.min_member, *job.spec.min_by_role.items())
    if job.subgroups:
        return [*stated, *(Minimum(each, policy.min_sub_groups) for each, policy in job.subgroups.policies.items())]
    return stated


def _usable(job: Job, role: str | SubgroupPolicy | None) -> int:
    """Counts the pods, or the subgroups, that are ready or could become so."""
    if role is None:
        return job.count(*_USABLE)
    if isinstance(role, str):
        return sum(pod.role == role and pod.state in _USABLE for pod in job.pods)
    members = job.subgroups.members.items() if job.subgroups else ()
    return sum(sum(pod.state in _USABLE for pod in pods) >= role.size for each, pods in members if each.policy == role)


@lru_cache(maxsize=1024)
def _stated(pods: int, *by_role: tuple[str, int]) -> Sequence[Minimum]:
    # As in Volcano, roles count only if the whole minimum has room for them.
    roles = sorted(by_role) if sum(count for _, count in by_role) <= pods else ()
    return (Minimum(None, pods), *(Minimum(*each) for each in roles))
