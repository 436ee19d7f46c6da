"""Image locality."""

import numpy as np

from lahar.plugin import Nodes, Scores, Shape

_TOO_SMALL_TO_MATTER = 23 * 2**20
_LARGE_PER_CONTAINER = 1000 * 2**20


def score_images(shape: Shape, nodes: Nodes) -> Scores | None:
    """The bytes that need not be pulled. An image that few nodes have counts less, or they would get every pod."""
    if not shape.images:
        return None
    saved = np.zeros(len(nodes))
    for image in shape.images:
        sizes = nodes.everywhere.image_size(image if image.rfind(":") > image.rfind("/") else f"{image}:latest")
        saved += np.floor(nodes.pick(sizes) * (np.count_nonzero(sizes) / max(len(sizes), 1)))
    largest = _LARGE_PER_CONTAINER * len(shape.images)
    useful = saved.clip(_TOO_SMALL_TO_MATTER, largest) - _TOO_SMALL_TO_MATTER
    scores: Scores = np.floor(100 * useful / (largest - _TOO_SMALL_TO_MATTER))
    return scores
