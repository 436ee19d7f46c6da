"""Commands that open and close queues, carried out one by one, oldest first."""

import logging
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

import msgspec

from lahar import kube
from lahar.objects import Metadata, Queue
from lahar.objects.command import Command
from lahar.objects.volcano import ROOT_QUEUE, QueueState
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.service.controllers.persistence import follow_once_possible, outlast_faults
from lahar.service.controllers.queue_states import closed_state, is_closed, is_marked, parent_of, write_state

log = logging.getLogger(__name__)

_OPEN = "OpenQueue"
_CLOSE = "CloseQueue"


class _RefusedError(Exception):
    """The Command asks for what cannot be done."""


class Commands:
    def __init__(self, client: kube.Client, events: Events, has_groups: Callable[[str], bool]) -> None:
        self._client = client
        self._events = events
        self._has_groups = has_groups

    async def run(self) -> None:
        due: dict[str, Command] = {}
        is_listed = False  # A list comes by name, and so must be sorted before any is obeyed.
        async with aclosing(follow_once_possible(self._client, Command)) as updates:
            async for update in updates:
                if isinstance(update, kube.Changed) and isinstance(update.object, Command) and _is_ours(update.object):
                    due[update.object.metadata.uid] = update.object
                is_listed |= isinstance(update, kube.Listed)
                if is_listed:
                    for command in sorted(due.values(), key=_age):
                        await self._obey(command)
                    due.clear()

    async def _obey(self, command: Command) -> None:
        what = f"carry out Command {command.metadata.key}"
        try:
            if await self._claim(command, what):
                state = await outlast_faults(what, partial(self._carry_out, command))
                self._report(command, f"the queue is {state}", is_done=True)
        except (_RefusedError, kube.KubeError) as error:
            self._report(command, str(error), is_done=False)

    async def _claim(self, command: Command, what: str) -> bool:
        """Whoever deletes a Command carries it out. After an attempt without a clear answer, that may have been us."""
        is_in_doubt = False

        async def attempt() -> bool:
            nonlocal is_in_doubt
            was_in_doubt, is_in_doubt = is_in_doubt, True
            return await kube.delete(self._client, Command.api, command.metadata) or was_in_doubt

        return await outlast_faults(what, attempt)

    async def _carry_out(self, command: Command) -> str:
        """It reads the queues afresh, as the watch may not show yet what the last Command did."""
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
        await write_state(self._client, queue, state, marked=is_marked(queue) and is_closed(parent))
        return state

    async def _read(self, name: str | None) -> Queue | None:
        try:
            return await kube.get(self._client, Queue.api, Metadata(name), Queue) if name else None
        except msgspec.ValidationError as error:
            raise _RefusedError(f"Queue {name} cannot be read: {error}") from error

    def _report(self, command: Command, outcome: str, *, is_done: bool) -> None:
        """The Command is gone, so its queue tells."""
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
