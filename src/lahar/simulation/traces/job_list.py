"""Reads jobs from CSV as people and spreadsheets save it, in Lahar's own columns or in those of the Philly trace."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from io import StringIO
from itertools import islice
from typing import NamedTuple, TypeVar
from unicodedata import normalize

from lahar import limits
from lahar.cluster.reason import counted
from lahar.configurable.spelling import nearest
from lahar.manifests import InputError
from lahar.objects.quantity import CPU, MEMORY, parse_amount
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU
from lahar.simulation.traces.gpus import card_request
from lahar.simulation.traces.rows import Row, gpu_amount, is_date, moment, plain_number, seconds, whole_number

T = TypeVar("T")

_TITLE_ROWS = 20
_HEAD = 20_000
"""The number of characters at the start of a file that are searched for the header's delimiter."""
_DECIMAL_POINT = re.compile(r'(?:^|[;"]) *(?:\d+\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d{3}) *(?:[;"\r]|$)', re.MULTILINE)
"""Matches a cell with a point that can only be a decimal point, and not a mark between thousands."""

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
)
_PHILLY = ("timestamp", "duration", "num_gpus", "cluster")
_OTHER_DATE = re.compile(r"\d\d?([/.-])\d\d?\1(\d\d|\d{4})\b|\d\d?[ -][A-Za-z]{3}|[A-Za-z]{3,9} \d")
_DAY_NUMBERS = range(40_000, 50_000)
"""The numbers that a spreadsheet saves for dates from 2009 to 2036, once the cell has lost its format."""
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x20\u200b\ufeff]")
"""Matches what does not show in a name: a terminal's colour codes, control characters and spaces."""
_TOTALS = ("total", "totals", "grand total")

_pods = whole_number(1, limits.TRACE_JOB_PODS)
_priority = whole_number(-(10**9), 10**9)


