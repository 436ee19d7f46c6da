"""`overcommit`: admits a little more than the cluster holds, so that pods stand ready when room comes free."""

from fractions import Fraction
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from lahar.plugin import (
    CLUSTER_FULL,
    PODS,
    Commitments,
    Job,
    Key,
    Overview,
    Plugin,
    Reason,
    Resources,
    Shortage,
    Vote,
    describe_amount,
)


class ClusterFull(Reason, frozen=True):
    """The job is not admitted, because the cluster has too little room beside the jobs that are."""

    code = CLUSTER_FULL

    resource: str
    needed: int
    used: int
    owed: int
    total: int
    factor: float

    @property
    def short_of(self) -> Shortage:
        return Shortage(self.resource, self.needed + self.used + self.owed - int(self.total * self.factor))

    def __str__(self) -> str:
        needed, used, owed, total = (
            describe_amount(self.resource, amount) for amount in (self.needed, self.used, self.owed, self.total)
        )
        return (
            f"the cluster has no room for {needed} {self.resource}; of its {total}, {used} in use and {owed} owed"
            f" to admitted jobs, at an overcommit of {self.factor:g}"
        )


class Overcommit(Plugin):
    """Admits a job while the jobs that run or are admitted need no more than a multiple of the cluster."""

    name = "overcommit"
    skips_checks = True
    is_monotonic = True
    factor: Annotated[float, Key("overcommit-factor"), Meta(ge=1, le=1e18)] = 1.2
    """The multiple of the cluster that those jobs may need."""

    def begin(self, cluster: Overview) -> None:
        self._cluster = cluster

    @cached_property
    def _ratio(self) -> tuple[int, int]:
        """This is the factor as it was written. In binary 1.2 is a little less, and 5 GPUs would not stretch to 6."""
        return Fraction(str(self.factor)).as_integer_ratio()

    def twin_key(self, job: Job) -> None:
        return None

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        numerator, denominator = self._ratio
        for resource, needed in asked.scarce_first():
            total, used = self._cluster.total[resource], self._cluster.used[resource]
            unmet = commitments.unmet(resource)
            if resource != PODS and (needed + used + unmet) * denominator > total * numerator:
                return ClusterFull(resource, needed, used, unmet, total, self.factor)
        return Vote.PERMIT
