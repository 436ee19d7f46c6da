"""Keeps the queues' sort keys within a cycle, so that a turn costs the queues that it has changed and not all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import compress, count
from operator import attrgetter, ne

from lahar.cluster import Queue
from lahar.framework.answers import SortKey
from lahar.objects.volcano import ROOT_QUEUE

_changes_of = attrgetter("changes")


def itself(queue: Queue) -> Hashable:
    return queue


def top_branch(queue: Queue) -> Hashable:
    """Returns the queue's ancestor that stands right below the root, or else the queue."""
    return next((each for each in reversed(queue.ancestors) if each.name != ROOT_QUEUE), queue)


def whole_cluster(queue: Queue) -> Hashable:
    return None


class QueueKeys(dict[Queue, SortKey]):
    """Maps each queue to its key, which is worked out when it is first read."""

    def __init__(
        self, queues: Sequence[Queue], key_of: Callable[[Queue], SortKey], group_of: Callable[[Queue], Hashable]
    ) -> None:
        """A change to one queue can change the keys of the queues in its group, and of no other."""
        self._queues, self._key_of = queues, key_of
        self._seen = list(map(_changes_of, queues))
        self._kept: dict[Hashable, list[Queue]] = {}
        self._places = defaultdict[Queue, int](int)
        self._groups = {queue: group_of(queue) for queue in queues}

    def __missing__(self, queue: Queue) -> SortKey:
        key = self._key_of(queue)
        if queue.exists:
            self[queue] = key
            self._kept.setdefault(self._groups[queue], []).append(queue)
        return key

    def sort(self, queues: list[Queue]) -> None:
        """Sorts the queues by their keys. It starts from their last order, since few will have moved."""
        queues.sort(key=self._places.__getitem__)
        queues.sort(key=self.__getitem__)
        self._places.update(zip(queues, count(), strict=False))

    def refresh(self) -> None:
        """Drops the keys that may have changed."""
        seen, self._seen = self._seen, list(map(_changes_of, self._queues))
        if seen != self._seen:
            for changed in compress(self._queues, map(ne, seen, self._seen)):
                for queue in self._kept.pop(self._groups[changed], ()):
                    del self[queue]
