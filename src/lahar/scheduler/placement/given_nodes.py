"""Puts pods on given nodes if the rules allow it, and works through pods that may depend on each other's places."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from lahar.cluster import Cluster, Horizon, Node, Pod, Shape, State
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.trial import Trial

T = TypeVar("T")


class Assignment(NamedTuple):
    pod: Pod
    shape: Shape
    node: Node


def in_passes(items: Sequence[T], place: Callable[[T], bool]) -> bool:
    """Whether all were placed. One that fails is tried again, as a later one may be the neighbour it needs."""
    while items:
        left = [item for item in items if not place(item)]
        if len(left) == len(items):
            return False
        items = left
    return True


def assign_all(cluster: Cluster, placer: Placer, assignments: Sequence[Assignment], state: State) -> Trial | None:
    """All of these pending pods, each on its node, or none. They need room now only if they are to be bound."""
    trial, horizon = Trial(cluster), Horizon.NOW if state is State.BINDING else Horizon.LATER

    def place(assignment: Assignment) -> bool:
        if accepted := placer.accepts(assignment.shape, assignment.node, horizon):
            trial.move(assignment.pod, state, assignment.node)
        return accepted

    if in_passes(assignments, place):
        return trial
    trial.undo()
    return None
