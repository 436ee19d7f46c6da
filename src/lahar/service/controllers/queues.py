"""The Queue controller: `root` and the default queue exist, and every queue has a parent and a state."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

from lahar import kube
from lahar.objects import Object, PodGroup, Queue, Unreadable
from lahar.objects.volcano import ROOT_QUEUE, QueueState
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.tasks import race
from lahar.service.controllers.commands import Commands
from lahar.service.controllers.persistence import Chores, is_refusal
from lahar.service.controllers.queue_states import due_state, is_closed, is_marked, parent_of, write_state

log = logging.getLogger(__name__)

_PARENT_SECONDS = 1.0
"""Volcano may close a child just before its parent. Until then the child looks like one that is due to reopen."""


class QueueController:
    def __init__(self, client: kube.Client, events: Events, default_queue: str) -> None:
        self._client = client
        self._events = events
        self._default_queue = default_queue
        self._queues: dict[str, Queue | None] = {}
        """None for one that cannot be read, which is left as it is."""
        self._queue_of_group: dict[str, str] = {}
        self._groups_in: Counter[str] = Counter()
        self._chores = Chores("Queue", self._tend, workers=4)
        self._commands = Commands(client, events, has_groups=self._groups_in.__contains__)

    def observe(self, kind: type[Object], item: Object | Unreadable) -> None:
        if kind is Queue:
            self._see(item.metadata.name, item if isinstance(item, Queue) else None)
        elif isinstance(item, PodGroup):
            self._move_group(item.metadata.key, item.spec.queue or self._default_queue)

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is Queue:
            self._queues.pop(key, None)
            self._chores.add(key)
        elif kind is PodGroup:
            self._move_group(key, None)

    async def run(self) -> None:
        await race(self._chores.run(self._check_all), self._commands.run())

    def _see(self, name: str, queue: Queue | None) -> None:
        before, self._queues[name] = self._queues.get(name), queue
        if queue and self._chores.is_running:
            has_just_closed = is_closed(queue) and is_marked(queue) and not is_closed(before)
            self._check(name, _PARENT_SECONDS if has_just_closed else 0)
            if not before or before.status.state != queue.status.state:
                for child, below in self._queues.items():
                    if below and parent_of(below) == name:
                        self._check(child)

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

    def _check_all(self) -> None:
        for name in self._queues:
            self._check(name)

    def _check(self, name: str, hold: float = 0) -> None:
        if self._next_write(name):
            self._chores.add(name, hold)

    def _next_write(self, name: str) -> Callable[[], Awaitable[object]] | None:
        """One at a time: the watch brings its result, and with that the next."""
        if name not in self._queues and name in (ROOT_QUEUE, self._default_queue):
            return partial(create_queue, self._client, name)
        if (queue := self._queues.get(name)) is None:
            return None
        parent = self._queues.get(parent_of(queue) or "")
        state = due_state(queue, parent, has_groups=name in self._groups_in)
        if state != queue.status.state:
            marked = is_marked(queue) if is_closed(queue) else state != QueueState.OPEN
            return partial(write_state, self._client, queue, state, marked=marked)
        if not queue.spec.parent and name != ROOT_QUEUE:
            changes = {"metadata": {"resourceVersion": queue.metadata.resource_version}, "spec": {"parent": ROOT_QUEUE}}
            return partial(kube.patch, self._client, Queue.api, queue.metadata, changes)
        return None

    async def _tend(self, name: str) -> None:
        try:
            if write := self._next_write(name):
                await write()
        except kube.KubeError as error:
            if is_refusal(error) and (queue := self._queues.get(name)):
                notice = Notice.cut_to_fit("FailedUpdate", f"cannot set its state or parent: {error}")
                self._events.warn(Queue.api, queue.metadata, notice, once=True)
            raise


async def create_queue(client: kube.Client, name: str) -> None:
    spec = {"weight": 1, "reclaimable": name != ROOT_QUEUE}
    if await kube.create_unless_there(client, Queue.api, {"metadata": {"name": name}, "spec": spec}):
        log.info("created the queue %s", name)
