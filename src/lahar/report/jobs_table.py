"""Shows jobs on a terminal, one to a line as `squeue` does, so that `grep`, `sort` and `awk` work on them."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from lahar.report.jobs import JobRow, JobState
from lahar.report.text import printable, roughly
from lahar.scheduler.model.reasons import WaitingForRoom, cause_in

_NONE = "-"
_NUMBERS = ("PODS", "GPUS", "TIME")
_WIDEST_PADDING = 60
"""A longer cell pushes the rest of its own line aside, so that one odd name does not stretch the whole table."""
_SHORTEST_REASON = 24


def jobs_as_table(rows: Sequence[JobRow], now: float, width: int, *, with_namespaces: bool) -> Iterator[str]:
    """Yields the lines. Only the reason is cut to fit the width, and it shows no more than its cause."""
    columns = {
        "NAMESPACE": [row.title.partition("/")[0] for row in rows],
        "JOB": [row.title.partition("/")[2] for row in rows],
        "STATE": [str(row.state) for row in rows],
        "QUEUE": [row.queue or _NONE for row in rows],
        "USER": [row.user for row in rows],
        "PODS": [_pods(row) for row in rows],
        "GPUS": [str(row.gpus) for row in rows],
        "TIME": [_time(row) for row in rows],
        "START": [_start(row, now) for row in rows],
        "EVICTED": [_evicted(row, now) for row in rows],
    }
    if not with_namespaces:
        del columns["NAMESPACE"]
    padded = [_padded(title, cells) for title, cells in columns.items()]
    for *cells, reason in zip(*padded, ["REASON", *map(_reason, rows)], strict=True):
        line = "  ".join(cells) + "  "
        room = max(width - len(line), _SHORTEST_REASON)
        yield line + (reason if len(reason) <= room else f"{reason[: room - 3]}...")


def _padded(title: str, cells: Sequence[str]) -> list[str]:
    shown = [title, *map(printable, cells)]
    width = max(len(cell) for cell in shown if len(cell) <= _WIDEST_PADDING)
    return [cell.rjust(width) if title in _NUMBERS else cell.ljust(width) for cell in shown]


def _pods(row: JobRow) -> str:
    wanted = row.pods.running + row.pods.waiting
    return f"{row.pods.running}/{max(wanted, row.min_member) if row.state is JobState.WAITING else wanted}"


def _time(row: JobRow) -> str:
    seconds = row.waited_seconds if row.ran_seconds is None else row.ran_seconds
    return _NONE if seconds is None else roughly(seconds)


def _start(row: JobRow, now: float) -> str:
    if row.expected_start is None:
        return "due" if row.reason == WaitingForRoom.code else _NONE
    left = row.expected_start.timestamp() - now
    return "due" if left <= 0 else f"{'~' if row.is_predicted else '+'}{roughly(left)}"


def _evicted(row: JobRow, now: float) -> str:
    return f"{_since(last.time, now)}({last.action})" if (last := row.last_eviction) else _NONE


def _since(moment: datetime, now: float) -> str:
    return roughly(now - moment.timestamp())


def _reason(row: JobRow) -> str:
    if row.reason is None:
        return _NONE
    return printable(f"{row.reason}: {cause_in(row.message or '')}")
