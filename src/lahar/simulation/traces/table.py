"""Reads a table of text as people, spreadsheets and Slurm save it. The readers of CSV and of sacct both use it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from io import StringIO
from itertools import islice
from typing import NamedTuple, TypeVar

from lahar.configurable.spelling import nearest
from lahar.manifests import InputError
from lahar.simulation.traces.rows import plain_number

T = TypeVar("T")

TITLE_ROWS = 20
HEAD = 20_000
"""The number of characters at the start of a file that are searched for the header."""
_DECIMAL_POINT = re.compile(r'(?:^|[;"]) *(?:\d+\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d{3}) *(?:[;"\r]|$)', re.MULTILINE)
"""Matches a cell with a point that can only be a decimal point, and not a mark between thousands."""
_MARKDOWN = re.compile(r"```|[-:]{3,}")
"""Matches the fence around a table that was copied from a web page, and the line under its header."""


class NoHeaderError(InputError):
    """No row near the start of the file has the column by which the header is known."""


class Line(NamedTuple):
    """One row of a table, with its cells by the names of their columns."""

    file: str
    number: int
    cells: dict[str, str]
    point_may_group: bool
    mapped: Mapping[str, str]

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
        return InputError(f"{self.file}:{self.number}: column {self.mapped.get(column, column)}: {cause}")


class Table:
    """The rows of a file. Columns are found by their names, in any case and order."""

    def __init__(self, file: str, text: str, known: Sequence[str], mapped: Mapping[str, str]) -> None:
        """Finds the header, which is the first row with one of the `known` columns. Rows above it are a title.

        `mapped` is what `--column` says: for some of Lahar's columns, the file's column that holds their values.
        """
        self.file, self.mapped = file, {ours: self.column_name(theirs) for ours, theirs in mapped.items()}
        known = [self.mapped.get(name, name) for name in known]
        # Spreadsheets in much of Europe write semicolons, and Slurm writes bars.
        name = "|".join("[ _-]?".join(map(re.escape, each.replace("_", ""))) for each in known)
        beside = re.search(rf'(?i)(?:{name})[ "]*([,;\t|])|([,;\t|])[ "]*(?:{name})', text[:HEAD])
        self.delimiter = (beside[1] or beside[2]) if beside else ","
        self._point_may_group = self.delimiter == ";" and not _DECIMAL_POINT.search(text)
        self._reader = csv.reader(
            StringIO(text, newline=None),
            delimiter=self.delimiter,
            quotechar='"' if self._has_quoting(beside[0] if beside else "") else None,
            skipinitialspace=True,
            strict=True,
        )
        self._rows = self._filled_rows()
        headers = (list(map(self.column_name, row)) for row in islice(self._rows, TITLE_ROWS))
        self.columns = next((names for names in headers if any(each in names for each in known)), [])
        if not self.columns:
            raise NoHeaderError(f"{file}:1: the first row must name the columns, and there is none called {known[0]}")
        self.header = self._reader.line_num
        if twice := [name for name, times in Counter(self.columns).items() if name and times > 1]:
            raise InputError(f"{file}:{self.header}: column {twice[0]!r:.40} is there twice")
        for ours, theirs in self.mapped.items():
            if theirs not in self.columns:
                raise InputError(
                    f"{file}:{self.header}: --column {ours}: there is no column {theirs!r:.40};"
                    f" the nearest is {nearest(theirs, self.columns)}"
                )

    @staticmethod
    def column_name(written: str) -> str:
        return written.strip().lower().replace(" ", "_")

    def has(self, column: str) -> bool:
        return column in self.columns or column in self.mapped

    def __iter__(self) -> Iterator[Line]:
        for cells in self._rows:
            # Files that were joined end to end repeat their header.
            if self.column_name(cells[0]) == self.columns[0] and list(map(self.column_name, cells)) == self.columns:
                continue
            by_column = self._by_column(cells)
            if self.mapped:
                by_column |= {ours: by_column[theirs] for ours, theirs in self.mapped.items()}
            yield Line(self.file, self._reader.line_num, by_column, self._point_may_group, self.mapped)

    def _has_quoting(self, _part_of_header: str) -> bool:
        """Says whether a quotation mark begins a quoted cell, or is a character like any other."""
        return True

    def _by_column(self, cells: list[str]) -> dict[str, str]:
        width = len(self.columns)
        if (len(cells) < width and any(self.columns[len(cells) :])) or any(cells[width:]):
            raise self._error(f"has {len(cells)} cells for {width} columns")
        return dict(zip(self.columns, cells, strict=False))

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.file}:{self._reader.line_num}: {cause}")

    def _filled_rows(self) -> Iterator[list[str]]:
        try:
            for cells in self._reader:
                stripped = [cell.strip() for cell in cells]
                if (content := "".join(stripped)) and not _MARKDOWN.fullmatch(content):
                    yield stripped
        except csv.Error as error:
            raise self._error(f"bad CSV: {error}") from error
