"""Tells a job's owner which nodes maintenance closes to the job, and what run time would let it in."""

from lahar.cluster import Job
from lahar.cluster.reason import counted
from lahar.objects.volcano import RUNTIME_ANNOTATION
from lahar.report.text import abridged, roughly
from lahar.scheduler.inspection import Inspection


def maintenance_note(job: Job, inspection: Inspection, now: float) -> str | None:
    """Returns None unless maintenance keeps the job off some node that would suit it."""
    if not (inspection.cluster.nodes.windows and inspection.can_be_tried(job)):
        return None
    runtime, closed = inspection.closed_by_maintenance(job)
    suited = inspection.nodes_suited_to(need) if closed and (need := inspection.need_of(job)) else None
    windows = {
        node.name: each for node, each in closed.items() if not each.problem and (suited is None or suited[node.index])
    }
    if not windows:
        return None
    nodes = f"maintenance keeps it off {counted(len(windows), 'node')} ({abridged(sorted(windows))})"
    if (latest := max(each.start for each in windows.values())) <= now:
        return f"{nodes}, of which the first is back in {roughly(min(each.end for each in windows.values()) - now)}"
    counts = "it states" if job.runtime else f"it states no {RUNTIME_ANNOTATION}, and counts as running for"
    return f"{nodes}: {counts} {roughly(runtime)}, and a job must end within {roughly(latest - now)} to start there"
