"""Node load as plugins should see it: a reading that is missing or stale is unknown, never idle."""

from math import inf
from typing import Annotated

import numpy as np
from msgspec import Meta

from lahar.plugin import Nodes, Scores

Percent = Annotated[float, Meta(ge=0, le=100)]

STALE_AFTER = 300.0
"""A reading counts for this many seconds."""


def fresh_load(nodes: Nodes, now: float) -> tuple[Scores, Scores]:
    """Returns the load of CPU and of memory in percent. An unknown one is NaN, which compares false with everything."""
    cpu, memory, at = nodes.load()
    is_fresh = at + STALE_AFTER > now
    return np.where(is_fresh, cpu, np.nan), np.where(is_fresh, memory, np.nan)


def next_expiry(nodes: Nodes, now: float) -> float:
    expiries = nodes.load().at + STALE_AFTER
    return float(expiries[expiries > now].min(initial=inf))
