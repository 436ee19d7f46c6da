"""The queue that must exist for a PodGroup which names none to run."""

import logging
from http import HTTPStatus

from lahar import kube
from lahar.objects import Queue

log = logging.getLogger(__name__)


async def ensure_queue(client: kube.Client, name: str) -> None:
    if any(queue.metadata.name == name for queue in await kube.list_all(client, Queue)):
        return
    try:
        await kube.create(client, Queue.api, {"metadata": {"name": name}, "spec": {"weight": 1, "reclaimable": True}})
    except kube.KubeError as error:
        if not kube.has_status(error, HTTPStatus.CONFLICT):
            raise kube.KubeError(f"cannot create the default queue: {error}") from error
    else:
        log.info("created the queue %s", name)
