"""Each Queue shows what its pods hold. It has no conditions, so a warning is an Event."""

from functools import partial

from lahar import kube
from lahar.objects import Queue, Unreadable
from lahar.objects.quantity import format_quantity
from lahar.objects.resources import Resources
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import QueueStatus
from lahar.service.cache import ObjectCache
from lahar.service.dependencies import WorkQueues
from lahar.service.status.updater import Correction, StatusUpdater, When, notice_of, status_patch


class QueueStatusUpdater(StatusUpdater[Queue | Unreadable, QueueStatus]):
    """Writes `status.allocated` of queues, and records their warnings."""

    kind = Queue

    def __init__(self, client: kube.Client, cache: ObjectCache, work_queues: WorkQueues, events: Events) -> None:
        super().__init__(client, cache.store(Queue), work_queues, events)
        cache.subscribe(Queue, lambda change: self._compare_later(change.key))

    def show(self, queue: QueueStatus) -> None:
        before = self._wanted.get(queue.name)
        self._want(queue.name, queue)
        if queue.warning and not (before and before.warning == queue.warning):
            self._warn(queue.name, notice_of(queue.warning))

    def _correction(self, shown: Queue | Unreadable, wanted: QueueStatus | None) -> Correction | None:
        if isinstance(shown, Unreadable) or wanted is None:
            return None
        held = {resource: amount for resource, amount in shown.status.allocated.items() if amount}
        if held == wanted.allocated:
            return None
        return Correction(partial(self._write, shown, wanted.allocated), When.SOON)

    async def _write(self, queue: Queue, allocated: Resources) -> None:
        gone = dict.fromkeys(queue.status.allocated)  # A merge patch keeps every key that is not null in it.
        amounts = {resource: format_quantity(resource, amount) for resource, amount in allocated.items()}
        changes = status_patch(queue.metadata, {"allocated": gone | amounts})
        await kube.patch(self._client, Queue.api, queue.metadata, changes, status=True)

    def _warn(self, name: str, notice: Notice) -> None:
        # Nothing on the queue tells a restarted scheduler that it has warned, so the Event must not vary by version.
        self._events.warn(Queue.api, self._shown[name].metadata, notice, once=True)
