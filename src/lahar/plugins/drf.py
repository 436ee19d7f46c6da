"""`drf`: dominant resource fairness between the jobs of a queue."""

from collections.abc import Sequence

from lahar.plugin import Claim, Ground, Job, Overview, Plugin, Pod, Resources, Vote, dominant_share, request_of

_TOLERANCE = 1e-6


class LargerShare(Ground, frozen=True):
    code = "LargerShare"

    of: str
    victim: float
    preemptor: float

    def __str__(self) -> str:
        return f"its {self.of} keeps a share of {self.victim:.1%}, and the claimant's comes to {self.preemptor:.1%}"


class Drf(Plugin):
    """Serves first the job whose largest share of any resource is smallest, and lets it preempt up to a level share."""

    name = "drf"

    @classmethod
    def with_hierarchy(cls) -> type[Plugin]:
        from lahar.plugins.drf_tree import DrfTree

        return DrfTree

    def begin(self, cluster: Overview) -> None:
        self._total = cluster.total

    def job_order(self, job: Job) -> float:
        return dominant_share(job.allocated, self._total)

    def preempt_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Pods of a job that keeps at least the claimant's share without them."""
        assert victims[0].job
        ours = dominant_share(claim.request + claim.job.allocated, self._total)
        theirs = dominant_share(Resources(victims[0].job.allocated).beyond(request_of(victims)), self._total)
        return LargerShare("job", theirs, ours) if theirs and ours <= theirs * (1 + _TOLERANCE) else Vote.REJECT
