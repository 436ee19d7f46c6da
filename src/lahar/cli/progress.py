"""Shows on standard error that long work is getting on. Short work shows nothing."""

import os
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
_USUAL_WIDTH = 80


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
