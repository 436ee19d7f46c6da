"""The one job loop: the first queue's first job takes a turn, and then the queues are ranked again.

A gang gets its whole minimum in its first turn, and after that one pod a turn, so queues and jobs take the cluster in
small steps and their shares stay even. When a job is refused, the rest of its class is skipped.
"""

from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from enum import Enum, auto
from heapq import heappop, heappush, heapreplace
from itertools import compress
from math import inf
from operator import itemgetter
from typing import NamedTuple

from lahar.cluster import Job, Queue
from lahar.framework.answers import SortKey
from lahar.framework.policy import ByUser, Policy
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import Phase
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.pending.job_class import JobClass
from lahar.scheduler.pending.lines import Turn

_CLASSES_FOR_A_TURN = 1000
"""To screen so many classes takes about as long as one turn that needs no search."""
_TURNS_FOR_A_SEARCH = 5


class Reranking(Enum):
    """Whose rank a turn can change."""

    NOBODY = auto()
    OWN_QUEUE = auto()
    EVERY_QUEUE = auto()


class Order(NamedTuple):
    """Says how a loop ranks jobs and queues."""

    job_key: Callable[[Job], SortKey]
    queue_key: Callable[[Queue, Turn], SortKey]
    """It is given a queue and the first job in that queue's line."""
    reranking: Reranking
    goes_by_first_job: bool = False
    """If true, a queue's rank changes with its first job, and so also after a turn that was refused or skipped."""
    queue_keys: Callable[[], Mapping[Queue, SortKey]] | None = None
    """If it is given, it returns every `queue_key` at once, and is quicker about it."""
    by_user: ByUser | None = None
    """If it is given, a job's rank also depends on its user's, which changes with each of the user's turns."""

    @classmethod
    def of_plugins(cls, policy: Policy, reranking: Reranking | None = None) -> "Order":
        """Returns the order that the plugins give. By default they also say whose rank a turn can change."""
        reranking = reranking or (Reranking.EVERY_QUEUE if policy.queues_interact else Reranking.OWN_QUEUE)
        return cls(
            policy.job_order,
            lambda queue, _: policy.queue_order(queue),
            reranking,
            False,
            policy.queue_keys,
            policy.job_order_by_user,
        )


class _Turns:
    """One queue's turns. Most jobs take only one, and to sort those once is cheaper than to keep them in a heap."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.first_turns = list(turns)[::-1]
        self.further_turns: list[Turn] = []

    def __bool__(self) -> bool:
        return bool(self.first_turns or self.further_turns)

    def peek(self) -> Turn:
        return self.further_turns[0] if self._is_further_turn_next() else self.first_turns[-1]

    def pop(self) -> Turn:
        return heappop(self.further_turns) if self._is_further_turn_next() else self.first_turns.pop()

    def add(self, turn: Turn) -> None:
        heappush(self.further_turns, turn)

    def keep_only(self, classes: Container[JobClass]) -> None:
        turns = self.first_turns
        turns[:] = compress(turns, map(classes.__contains__, map(itemgetter(2), turns)))

    def clear(self) -> None:
        self.first_turns, self.further_turns = [], []

    def _is_further_turn_next(self) -> bool:
        first, further = self.first_turns, self.further_turns
        return bool(further) and not (first and first[-1].key < further[0].key)


class _TurnsByUser:
    """One queue's turns, where plugins rank users. Each user has a line, so a turn moves one line and not each job."""

    def __init__(self, turns: Sequence[Turn], queue: Queue, by_user: ByUser) -> None:
        self._queue, self._by_user = queue, by_user
        grouped: dict[str, list[Turn]] = {}
        for turn in turns:
            grouped.setdefault(turn.job.user, []).append(turn)
        self._lines = {user: _Turns(line) for user, line in grouped.items()}
        self._admitted: dict[str, Resources] = {}
        self._firsts: list[Turn] = []
        """This heap has each user's first turn under its whole key, except for the users in `_unranked`."""
        self._unranked = set(self._lines)
        self._latest: Turn | None = None

    def __bool__(self) -> bool:
        self._rank()
        return bool(self._firsts)

    def peek(self) -> Turn:
        self._rank()
        return self._firsts[0]

    def pop(self) -> Turn:
        self._rank()
        user = heappop(self._firsts).job.user
        self._unranked.add(user)
        self._latest = self._lines[user].pop()
        return self._latest

    def add(self, turn: Turn) -> None:
        self._lines[turn.job.user].add(turn)

    def keep_only(self, classes: Container[JobClass]) -> None:
        for line in self._lines.values():
            line.keep_only(classes)
        self._firsts, self._unranked = [], set(self._lines)

    def clear(self) -> None:
        for line in self._lines.values():
            line.clear()
        self._firsts = []

    def _rank(self) -> None:
        # An admitted job holds nothing yet. Unless it counts here, one user's jobs would fill the whole admission.
        if (turn := self._latest) and turn.job_class.has_vote and turn.job.phase is not Phase.PENDING:
            user, asked = turn.job.user, turn.job.min_resources or NOTHING
            self._admitted[user] = self._admitted.get(user, NOTHING) + (NOTHING if turn.job.allocated else asked)
        self._latest = None
        while self._unranked:
            if line := self._lines[user := self._unranked.pop()]:
                first = line.peek()
                key = self._by_user(first.key, self._queue, user, self._admitted.get(user, NOTHING))
                heappush(self._firsts, first._replace(key=key))


