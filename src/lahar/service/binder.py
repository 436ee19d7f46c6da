"""Carries out `Start`. The cluster already counts the pods as bound, so only a failure goes back to it."""

import logging
import time
from collections import Counter
from functools import partial

from lahar import kube
from lahar.cluster import Cluster
from lahar.objects import Object, Pod, Unreadable
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.outbox import Outbox
from lahar.scheduler.decisions import PodRef, Start
from lahar.service.inbox import Inbox
from lahar.service.metrics import Meters

log = logging.getLogger(__name__)

_BACK_OFF = kube.Patience(first_pause=2, longest_pause=120)


class Binder:
    def __init__(
        self, client: kube.Client, outbox: Outbox, events: Events, inbox: Inbox, cluster: Cluster, meters: Meters
    ) -> None:
        self._meters = meters
        self._client = client
        self._outbox = outbox
        self._events = events
        self._inbox = inbox
        self._cluster = cluster
        self._failures: Counter[str] = Counter()

    def start(self, start: Start) -> None:
        for pod, node in start.placements:
            self._outbox.put(f"the binding of {pod.key}", partial(self._bind, pod, node))

    def observe(self, item: Object | Unreadable) -> None:
        """Called once the cluster has taken the object in."""

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is Pod:
            self._failures.pop(key, None)

    async def _bind(self, pod: PodRef, node: str) -> None:
        metadata = pod.metadata
        match await kube.bind(self._client, metadata, node):
            case kube.Bound():
                self._meters.note_bind(pod.key, "bound")
                self.forget(Pod, pod.key)
                notice = Notice("Scheduled", f"Successfully assigned {pod.key} to {node}")
                self._events.tell(Pod.api, metadata, notice)
            case kube.Superseded(why):
                self._meters.note_bind(pod.key, "superseded")
                # The watch brings the same news, and that frees the room.
                log.info("did not bind %s: %s", pod.key, why)
            case kube.BindFailed(message, in_doubt=True):
                # The pod may be on the node, so it keeps its room until another attempt tells.
                raise kube.NoAnswerError(message)
            case kube.BindFailed(message):
                self._meters.note_bind(pod.key, "refused")
                self._take_back(pod, node, message)

    def _take_back(self, pod: PodRef, node: str, error: str) -> None:
        self._failures[pod.key] += 1
        pause = _BACK_OFF.pause(self._failures[pod.key])
        log.warning("cannot bind %s to %s, and will place it again in %.0f s: %s", pod.key, node, pause, error)
        self._inbox.post(partial(self._cluster.take_back, pod.key, pod.uid, error, time.time() + pause))
