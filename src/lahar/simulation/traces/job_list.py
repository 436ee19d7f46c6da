"""Reads jobs from CSV as people and spreadsheets save it, in Lahar's own columns or in those of the Philly trace."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from unicodedata import normalize

from lahar.cluster.reason import counted
from lahar.configurable.spelling import nearest
from lahar.manifests import InputError
from lahar.objects.quantity import CPU, MEMORY, parse_amount
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU
from lahar.simulation.traces.gpus import card_request
from lahar.simulation.traces.rows import (
    NO_LIMIT,
    PodSet,
    Row,
    gpu_amount,
    is_date,
    moment,
    name_of,
    pod_count,
    priority_of,
    rack_need,
    seconds,
)
from lahar.simulation.traces.table import Line, NoHeaderError, Table

COLUMNS = (
    "name",
    "arrival",
    "duration",
    "estimate",
    "queue",
    "user",
    "priority",
    "pods",
    "minimum",
    "cpu",
    "memory",
    "gpus",
    "gpu_model",
    "rack",
    "checkpoint",
)
_PHILLY = ("timestamp", "duration", "num_gpus", "cluster")
_OTHER_DATE = re.compile(r"\d\d?([/.-])\d\d?\1(\d\d|\d{4})\b|\d\d?[ -](?!day)[A-Za-z]{3}|[A-Za-z]{3,9} \d")
_DAY_NUMBERS = range(40_000, 50_000)
"""The numbers that a spreadsheet saves for dates from 2009 to 2036, once the cell has lost its format."""
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x20\u200b\ufeff]")
"""Matches what does not show in a name: a terminal's colour codes, control characters and spaces."""
_TOTALS = ("total", "totals", "grand total")
_IF_NAMED_OTHERWISE = "; if it has another name, give that with --column {}=NAME"


def read_job_list(
    file: str, text: str, warn: Callable[[str], None], node_gpus: int, mapped: Mapping[str, str]
) -> Iterator[tuple[int, Row]]:
    """Yields each job with its line number. `node_gpus` is needed to split the Philly trace's jobs into pods."""
    if unknown := sorted(mapped.keys() - set(COLUMNS)):
        raise InputError(f"--column: a trace has no {unknown[0]!r:.40}; the nearest is {nearest(unknown[0], COLUMNS)}")
    try:
        table = Table(file, text, ["duration"], mapped)
    except NoHeaderError as error:
        raise InputError(f"{error}{_IF_NAMED_OTHERWISE.format('duration')}") from None
    is_philly = table.has("num_gpus") and not table.has("arrival") and not mapped
    for column in _PHILLY if is_philly else ("arrival",):
        if not table.has(column):
            found = f"the columns are {', '.join(table.columns):.200}{_IF_NAMED_OTHERWISE.format('arrival')}"
            raise InputError(f"{file}:{table.header}: there is no column {column}; {found}")
    if is_philly:
        rows = ((line, _philly_row(line, place, node_gpus)) for place, line in enumerate(table, 1))
        return _spelt_one_way(rows, {"queue": "cluster"})
    for column in table.columns:
        if column and column not in (*COLUMNS, *table.mapped.values()):
            known = nearest(column, COLUMNS)
            warn(f"{file}:{table.header}: column {column!r:.40} has no effect; the nearest known one is {known}")
    return _spelt_one_way(_own_rows(table, warn), {"queue": "queue", "user": "user"})


def _spelt_one_way(rows: Iterable[tuple[Line, Row]], columns: dict[str, str]) -> Iterator[tuple[int, Row]]:
    """Refuses a name that is spelt in two ways, as `Vision` and `vision` would each get a share of its own.

    `columns` has the column of each field of a row that is to be checked.
    """
    first: dict[tuple[str, str], tuple[str, int]] = {}
    for line, row in rows:
        for field, column in columns.items():
            name = getattr(row, field)
            plain = _UNSEEN.sub("", normalize("NFKC", name)).casefold().strip(".")
            spelling, number = first.setdefault((field, plain), (name, line.number))
            if spelling != name:
                raise line.error(column, f"{name!r:.40} is spelt {spelling!a:.40} on line {number}; write it one way")
        yield line.number, row


