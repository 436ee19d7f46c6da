"""Looks at how a scheduler sees each node. No other file of these tests touches its internals."""

from math import inf
from typing import NamedTuple

import numpy as np

from lahar.cluster import Horizon, State
from lahar.cluster.nodes import Subset
from lahar.scheduler.placement.ranking import UNFIT
from tests.scheduler.harness import config


class Verdict(NamedTuple):
    scores: dict[str, float]
    """Of the nodes that can take the pod."""
    chosen: str | None
    refused: int
    """How many nodes the reason would account for."""


def placement_config(arguments):
    """Gangs and the three placement plugins, each of which gets its own part of `arguments`."""
    plugins = {"predicates": {}, "nodeorder": {}, "binpack": {}}
    for key, value in arguments.items():
        plugins[{"predicate": "predicates", "binpack": "binpack"}.get(key.partition(".")[0], "nodeorder")][key] = value
    return config(["gang", *({"name": name, "arguments": own} for name, own in plugins.items())])


def verdict(world, pod):
    """Comes from the same caches as the world's own decisions."""
    cluster, placer = world.cluster, _context(world).placer
    shape = cluster.shape_of(cluster.pods["{namespace}/{name}".format(**pod["metadata"])])
    nodes = cluster.view(Horizon.NOW)
    kept = placer._ranking(shape, Horizon.NOW).scores()
    allowed = placer._by_cluster.mask(shape, nodes)
    fitting = np.flatnonzero((kept != UNFIT) & (True if allowed is None else allowed))
    added = placer._by_cluster.score(shape, Subset(nodes, lambda: fitting)) if len(fitting) else None
    scores = kept[fitting] + (0 if added is None else added)
    chosen = placer.choose(shape, Horizon.NOW)
    return Verdict(
        scores={cluster.nodes.ordered[index].name: float(score) for index, score in zip(fitting, scores, strict=True)},
        chosen=chosen and chosen.name,
        refused=sum(obstacle.nodes for obstacle in placer.obstacles(shape, Horizon.NOW, ())),
    )


def holds_room_back(world):
    """For a job that waits for terminating pods, or for a gang that lost a member."""
    has_vacancy = _context(world).vacancies.next_deadline < inf
    return has_vacancy or any(pod.state is State.PROMISED for pod in world.cluster.pods.values())


def _context(world):
    return world.scheduler._context_for(world.cluster)
