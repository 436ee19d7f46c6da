"""Commands that open and close queues, carried out one by one, oldest first.

Each is deleted only after it has been carried out, and before the next is begun. So after a crash the oldest Command
is at worst carried out a second time, which changes nothing.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

import msgspec

from lahar import kube
from lahar.objects import Metadata, Queue
from lahar.objects.volcano import ROOT_QUEUE, Command, QueueState
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.service.controllers.persistence import RETRIES, follow_once_possible, outlast_faults
from lahar.service.controllers.queue_states import closed_state, is_closed, is_marked, parent_of, write_state

log = logging.getLogger(__name__)

_OPEN = "OpenQueue"
_CLOSE = "CloseQueue"
_HEAD_START_SECONDS = 2.0
"""The pause after a Command that someone else has deleted.

Volcano's controller manager deletes a Command first and acts afterwards, and our next Command must not overtake it.
"""


class _RefusedError(Exception):
    """The Command asks for what cannot be done."""


class Commands:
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
            is_there = await outlast_faults(what, partial(self._try_deletion, command))
        except kube.KubeError as error:
            self._report(command, f"it cannot be deleted: {error}", is_done=False)
            return
        try:
            if is_there and (state := await outlast_faults(what, partial(self._carry_out, command))):
                self._report(command, f"the queue is {state}", is_done=True)
        except (_RefusedError, kube.KubeError) as error:
            self._report(command, str(error), is_done=False)
        if not (is_there and await self._delete(command)):
            await asyncio.sleep(_HEAD_START_SECONDS)

    async def _try_deletion(self, command: Command) -> bool:
        """Deletes it as a dry run, and says whether it is still there."""
        return await kube.delete(self._client, Command.api, command.metadata, dry_run=True)

    async def _delete(self, command: Command) -> bool:
        """Says whether it was still there. It never gives up, because no later Command may overtake this one."""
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
        parent = await self._read(parent_of(queue))
        if command.action == _OPEN:
            if is_closed(parent):
                raise _RefusedError(f"open its parent {parent_of(queue)} first")
            state = QueueState.OPEN
        elif queue.metadata.name == ROOT_QUEUE:
            raise _RefusedError(f"{ROOT_QUEUE} cannot be closed")
        else:
            state = closed_state(
                has_groups=queue.status.state != QueueState.CLOSED and self._has_groups(queue.metadata.name)
            )
        # The write fails if the queue has changed since it was read. With this check between the two, it cannot undo
        # a later Command that Volcano's controller manager has carried out.
        if not await self._try_deletion(command):
            return None
        await write_state(self._client, queue, state, marked=is_marked(queue) and is_closed(parent))
        return state

    async def _read(self, name: str | None) -> Queue | None:
        try:
            return await kube.get(self._client, Queue.api, Metadata(name), Queue) if name else None
        except msgspec.ValidationError as error:
            raise _RefusedError(f"Queue {name} cannot be read: {error}") from error

    def _report(self, command: Command, outcome: str, *, is_done: bool) -> None:
        """The Event is on the queue, because the Command is about to be deleted."""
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
    """Timestamps are whole seconds. Within one, versions tell: they are decimal numbers that only grow."""
    version = command.metadata.resource_version
    return (command.metadata.created, len(version), version)
