"""Records Kubernetes Events. Nothing depends on them, so one that is refused or finds no room is dropped."""

import hashlib
import logging
import socket
from datetime import UTC, datetime
from functools import partial

from lahar import kube, limits
from lahar.objects import Api, Metadata, PodGroup
from lahar.objects.titles import title_of
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

MOST_WAITING = 100_000
"""At most this many Events wait to be sent.

A namespace's own Events count twice against the limit, so each can take only half of the room that the others leave.
"""

_EVENT = Api("events.k8s.io/v1", "Event", "events", namespaced=True)


class Events:
    """Records Events in the background, through a work queue."""

    def __init__(self, client: kube.Client, queue: WorkQueue) -> None:
        self._client = client
        self._queue = queue
        self._host = socket.gethostname()
        self._is_dropping = False

    def tell(self, api: Api, about: Metadata, notice: Notice, *, once: bool = False) -> None:
        """Records a normal Event.

        The same notice is recorded once for each version of the object, or with `once` a single time.
        """
        self._record("Normal", api, about, notice, (notice.message, "" if once else about.resource_version))

    def warn(self, api: Api, about: Metadata, notice: Notice, *, once: bool = False, topic: str = "") -> None:
        """Records a warning, as `tell` does a normal Event.

        With a `topic`, the object gets one such Event until the API server expires it, whatever its message says.
        """
        news = (topic,) if topic else (notice.message, "" if once else about.resource_version)
        self._record("Warning", api, about, notice, news)

    def _record(self, level: str, api: Api, about: Metadata, notice: Notice, news: tuple[str, ...]) -> None:
        if not self._queue:
            self._is_dropping = False
        if len(self._queue) + self._queue.count(about.namespace) < MOST_WAITING:
            name = _event_name(about, (notice.reason, *news))
            # A list of Events names only the PodGroup, and a generated name says nothing to the job's owner.
            if api.kind == PodGroup.api.kind and (title := title_of(about.name, about, {})) != about.name:
                notice = Notice.cut_to_fit(notice.reason, f"{title}: {notice.message}")
            write = partial(self._send, name, level, api, about, notice, datetime.now(UTC))
            self._queue.put(f"the Event {name}", write, sender=kube.Sender(about.namespace))
        elif not self._is_dropping:
            self._is_dropping = True
            log.warning("dropping Events: %d are waiting already", len(self._queue))

    async def _send(self, name: str, level: str, api: Api, about: Metadata, notice: Notice, when: datetime) -> None:
        subject = {"name": about.name, "namespace": about.namespace, "uid": about.uid}
        event = {
            "metadata": {"name": name, "namespace": about.namespace or "default"},
            "regarding": {"apiVersion": api.api_version, "kind": api.kind, **subject},
            "type": level,
            "action": "Scheduling",
            "reason": notice.reason,
            "note": notice.message,
            "eventTime": when.isoformat(timespec="microseconds"),
            "reportingController": "lahar",
            "reportingInstance": self._host,
        }
        try:
            await kube.create_unless_there(self._client, _EVENT, event)
        except kube.KubeError as error:
            if error.transient:
                raise
            log.warning("dropped an Event about %s %s: %s", api.kind, about.key, error)


def _event_name(about: Metadata, news: tuple[str, ...]) -> str:
    """The same news has the same name, so neither a retry nor a restart records it twice."""
    suffix = "." + hashlib.blake2b("\n".join((about.uid, *news)).encode(), digest_size=8).hexdigest()
    return about.name[: limits.NAME_CHARACTERS - len(suffix)].rstrip(".-") + suffix
