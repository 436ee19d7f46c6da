"""Shows who used how much on a terminal, with each queue's users below it."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from lahar.report.tables import new_table
from lahar.report.text import printable, roughly
from lahar.report.usage import UsageReport


def usage_as_table(report: UsageReport) -> Iterator[RenderableType]:
    period = f"from {report.first_day} to {report.last_day}, in UTC"
    if not report.rows:
        yield Text(f"No usage {period}.")
        return
    table, models = new_table(), report.models
    for title in ("QUEUE", "USER"):
        table.add_column(title, overflow="fold")
    for title in ("GPU-HOURS", *models, "CPU-HOURS", "DECAYED", "SHARE"):
        table.add_column(Text(printable(title)), justify="right", overflow="fold")
    has_queue_rows = report.rows[0].user is None
    for row in report.rows:
        by_model = row.gpu_hours_by_model
        hours = [
            f"{each:,.1f}" for each in (row.gpu_hours, *(by_model.get(model, 0) for model in models), row.cpu_hours)
        ]
        queue = row.queue
        if has_queue_rows:
            queue = "  " * row.depth + queue if row.user is None else ""
        names = (Text(printable(queue), "bold"), Text(printable(row.user or "")))
        table.add_row(*names, *hours, f"{row.decayed:.1%}", f"{row.share:.1%}")
    recorded = f" They have been recorded since {report.recorded_since}." if report.recorded_since else ""
    decayed = f"the part of all recent use of {report.resource}, with a half-life of {roughly(report.half_life)}"
    yield from (table, Text(), Text(f"Hours are {period}.{recorded} DECAYED is {decayed}.", "dim"))
