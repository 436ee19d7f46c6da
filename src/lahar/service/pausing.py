"""Lets a cycle pause in the middle of a search, so that the Lease, health checks, watches and binds never wait.

A cycle is a generator, and pauses by yielding. But a search for victims is many calls deep, and to make each of those a
generator would slow it and obscure it. So the cycle runs in a greenlet, which can be suspended at any depth.
"""

import time
from collections.abc import Iterator

from greenlet import getcurrent, greenlet

from lahar.runtime.tasks import TURN_SECONDS
from lahar.scheduler.model.decisions import Decision, Pause
from lahar.scheduler.model.work import Work


def with_pauses(decisions: Iterator[Decision], work: Work) -> Iterator[Decision]:
    """Yields the same decisions, and a `Pause` whenever a search has gone on for a turn without one."""
    caller, earlier, turn_ends = getcurrent(), work.pause, 0.0

    def pause() -> None:
        if time.monotonic() > turn_ends and getcurrent() is cycle:
            caller.switch(Pause())

    def run() -> None:
        for decision in decisions:
            caller.switch(decision)

    cycle = greenlet(run)
    work.pause = pause
    try:
        while True:
            turn_ends = time.monotonic() + TURN_SECONDS
            if (decision := cycle.switch()) is None:
                return
            yield decision
    finally:
        work.pause = earlier
        if not cycle.dead:
            cycle.throw()
