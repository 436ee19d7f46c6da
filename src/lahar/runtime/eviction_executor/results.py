"""Defines how a request to evict a pod ends, and the journal that reports it."""

import logging
from enum import StrEnum, auto
from typing import NamedTuple, Self

from prometheus_client import CollectorRegistry, Counter

from lahar import kube
from lahar.eviction_queue import Request
from lahar.lru import LRU
from lahar.objects import Pod
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice

log = logging.getLogger(__name__)

_REMEMBERED = 2000


class Outcome(StrEnum):
    """The ways in which a request can end. The values are labels of `lahar_evictions_total`."""

    ACCEPTED = auto()
    REFUSED = auto()
    """A disruption budget forbids the eviction."""
    FAILED = auto()
    WITHDRAWN = auto()
    """It is no longer needed: the producer said so, or the pod left by itself."""
    INTERRUPTED = auto()
    """The process is stopping, and will not hear whether the pod went."""
    REPORTED = auto()
    """It was never meant to be sent."""


class UnpreparedError(kube.KubeError):
    """Something that must be done before a unit is evicted has failed, through no fault of its pods.

    The pods' owners are told only the `summary`, since the error may name objects of another namespace.
    """

    def __init__(self, error: str, summary: str | None = None) -> None:
        super().__init__(error)
        self.summary = summary


class NoUseError(UnpreparedError):
    """Evicting a unit would be of no use, through no fault of its pods."""


class Result(NamedTuple):
    """The outcome of one request, with its cause."""

    outcome: Outcome
    why: str = ""
    is_transient: bool = False
    """The fault was the server's or the network's, and says nothing about the pod."""
    summary: str | None = None
    """If the cause is an `UnpreparedError`, this is its summary."""

    @classmethod
    def of(cls, error: kube.KubeError) -> Self:
        if isinstance(error, UnpreparedError):
            outcome = Outcome.WITHDRAWN if isinstance(error, NoUseError) else Outcome.FAILED
            return cls(outcome, str(error), summary=error.summary)
        return cls(
            Outcome.REFUSED if isinstance(error, kube.BudgetError) else Outcome.FAILED, str(error), error.transient
        )

    @property
    def message(self) -> str:
        """Returns as much of the cause as the pod's owner may be told."""
        return self.summary or self.why

    @property
    def is_failure(self) -> bool:
        return self.outcome in (Outcome.REFUSED, Outcome.FAILED)


ACCEPTED = Result(Outcome.ACCEPTED)
WITHDRAWN = Result(Outcome.WITHDRAWN, "it is no longer needed")
LEFT_BY_ITSELF = Result(Outcome.WITHDRAWN, "it has left by itself")
ANOTHER_POD_STAYS = Result(Outcome.WITHDRAWN, "another pod that had to go with it stays")


class Journal:
    """Reports how each request ended: in the log, in a metric, and in an Event on the pod."""

    def __init__(self, events: Events, registry: CollectorRegistry) -> None:
        self._events = events
        self._evicted: LRU[str, None] = LRU(_REMEMBERED)
        self._count = Counter(
            "lahar_evictions", "Pods asked to leave, by what came of it.", ["action", "outcome"], registry=registry
        )

    def record(self, action: str, request: Request, result: Result) -> bool:
        """Returns False if the pod's eviction has been reported already."""
        pod, why = request.pod, request.why
        if pod.uid in self._evicted:  # It was withdrawn and asked for again while its first request was in flight.
            return False
        self._count.labels(action, result.outcome).inc()
        facts = {"event": "evict", "outcome": result.outcome, "action": action, "pod": pod.key, "uid": pod.uid}
        extra = {"facts": facts | {"node": request.node, **request.facts}}
        match result.outcome:
            case Outcome.ACCEPTED:
                self._evicted.put(pod.uid, None)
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
        return True
