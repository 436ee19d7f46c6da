"""The jobs of a cluster as plain rows: those that wait, those that run, and those that were evicted lately."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Reason, State
from lahar.cluster.pod import PLACED
from lahar.objects.last_eviction import LastEviction
from lahar.objects.resources import NOTHING, Resources, Tally

RECENT = 86_400
"""An eviction is listed for so many seconds."""

_HOLDING = (*PLACED, State.PROMISED)


class Owner(NamedTuple):
    """Says what a job is called, and whose it is."""

    key: str
    title: str
    queue: str
    user: str

    @classmethod
    def of(cls, job: Job) -> "Owner":
        title = job.full_title if job.name else f"{job.namespace}/(pods without a group)"
        return cls(job.key, title, job.queue.name if job.queue else "", job.user)


class WaitingJob(NamedTuple):
    """A job that waits, with what it still asks for and the reason."""

    since: float
    """This is when its oldest pending pod was created, or else its group.

    It is infinite for a job not yet submitted.
    """
    owner: Owner
    pods: int
    asks: Resources
    reason: Reason

    @classmethod
    def of(cls, job: Job, reason: Reason) -> "WaitingJob":
        created = [pod.created for pod in job.pods if pod.state is State.PENDING]
        asks = Resources(job.demand) if job.pods else job.min_resources or NOTHING
        since = min(created, default=job.created if job.source else inf)
        return cls(since, Owner.of(job), len(created), asks.beyond(job.allocated) if job.allocated else asks, reason)


class RunningJob(NamedTuple):
    """A job that has pods on nodes."""

    since: float
    """This is infinite until a bind has been confirmed."""
    owner: Owner
    nodes: list[str]
    """The node of each of those pods."""
    holds: Resources
    runtime: float | None
    """This is the run time that it states."""

    @classmethod
    def of(cls, job: Job) -> "RunningJob":
        nodes = [pod.node.name for pod in job.pods if pod.node and pod.state in _HOLDING]
        return cls(job.started, Owner.of(job), nodes, Resources(job.allocated), job.runtime)


class EvictedJob(NamedTuple):
    """A job's last eviction, and what has become of the job since."""

    eviction: LastEviction
    owner: Owner
    state: str


@dataclass
class UserRow:
    """The sums of one user's jobs."""

    queues: set[str] = field(default_factory=set)
    running_jobs: int = 0
    waiting_jobs: int = 0
    holds: Tally = field(default_factory=Tally)
    asks: Tally = field(default_factory=Tally)


@dataclass
class JobRows:
    """A job that has only some of its pods on nodes is among both the running and the waiting."""

    waiting: list[WaitingJob] = field(default_factory=list)
    running: list[RunningJob] = field(default_factory=list)
    evicted: list[EvictedJob] = field(default_factory=list)

    def take(self, cluster: Cluster, reason_of: Callable[[Job], Reason | None], now: float) -> Iterator[None]:
        """Reads one job a step. The cluster may change between two steps."""
        for job in list(cluster.jobs.values()):
            if runs := job.count(*_HOLDING):
                self.running.append(RunningJob.of(job))
            # A plan shows nominated pods on their nodes, and then they wait no longer.
            is_promised_all = job.count(State.PROMISED) and not job.count(State.PENDING)
            if reason := None if is_promised_all else reason_of(job):
                self.waiting.append(WaitingJob.of(job, reason))
            # A tenant can edit the record. One that is dated far ahead would otherwise head the list for ever.
            if (eviction := job.last_eviction) and -60 <= now - eviction.time <= RECENT:
                state = "Running" if runs else "Waiting" if reason else job.phase.value
                self.evicted.append(EvictedJob(eviction, Owner.of(job), state))
            yield

    def add_up_users(self, users: defaultdict[str, UserRow]) -> Iterator[None]:
        for running in self.running:
            row = users[running.owner.user]
            row.queues.add(running.owner.queue)
            row.running_jobs += 1
            row.holds.add(running.holds)
            yield
        for waiting in self.waiting:
            row = users[waiting.owner.user]
            row.queues.add(waiting.owner.queue)
            row.waiting_jobs += 1
            row.asks.add(waiting.asks)
            yield
