"""Nominations: a pending pod is to get a certain node once that node's terminating pods have gone.

The pod counts as being on the node, so no other job can take the room. Every nomination ends with its cycle, and the
job is then weighed against the others anew. The exception is one that is written to the pod's `nominatedNodeName`, as
a preemptor's is: each cycle restores those before anything else, and so they also outlive a restart.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod, Queue, Reason, State
from lahar.cluster.transaction import Transaction
from lahar.framework.policy import Policy
from lahar.scheduler.model.decisions import Placement, placements_of
from lahar.scheduler.model.proposal import Assignment
from lahar.scheduler.model.reasons import WaitingForRoom
from lahar.scheduler.pending.jobs import PendingJobs
from lahar.scheduler.placement.placer import Placer


class Nomination(NamedTuple):
    """Says what a job that was nominated in the latest cycle is told."""

    placements: tuple[Placement, ...]
    reason: Reason


class Nominations:
    """The nominations of this cycle. Each job's stand in a transaction of its own, which is never committed."""

    def __init__(self, cluster: Cluster, policy: Policy, placer: Placer, pending: PendingJobs) -> None:
        self.awaiting_slow_victims: set[Job] = set()
        """The preemptors that are not nominated yet, because their victims may take hours to leave."""
        self.dropped = 0
        """This counts the nominations that have ended. Each of them has left room for others."""
        self._cluster, self._policy, self._placer, self._pending = cluster, policy, placer, pending
        self._transactions: dict[Job, Transaction] = {}
        self._by_rank: dict[Queue | None, dict[int, dict[Job, None]]] = {}
        self._cycles_ended = 0

    def __len__(self) -> int:
        return len(self._transactions)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._transactions)

    def __contains__(self, job: Job) -> bool:
        return job in self._transactions

    def pods(self, job: Job) -> list[Pod]:
        return self._transactions[job].pods

    def assignments(self, job: Job) -> list[Assignment]:
        return [Assignment(pod, self._cluster.shape_of(pod), pod.node) for pod in self.pods(job) if pod.node]

    def below(self, queue: Queue, priority: int) -> list[Job]:
        """Returns the queue's nominated jobs that have a lower priority than this."""
        return [job for theirs, jobs in self._by_rank.get(queue, {}).items() if theirs < priority for job in jobs]

    def add(self, job: Job, transaction: Transaction, pods: Sequence[Pod], *, is_minimum: bool) -> None:
        """Takes over these pods of the transaction, in which they stand as nominated."""
        if job not in self._transactions:
            self._transactions[job] = self._cluster.transaction()
        self._transactions[job].absorb_moves(transaction, pods)
        self._by_rank.setdefault(job.queue, {}).setdefault(job.priority, {})[job] = None
        if is_minimum:
            self._pending.file_behind_nomination(job)
        else:
            self._pending.refile_rest(job)

    def restore(self, job: Job, transaction: Transaction) -> None:
        """Takes over a transaction that has put the job's pods back where they were nominated before."""
        is_minimum = self._policy.lacks_preemption_minimum(job)
        if not is_minimum:
            self._pending.refile(job)
        self.add(job, transaction, transaction.pods, is_minimum=is_minimum)

    def write(self, job: Job) -> tuple[Placement, ...]:
        """Makes the job's nominations outlast the cycle, and returns what is to be written to its pods."""
        pods = self.pods(job)
        self._cluster.nominations.update((pod, pod.node.name) for pod in pods if pod.node)
        return placements_of(pods)

    def drop(self, job: Job) -> None:
        self._transactions.pop(job).rollback()
        self.dropped += 1
        del self._by_rank[job.queue][job.priority][job]
        self._pending.refile(job)

    def set_aside(self, jobs: Iterable[Job], transaction: Transaction) -> dict[Job, list[Assignment]]:
        """Drops these jobs' nominations until the transaction is rolled back, and returns what they were."""
        earlier = {job: self.assignments(job) for job in jobs}
        for job in earlier:
            self.drop(job)
        transaction.on_rollback(partial(self._put_back, earlier, self._cycles_ended))
        return earlier

    def take_lost(self) -> set[Job]:
        """Returns the jobs whose written nominations were not restored, and those whose slow victims may have left."""
        written = {pod.job for pod, node in self._cluster.nominations.items() if node and pod.job}
        self.awaiting_slow_victims = set(filter(self._pending.class_as_preemptor, self.awaiting_slow_victims - written))
        return {job for job in written | self.awaiting_slow_victims if job not in self}

    def end(self) -> dict[Job, Nomination]:
        """Drops all nominations at the end of a cycle, and returns them for the jobs' statuses."""
        ended = {job: self._describe(transaction.pods) for job, transaction in self._transactions.items()}
        for job in ended:
            self.drop(job)
        self._by_rank.clear()
        self._cycles_ended += 1
        return ended

    def _put_back(self, earlier: Mapping[Job, Sequence[Assignment]], cycles_ended: int) -> None:
        # A transaction that encloses whole cycles is rolled back later, when these nominations would have ended anyway.
        if cycles_ended != self._cycles_ended:
            return
        for job, assignments in earlier.items():
            transaction = self._cluster.transaction()
            for pod, _, node in assignments:
                transaction.move(pod, State.PROMISED, node)
            self.restore(job, transaction)

    def _describe(self, pods: list[Pod]) -> Nomination:
        nodes = {pod.node for pod in pods if pod.node}
        terminating = sum(pod.state is State.RELEASING for node in nodes for pod in node.pods)
        stuck = self._placer.stuck_pods(pods[0].shape)
        return Nomination(placements_of(pods), WaitingForRoom(len(pods), terminating, stuck))
