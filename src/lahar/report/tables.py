"""Helpers for tables on a terminal, which may be too narrow for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Table

_GAP = 2
_NARROWEST_PROSE = 20


def new_table() -> Table:
    return Table(box=None, header_style="dim", pad_edge=False)


def indented(content: RenderableType, spaces: int) -> Padding:
    return Padding(content, (0, 0, 0, spaces), expand=False)


@dataclass
class IfItFits:
    """Renders as `table` if the terminal is wide enough, and otherwise as `narrow`.

    It is too narrow if a name would be broken, or a sentence would be left with about one word to a line.
    """

    table: Table
    narrow: Iterable[RenderableType]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        least, columns = 0, self.table.columns
        for column in columns:
            sizes = [console.measure(cell) for cell in (column.header, *column.cells)]
            word, whole = map(max, zip(*sizes, strict=True))
            column.no_wrap = column.no_wrap or whole <= max(word, _NARROWEST_PROSE)
            least += _GAP + (whole if column.no_wrap else max(word, _NARROWEST_PROSE))
        if least - _GAP <= options.max_width:
            yield self.table
        else:
            yield from self.narrow

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, self.table)
