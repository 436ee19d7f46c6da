"""The states of a pod, and what each one counts towards."""

from enum import IntEnum, auto


class State(IntEnum):
    PENDING = auto()
    SKETCHED = auto()
    """Holds room during a search for victims, and is charged to nobody yet."""
    PROMISED = auto()
    """Given room that is still being freed."""
    BINDING = auto()
    """Given a node by us. The API server has yet to confirm it."""
    BOUND = auto()
    RUNNING = auto()
    RELEASING = auto()
    STRANDED = auto()
    """Holds its node and will not let go soon: long past its deletion deadline, or out of the cluster's sight."""
    LINGERING = auto()
    """Is being deleted with so long a grace period that nobody should wait for it. It may well be still at work."""
    SUCCEEDED = auto()
    FAILED = auto()


class Seat(IntEnum):
    """How a pod holds its node."""

    USING = auto()
    PROMISED = auto()
    LEAVING = auto()
    STRANDED = auto()


SEATS = {
    State.SKETCHED: Seat.PROMISED,
    State.PROMISED: Seat.PROMISED,
    State.BINDING: Seat.USING,
    State.BOUND: Seat.USING,
    State.RUNNING: Seat.USING,
    State.RELEASING: Seat.LEAVING,
    State.STRANDED: Seat.STRANDED,
    State.LINGERING: Seat.STRANDED,
}

PLACED = frozenset({State.BINDING, State.BOUND, State.RUNNING})
READY = PLACED | {State.SUCCEEDED}
"""Counts towards a job's minimums."""
CHARGED = PLACED | {State.PROMISED, State.LINGERING}
"""Counts against a job's and a queue's share."""
DEMANDING = CHARGED | {State.PENDING, State.SKETCHED}
EVICTABLE = frozenset({State.BOUND, State.RUNNING})

LONGEST_WAIT = 600.0
"""Seconds. A terminating pod counts as room being freed only once its deletion deadline is this near."""
LONGEST_WAIT_FOR_VICTIM = 3600.0
"""The same for a pod that was preempted. Its work is lost already, so its claimant waits longer for the room."""
