"""CSV, as people and spreadsheets save it, and the kinds of value in its cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from io import StringIO
from itertools import islice
from typing import NamedTuple, TypeVar

from lahar import limits
from lahar.manifests import InputError
from lahar.objects.duration import Duration
from lahar.simulation.traces.rows import MOST_SECONDS

T = TypeVar("T")

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d", re.ASCII)
YEARS = range(1971, 2200)
_TITLE_ROWS = 20
_HEAD = 20_000
"""Characters in which the header is looked for."""


class Line(NamedTuple):
    file: str
    number: int
    cells: dict[str, str]

    def read(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """Without a default, the cell must be filled."""
        if not (text := self.cells.get(column)):
            if default is None:
                raise self.error(column, "is empty")
            return default
        try:
            return parse(text)
        except ValueError as error:
            if re.match(r"[\d.]+,\d", text):
                cause = "its comma could mark decimals or thousands; write 1500 or 1.5"
                raise self.error(column, f"{text!r:.40}: {cause}") from error
            raise self.error(column, f"{text!r:.40}: {error}") from error

    def error(self, column: str, cause: str) -> InputError:
        return InputError(f"{self.file}:{self.number}: column {column}: {cause}")


class Table:
    """Columns are known by their names, in any case and order."""

    def __init__(self, file: str, text: str, known: str) -> None:
        """The header is the row with the `known` column. Any above it are a title."""
        self.file = file
        # Spreadsheets in much of Europe write semicolons.
        beside = re.search(rf'(?i){known}[ "]*([,;\t])|([,;\t])[ "]*{known}', text[:_HEAD])
        delimiter = (beside[1] or beside[2]) if beside else ","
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
            yield Line(self.file, self._reader.line_num, dict(zip(self.columns, cells, strict=False)))

    def _filled_rows(self) -> Iterator[list[str]]:
        try:
            for cells in self._reader:
                if cells and any(stripped := [cell.strip() for cell in cells]):
                    yield stripped
        except csv.Error as error:
            raise InputError(f"{self.file}:{self._reader.line_num}: bad CSV: {error}") from error


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (_NUMBER.fullmatch(text) and least <= (number := float(text)) <= most and number.is_integer()):
            raise ValueError(f"a whole number from {least:,} to the limit of {most:,} is needed")
        return int(number)

    return parse


def seconds(text: str) -> float:
    try:
        number = float(text) if _NUMBER.fullmatch(text) else Duration.parse(text)
    except ValueError:
        raise ValueError("seconds are needed, or a duration such as 10m or 1h30m") from None
    if not 0 <= number <= MOST_SECONDS:
        raise ValueError(f"a time from 0 to the limit of {limits.TRACE_YEARS} years is needed")
    return round(float(number), 3)


def is_date(text: str) -> bool:
    return _DATE.match(text) is not None


def moment(text: str) -> float:
    """Without a zone it is in UTC."""
    try:
        date = datetime.fromisoformat(text.replace("/", "-")) if is_date(text) else None
    except ValueError:
        date = None
    if date is None:
        raise ValueError("a date and time such as 2026-01-31 14:00:00 is needed, with the year first")
    if date.year not in YEARS:
        raise ValueError(f"a year from {YEARS[0]} to {YEARS[-1]} is needed")
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
