"""Standard error, signals and exit statuses. Results alone go to standard output."""

import signal
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lahar.report.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

BAD_INPUT = 2

_LONGEST_MESSAGE = 2000


def show(parts: Iterable["RenderableType"], footnote: str = "") -> None:
    from rich.console import Console

    # A pipe has no width, and a reason broken over lines cannot be found with grep.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)
    for part in parts:
        console.print(part)
    if footnote:
        console.print(footnote, style="dim", markup=False)


def write_page(pieces: Iterable[str]) -> None:
    """In the encoding that a page declares, whatever the locale's is."""
    sys.stdout.buffer.write("".join(pieces).encode())


def tell(level: str, message: str) -> None:
    if len(message) > _LONGEST_MESSAGE:  # It quotes a value. The place comes before that, and the cause after.
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    print(f"{level}: {printable(message)}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell("warning", warning)


def answer_early_signals() -> None:
    """Until a daemon does. Else SIGUSR1 would kill the process, and in a container SIGTERM would go unheard."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
