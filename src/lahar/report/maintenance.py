"""Says when nodes will be empty, and which jobs will still be on them when their maintenance begins."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from lahar.cluster import Cluster, Job, Pod
from lahar.objects.maintenance import Window, format_time
from lahar.report.tables import IfItFits, new_table
from lahar.report.text import abridged, as_json, printable, roughly
from lahar.scheduler.pending.maintenance import serves_node
from lahar.scheduler.reservations.timeline import Timeline

_COLUMNS = ("NODE", "MAINTENANCE", "PODS", "EMPTY", "IN THE WAY")
_FARTHEST = 100 * 365 * 86_400
"""An end that is further off than this counts as unknown. A job can state any run time."""


class NodeOutlook(NamedTuple):
    """One node, with the pods that a drain would have to take."""

    name: str
    window: Window | None
    pods: int
    empty_at: float
    """The last of those pods is expected to have left by this time, which is infinite if some end is unknown."""
    is_estimate: bool
    in_the_way: list[str]
    """These jobs, and pods that have no job, are not expected to end before the window."""

    @classmethod
    def of(cls, cluster: Cluster, windows: Mapping[str, Window | None], now: float) -> list["NodeOutlook"]:
        """Returns the outlook of each of these nodes. A scheduler must have surveyed the cluster."""
        timeline = Timeline(cluster, max_overrun=inf)
        timeline.begin(now)
        for job in cluster.jobs.values():
            timeline.note(job)
        departures = timeline.departures(but=Job("", "", ""))
        ends = dict(zip(timeline.pods(departures.rows), departures.ends.tolist(), strict=True))

        outlooks = []
        for name, window in windows.items():
            pods = [pod for pod in cluster.nodes.named(name).pods if not serves_node(pod)]
            expected = {pod: pod.deletion_deadline or ends.get(pod, inf) for pod in pods}
            # Nobody knows when a pod that has outlived its time will leave. Its owner may have stated any.
            expected = {pod: end if end >= now else inf for pod, end in expected.items()}
            last = max(expected.values(), default=now)
            begins = max(window.start, now) if window and window.end > now and not window.problem else inf
            late = {_owner(pod) for pod, end in expected.items() if end > begins or begins == now}
            empty_at = last if last < now + _FARTHEST else inf
            outlooks.append(cls(name, window, len(pods), empty_at, timeline.is_estimate(last), sorted(late)))
        return outlooks

    def cells(self, now: float) -> tuple[str, ...]:
        window = self.window
        when = "none" if window is None else window.problem or f"{window}{' (over)' if window.end <= now else ''}"
        if not self.pods or self.empty_at == inf:
            empty = "unknown" if self.pods else "now"
        else:
            empty = f"in {'about ' if self.is_estimate else ''}{roughly(self.empty_at - now)}"
        return (self.name, when, f"{self.pods:,}", empty, abridged(self.in_the_way))


def _owner(pod: Pod) -> str:
    return pod.job.full_title if pod.job and pod.job.name else f"pod {pod.key}"


def outlooks_as_table(outlooks: Sequence[NodeOutlook], now: float) -> Iterator[RenderableType]:
    if not outlooks:
        yield Text("No node has a maintenance window.")
        return
    table, rows = new_table(), [list(map(printable, each.cells(now))) for each in outlooks]
    for title in _COLUMNS:
        table.add_column(title, justify="right" if title == "PODS" else "left", overflow="fold")
    for cells in rows:
        table.add_row(*map(Text, cells))
    lines = (
        Text(f"{name}: {when}; pods: {pods}; empty: {empty}{f'; in the way: {late}' if late else ''}")
        for name, when, pods, empty, late in rows
    )
    yield IfItFits(table, lines)


def outlooks_as_json(outlooks: Sequence[NodeOutlook]) -> bytes:
    return as_json({"nodes": list(map(_document, outlooks))})


def _document(outlook: NodeOutlook) -> dict[str, object]:
    window = outlook.window
    return {
        "name": outlook.name,
        "start": format_time(window.start) if window and not window.problem else None,
        "end": format_time(window.end) if window and not window.problem else None,
        "problem": (window and window.problem) or None,
        "pods": outlook.pods,
        "emptyAt": format_time(outlook.empty_at) if outlook.empty_at < inf else None,
        "isPredicted": outlook.is_estimate,
        "inTheWay": outlook.in_the_way,
    }
