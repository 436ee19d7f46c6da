"""Keeps each queue's waiting jobs in order between cycles, so that a long line is not sorted again in each."""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable
from operator import itemgetter
from typing import NamedTuple

from lahar.cluster import Job, Queue
from lahar.framework.answers import SortKey
from lahar.scheduler.pending.job_class import JobClass

_key_of = itemgetter(0)


class Turn(NamedTuple):
    """A job's place in its queue's line."""

    key: SortKey
    job: Job
    job_class: JobClass


def lines_of(classes: Iterable[JobClass], key_of: Callable[[Job], SortKey]) -> dict[Queue, list[Turn]]:
    """Lines up all the jobs of these classes."""
    lines: dict[Queue, list[Turn]] = {}
    for job_class in classes:
        line = lines.setdefault(job_class.queue, [])
        line += [Turn(key_of(job), job, job_class) for job in job_class.jobs]
    for line in lines.values():
        line.sort(key=_key_of)
    return lines


class Lines:
    """The jobs that wait for admission or for `allocate`, in one order. Nothing is kept until it is first asked for."""

    def __init__(self, key_of: Callable[[Job], SortKey], class_of: Callable[[Job], JobClass | None]) -> None:
        self._key_of, self._class_of = key_of, class_of
        self._lines: dict[Queue, list[Turn]] | None = None
        self._turns: dict[Job, Turn] = {}
        self._changed: set[Job] = set()
        self._unsteady: set[Job] = set()
        """These jobs hold resources, so their keys can change at any time."""

    def note(self, job: Job) -> None:
        """Notes that the job has been filed again, or removed."""
        if self._lines is not None:
            self._changed.add(job)
            if len(self._changed) > len(self._turns):  # To sort afresh is now cheaper, and nobody may ever ask again.
                self.forget()

    def note_users(self, users: Collection[str]) -> None:
        for job in [job for job in self._turns if job.user in users]:
            self.note(job)

    def forget(self) -> None:
        self._lines, self._turns, self._changed, self._unsteady = None, {}, set(), set()

    def by_queue(self, classes: Callable[[], Collection[JobClass]]) -> dict[Queue, list[Turn]]:
        """Returns the lines, which must not be changed. `classes` lists all the classes, in case none are kept."""
        if self._lines is None:
            self._lines = lines_of(classes(), self._key_of)
            self._turns = {turn.job: turn for line in self._lines.values() for turn in line}
            self._unsteady = {job for job in self._turns if job.allocated}
            return self._lines
        changed, self._changed, self._unsteady = self._changed | self._unsteady, set(), set()
        for job in changed:
            if old := self._turns.pop(job, None):
                line = self._lines[old.job_class.queue]
                del line[bisect_left(line, old.key, key=_key_of)]
                if not line:
                    del self._lines[old.job_class.queue]
        for job in changed:
            if job_class := self._class_of(job):
                turn = self._turns[job] = Turn(self._key_of(job), job, job_class)
                insort(self._lines.setdefault(job_class.queue, []), turn, key=_key_of)
                if job.allocated:
                    self._unsteady.add(job)
        return self._lines
