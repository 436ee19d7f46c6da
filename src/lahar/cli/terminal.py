"""Standard output, standard error and signals. Results alone go to standard output, and only from here."""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from textwrap import TextWrapper
from typing import TYPE_CHECKING, TextIO

import typer

from lahar.manifests import InputError
from lahar.manifests.feedback import Progress
from lahar.report.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_LONGEST_MESSAGE = 2000
_NO_WIDTH = 10_000
_NARROWEST_COLUMN = 36
_PIPE_CLOSED = 128 + signal.SIGPIPE

_results = ContextVar[TextIO]("results")

QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_REDRAWS = 0.1
_SECONDS_BETWEEN_LINES = 10.0
_CLEAR_LINE = "\r\x1b[K"
_USUAL_WIDTH = 80


@contextmanager
def results_alone() -> Iterator[None]:
    """Whatever else is printed meanwhile, as by a user's plugin, goes to standard error."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def write(result: str | bytes) -> None:
    """Bytes are for what has an encoding of its own, whatever the locale's is."""
    out = _results.get()
    try:
        if isinstance(result, bytes):
            out.buffer.write(result)
        else:
            out.write(result)
        out.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # Or Python tries again as it exits.
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(_PIPE_CLOSED) from error
        raise InputError(f"standard output: {error.strerror}") from error


def width() -> int:
    """A pipe has none, and a reason broken over lines cannot be found with grep."""
    return shutil.get_terminal_size().columns if _results.get().isatty() else _NO_WIDTH


def say(lines: Iterable[str]) -> None:
    """A line that is too long goes on under its last column, if that leaves it room."""
    columns, folded = width(), []
    for line in map(printable, lines):
        starts = [gap.end() for gap in re.finditer("  +", line)]
        last = starts[-1] if len(starts) > 1 and starts[-1] + _NARROWEST_COLUMN <= columns else None
        folded.append(wrapped(line, columns, last or len(line) - len(line.lstrip()) + 2))
    write("".join(f"{line}\n" for line in folded))


def wrapped(line: str, columns: int, indent: int = 0) -> str:
    wrapper = TextWrapper(columns, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(line)


def show(parts: Iterable["RenderableType"]) -> None:
    from rich.console import Console

    console = Console(file=_results.get(), highlight=False, width=width())
    with console.capture() as shown:
        for part in parts:
            console.print(part)
    write(shown.get())


def write_page(pieces: Iterable[str]) -> None:
    write("".join(pieces).encode())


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


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A terminal gets one line, which is redrawn and then cleared. A log gets a new one now and then."""
    is_terminal, has_shown = sys.stderr.isatty(), False
    due = time.monotonic() + QUIET_SECONDS

    def show(task: str, part: float) -> None:
        nonlocal due, has_shown
        if (now := time.monotonic()) >= due:
            due, has_shown = now + (_SECONDS_BETWEEN_REDRAWS if is_terminal else _SECONDS_BETWEEN_LINES), True
            line = f"{printable(task)}: {part:.0%}"
            if is_terminal:
                # A line that wraps cannot be redrawn.
                line = _CLEAR_LINE + line[1 - (os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_WIDTH) :]
            print(line, end="" if is_terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if is_terminal and has_shown:
            print(end=_CLEAR_LINE, file=sys.stderr, flush=True)
