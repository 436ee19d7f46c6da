"""Waiting for what other processes do."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.02


def eventually(probe: Callable[[], T], what: str = "the condition", timeout: float = 60) -> T:
    """Returns the first true value that `probe` gives.

    The timeout is generous: only a failing test ever waits for it.
    """
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw {value!r}")
        time.sleep(_POLL_SECONDS)
    return value
