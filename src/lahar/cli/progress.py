"""Shows on standard error that long work is getting on. Short work shows nothing."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lahar.manifests.progress import Progress
from lahar.report.text import printable

QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_REDRAWS = 0.1
_SECONDS_BETWEEN_LINES = 10.0
_CLEAR_LINE = "\r\x1b[K"
_LONGEST_TASK = 64
"""A line that wraps cannot be redrawn."""


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A terminal gets one line, which is redrawn and then cleared. A log gets a new one now and then."""
    is_terminal, has_shown = sys.stderr.isatty(), False
    due = time.monotonic() + QUIET_SECONDS

    def show(task: str, part: float) -> None:
        nonlocal due, has_shown
        if (now := time.monotonic()) >= due:
            due, has_shown = now + (_SECONDS_BETWEEN_REDRAWS if is_terminal else _SECONDS_BETWEEN_LINES), True
            task = printable(task)
            line = f"{_CLEAR_LINE}{task[-_LONGEST_TASK:]}: {part:.0%}" if is_terminal else f"{task}: {part:.0%}\n"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if is_terminal and has_shown:
            print(end=_CLEAR_LINE, file=sys.stderr, flush=True)
