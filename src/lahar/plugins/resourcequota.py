"""`resourcequota`: a job is admitted only if its namespace's quotas would let all its minimum's pods be created."""

from collections.abc import Hashable

from lahar.plugin import (
    Commitments,
    Job,
    Overview,
    Plugin,
    Reason,
    Resources,
    Shortage,
    Vote,
    already_counted,
    describe_amount,
)


class QuotaExceeded(Reason, frozen=True):
    """The job's `minResources` do not fit what is left of a ResourceQuota."""

    code = "QuotaExceeded"

    quota: str
    key: str
    needed: int
    taken: int
    hard: int

    @property
    def short_of(self) -> Shortage:
        return Shortage(self.key, self.taken + self.needed - self.hard, self.quota, is_of_namespace=True)

    def __str__(self) -> str:
        amounts = (self.needed, max(self.hard - self.taken, 0), self.hard)
        needed, left, hard = (describe_amount(self.key, amount) for amount in amounts)
        return f"quota {self.quota}: needs {needed} {self.key}, {left} left of {hard}"


class ResourceQuota(Plugin):
    """Admits a job only while its `minResources` fit what is left of each ResourceQuota of its namespace."""

    name = "resourcequota"
    skips_checks = True
    is_monotonic = True

    def begin(self, cluster: Overview) -> None:
        self._quotas = cluster.quotas

    def twin_key(self, job: Job) -> Hashable:
        return (job.namespace, job.spec.quota_resources, already_counted(job))

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        for quota in self._quotas(job.namespace):
            hard, own = quota.status.hard or quota.spec.hard, already_counted(job)
            for key, needed in (job.spec.quota_resources or Resources()).scarce_first():
                if needed and key in hard:
                    admitted = commitments.of_quota(job.namespace, key)
                    # The status knows of pods that are not ours, but a quota in a file may have none.
                    taken = max(max(quota.status.used[key] - own[key], 0) + admitted.uncounted, admitted.whole)
                    if taken + needed > hard[key]:
                        return QuotaExceeded(quota.metadata.key, key, needed, taken, hard[key])
        return Vote.PERMIT
