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
}

PLACED = frozenset({State.BINDING, State.BOUND, State.RUNNING})
READY = PLACED | {State.SUCCEEDED}
"""Counts towards a job's minimums."""
CHARGED = PLACED | {State.PROMISED}
"""Counts against a job's and a queue's share."""
DEMANDING = CHARGED | {State.PENDING, State.SKETCHED}
EVICTABLE = frozenset({State.BOUND, State.RUNNING})
