"""The listings of a cluster's page: the jobs that wait, run or were evicted, and their users."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from math import inf

from lahar.cluster.reason import counted
from lahar.objects.quantity import MODEL_PREFIX
from lahar.objects.resources import Resources
from lahar.report.cluster_status import ClusterStatus, without_groups
from lahar.report.job_rows import RECENT, EvictedJob, RunningJob, WaitingJob
from lahar.report.text import Listing, abridged, roughly, spread_over

NO_EVICTION = f"No job that still exists was evicted in the last {RECENT // 3600} hours."

_OWNER = ("Job", "Queue", "User")


def waiting_listings(status: ClusterStatus) -> list[Listing]:
    """Returns a listing for each reason, the commonest first. In each, the job that has waited longest is first."""
    by_code = defaultdict(list)
    for job in status.jobs.waiting:
        by_code[job.reason.code].append(job)
    # The jobs of a class share one reason, which need not be hashable.
    worded: dict[int, str] = {}

    def row(job: WaitingJob) -> Sequence[str]:
        why = worded.get(id(job.reason)) or worded.setdefault(id(job.reason), str(job.reason))
        return *job.owner[1:], f"{job.pods:,}", _amounts(job.asks), _age(job.since, status.now), why

    listings, columns = [], (*_OWNER, "Pods", "Asks for", "Waited", "Why")
    for code, alike in sorted(by_code.items(), key=lambda group: (-len(group[1]), group[0])):
        alike.sort(key=lambda job: (job.since, job.owner.title))
        summary = f"{counted(len(alike), 'job')}, {counted(sum(job.pods for job in alike), 'pod')}"
        listings.append(Listing(code, summary, "wary", columns, map(row, alike), len(alike)))
    return listings


def running_listings(status: ClusterStatus) -> list[Listing]:
    """The jobs that hold the most of the first resource come first, which is the most GPUs if there are any."""

    def row(job: RunningJob) -> Sequence[str]:
        ran = _age(job.since, status.now) + (f" of {roughly(job.runtime)}" if job.runtime else "")
        return *job.owner[1:], f"{len(job.nodes):,}", _amounts(job.holds), ran, spread_over(job.nodes)

    jobs = sorted(status.jobs.running, key=lambda job: (-job.holds[status.resources[0]], job.owner.title))
    summary = f"{counted(len(jobs), 'job')}, {counted(sum(len(job.nodes) for job in jobs), 'pod')}"
    columns = (*_OWNER, "Pods", "Holds", "Has run", "Nodes")
    return [Listing("Largest first", summary, "plain", columns, map(row, jobs), len(jobs))] if jobs else []


def eviction_listings(status: ClusterStatus) -> list[Listing]:
    def row(job: EvictedJob) -> Sequence[str]:
        moment = job.eviction.time
        when = f"{roughly(status.now - moment)} ago, at {datetime.fromtimestamp(moment, UTC):%H:%M:%S} UTC"
        return *job.owner[1:], when, job.state, job.eviction.message

    jobs = sorted(status.jobs.evicted, key=lambda job: (-job.eviction.time, job.owner.title))
    title, columns = f"In the last {RECENT // 3600} hours", (*_OWNER, "When", "Now", "Why")
    return [Listing(title, counted(len(jobs), "job"), "bad", columns, map(row, jobs), len(jobs))] if jobs else []


def user_listings(status: ClusterStatus) -> list[Listing]:
    main = status.resources[0]
    users = sorted(status.users.items(), key=lambda user: (-user[1].holds[main], -user[1].asks[main], user[0]))
    rows = (
        (
            name,
            abridged(sorted(each.queues - {""})),
            f"{each.running_jobs:,}",
            _sum(each.holds),
            f"{each.waiting_jobs:,}",
            _sum(each.asks),
        )
        for name, each in users
    )
    columns, count = ("User", "Queues", "Jobs running", "Holds", "Jobs waiting", "Asks for"), len(users)
    return [Listing("Largest first", counted(count, "user"), "plain", columns, rows, count, "user")] if users else []


def _age(since: float, now: float) -> str:
    return roughly(now - since) if since < inf else "new"


def _sum(amounts: Mapping[str, int]) -> str:
    return _amounts(Resources(amounts)) or "nothing"


@lru_cache(maxsize=1024)
def _amounts(amounts: Resources) -> str:
    return str(without_groups(amounts)).replace(MODEL_PREFIX, "")
