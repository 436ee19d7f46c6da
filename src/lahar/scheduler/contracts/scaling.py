"""Brings raw scores to the range in which Kubernetes' own lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.nodes import Scores


def scale(raw: NDArray[Any], *, reverse: bool = False) -> Scores:
    """Whole numbers from 0 to 100, in proportion to the highest of `raw`, which must not be negative.

    Each result depends on the other nodes, so the score that uses this must declare `Depends.CLUSTER`.
    """
    highest = raw.max(initial=0)
    scaled: Scores = np.floor(raw * 100.0 / highest) if highest else np.zeros(len(raw))
    return 100 - scaled if reverse else scaled
