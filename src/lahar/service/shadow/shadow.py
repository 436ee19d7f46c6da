"""The driver that only plans, and compares its plans with what the watches show."""

import logging
import re
import time
from collections import deque
from collections.abc import Iterator
from math import inf

from lahar.cluster import State
from lahar.cluster.pod import EVICTABLE
from lahar.kube.evicting import preemption_message
from lahar.objects import Object, Pod
from lahar.scheduler import Configuration
from lahar.scheduler.pending.audits import AUDIT_EVERY
from lahar.service.cache import Change
from lahar.service.dependencies import Dependencies
from lahar.service.driver import Driver
from lahar.service.shadow.comparison import Comparison
from lahar.service.shadow.plan import Act, ShadowPlan

log = logging.getLogger(__name__)

_SHORTEST_REST = 0.2
_RESTS_PER_PLAN = 4
"""A plan takes time in proportion to the cluster, so a rest of this many times as long follows it."""

_BY_A_SCHEDULER = re.compile(r"(\S+): preempting to accommodate")


class Shadow(Driver):
    """Makes a plan whenever the cluster has changed, and tells the comparison of each bind and eviction it sees."""

    def __init__(self, dependencies: Dependencies) -> None:
        super().__init__(dependencies)
        self._comparison = Comparison(self._metrics.registry, self._cluster.title_of)
        self._planned_version: int | None = None
        self._has_missed_a_cause = True
        """Since the last plan, something has happened that the acting scheduler may evict for."""
        self._rested_at = self._due_at = -inf
        self._cache.subscribe_to_deletions(Pod, self._forget_pod)
        self._cache.subscribe_to_deleted_jobs(self._forget_group)
        self._client.fence.close()
        log.info("this is a dry run: nothing will be written")

    def sum_up(self) -> None:
        self._comparison.sum_up()

    def viewpoint(self) -> ShadowPlan:
        return self._comparison.latest

    def _configure(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._planned_version = None

    def _on_change(self, change: Change[Object]) -> None:
        if isinstance(change.new, Pod) and self._cache.is_synced.is_set():
            self._compare(change.new)
        version = self._cluster.version
        super()._on_change(change)
        if self._cluster.version != version and change.new and not change.new.metadata.deletion_timestamp:
            self._has_missed_a_cause = True

    def _forget_pod(self, key: str) -> None:
        self._comparison.forget(key, Act.EVICT, Act.KEEP_RUNNING)

    def _forget_group(self, key: str) -> None:
        self._comparison.forget(key, Act.ADMIT, Act.START, Act.KEEP_WAITING)

    def _compare(self, pod: Pod) -> None:
        """Notes a bind or an eviction. The cluster must still show the pod as it was."""
        known = self._cluster.pods.get(pod.metadata.key)
        if not (known and known.job and known.uid == pod.metadata.uid):
            return
        if known.state is State.PENDING and pod.spec.node_name:
            self._comparison.saw_bind(known.job.key, is_plan_current=self._is_current)
        elif known.state in EVICTABLE and (message := eviction_message(pod)) is not None:
            if self._has_missed_a_cause and not self._comparison.would_evict(known.key):
                deque(self._plan(), maxlen=0)
            self._comparison.saw_eviction(known, message)

    @property
    def _is_current(self) -> bool:
        return self._planned_version == self._cluster.version

    def _cycle(self) -> Iterator[None]:
        if self._due() <= time.time():
            yield from self._plan()
        self._next_cycle = self._due()

    def _due(self) -> float:
        return max(self._rested_at, self._due_at if self._is_current else -inf)

    def _plan(self) -> Iterator[None]:
        plan, began = ShadowPlan(), time.time()
        yield from plan.make(self._cluster, self._new_scheduler(self._configuration), began)
        self._comparison.update(plan, ended := time.time())
        self._planned_version, self._has_missed_a_cause = self._cluster.version, False
        self._rested_at = ended + max(_SHORTEST_REST, _RESTS_PER_PLAN * (ended - began))
        self._due_at = min(self._comparison.next_deadline, ended + AUDIT_EVERY)


def eviction_message(pod: Pod) -> str | None:
    """Returns why the pod is being evicted, or None. One that kube-scheduler preempts would leave under Lahar too."""
    message = preemption_message(pod) if pod.metadata.deletion_timestamp else None
    by = _BY_A_SCHEDULER.match(message or "")
    return None if by and by[1] != pod.spec.scheduler_name else message
