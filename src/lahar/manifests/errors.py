"""The one way in which reading fails, and the way in which it warns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from errno import ENOMEM

from lahar import limits

Warn = Callable[[str], None]

SET_TWICE = "is set a second time, which discards its first value"
MOST_WARNINGS = 10
"""Of keys that are set twice."""
TOO_DEEP = f"nested more than the limit of {limits.NESTING} deep"
_TOO_LARGE = "does not fit in memory"


def unheard(warning: str) -> None:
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
