"""Amounts over time, as arrays of means over equal steps."""

from collections.abc import Sequence
from math import nan

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]
Change = tuple[float, float]
"""When an amount changed, and by how much."""

STEPS = 6000
_STEPS_TO_A_POINT = 10


def curve(changes: Sequence[Change], start: float, seconds: float) -> Curve:
    """The means are exact: they are differences of the area under the amount."""
    if not (changes and seconds):
        return np.zeros(STEPS)
    times, amounts = np.array([*sorted(changes), (start + seconds, 0)], np.float64).T
    times = (times - start).clip(0, seconds)
    area = np.concatenate(([0], np.cumsum(np.cumsum(amounts[:-1]) * np.diff(times))))
    means: Curve = np.diff(np.interp(np.linspace(0, seconds, STEPS + 1), times, area)) * (STEPS / seconds)
    return means.clip(0)


def points(amounts: Curve) -> list[float]:
    """Few enough to draw."""
    return [round(point, 4) for point in amounts.reshape(-1, _STEPS_TO_A_POINT).mean(axis=1).tolist()]


def fair_shares(total: float, demands: Curve, weights: Curve) -> Curve:
    """Divides `total` by weight at each step, with no queue above its demand. `demands` has a row for each queue."""
    # As a common level rises, the queues are satisfied in this order. Each would be the last at some level.
    order = np.argsort(demands / weights[:, None], axis=0)
    asked, weight = np.take_along_axis(demands, order, axis=0), weights[order]
    levels = (total - (np.cumsum(asked, axis=0) - asked)) / np.cumsum(weight[::-1], axis=0)[::-1]
    shares: Curve = np.minimum(demands, weights[:, None] * levels.max(axis=0))
    return shares


def jain_index(values: Sequence[float]) -> float:
    """1 if all are equal. It is not a number if all are 0, which is no kind of fairness."""
    squares = sum(value * value for value in values)
    return sum(values) ** 2 / (len(values) * squares) if squares else nan
