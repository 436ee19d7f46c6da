"""The Queue controller: `root` and the default queue exist, and every queue has a parent and a state.

A queue's state follows from its parent's state and from whether it has PodGroups, until a Command opens or closes it.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

import msgspec

from lahar import kube
from lahar.objects import Metadata, PodGroup, Queue, Unreadable
from lahar.objects.volcano import CLOSED_BY_PARENT_ANNOTATION, ROOT_QUEUE, Command, QueueState
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.tasks import race
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change, ObjectCache, follow_once_possible
from lahar.service.controllers.requests import RETRIES, is_refusal, retry_until_settled

log = logging.getLogger(__name__)


_PARENT_SECONDS = 1.0
"""Volcano may close a child just before its parent. Until then the child looks like one that is due to reopen."""

_OPEN = "OpenQueue"
_CLOSE = "CloseQueue"
_HEAD_START_SECONDS = 2.0
"""This is the pause after a Command that someone else has deleted.

Volcano's controller manager deletes a Command first and acts afterwards, and our next Command must not overtake it.
"""

_MANAGER = "queue-controller"
"""This is Volcano's field manager. It applies the state without force, so it could never change another manager's."""


class QueueController:
    """Compares each queue with what it should be, and writes the difference."""

    def __init__(self, client: kube.Client, cache: ObjectCache, events: Events, default_queue: str) -> None:
        self._client = client
        self._cache = cache
        self._events = events
        self._default_queue = default_queue
        self._queues = cache.store(Queue)
        self._groups = cache.store(PodGroup)
        self._queue_of_group: dict[str, str] = {}
        """A group that can no longer be read goes on counting for the queue that it last named."""
        self._groups_in: Counter[str] = Counter()
        self._work_queue = WorkQueue(workers=4, is_serial=True)
        self._commands = _Commands(client, events, has_groups=self._groups_in.__contains__)

    async def run(self) -> None:
        for key, group in self._groups.items():
            self._count_group(key, group)
        for name in self._queues:
            self._check(name)
        self._cache.subscribe(Queue, self._on_queue)
        self._cache.subscribe(PodGroup, lambda change: self._count_group(change.key, change.new))
        await race(self._work_queue.run(), self._commands.run())

    def _on_queue(self, change: Change[Queue]) -> None:
        name, queue, before = change.key, _readable(change.new), _readable(change.old)
        if change.new is None:
            self._enqueue(name)
        elif queue:
            has_just_closed = _is_closed(queue) and _is_marked(queue) and not _is_closed(before)
            self._check(name, _PARENT_SECONDS if has_just_closed else 0)
            if not before or before.status.state != queue.status.state:
                for child, below in self._queues.items():
                    if isinstance(below, Queue) and _parent_of(below) == name:
                        self._check(child)

    def _count_group(self, key: str, group: PodGroup | Unreadable | None) -> None:
        if group is None:
            self._move_group(key, None)
        elif isinstance(group, PodGroup):
            self._move_group(key, group.spec.queue or self._default_queue)

    def _move_group(self, key: str, queue: str | None) -> None:
        left = self._queue_of_group.pop(key, None)
        if queue:
            self._queue_of_group[key] = queue
            self._groups_in[queue] += 1
        if left:
            self._groups_in[left] -= 1
            if not self._groups_in[left]:
                del self._groups_in[left]
                self._check(left)

    def _check(self, name: str, delay: float = 0) -> None:
        if self._next_write(name):
            self._enqueue(name, delay)

    def _enqueue(self, name: str, delay: float = 0) -> None:
        self._work_queue.put(f"Queue {name}", partial(self._reconcile, name), delay)

    def _next_write(self, name: str) -> Callable[[], Awaitable[object]] | None:
        """Returns the first write that the queue needs. The watch brings its result, and with that the next."""
        if name not in self._queues and name in (ROOT_QUEUE, self._default_queue):
            return partial(create_queue, self._client, name)
        if (queue := _readable(self._queues.get(name))) is None:
            return None
        parent = _readable(self._queues.get(_parent_of(queue) or ""))
        state = _due_state(queue, parent, has_groups=name in self._groups_in)
        if state != queue.status.state:
            marked = _is_marked(queue) if _is_closed(queue) else state != QueueState.OPEN
            return partial(_write_state, self._client, queue, state, marked=marked)
        if not queue.spec.parent and name != ROOT_QUEUE:
            changes = {"metadata": {"resourceVersion": queue.metadata.resource_version}, "spec": {"parent": ROOT_QUEUE}}
            return partial(kube.patch, self._client, Queue.api, queue.metadata, changes)
        return None

    async def _reconcile(self, name: str) -> None:
        try:
            if write := self._next_write(name):
                await write()
        except kube.KubeError as error:
            if is_refusal(error) and (queue := _readable(self._queues.get(name))):
                notice = Notice.cut_to_fit("FailedUpdate", f"cannot set its state or parent: {error}")
                self._events.warn(Queue.api, queue.metadata, notice, once=True)
            raise


async def create_queue(client: kube.Client, name: str) -> None:
    spec = {"weight": 1, "reclaimable": name != ROOT_QUEUE}
    if await kube.create_unless_there(client, Queue.api, {"metadata": {"name": name}, "spec": spec}):
        log.info("created the queue %s", name)


class _RefusedError(Exception):
    """The Command asks for what cannot be done."""


class _Commands:
    """Carries out the Commands that open and close queues, one by one and oldest first.

    Each is deleted only after it has been carried out, and before the next is begun. So after a crash the oldest
    Command is at worst carried out a second time, which changes nothing.
    """

    def __init__(self, client: kube.Client, events: Events, has_groups: Callable[[str], bool]) -> None:
        self._client = client
        self._events = events
        self._has_groups = has_groups

    async def run(self) -> None:
        due: list[Command] = []
        seen: dict[str, str] = {}  # The UID of each Command by its key, so that an edit does not repeat it.
        is_listed = False  # A list comes by name, and so must be sorted before any is obeyed.
        async with aclosing(follow_once_possible(self._client, Command)) as updates:
            async for update in updates:
                match update:
                    case kube.Changed(Command(metadata=meta) as command) if _is_ours(command):
                        if seen.get(meta.key) != meta.uid:
                            seen[meta.key] = meta.uid
                            due.append(command)
                    case kube.Deleted():
                        seen.pop(update.key, None)
                    case kube.Listed():
                        is_listed = True
                if is_listed:
                    for command in sorted(due, key=_age):
                        await self._obey(command)
                    due.clear()

    async def _obey(self, command: Command) -> None:
        what = f"carry out Command {command.metadata.key}"
        try:
            # A Command that cannot be deleted is refused, or each restart would repeat it and undo the later ones.
            is_there = await retry_until_settled(what, partial(self._try_deletion, command))
        except kube.KubeError as error:
            self._report(command, f"it cannot be deleted: {error}", is_done=False)
            return
        try:
            if is_there and (state := await retry_until_settled(what, partial(self._carry_out, command))):
                self._report(command, f"the queue is {state}", is_done=True)
        except (_RefusedError, kube.KubeError) as error:
            self._report(command, str(error), is_done=False)
        if not (is_there and await self._delete(command)):
            await asyncio.sleep(_HEAD_START_SECONDS)

    async def _try_deletion(self, command: Command) -> bool:
        """Deletes it as a server-side dry run, and says whether it is still there."""
        return await kube.delete(self._client, Command.api, command.metadata, dry_run=True)

    async def _delete(self, command: Command) -> bool:
        """Deletes it, and says whether it was still there. This never gives up, as no later Command may overtake it."""
        failures = 0
        while True:
            try:
                return await kube.delete(self._client, Command.api, command.metadata)
            except kube.KubeError as error:
                log.warning("cannot delete Command %s, and will try again: %s", command.metadata.key, error)
                failures += 1
                await asyncio.sleep(RETRIES.pause(failures, error.retry_after))

    async def _carry_out(self, command: Command) -> str | None:
        """Returns the queue's new state, or None if another controller has taken the Command.

        It reads the queues afresh, as the watch may not show yet what the last Command did.
        """
        if command.action not in (_OPEN, _CLOSE):
            raise _RefusedError(f"a queue takes {_OPEN} or {_CLOSE}")
        queue = await self._read(command.target.name)
        if queue is None:
            raise _RefusedError("there is no such queue")
        parent = await self._read(_parent_of(queue))
        if command.action == _OPEN:
            if _is_closed(parent):
                raise _RefusedError(f"open its parent {_parent_of(queue)} first")
            state = QueueState.OPEN
        elif queue.metadata.name == ROOT_QUEUE:
            raise _RefusedError(f"{ROOT_QUEUE} cannot be closed")
        else:
            state = _closed_state(
                has_groups=queue.status.state != QueueState.CLOSED and self._has_groups(queue.metadata.name)
            )
        # The write fails if the queue has changed since it was read. With this check between the two, it cannot undo
        # a later Command that Volcano's controller manager has carried out.
        if not await self._try_deletion(command):
            return None
        await _write_state(self._client, queue, state, marked=_is_marked(queue) and _is_closed(parent))
        return state

    async def _read(self, name: str | None) -> Queue | None:
        try:
            return await kube.get(self._client, Queue.api, Metadata(name), Queue) if name else None
        except msgspec.ValidationError as error:
            raise _RefusedError(f"Queue {name} cannot be read: {error}") from error

    def _report(self, command: Command, outcome: str, *, is_done: bool) -> None:
        """Records the outcome in an Event on the queue, because the Command is about to be deleted."""
        text = f"Command {command.metadata.key} ({command.action}) {'was done' if is_done else 'failed'}: {outcome}"
        log.log(logging.INFO if is_done else logging.WARNING, "queue %s: %s", command.target.name, text)
        # An Event is recorded once for each version, and this one is news even if it reads like the last.
        queue = Metadata(command.target.name, uid=command.target.uid, resource_version=command.metadata.uid)
        if is_done:
            self._events.tell(Queue.api, queue, Notice.cut_to_fit(command.action, text))
        else:
            self._events.warn(Queue.api, queue, Notice.cut_to_fit("FailedCommand", text))


def _is_ours(command: Command) -> bool:
    is_for_queue = (command.target.api_version, command.target.kind) == (Queue.api.api_version, Queue.api.kind)
    return is_for_queue and not command.metadata.deletion_timestamp


def _age(command: Command) -> tuple[float, int, str]:
    """Orders Commands.

    Timestamps are whole seconds, and within one the versions tell: they are numbers that only grow.
    """
    version = command.metadata.resource_version
    return (command.metadata.created, len(version), version)


def _readable(queue: Queue | Unreadable | None) -> Queue | None:
    """Returns None for a queue that cannot be read, which the controller leaves as it is."""
    return queue if isinstance(queue, Queue) else None


def _parent_of(queue: Queue) -> str | None:
    return None if queue.metadata.name == ROOT_QUEUE else queue.spec.parent or ROOT_QUEUE


def _is_closed(queue: Queue | None) -> bool:
    return queue is not None and queue.status.state in (QueueState.CLOSING, QueueState.CLOSED)


def _is_marked(queue: Queue) -> bool:
    """Says whether the queue was closed only because its parent was, and so is to open with it."""
    return queue.metadata.annotations.get(CLOSED_BY_PARENT_ANNOTATION) == "true"


def _closed_state(*, has_groups: bool) -> QueueState:
    return QueueState.CLOSING if has_groups else QueueState.CLOSED


def _due_state(queue: Queue, parent: Queue | None, *, has_groups: bool) -> str:
    """Returns the state that the queue should have, if no Command says otherwise."""
    if not _is_closed(queue):
        return _closed_state(has_groups=has_groups) if _is_closed(parent) else queue.status.state or QueueState.OPEN
    if _is_marked(queue) and parent and parent.status.state == QueueState.OPEN:
        return QueueState.OPEN
    return queue.status.state if has_groups else QueueState.CLOSED


async def _write_state(client: kube.Client, queue: Queue, state: str, *, marked: bool) -> None:
    """Writes the state, and fails with 409 if the queue has moved on.

    The mark is written before a queue closes and removed after it opens, so a crash leaves no queue closed for good.
    """
    seen = queue.metadata
    if state != QueueState.OPEN and marked != _is_marked(queue):
        seen = await _mark(client, seen, marked, {"resourceVersion": seen.resource_version})
    if state != queue.status.state:
        await kube.apply_status(client, Queue.api, seen, {"state": state}, manager=_MANAGER)
    if state == QueueState.OPEN and _is_marked(queue):
        await _mark(client, seen, False, {"uid": seen.uid})


async def _mark(client: kube.Client, queue: Metadata, marked: bool, condition: dict[str, str]) -> Metadata:
    annotations = {CLOSED_BY_PARENT_ANNOTATION: "true" if marked else "false"}
    return await kube.patch(client, Queue.api, queue, {"metadata": {"annotations": annotations, **condition}})