class Line(NamedTuple):
    """One row of a CSV file, with its cells by the names of their columns."""

    file: str
    number: int
    cells: dict[str, str]
    point_may_group: bool

    def read(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """Parses a cell. An empty one gives `default`, or is an error if there is no default."""
        if not (text := self.cells.get(column)):
            if default is None:
                raise self.error(column, "is empty")
            return default
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(column, f"{text!r:.40}: {error}") from error

    def figure(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """Parses a cell that holds a number, with or without a unit, in any country's notation."""
        if (text := self.cells.get(column)) is None or text.isalnum():
            return self.read(column, parse, default)
        return self.read(column, lambda text: parse(plain_number(text, point_may_group=self.point_may_group)), default)

    def error(self, column: str, cause: str) -> InputError:
        return InputError(f"{self.file}:{self.number}: column {column}: {cause}")


class Table:
    """The rows of a CSV file. Columns are found by their names, in any case and order."""

    def __init__(self, file: str, text: str, known: str) -> None:
        """Finds the header, which is the first row with the `known` column. Rows above it are taken for a title."""
        self.file = file
        # Spreadsheets in much of Europe write semicolons.
        beside = re.search(rf'(?i){known}[ "]*([,;\t])|([,;\t])[ "]*{known}', text[:_HEAD])
        delimiter = (beside[1] or beside[2]) if beside else ","
        self._point_may_group = delimiter == ";" and not _DECIMAL_POINT.search(text)
        self._reader = csv.reader(StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
        self._rows = self._filled_rows()
        headers = ([name.lower().replace(" ", "_") for name in row] for row in islice(self._rows, _TITLE_ROWS))
        self.columns = next((names for names in headers if known in names), [])
        if not self.columns:
            raise InputError(f"{file}:1: the first row must name the columns, and there is none called {known}")
        self.header = self._reader.line_num
        if twice := [name for name, times in Counter(self.columns).items() if name and times > 1]:
            raise InputError(f"{file}:{self.header}: column {twice[0]!r:.40} is there twice")

    def __iter__(self) -> Iterator[Line]:
        width = len(self.columns)
        for cells in self._rows:
            if (len(cells) < width and any(self.columns[len(cells) :])) or any(cells[width:]):
                raise InputError(f"{self.file}:{self._reader.line_num}: has {len(cells)} cells for {width} columns")
            by_column = dict(zip(self.columns, cells, strict=False))
            yield Line(self.file, self._reader.line_num, by_column, self._point_may_group)

    def _filled_rows(self) -> Iterator[list[str]]:
        try:
            for cells in self._reader:
                # A table that was copied from a web page may still have Markdown's fence around it.
                if cells and any(stripped := [cell.strip() for cell in cells]) and stripped != ["```"]:
                    yield stripped
        except csv.Error as error:
            raise InputError(f"{self.file}:{self._reader.line_num}: bad CSV: {error}") from error


def read_job_list(file: str, text: str, warn: Callable[[str], None], node_gpus: int) -> Iterator[tuple[int, Row]]:
    """Yields each job with its line number. `node_gpus` is needed to split the Philly trace's jobs into pods."""
    table = Table(file, text, "duration")
    is_philly = "num_gpus" in table.columns and "arrival" not in table.columns
    required = _PHILLY if is_philly else ("arrival",)
    for column in required:
        if column not in table.columns:
            found = ", ".join(table.columns)
            raise InputError(f"{file}:{table.header}: there is no column {column}; the columns are {found:.200}")
    if is_philly:
        rows = ((line, _philly_row(line, place, node_gpus)) for place, line in enumerate(table, 1))
        return _spelt_one_way(rows, {"queue": "cluster"})
    for column in table.columns:
        if column and column not in COLUMNS:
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
        pods = line.figure("pods", _pods, 1)
        if (minimum := line.figure("minimum", _pods, pods)) > pods:
            raise line.error("minimum", f"{minimum} is more than the job's {counted(pods, 'pod')}")
        request = _request(
            line.figure("cpu", partial(_amount, CPU), 0),
            line.figure("memory", _memory, 0),
            line.figure("gpus", gpu_amount, 0.0),
        )
        row = Row(
            name=line.read("name", _name, _numbered(place)),
            arrival=line.read("arrival", moment) if has_dates else line.figure("arrival", seconds),
            duration=line.figure("duration", seconds),
            pods=((request, pods),),
            estimate=line.figure("estimate", seconds, 0.0) or None,
            minimum=minimum,
            queue=line.read("queue", _name, ""),
            priority=line.figure("priority", _priority, 0),
            is_dated=has_dates,
            models=line.read("gpu_model", _models, ()),
            user=line.read("user", _name, ""),
        )
        if int(row.arrival) in _DAY_NUMBERS and line.cells["arrival"][-1].isdigit():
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
    whole, rest = divmod(line.figure("num_gpus", _pods), node_gpus)
    pods = [(_request(0, 0, node_gpus), whole), (_request(0, 0, rest), int(rest > 0))]
    arrival, duration = line.read("timestamp", moment), line.figure("duration", seconds)
    queue = line.read("cluster", _name)
    return Row(_numbered(place), arrival, duration, tuple(each for each in pods if each[1]), queue=queue, is_dated=True)


def _numbered(place: int) -> str:
    """Returns a name that sorts in the order of the rows, because jobs that arrive together go by name."""
    return f"job-{place:07}"


@lru_cache(maxsize=4096)
def _request(cpu: int, memory: int, gpus: float) -> Resources:
    asked = card_request(1, round(gpus * 100)) if 0 < gpus < 1 else {GPU: int(gpus)}
    return Resources({CPU: cpu, MEMORY: memory} | asked).beyond({})


def _name(text: str) -> str:
    if len(text) > limits.NAME_CHARACTERS:
        raise ValueError(f"a name may have at most {limits.NAME_CHARACTERS} characters")
    return normalize("NFC", text)


@lru_cache(maxsize=4096)
def _models(text: str) -> tuple[str, ...]:
    """Reads the models that will do. No label's value has a bar, a comma or a semicolon, so each can separate them."""
    return tuple(sorted({_name(each.strip()) for each in re.split(r"[|,;]", text)} - {""}))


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
