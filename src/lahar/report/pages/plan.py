"""The page of a plan, which shows the cluster before the cycle and once its decisions have been carried out."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from lahar.cluster import Cluster, Horizon, State
from lahar.cluster.events import ObjectDeleted
from lahar.cluster.reason import counted
from lahar.objects import Pod
from lahar.report.cluster_status import ClusterStatus
from lahar.report.pages.cluster import Heading, Section, cluster_page
from lahar.report.plan import Plan
from lahar.report.preview import Preview, comparison
from lahar.report.text import Listing, spread_over
from lahar.scheduler import Scheduler


def plan_page(
    previews: Sequence[Preview], untouched: Cluster, new_scheduler: Callable[[], Scheduler], now: float
) -> Iterator[str]:
    """With two configurations it shows what differs, and then the second in full.

    `untouched` is the cluster as it was read, and `new_scheduler` makes one for the last configuration. The last
    preview's cluster is of no further use afterwards.
    """
    preview, surveyor = previews[-1], new_scheduler()
    deque(surveyor.survey(untouched, now), maxlen=0)
    before, after = ClusterStatus.of(untouched, surveyor, now), _after(preview, now)
    if after.jobs.waiting and (preview.plan.starts or preview.plan.evictions):
        _renew_reasons(after, preview.cluster, new_scheduler())

    decisions = [
        Section("Differences", list(comparison(*previews)) if len(previews) > 1 else []),
        Section("Drain", list(preview.drain.listings()) if preview.drain else []),
        Section("Decisions", [*preview.plan.listings(), *_promises(preview.plan)]),
    ]
    under = f" under {preview.name}" if preview.name else ""
    note = f"The cluster before → after one cycle{under}, once its victims have left. Nothing was changed."
    heading = Heading("Plan", f"{note} {preview.omissions}".rstrip())
    return cluster_page(heading, after, before, decisions, preview.drain.nodes if preview.drain else ())


def _after(preview: Preview, now: float) -> ClusterStatus:
    """A cycle takes its nominated pods off their nodes as it ends, so they are put back while the cluster is read."""
    cluster = preview.cluster
    with cluster.transaction() as transaction:
        for pod, node in preview.scheduler.nominations():
            transaction.move(cluster.pods[pod.key], State.PROMISED, cluster.nodes.get(node))
        return ClusterStatus.of(cluster, preview.scheduler, now, Horizon.LATER)


def _renew_reasons(status: ClusterStatus, cluster: Cluster, scheduler: Scheduler) -> None:
    """Gives each reason the numbers of a cycle after the victims have left. Those of the job's turn are older."""
    for key in [key for key, pod in cluster.pods.items() if pod.state is State.RELEASING]:
        cluster.apply(ObjectDeleted(Pod, key))
    renewed = {job.key: reason for job, reason in Plan.of(scheduler.cycle(cluster, status.now)).waiting}
    for place, job in enumerate(status.jobs.waiting):
        if (reason := renewed.get(job.owner.key)) and reason.code == job.reason.code:
            status.jobs.waiting[place] = job._replace(reason=reason)


def _promises(plan: Plan) -> Iterator[Listing]:
    if jobs := [job for job in plan.jobs.values() if job.nominations]:
        rows = (
            (
                plan.title_of(job.key),
                job.queue or "",
                f"{len(job.nominations):,}",
                spread_over(each.node for each in job.nominations),
            )
            for job in jobs
        )
        summary = f"{counted(len(jobs), 'job')}, {counted(sum(len(job.nominations) for job in jobs), 'pod')}"
        yield Listing("Starts once room is free", summary, "wary", ("Job", "Queue", "Pods", "Nodes"), rows, len(jobs))
