"""Defines how the readers of input report to their caller: with an error, with warnings, and with their progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from errno import ENOMEM
from typing import TypeVar

from lahar import limits

Warn = Callable[[str], None]

SET_TWICE = "is set a second time, which discards its first value"
MOST_WARNINGS = 10
"""The most warnings about repeated or misspelt keys that one search of a file gives."""
TOO_DEEP = f"nested more than the limit of {limits.NESTING} deep"
_TOO_LARGE = "does not fit in memory"

T = TypeVar("T")

Progress = Callable[[str, float], None]
"""A callback that takes the name of a task, and the fraction of it that is done.

It is called often, and decides for itself when to show anything.
"""

_ITEMS_BETWEEN_REPORTS = 256


def ignore_warning(warning: str) -> None:
    pass


class InputError(Exception):
    """Input that cannot be used. The message names the file, the place in it and the cause."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns what can go wrong at any point in a file into an InputError that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{name}: {_TOO_LARGE if error.errno == ENOMEM else error.strerror or error}") from error
    except UnicodeError as error:
        raise InputError(f"{name}: is not UTF-8 text") from error
    except RecursionError as error:
        raise InputError(f"{name}: is {TOO_DEEP}") from error
    except MemoryError as error:
        raise InputError(f"{name}: {_TOO_LARGE}") from error


def ignore_progress(task: str, part: float) -> None:
    pass


def tracked(items: Sequence[T], task: str, progress: Progress) -> Iterator[T]:
    """Yields the items, and reports to `progress` every so often."""
    for start in range(0, len(items), _ITEMS_BETWEEN_REPORTS):
        progress(task, start / len(items))
        yield from items[start : start + _ITEMS_BETWEEN_REPORTS]
