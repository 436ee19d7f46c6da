"""Several replays at once, each in a process of its own."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from lahar.report.simulation import Run

Task = Callable[[Callable[[float], None]], Run]
"""Is given something to tell how far it has come."""

_SMALLEST_STEP = 0.002


class ReplayError(Exception):
    """Its process ended without a result, as when memory runs out."""


def run_all(tasks: Sequence[Task], progress: Callable[[float], None]) -> list[Run]:
    if len(tasks) == 1:
        return [tasks[0](progress)]
    # Forked, so that neither the workload nor a user's plugins need be sent.
    forking = multiprocessing.get_context("fork")
    unstarted, parts, runs = list(enumerate(tasks))[::-1], [0.0] * len(tasks), dict[int, Run]()
    at_work: dict[Connection, int] = {}
    while unstarted or at_work:
        while unstarted and len(at_work) < (os.cpu_count() or 1):
            place, task = unstarted.pop()
            ours, theirs = forking.Pipe(duplex=False)
            forking.Process(target=_work, args=(task, ours, theirs), daemon=True).start()
            theirs.close()
            at_work[ours] = place
        for pipe in set(at_work).intersection(wait(list(at_work))):
            try:
                news = pipe.recv()
            except EOFError:
                raise ReplayError from None
            if isinstance(news, Run):
                runs[at_work.pop(pipe)] = news
                pipe.close()
            else:
                parts[at_work[pipe]] = news
                progress(sum(parts) / len(parts))
    return [runs[place] for place in range(len(tasks))]


def _work(task: Task, parents_end: Connection, pipe: Connection) -> None:
    """The parent answers Ctrl-C. Should it be killed, the next report ends this process too."""
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    told = 0.0

    def tell(part: float) -> None:
        nonlocal told
        if part >= told + _SMALLEST_STEP:
            pipe.send(told := part)

    with suppress(MemoryError):  # The parent says so.
        pipe.send(task(tell))
