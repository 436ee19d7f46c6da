"""Runs several replays at once, each in a process of its own."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from lahar.report.simulation import Run

Task = Callable[[Callable[[float], None]], Run]
"""A replay that is ready to run. It takes a callback, which it calls with the fraction that is done."""

_SMALLEST_STEP = 0.002


class ReplayError(Exception):
    """A replay's process ended without a result, as it does when memory runs out."""


def run_all(tasks: Sequence[Task], progress: Callable[[float], None]) -> list[Run]:
    """Runs the tasks, up to one for each core at a time, and returns their results in the order given."""
    if len(tasks) == 1:
        return [tasks[0](progress)]
    # The processes are forked, so that neither the scenario nor a user's plugins have to be pickled.
    forking = multiprocessing.get_context("fork")
    unstarted, parts, runs = list(enumerate(tasks))[::-1], [0.0] * len(tasks), dict[int, Run]()
    running: dict[Connection, int] = {}
    while unstarted or running:
        while unstarted and len(running) < (os.cpu_count() or 1):
            place, task = unstarted.pop()
            ours, theirs = forking.Pipe(duplex=False)
            forking.Process(target=_work, args=(task, ours, theirs), daemon=True).start()
            theirs.close()
            running[ours] = place
        for pipe in set(running).intersection(wait(list(running))):
            try:
                news = pipe.recv()
            except EOFError:
                raise ReplayError from None
            if isinstance(news, Run):
                runs[running.pop(pipe)] = news
                pipe.close()
            else:
                parts[running[pipe]] = news
                progress(sum(parts) / len(parts))
    return [runs[place] for place in range(len(tasks))]


def _work(task: Task, parents_end: Connection, pipe: Connection) -> None:
    """Runs one task in a child process, and sends its progress and then its result to the parent.

    It ignores Ctrl-C, which the parent handles. If the parent is killed, the next send ends this process by SIGPIPE.
    """
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    told = 0.0

    def tell(part: float) -> None:
        nonlocal told
        if part >= told + _SMALLEST_STEP:
            pipe.send(told := part)

    with suppress(MemoryError):  # The parent sees the pipe close, and reports it.
        pipe.send(task(tell))
