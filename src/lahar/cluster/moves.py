"""The record of a pod that is being moved. It is kept from the decision until the pod's replacement exists."""

from math import inf
from typing import NamedTuple

from lahar.cluster.job import Job
from lahar.cluster.pod import Pod

CONSOLIDATE = "consolidate"
"""This is the name of the action that moves pods."""

Identity = tuple[str, str, float]


def identity_of(pod: Pod) -> Identity:
    """Returns what tells the pod from a later one of the same name. Pods that are read from files have no UID."""
    return (pod.key, pod.uid, pod.created)


class Move(NamedTuple):
    """One victim, and the node on which room is kept for its replacement."""

    victim: Pod
    node: str
    """This is empty while no node has room."""
    earlier: frozenset[Identity]
    """The job had these pods when the move was decided, so none of them is the replacement."""
    until: float = inf
    """The room is given up at this time, which is set once the victim has gone."""

    def is_made_by(self, pod: Pod) -> bool:
        """Returns whether this pod of the victim's job could be the replacement."""
        is_new = not (pod.was_moved or pod.deletion_deadline or identity_of(pod) in self.earlier)
        return is_new and (pod.role, pod.shape.request) == (self.victim.role, self.victim.shape.request)


Moves = dict[Job, tuple[Move, ...]]
