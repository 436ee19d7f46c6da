"""What the plugins with thresholds in bytes share."""

from collections.abc import Iterator

from lahar.agent_plugin import Threshold

MI, GI = 2**20, 2**30


def urgent_part(hard: object) -> str:
    """Only the way back to `urgent` goes past the cluster's budget, however high `hard` is."""
    return f"hard is {hard}, but only this much of it is urgent"


def missing_units(**thresholds: Threshold | None) -> Iterator[str]:
    """`5` and `500m` are quantities, but nobody means five bytes, or half of one."""
    for key, threshold in thresholds.items():
        if threshold and threshold.quantity and threshold.quantity < MI:
            yield f"{key}: {threshold} is less than 1Mi; write a unit, as in 500Mi, or a percentage, as in 5%"
