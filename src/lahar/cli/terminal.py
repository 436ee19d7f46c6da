"""Writes results to standard output, and warnings and progress to standard error. No other module writes a result."""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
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
_CLEAR_SCREEN = "\x1b[H\x1b[J"
_USUAL_WIDTH = 80


@contextmanager
def results_alone() -> Iterator[None]:
    """Keeps standard output for `write`. Anything else that is printed, as by a plugin, goes to standard error."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def write(result: str | bytes) -> None:
    """Writes a result. JSON and HTML come as bytes, because they are UTF-8 whatever the locale's encoding is."""
    out = _results.get()
    try:
        if isinstance(result, bytes):
            out.buffer.write(result)
        else:
            out.write(result)
        out.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # Otherwise Python flushes it again as it exits.
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(_PIPE_CLOSED) from error
        raise InputError(f"standard output: {error.strerror}") from error


def width() -> int:
    """Returns the width to wrap results to. Output to a pipe is not wrapped, so that grep can find a whole reason."""
    return shutil.get_terminal_size().columns if is_terminal() else _NO_WIDTH


def is_terminal() -> bool:
    return _results.get().isatty()


def write_screen(lines: Sequence[str]) -> None:
    """Replaces what the terminal shows by as many of these lines as it has room for."""
    columns, rows = shutil.get_terminal_size()
    if len(lines) >= rows:
        shown = max(rows - 2, 2)
        lines = [*lines[:shown], f"... and {len(lines) - shown:,} more"]
    write(_CLEAR_SCREEN + "".join(f"{line[:columns]}\n" for line in lines))


def say(lines: Iterable[str]) -> None:
    """Writes lines of text. A line that is too long continues under its last column, if that column is wide enough."""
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
    """Writes tables and other things that Rich renders."""
    from rich.console import Console

    console = Console(file=_results.get(), highlight=False, width=width())
    with console.capture() as shown:
        for part in parts:
            console.print(part)
    write(shown.get())


def write_page(pieces: Iterable[str]) -> None:
    write("".join(pieces).encode())


def tell(level: str, message: str) -> None:
    """Writes one line to standard error, such as an error, a warning or a note."""
    if len(message) > _LONGEST_MESSAGE:
        # Such a message quotes a long value. Cut the middle, as the place comes first and the cause last.
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    print(f"{level}: {printable(message)}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell("warning", warning)


def answer_early_signals() -> None:
    """Sets signal handlers for the time until a daemon sets its own.

    Without them SIGUSR1 would kill the process, and as the first process of a container it would ignore SIGTERM.
    """
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Gives a callback that shows progress on standard error, once the work has taken `QUIET_SECONDS`.

    A terminal gets one line, which is redrawn and cleared at the end. A log gets a new line now and then.
    """
    redraws, has_shown = sys.stderr.isatty(), False
    due = time.monotonic() + QUIET_SECONDS

    def show(task: str, part: float) -> None:
        nonlocal due, has_shown
        if (now := time.monotonic()) >= due:
            due = now + (_SECONDS_BETWEEN_REDRAWS if redraws else _SECONDS_BETWEEN_LINES)
            has_shown = True
            line = f"{printable(task)}: {part:.0%}"
            if redraws:
                # A line that wraps cannot be redrawn.
                line = _CLEAR_LINE + line[1 - (os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_WIDTH) :]
            print(line, end="" if redraws else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if redraws and has_shown:
            print(end=_CLEAR_LINE, file=sys.stderr, flush=True)
