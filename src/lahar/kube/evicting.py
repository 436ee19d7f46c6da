"""The writes that make a pod leave.

Each names the pod's UID, and is sent only once, because only the caller knows whether it is still wanted.
"""

import re
from datetime import UTC, datetime

from lahar.kube.client import Client
from lahar.kube.errors import ApiError, BudgetError
from lahar.kube.verbs import PatchType, get, object_path
from lahar.objects import Metadata, Object, Pod
from lahar.objects.meta import find_condition

_DISRUPTION_TARGET = "DisruptionTarget"
_PREEMPTION = "PreemptionByScheduler"
_WEBHOOK_DENIAL = re.compile(r'admission webhook ".*" denied the request')


async def announce_preemption(client: Client, pod: Metadata, message: str, *, dry_run: bool = False) -> None:
    """Sets `DisruptionTarget`, by which a controller tells a preemption from a failure. A delete alone does not."""
    condition = {
        "type": _DISRUPTION_TARGET,
        "status": "True",
        "reason": _PREEMPTION,
        "message": message,
        "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
    }
    changes = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    path = f"{object_path(Pod.api, pod)}/status{_query(dry_run=dry_run)}"
    await client.request_once("PATCH", path, changes, PatchType.STRATEGIC.value)


def preemption_message(pod: Pod) -> str | None:
    """Returns the message with which a scheduler, ours or another, has announced the pod's preemption, if one has."""
    condition = find_condition(pod.status.conditions, _DISRUPTION_TARGET)
    return condition.message if condition and (condition.status, condition.reason) == ("True", _PREEMPTION) else None


async def delete_pod(client: Client, pod: Metadata, grace_seconds: int, *, dry_run: bool = False) -> None:
    """Deletes the pod, whatever its disruption budgets say."""
    # A delete that has a body takes no option from its query, which is there only for those who read request logs.
    options = _options(pod, grace_seconds) | ({"dryRun": ["All"]} if dry_run else {})
    await client.request_once("DELETE", object_path(Pod.api, pod) + _query(dry_run=dry_run), options)


async def evict_pod(client: Client, pod: Metadata, grace_seconds: int, *, dry_run: bool = False) -> None:
    """Evicts the pod through the Eviction API.

    Raises a `BudgetError` if a disruption budget or a webhook forbids it.
    """
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": _options(pod, grace_seconds),
    }
    try:
        await client.request_once("POST", f"{object_path(Pod.api, pod)}/eviction{_query(dry_run=dry_run)}", eviction)
    except ApiError as error:
        # Webhooks that guard pods answer 429 as a budget does, so that a drain waits. That is no throttling.
        if error.transient and _WEBHOOK_DENIAL.match(error.message):
            raise BudgetError(str(error)) from error
        raise


async def is_leaving(client: Client, pod: Metadata) -> bool:
    """Returns whether the pod with this UID is terminating or gone."""
    found = await get(client, Pod.api, pod, Object)
    return found is None or found.metadata.uid != pod.uid or found.metadata.deletion_timestamp is not None


def _query(*, dry_run: bool) -> str:
    return "?dryRun=All" if dry_run else ""


def _options(pod: Metadata, grace_seconds: int) -> dict[str, object]:
    return {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}}
