"""CSV, as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from io import StringIO
from itertools import islice
from typing import NamedTuple, TypeVar

from lahar.manifests import InputError
from lahar.simulation.traces.values import plain_number

T = TypeVar("T")

_TITLE_ROWS = 20
_HEAD = 20_000
"""Characters in which the header is looked for."""
_DECIMAL_POINT = re.compile(r'(?:^|[;"]) *(?:\d+\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d{3}) *(?:[;"\r]|$)', re.MULTILINE)
"""A cell whose point can mean nothing else."""


class Line(NamedTuple):
    file: str
    number: int
    cells: dict[str, str]
    point_may_group: bool

    def read(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """Without a default, the cell must be filled."""
        if not (text := self.cells.get(column)):
            if default is None:
                raise self.error(column, "is empty")
            return default
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(column, f"{text!r:.40}: {error}") from error

    def figure(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """A number, with or without a unit, in any country's notation."""
        if (text := self.cells.get(column)) is None or text.isalnum():
            return self.read(column, parse, default)
        return self.read(column, lambda text: parse(plain_number(text, point_may_group=self.point_may_group)), default)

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
