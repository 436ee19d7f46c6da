"""Binds a pod to a node, and finds out what became of it if the answer does not tell."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from http import HTTPStatus

import msgspec

from lahar.kube.client import Client
from lahar.kube.errors import KubeError, NoAnswerError, NotWantedError, ThrottledError, has_status
from lahar.kube.slots import REST_OF_GANG, at_priority, current_priority
from lahar.kube.verbs import get, object_path
from lahar.objects import Metadata, Pod

log = logging.getLogger(__name__)


class Bound(msgspec.Struct, frozen=True):
    """The pod is on the node that we asked for, or would be but for a dry run."""

    was_there: bool = False
    """The pod was there before this call's first attempt, so somebody else may have bound it."""


class Superseded(msgspec.Struct, frozen=True):
    """There is nothing left to bind: the pod has gone, been replaced, or been bound elsewhere."""

    why: str


class BindFailed(msgspec.Struct, frozen=True):
    """The bind did not succeed, and the pod still needs a node as far as we know."""

    message: str
    in_doubt: bool = False
    """We could not find out: the pod may be on the node, or get there yet. Binding it again is safe, and tells."""
    is_refusal: bool = True
    """This is false if the server only throttles us, or if the bind was no longer wanted at its next attempt."""


BindOutcome = Bound | Superseded | BindFailed


class _Spec(msgspec.Struct, rename="camel"):
    """The one field of a pod's spec that says whether it is bound."""

    node_name: str = ""


class _PodLocation(msgspec.Struct):
    """Says which pod this is and where it is. It reads so little that even an unreadable pod decodes."""

    metadata: Metadata
    spec: _Spec


async def bind(
    client: Client,
    pod: Metadata,
    node: str,
    *,
    job: str = "",
    annotations: Mapping[str, str] | None = None,
    dry_run: bool = False,
    is_wanted: Callable[[], bool] | None = None,
) -> BindOutcome:
    """Binds the pod with this UID, never a later one of the same name. Raises no `KubeError`.

    The pod gets the `annotations` in the same write as its node. A dry run meets the same admission control.
    `is_wanted` is asked just before each attempt is sent.
    """
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
        "target": {"kind": "Node", "name": node},
    }
    path = f"{object_path(Pod.api, pod)}/binding" + ("?dryRun=All" if dry_run else "")
    failures, may_land, priority = 0, False, current_priority.get()
    while True:
        try:
            with at_priority(priority):
                await client.request_once("POST", path, binding, job=job, is_wanted=is_wanted)
            return Bound()
        except NotWantedError as error:
            unsent = BindFailed(str(error), may_land, is_refusal=False)
            return await _find_out(client, pod, node, unsent) if failures else unsent
        except KubeError as error:
            failures += 1
            may_land = may_land or _may_land_yet(error)
            if not error.is_worth_repeating or failures >= client.retry_policy.attempts:
                is_refusal = not has_status(error, HTTPStatus.TOO_MANY_REQUESTS)
                outcome = await _find_out(client, pod, node, BindFailed(str(error), may_land, is_refusal))
                return Bound(was_there=True) if failures == 1 and isinstance(outcome, Bound) else outcome
            if isinstance(error, ThrottledError):  # It has had its turn, and others of its gang may have got through.
                priority = REST_OF_GANG
            pause = client.retry_policy.pause(failures, error.retry_after)
            log.info("POST %s: %s; trying again in %.1f s", path, error, pause)
            await asyncio.sleep(pause)


async def is_bound(client: Client, pod: Metadata) -> bool:
    """Asks the API server whether the pod with this UID has a node."""
    found = await get(client, Pod.api, pod, _PodLocation)
    return found is not None and found.metadata.uid == pod.uid and bool(found.spec.node_name)


async def _find_out(client: Client, pod: Metadata, node: str, failure: BindFailed) -> BindOutcome:
    """Reads the pod to learn the outcome.

    A retry after a lost answer gets the same 409 as a bind that came too late.
    """
    try:
        found = await get(client, Pod.api, pod, _PodLocation)
    except KubeError:
        return BindFailed(failure.message, in_doubt=True)
    if found is None:
        return Superseded("the pod is gone")
    if found.metadata.uid != pod.uid:
        return Superseded("the pod was replaced")
    if found.spec.node_name == node:
        return Bound()
    if found.spec.node_name:
        return Superseded(f"the pod was bound to {found.spec.node_name}")
    if found.metadata.deletion_timestamp:
        return Superseded("the pod is being deleted")
    return failure


def _may_land_yet(failure: KubeError) -> bool:
    return isinstance(failure, NoAnswerError) or has_status(failure, HTTPStatus.GATEWAY_TIMEOUT)
