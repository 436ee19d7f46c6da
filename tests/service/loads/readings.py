"""Reading node load once, or again and again."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from lahar.objects.duration import Period
from lahar.service.loads import LoadError, poll_loads

OFTEN = Period(0.01)


async def failure_of(reading):
    with pytest.raises(LoadError, match=r"\Anode load is unknown: .+\Z") as caught:
        await reading
    return str(caught.value)


@asynccontextmanager
async def polled(metrics, client=None):
    """Gives a function that waits for so many reports in a row of just these nodes."""
    reports = asyncio.Queue()

    async def until(nodes, times=1):
        streak = 0
        while streak < times:
            streak = streak + 1 if set(await reports.get()) == nodes else 0

    task = asyncio.create_task(poll_loads(metrics, client, reports.put_nowait))
    yield until
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
