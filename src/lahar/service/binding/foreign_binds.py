"""Notices when another process binds our pods. No Lease can prevent that: Volcano's stock chart holds none."""

import logging
import time
from collections.abc import Collection
from math import inf

from prometheus_client import CollectorRegistry, Counter

from lahar.cluster import Cluster, State
from lahar.cluster.reason import counted
from lahar.objects import Metadata, Pod
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice

log = logging.getLogger(__name__)


_QUIET_SECONDS = 10
_ADVICE = "Two schedulers for the same pods overfill nodes and split gangs: stop one, or run Lahar with --dry-run"


class ForeignBinds:
    """Counts binds of our pods that we did not make, and warns of them at most every few seconds."""

    def __init__(self, cluster: Cluster, events: Events, registry: CollectorRegistry) -> None:
        self._cluster = cluster
        self._events = events
        self._count = Counter("lahar_foreign_binds", "Lahar's pods that another process bound.", registry=registry)
        self._seen = 0
        self._told_at = -inf

    def inspect(self, pod: Pod) -> None:
        """Reports the pod if it was bound to a node that we did not ask for. Call it before the cluster takes the pod
        in.

        A foreign bind to the very node that we chose cannot be seen here, and is reported by the binder.
        """
        node, known = pod.spec.node_name, self._cluster.pods.get(pod.metadata.key)
        if not (node and known and known.state in (State.PENDING, State.BINDING) and known.uid == pod.metadata.uid):
            return
        asked_for: Collection[str] = known.failures.refused_nodes if known.failures else ()
        if node not in asked_for and not (known.node and known.node.name == node):
            self.report(pod.metadata, node)

    def report(self, pod: Metadata, node: str) -> None:
        self._count.inc()
        self._seen += 1
        if time.monotonic() >= self._told_at + _QUIET_SECONDS:
            self._told_at = time.monotonic()
            text = f"another process bound {pod.key} to {node} ({counted(self._seen, 'pod')} so far). {_ADVICE}"
            log.error("%s", text, extra={"facts": {"event": "foreign-bind", "pod": pod.key, "node": node}})
            self._events.warn(Pod.api, pod, Notice.cut_to_fit("ForeignBind", text))
