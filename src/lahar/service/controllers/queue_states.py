"""A queue's state: how it follows from its parent and its PodGroups, and how it is written."""

from lahar import kube
from lahar.objects import Metadata, Queue
from lahar.objects.volcano import CLOSED_BY_PARENT_ANNOTATION, ROOT_QUEUE, QueueState

_MANAGER = "queue-controller"
"""Volcano's, which applies the state without force: were the field another manager's, it could never change it."""


def parent_of(queue: Queue) -> str | None:
    return None if queue.metadata.name == ROOT_QUEUE else queue.spec.parent or ROOT_QUEUE


def is_closed(queue: Queue | None) -> bool:
    return queue is not None and queue.status.state in (QueueState.CLOSING, QueueState.CLOSED)


def is_marked(queue: Queue) -> bool:
    """Whether it was closed only because its parent was, and so is to open with it."""
    return queue.metadata.annotations.get(CLOSED_BY_PARENT_ANNOTATION) == "true"


def closed_state(*, has_groups: bool) -> QueueState:
    return QueueState.CLOSING if has_groups else QueueState.CLOSED


def due_state(queue: Queue, parent: Queue | None, *, has_groups: bool) -> str:
    """The state that it should have, if no Command says otherwise."""
    if not is_closed(queue):
        return closed_state(has_groups=has_groups) if is_closed(parent) else queue.status.state or QueueState.OPEN
    if is_marked(queue) and parent and parent.status.state == QueueState.OPEN:
        return QueueState.OPEN
    return queue.status.state if has_groups else QueueState.CLOSED


async def write_state(client: kube.Client, queue: Queue, state: str, *, marked: bool) -> None:
    """Fails with 409 if the queue has moved on. The mark comes first and goes last, so a crash shuts none for good."""
    seen = queue.metadata
    if state != QueueState.OPEN and marked != is_marked(queue):
        seen = await _mark(client, seen, marked, {"resourceVersion": seen.resource_version})
    if state != queue.status.state:
        await kube.apply_status(client, Queue.api, seen, {"state": state}, manager=_MANAGER)
    if state == QueueState.OPEN and is_marked(queue):
        await _mark(client, seen, False, {"uid": seen.uid})


async def _mark(client: kube.Client, queue: Metadata, marked: bool, condition: dict[str, str]) -> Metadata:
    annotations = {CLOSED_BY_PARENT_ANNOTATION: "true" if marked else "false"}
    return await kube.patch(client, Queue.api, queue, {"metadata": {"annotations": annotations, **condition}})
