"""Pod by pod, several small jobs look cheaper than the one large job that would make room for the whole claim.

So a plan with several losers is made again, starting from such a job.
"""

from collections.abc import Iterator

from lahar.cluster import Horizon, Job, Shape
from lahar.cluster.states import PLACED
from lahar.framework.views import Claim
from lahar.objects.quantity import PODS
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.preemption.bids import Candidate
from lahar.scheduler.preemption.cover import coverage
from lahar.scheduler.preemption.plan import Plan
from lahar.scheduler.preemption.pool import Pool


def large_jobs(plan: Plan, pool: Pool, shape: Shape) -> set[Job]:
    """The jobs that might do the work of several of a standing plan's victims."""
    losers, pods = plan.victims.by_job(), len(plan.assignments)
    if len(losers) < 2 or (pods < 2 and not plan.has_made_queue_room):
        return set()
    enough = {name: shape.request[name] * min(pods, 2) for name in plan.short & shape.request.keys()}
    stopped = [job for job in losers if not job.count(*PLACED)]
    large = {
        job
        for job in stopped
        if len(job.pods) > 1 or any(losers[job][0].shape.request[name] >= amount for name, amount in enough.items())
    }
    if len(stopped) > 1:
        large.update(job for name, amount in enough.items() for job in pool.jobs_holding(name, amount))
    return large


def candidates_of(jobs: set[Job], pool: Pool, placer: Placer, claim: Claim, shape: Shape) -> Iterator[Candidate]:
    """Those that may go whole: first the ones that hold the most of what is claimed, and of these the cheapest."""
    asked = claim.request.beyond({PODS: claim.request[PODS]}) or claim.request
    units = [pool.units.whole(job) for job in jobs]
    for unit in sorted(units, key=lambda unit: (-coverage(unit.job.allocated, asked), pool.cost(unit))):
        nodes = {pod.node for pod in unit.pods if pod.node and pod.node.facts}
        short = {name for node in nodes for name in placer.shortfall(shape, node, Horizon.LATER)} or claim.short
        if pool.judge(unit, claim._replace(short=short), shape):
            yield Candidate(pool.cost(unit), [unit], short)
