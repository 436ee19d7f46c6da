"""Tells how each request ended: in the log, in a metric, and in an Event on the pod."""

import logging
from collections import OrderedDict

from prometheus_client import CollectorRegistry, Counter

from lahar.eviction_queue import Request
from lahar.objects import Pod
from lahar.runtime.events import Events
from lahar.runtime.eviction_executor.results import Outcome, Result
from lahar.runtime.notice import Notice

log = logging.getLogger(__name__)

_REMEMBERED = 2000


class Journal:
    def __init__(self, events: Events, registry: CollectorRegistry) -> None:
        self._events = events
        self._evicted: OrderedDict[str, None] = OrderedDict()
        self._count = Counter(
            "lahar_evictions", "Pods asked to leave, by what came of it.", ["action", "outcome"], registry=registry
        )

    def record(self, action: str, request: Request, result: Result) -> None:
        pod, why = request.pod, request.why
        if pod.uid in self._evicted:  # It was withdrawn and asked for again while its first request was in flight.
            return
        self._count.labels(action, result.outcome).inc()
        facts = {"event": "evict", "outcome": result.outcome, "action": action, "pod": pod.key, "uid": pod.uid}
        extra = {"facts": facts | {"node": request.node, **request.facts}}
        match result.outcome:
            case Outcome.ACCEPTED:
                self._remember(pod.uid)
                log.info("evicted %s from %s: %s", pod.key, request.node, why, extra=extra)
                self._events.warn(Pod.api, pod, Notice.cut_to_fit("Evict", request.message))
            case Outcome.REFUSED | Outcome.FAILED:
                log.warning("cannot evict %s from %s (%s): %s", pod.key, request.node, why, result.why, extra=extra)
                text = f"{request.message}; but: {result.message}"
                self._events.warn(Pod.api, pod, Notice.cut_to_fit("EvictFailed", text))
            case Outcome.WITHDRAWN:
                log.info("will not evict %s: %s", pod.key, result.why, extra=extra)
            case Outcome.INTERRUPTED:
                log.warning("stopping, and may have evicted %s from %s: %s", pod.key, request.node, why, extra=extra)
            case Outcome.REPORTED:
                log.info("would evict %s from %s: %s", pod.key, request.node, why, extra=extra)

    def _remember(self, uid: str) -> None:
        self._evicted[uid] = None
        if len(self._evicted) > _REMEMBERED:
            self._evicted.popitem(last=False)
