"""`priority`: more important jobs, and pods, go first and may displace the others."""

from collections.abc import Sequence

from lahar.plugin import Claim, Ground, Job, Plugin, Pod, Queue, State, Vote


class LowerPriority(Ground, frozen=True):
    """The victims, or their job, have a lower priority than the preemptor."""

    code = "LowerPriority"

    of: str
    victim: int
    preemptor: int

    def __str__(self) -> str:
        return f"its {self.of} priority {self.victim} is below {self.preemptor}"


class Priority(Plugin):
    """Orders jobs by their PodGroup's priority class and pods by their own, and lets the higher preempt the lower."""

    name = "priority"
    skips_checks = True
    is_monotonic = True
    has_steady_order = True
    shares_claim_answers = True

    def job_order(self, job: Job) -> int:
        return -job.priority

    def pod_order(self, pod: Pod) -> int:
        return -pod.priority

    def starving(self, job: Job) -> bool:
        """It has a pending pod."""
        return bool(job.count(State.PENDING)) or not job.pods

    def shields(self, claim: Claim, queue: Queue, priority: int) -> bool:
        return priority >= claim.job.priority

    def preempt_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Jobs of lower priority, and within a job its pods of lower priority."""
        job = victims[0].job
        if job and job is not claim.job:
            of, theirs, ours = "job", job.priority, claim.job.priority
        else:
            of, theirs, ours = "pod", max(pod.priority for pod in victims), min(pod.priority for pod in claim.pods)
        return LowerPriority(of, theirs, ours) if theirs < ours else Vote.REJECT
