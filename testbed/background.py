"""Asynchronous fixtures for synchronous tests."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def in_background(context: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Holds `context` open on an event loop in a thread of its own. Its errors are raised here."""
    entered: Future[T] = Future()
    finished: Future[None] = Future()
    finished.set_running_or_notify_cancel()  # So that a failure inside `context` cannot cancel it.

    async def hold() -> None:
        async with context as value:
            entered.set_result(value)
            await asyncio.wrap_future(finished)

    with ThreadPoolExecutor(1) as thread:
        holding = thread.submit(asyncio.run, hold())
        try:
            wait((entered, holding), return_when=FIRST_COMPLETED)
            if holding.done():
                holding.result()
            yield entered.result()
        finally:
            finished.set_result(None)
            holding.result()
