"""Messages and checks that the `memory` and `disk` plugins share."""

from collections.abc import Iterator

from lahar.agent_plugin import Threshold

MI, GI = 2**20, 2**30


def urgent_part(hard: object) -> str:
    """Returns the note for an urgent shortage.

    Only getting back to `urgent` bypasses the budget, whatever `hard` is.
    """
    return f"hard is {hard}, but only this much of it is urgent"


def missing_units(**thresholds: Threshold | None) -> Iterator[str]:
    """Yields a warning for each tiny threshold. `5` and `500m` are quantities, but nobody means five bytes or half of
    one.
    """
    for key, threshold in thresholds.items():
        if threshold and threshold.quantity and threshold.quantity < MI:
            yield f"{key}: {threshold} is less than 1Mi; write a unit, as in 500Mi, or a percentage, as in 5%"
