"""A job's claim on nodes and on its queue's limits, from the time at which it is expected to start."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from lahar.cluster import Job, Pod, Reason
from lahar.scheduler.model.need import Need
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.placement.placer import NodeMask
from lahar.scheduler.reservations.allowance import Allowance, Check
from lahar.scheduler.reservations.kept_nodes import KeptNodes
from lahar.scheduler.reservations.outlook import Assignments


@dataclass(slots=True, eq=False)
class Reservation:
    job: Job
    job_class: JobClass
    need: Need
    start: float
    """Unix time, which may have passed. Infinite if it is unknown."""
    nodes: KeptNodes | None
    """None while a limit of its queue holds the job back: nodes are not kept idle for that."""
    allowance: Allowance
    check: Check

    @property
    def cause(self) -> str:
        return "reserved for another job"

    def fence_for_claims(self) -> NodeMask:
        """Evictions make room, which no count foresees. So a claimant keeps off the job's seats."""
        assert self.nodes
        return NodeMask(self.cause, ~self.nodes.assigned())

    def waits_for(self, job: Job) -> bool:
        """Such a job may need more pods to finish, as a Spark driver does. To hold those back would stop both."""
        return self.start == inf and bool(job.allocated) and (self.nodes is None or self.nodes.waits_for(job))

    def is_allowed(self, before: Reason | None) -> bool:
        """Whether its queue will still have room for it, given the `check` before some pods were placed that stay."""
        return self.check() == before if self.start == inf else not self.allowance.refuses_at(self.start, self.check)

    def let_pass(self, job: Job, pods: Sequence[Pod], assignments: Sequence[Assignments]) -> None:
        self.allowance.let_pass(job, pods)
        if self.nodes:
            self.nodes.let_pass(pods, assignments)
