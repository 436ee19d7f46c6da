"""Counts of the work that a scheduler has done. Tests hold its growth with these, where a clock would be flaky."""

from dataclasses import dataclass


@dataclass(slots=True)
class Work:
    nodes_scored: int = 0
    full_scorings: int = 0
    """How often every node was scored for a shape."""
    searches: int = 0
    victims_evaluated: int = 0
    forecasts: int = 0
    audit_mismatches: int = 0
    """Jobs that an audit started although their failure was still remembered. Each one is a bug in Lahar."""
