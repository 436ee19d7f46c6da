"""Looks at how a scheduler sees each node."""

from typing import NamedTuple

from lahar.cluster import State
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
    """Says how the scheduler sees each node, from the same caches as its own decisions."""
    cluster, inspection = world.cluster, world.inspect()
    shape = cluster.shape_of(cluster.pods["{namespace}/{name}".format(**pod["metadata"])])
    scores, chosen = inspection.scores_of(shape), inspection.best_node(shape)
    return Verdict(scores, chosen and chosen.name, sum(each.nodes for each in inspection.obstacles_to(shape)))


def holds_room_back(world):
    """Returns whether room is kept for a job that waits for terminating pods, or for a gang that lost a member."""
    return world.inspect().keeps_lost_nodes() or any(pod.state is State.PROMISED for pod in world.cluster.pods.values())
