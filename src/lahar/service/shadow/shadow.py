"""The driver that only looks. Nothing that it decides happens, so each look starts afresh from what has."""

import logging
import re
import time
from collections import deque
from collections.abc import Iterator
from math import inf

from lahar.cluster import State
from lahar.cluster.states import EVICTABLE
from lahar.kube.evicting import preemption_message
from lahar.objects import Object, Pod, PodGroup, Unreadable
from lahar.scheduler import Configuration
from lahar.scheduler.scheduler import AUDIT_EVERY
from lahar.service.driver import Driver, Surroundings
from lahar.service.shadow.comparison import Comparison
from lahar.service.shadow.plan import Act, Look

log = logging.getLogger(__name__)

_SHORTEST_REST = 0.2
_RESTS_PER_LOOK = 4
"""A look costs the size of the cluster, so it is followed by this many times as long a rest."""

_BY_A_SCHEDULER = re.compile(r"(\S+): preempting to accommodate")


class Shadow(Driver):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._comparison = Comparison(self._meters.registry)
        self._looked_at_version: int | None = None
        self._has_missed_a_cause = True
        """Since the last look something has happened that the acting scheduler may evict for."""
        self._rested_at = self._due_at = -inf
        self._client.fence.close()
        log.info("this is a dry run: nothing will be written")

    def sum_up(self) -> None:
        self._comparison.sum_up()

    def viewpoint(self) -> Look:
        return self._comparison.latest

    def _configure(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._looked_at_version = None

    def _apply(self, item: Object | Unreadable) -> None:
        if isinstance(item, Pod) and self.has_read_cluster.is_set():
            self._compare(item)
        version = self._cluster.version
        super()._apply(item)
        self._has_missed_a_cause |= self._cluster.version != version and not item.metadata.deletion_timestamp

    def _remove(self, kind: type[Object], key: str) -> None:
        super()._remove(kind, key)
        if kind is Pod:
            self._comparison.forget(key, Act.EVICT, Act.SPARE)
        elif kind is PodGroup:
            self._comparison.forget(key, Act.ADMIT, Act.START, Act.HOLD)

    def _compare(self, pod: Pod) -> None:
        """While the books still show the pod as it was."""
        known = self._cluster.pods.get(pod.metadata.key)
        if not (known and known.job and known.uid == pod.metadata.uid):
            return
        if known.state is State.PENDING and pod.spec.node_name:
            self._comparison.saw_bind(known.job.key, is_look_current=self._is_current)
        elif known.state in EVICTABLE and (message := eviction_message(pod)) is not None:
            if self._has_missed_a_cause and not self._comparison.would_evict(known.key):
                deque(self._look(), maxlen=0)
            self._comparison.saw_eviction(known, message)

    @property
    def _is_current(self) -> bool:
        return self._looked_at_version == self._cluster.version

    def _cycle(self) -> Iterator[None]:
        if self._due() <= time.time():
            yield from self._look()
        self._next_cycle = self._due()

    def _due(self) -> float:
        return max(self._rested_at, self._due_at if self._is_current else -inf)

    def _look(self) -> Iterator[None]:
        look, began = Look(), time.time()
        yield from look.take(self._cluster, self._new_scheduler(self._configuration), began)
        self._comparison.update(look, ended := time.time())
        self._looked_at_version, self._has_missed_a_cause = self._cluster.version, False
        self._rested_at = ended + max(_SHORTEST_REST, _RESTS_PER_LOOK * (ended - began))
        self._due_at = min(self._comparison.next_deadline, ended + AUDIT_EVERY)


def eviction_message(pod: Pod) -> str | None:
    """None unless the pod is leaving. One that kube-scheduler preempts would leave under Lahar too."""
    message = preemption_message(pod) if pod.metadata.deletion_timestamp else None
    by = _BY_A_SCHEDULER.match(message or "")
    return None if by and by[1] != pod.spec.scheduler_name else message
