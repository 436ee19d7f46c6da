"""A read-only view of what the latest cycle worked with, for `lahar explain`, the reports and the tests."""

import numpy as np

from lahar.cluster import Horizon, Job, Reason, State
from lahar.cluster.network import Network
from lahar.cluster.nodes import Mask
from lahar.cluster.validate import expect
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.constraints import Constraints
from lahar.scheduler.model.need import Need
from lahar.scheduler.pending.job_class import JobClass, Stage


class Inspection:
    """Answers questions about the cluster as the latest cycle left it. Asking changes no later decision."""

    def __init__(self, cycle: Cycle) -> None:
        self.cluster, self.policy = cycle.cluster, cycle.policy
        self._cycle = cycle

    @property
    def network(self) -> Network:
        return self._cycle.placer.network

    def can_be_tried(self, job: Job) -> bool:
        """Returns whether the job waits, and nothing keeps it from getting a turn."""
        return self._cycle.pending.can_be_tried(job)

    def is_asleep(self, job: Job) -> bool:
        """Returns whether the job's failure is remembered, so that it is not tried until something changes."""
        pending = self._cycle.pending
        return any(pending.is_asleep(each) for stage in Stage if (each := pending.class_of(job, stage)))

    def need_of(self, job: Job) -> Need | None:
        """Returns the next step of a job that waits, or None if it has no pods for one."""
        return next(iter(self._cycle.pending.pods_of(job).needs()), None)

    def lacks_room(self, need: Need) -> bool:
        return self._cycle.search.lacks_room(need)

    def try_nodes(self, job: Job, need: Need) -> Horizon | Reason:
        """Returns when the nodes would take the job if no queue or reservation objected, or why they would not."""
        outcome = self._cycle.search.place(self._cycle.pending.pods_of(job), need, Constraints())
        if isinstance(outcome, Reason):
            return outcome
        with outcome:
            return outcome.horizon

    def nodes_suited_to(self, need: Need) -> Mask:
        """Returns the nodes that would be of use to the need if every pod had left them."""
        placer = self._cycle.placer
        room = placer.suited_to(need)
        useful = placer.nodes_for(need, room)
        return np.logical_or.reduce([counts > 0 for counts in room.values()]) if useful is None else useful

    def owed_jobs(self) -> list[Job]:
        """Returns the admitted jobs that do not hold all of their `minResources` yet."""
        return self._cycle.admitted.owed_jobs()

    def reserved_starts(self) -> dict[Job, float]:
        """Returns the jobs that have reserved, in the order of the line, each with its expected start."""
        return {each.job: each.start for each in self._cycle.backfill}

    def is_kept_from_a_lost_node(self, job: Job) -> bool:
        """Returns whether a node that a gang has just lost is kept from this job."""
        return bool(self._cycle.lost_members.masks(JobClass.of_one(job, Stage.ORDINARY)))

    def validate(self) -> None:
        """Checks the scheduler's indexes against the cluster's records, and that no transaction has been left open."""
        cycle = self._cycle
        cycle.pending.validate()
        cycle.admitted.validate()
        undecided = [pod for pod in self.cluster.pods.values() if pod.state in (State.TENTATIVE, State.PROMISED)]
        expect(
            "pods that are placed between cycles only in a transaction", (undecided, len(cycle.nominations)), ([], 0)
        )
