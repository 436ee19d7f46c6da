"""Counts the work that a scheduler has done. Tests check its growth with these counts, where a clock would be flaky."""

from dataclasses import dataclass


@dataclass(slots=True)
class Work:
    """Every count only rises."""

    nodes_scored: int = 0
    full_scorings: int = 0
    """This counts how often every node was scored for a shape."""
    searches: int = 0
    victims_evaluated: int = 0
    forecasts: int = 0
    audit_mismatches: int = 0
    """This counts the jobs that an audit started although their class was asleep. Each one is a bug in Lahar."""
