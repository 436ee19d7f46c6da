"""`lahar usage`, which says who has used how many GPU-hours and CPU-hours."""

from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

from lahar.cli.options import Sources, option
from lahar.cli.terminal import show, showing_progress, warn, write
from lahar.manifests import InputError


def usage(
    sources: Sources,
    since: Annotated[str, option("The first day or month, such as 2026-01-31 or 2026-01.", "DATE")] = "",
    until: Annotated[str, option("The last day or month. Else today.", "DATE")] = "",
    queues: Annotated[list[str], option("Only this queue and those below it. Repeatable.", "NAME", "--queue")] = [],
    users: Annotated[list[str], option("Only this user. Repeatable.", "NAME", "--user")] = [],
    output: Annotated[
        Literal["table", "json", "csv"],
        option("For people, for programs, or for a spreadsheet.", None, "--output", "-o"),
    ] = "table",
) -> None:
    """Show GPU-hours and CPU-hours by queue, user and model, and decayed usage beside each one's share.

    It reads the history that the scheduler stores in the cluster, or else the one in a snapshot. Without --since it
    shows the month so far. Days are in UTC. It changes nothing.

    Examples:
      lahar usage
      lahar usage --since 2026-01 --until 2026-03 -o csv

    Exit status: 0, or 2 for bad input, or a cluster or a history that cannot be read.
    """
    from lahar.cli.inputs import read_inputs
    from lahar.cluster.history import periods
    from lahar.objects.history import HistoryMap
    from lahar.report.usage import UsageReport, usage_as_csv, usage_as_json

    first, last = _period("--since", since), _period("--until", until)
    sources = sources._replace(live=sources.live or not sources.files)
    inputs = read_inputs(sources, with_archives=True)
    end = last[1] if last else (inputs.now // periods.DAY + 1) * periods.DAY
    start = first[0] if first else periods.start_of_month(min(end - 1, inputs.now))
    if start >= end:
        raise InputError("--since must not be after --until, or in the future")
    if not any(isinstance(each, HistoryMap) for each in inputs.objects):
        warn(["there is no stored history, so this is only what the pods that exist have used"])
    with showing_progress() as progress:
        cluster = inputs.cluster(progress=progress)
    cluster.history.is_recorded = True
    deque(inputs.scheduler().survey(cluster, inputs.now), maxlen=0)
    try:
        report = UsageReport.of(cluster, start, end).only(queues, users)
    except ValueError as error:
        raise InputError(str(error)) from error

    if output == "table":
        from lahar.report.usage_table import usage_as_table

        show(usage_as_table(report))
    else:
        write(usage_as_json(report) if output == "json" else usage_as_csv(report))


def _period(flag: str, text: str) -> tuple[float, float] | None:
    """Returns the start and the end of a day or a month."""
    from lahar.cluster.history import periods

    if not text:
        return None
    for form in ("%Y-%m-%d", "%Y-%m"):
        with suppress(ValueError, OverflowError):
            start = datetime.strptime(text.strip(), form).replace(tzinfo=UTC).timestamp()
            return start, start + periods.DAY if "d" in form else periods.end_of_month(start)
    raise InputError(f"{flag}: write a day such as 2026-01-31, or a month such as 2026-01, not {text!r:.40}")
