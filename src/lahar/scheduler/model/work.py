"""Counts the work that a scheduler has done, and lets a driver interrupt it.

Tests check the growth of the work with these counts, where a clock would be flaky.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


def _go_on() -> None:
    pass


@dataclass(slots=True)
class Work:
    """Every count only rises."""

    pause: Callable[[], object] = _go_on
    """A search calls this after each small step. It is too deep to yield a `Pause`, so a driver may suspend it here."""
    nodes_scored: int = 0
    full_scorings: int = 0
    """This counts how often every node was scored for a shape."""
    searches: int = 0
    victims_evaluated: int = 0
    forecasts: int = 0
    audit_mismatches: int = 0
    """This counts the jobs that an audit started although their class was asleep. Each one is a bug in Lahar."""

    def evaluate(self, pods: int) -> None:
        """Notes that so many pods are looked at as victims."""
        self.victims_evaluated += pods
        self.pause()

    @contextmanager
    def without_pauses(self) -> Iterator[None]:
        """Keeps other tasks from seeing the cluster while it shows a future, on which they might act."""
        pause, self.pause = self.pause, _go_on
        try:
            yield
        finally:
            self.pause = pause
