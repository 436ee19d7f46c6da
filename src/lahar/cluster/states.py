"""The states of a pod, and what each one counts towards."""

from enum import IntEnum, auto


class State(IntEnum):
    PENDING = auto()
    TENTATIVE = auto()
    """Holds room during a search for victims, and is charged to nobody yet."""
    PROMISED = auto()
    """The pod is nominated for room that is still being freed. Plugins know the state by this name."""
    BINDING = auto()
    """Given a node by us. The API server has yet to confirm it."""
    BOUND = auto()
    RUNNING = auto()
    RELEASING = auto()
    STUCK = auto()
    """Holds its node and will not let go soon: long past its deletion deadline, or out of the cluster's sight."""
    LINGERING = auto()
    """Is being deleted with so long a grace period that nobody should wait for it. It may well be still at work."""
    SUCCEEDED = auto()
    FAILED = auto()


class Occupancy(IntEnum):
    """How a pod holds its node."""

    USING = auto()
    NOMINATED = auto()
    LEAVING = auto()
    STUCK = auto()


OCCUPANCY = {
    State.TENTATIVE: Occupancy.NOMINATED,
    State.PROMISED: Occupancy.NOMINATED,
    State.BINDING: Occupancy.USING,
    State.BOUND: Occupancy.USING,
    State.RUNNING: Occupancy.USING,
    State.RELEASING: Occupancy.LEAVING,
    State.STUCK: Occupancy.STUCK,
    State.LINGERING: Occupancy.STUCK,
}

PLACED = frozenset({State.BINDING, State.BOUND, State.RUNNING})
READY = PLACED | {State.SUCCEEDED}
"""Counts towards a job's minimums."""
CHARGED = PLACED | {State.PROMISED, State.LINGERING}
"""Counts against a job's and a queue's share."""
DEMANDING = CHARGED | {State.PENDING, State.TENTATIVE}
EVICTABLE = frozenset({State.BOUND, State.RUNNING})

LONGEST_WAIT = 600.0
"""Seconds. A terminating pod counts as room being freed only once its deletion deadline is this near."""
LONGEST_WAIT_FOR_VICTIM = 3600.0
"""The same for a pod that was preempted. Its work is lost already, so its claimant waits longer for the room."""
