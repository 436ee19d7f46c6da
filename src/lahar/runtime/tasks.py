"""Helpers for tasks that share one event loop."""

import asyncio
import signal
import time
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from math import inf

TURN_SECONDS = 0.005


def stop_signal() -> asyncio.Event:
    """Returns an event that SIGTERM or SIGINT sets."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def race(*jobs: Coroutine[None, None, object]) -> None:
    """Runs the jobs until one ends, and raises its error if it has one. None outlives the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def in_turns(steps: Iterable[None]) -> None:
    """Goes through long work, and lets binds and watches have the event loop every few milliseconds."""
    turn_ends = time.monotonic() + TURN_SECONDS
    for _ in steps:
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + TURN_SECONDS


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == inf else seconds):
            await event.wait()