def _own_rows(table: Table, warn: Callable[[str], None]) -> Iterator[tuple[Line, Row]]:
    """Reads rows in Lahar's own columns. The first row decides whether arrivals are dates."""
    has_dates, place, like_day_numbers = False, 0, 0
    for place, line in enumerate(_without_total(table, warn), 1):
        if place == 1:
            has_dates = is_date(line.cells["arrival"]) or bool(_OTHER_DATE.match(line.cells["arrival"]))
        pods = line.figure("pods", pod_count, 1)
        if (minimum := line.figure("minimum", pod_count, pods)) > pods:
            raise line.error("minimum", f"{minimum} is more than the job's {counted(pods, 'pod')}")
        request = _request(
            line.figure("cpu", partial(_amount, CPU), 0),
            line.figure("memory", _memory, 0),
            line.figure("gpus", gpu_amount, 0.0),
        )
        row = Row(
            name=line.read("name", name_of, _numbered(place)),
            arrival=line.read("arrival", moment) if has_dates else line.figure("arrival", seconds),
            duration=line.figure("duration", seconds),
            pods=(PodSet(request, pods, line.read("gpu_model", _models, ())),),
            estimate=line.figure("estimate", _estimate, 0.0) or None,
            minimum=minimum,
            queue=line.read("queue", name_of, ""),
            priority=line.figure("priority", priority_of, 0),
            is_dated=has_dates,
            user=line.read("user", name_of, ""),
            rack=line.read("rack", rack_need, ""),
            checkpoint=line.figure("checkpoint", seconds, 0.0),
        )
        if (
            int(row.arrival) in _DAY_NUMBERS
            and line.cells["arrival"][-1].isdigit()
            and ":" not in line.cells["arrival"]
        ):
            like_day_numbers += 1
        yield line, row
    if like_day_numbers == place > 1:
        raise InputError(
            f"{table.file}:{table.header}: column arrival could hold seconds or a spreadsheet's numbers of days;"
            " format days as dates, or give one of the seconds its unit, as in 46000s"
        )


def _without_total(table: Table, warn: Callable[[str], None]) -> Iterator[Line]:
    """Skips a last row named `Total`. It holds a spreadsheet's sums, and would pass for one enormous job."""
    total = None
    for line in table:
        if total:
            yield total
        total = line if line.cells.get("name", "").lower() in _TOTALS else None
        if not total:
            yield line
    if total:
        warn(f"{table.file}:{total.number}: skipped as a row of sums; if it is a job, give it another name")


def _philly_row(line: Line, place: int, node_gpus: int) -> Row:
    """Reads a job of the Philly trace, which records no pods. By convention it takes whole nodes and a remainder."""
    whole, rest = divmod(line.figure("num_gpus", pod_count), node_gpus)
    sets = [PodSet(_request(0, 0, node_gpus), whole), PodSet(_request(0, 0, rest), int(rest > 0))]
    arrival, duration = line.read("timestamp", moment), line.figure("duration", seconds)
    queue = line.read("cluster", name_of)
    pods = tuple(each for each in sets if each.replicas)
    return Row(_numbered(place), arrival, duration, pods, queue=queue, is_dated=True)


def _numbered(place: int) -> str:
    """Returns a name that sorts in the order of the rows, because jobs that arrive together go by name."""
    return f"job-{place:07}"


@lru_cache(maxsize=4096)
def _request(cpu: int, memory: int, gpus: float) -> Resources:
    asked = card_request(1, round(gpus * 100)) if 0 < gpus < 1 else {GPU: int(gpus)}
    return Resources({CPU: cpu, MEMORY: memory} | asked).beyond({})


def _estimate(text: str) -> float:
    return 0 if text.lower() in NO_LIMIT else seconds(text)


@lru_cache(maxsize=4096)
def _models(text: str) -> tuple[str, ...]:
    """Reads the models that will do. No label's value has a bar, a comma or a semicolon, so each can separate them."""
    return tuple(sorted({name_of(each.strip()) for each in re.split(r"[|,;]", text)} - {""}))


def _amount(resource: str, text: str) -> int:
    try:
        return parse_amount(resource, text)
    except ValueError:
        example = "500m or 2" if resource == CPU else "512Mi or 16Gi"
        raise ValueError(f"a quantity such as {example} is needed") from None


def _memory(text: str) -> int:
    if 0 < (amount := _amount(MEMORY, text)) < 2**20:
        raise ValueError("this is less than 1Mi; write its unit, as in 512Mi or 16Gi")
    return amount