class JobLoop:
    """Yields each job whose turn it is, with its class. Add the class to `refused` if the turn fails."""

    def __init__(
        self,
        order: Order,
        turns: Mapping[Queue, Sequence[Turn]],
        refused: Container[JobClass] = (),
        next_step: Callable[[Job], JobClass | None] | None = None,
    ) -> None:
        """Each queue's turns must be in order.

        After a turn that was not refused, `next_step` returns the class in which the job gets another, if any.
        """
        self._order, self._refused, self._next_step = order, refused, next_step
        self._lines: dict[Queue, _Turns | _TurnsByUser] = {
            queue: _TurnsByUser(line, queue, order.by_user) if order.by_user else _Turns(line)
            for queue, line in turns.items()
            if line
        }

    def __iter__(self) -> Iterator[tuple[Job, JobClass]]:
        order, refused, queues = self._order, self._refused, self._ranked(self._lines)
        while queues:
            queue = queues[0][1]
            if not (line := self._lines[queue]):
                heappop(queues)
                continue
            _, job, job_class = line.pop()

            # A job can have left its class since it was lined up, as the victim of an earlier turn does.
            if is_served := job_class not in refused and job in job_class.jobs:
                yield job, job_class
                is_served = job_class not in refused
            if is_served and self._next_step and (following := self._next_step(job)):
                self.add(job, following)

            if not line:
                heappop(queues)
            if len(queues) > 1 and (is_served or order.goes_by_first_job):
                if order.reranking is Reranking.EVERY_QUEUE:
                    queues = self._ranked(list(map(itemgetter(1), queues)))
                elif order.reranking is Reranking.OWN_QUEUE and line:
                    heapreplace(queues, (order.queue_key(queue, line.peek()), queue))

    def add(self, job: Job, job_class: JobClass) -> None:
        """Gives the job whose turn it is another one."""
        self._lines[job_class.queue].add(Turn(self._order.job_key(job), job, job_class))

    def keep_only(self, classes: Container[JobClass]) -> None:
        """Drops the first turns of all other classes, far more quickly than to skip each."""
        for line in self._lines.values():
            line.keep_only(classes)

    def end_queue(self, queue: Queue) -> None:
        """Drops the remaining turns of the queue whose turn it is."""
        self._lines[queue].clear()

    def _ranked(self, queues: Collection[Queue]) -> list[tuple[SortKey, Queue]]:
        """Returns the queues as a heap. The plugins are not asked about one that is alone."""
        if len(queues) == 1:
            return [(None, queue) for queue in queues]
        if self._order.queue_keys:
            return sorted(zip(map(self._order.queue_keys().__getitem__, queues), queues, strict=True))
        return sorted((self._order.queue_key(queue, self._lines[queue].peek()), queue) for queue in queues)


def in_changing_order(
    cycle: Cycle,
    classes: Collection[JobClass],
    refused: Container[JobClass],
    next_step: Callable[[Job], JobClass | None],
    reranking: Reranking | None = None,
) -> JobLoop:
    """Returns a loop over all the jobs of these classes, in the plugins' order."""
    return JobLoop(Order.of_plugins(cycle.policy, reranking), cycle.pending.lines_of(classes), refused, next_step)


def in_fixed_order(cycle: Cycle, classes: Collection[JobClass], refused: Container[JobClass] = ()) -> JobLoop:
    """Returns a loop in which each job gets one turn, and no rank changes. It suits an action that moves no share."""
    return JobLoop(Order.of_plugins(cycle.policy, Reranking.NOBODY), cycle.pending.lines_of(classes), refused)


class Rescreening:
    """Says when a loop should screen its classes again: once the turns that failed have cost as much as that will."""

    def __init__(self, cycle: Cycle, classes: int) -> None:
        self._work = cycle.work
        self._cost = len(cycle.cluster.queues) + classes // _CLASSES_FOR_A_TURN if cycle.screen.suits(classes) else inf
        self._wasted, self._searches = 0, cycle.work.searches
        self._is_stale = False

    def note_success(self) -> None:
        self._is_stale, self._searches = True, self._work.searches

    def is_due_after_failure(self) -> bool:
        searches, self._searches = self._work.searches - self._searches, self._work.searches
        self._wasted += self._is_stale * (1 + searches * _TURNS_FOR_A_SEARCH)
        if is_due := self._wasted >= self._cost:
            self._wasted, self._is_stale = 0, False
        return is_due
