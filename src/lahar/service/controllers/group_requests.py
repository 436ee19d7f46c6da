"""The requests that the PodGroup controller makes."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from lahar import kube
from lahar.manifests.groups import INHERITED_PREFIX, group_for, group_name_for
from lahar.objects import Metadata, Object, Pod, PodGroup
from lahar.objects.owners import Owner, kind_of
from lahar.objects.quantity import format_quantity
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import GROUP_ANNOTATION, RUNTIME_ANNOTATION

T = TypeVar("T", bound=Object)
Document = dict[str, Any]


def whole_group(pod: Pod, owner: Owner | None, default_queue: str) -> PodGroup:
    owner = owner or Owner(Metadata())
    return group_for(pod, owner.metadata, default_queue, owner.spec.active_deadline_seconds)


async def read(client: kube.Client, kind: type[T], metadata: Metadata) -> T | None:
    """None if it has gone, or makes no sense."""
    try:
        return await kube.get(client, kind.api, metadata, kind)
    except msgspec.ValidationError:
        return None


async def read_owner(client: kube.Client, child: Metadata) -> Owner | None:
    """None if it has gone, or is of a kind that has no say. Afresh: a minimum that came late would let a gang split."""
    if (reference := child.controller) is None or (kind := kind_of(reference)) is None:
        return None
    owner = await read(client, kind, Metadata(reference.name, child.namespace))
    return owner if owner and owner.metadata.uid == reference.uid else None


async def create_group(client: kube.Client, group: PodGroup) -> None:
    document: Document = _shaped_part(group) | {"status": {"phase": group.status.phase}}
    owners = msgspec.to_builtins(group.metadata.owner_references)
    document["metadata"] |= {"name": group.metadata.name, "namespace": group.metadata.namespace}
    document["metadata"]["ownerReferences"] = owners
    # Only now, so that a run time which is later put on the group by hand stays.
    if runtime := group.metadata.annotations.get(RUNTIME_ANNOTATION):
        document["metadata"]["annotations"][RUNTIME_ANNOTATION] = runtime
    try:
        await kube.create_unless_there(client, PodGroup.api, document)
    except kube.ApiError as error:
        # Some clusters, OpenShift among them, let only those who may edit an owner's finalizers set this.
        if error.status != HTTPStatus.FORBIDDEN or "blockOwnerDeletion" not in error.message:
            raise
        for owner in owners:
            owner.pop("blockOwnerDeletion", None)
        await kube.create_unless_there(client, PodGroup.api, document)


async def update_group(client: kube.Client, wanted: PodGroup) -> None:
    """It reads the group afresh, as the watch may not show the last update yet."""
    shown = await read(client, PodGroup, wanted.metadata)
    if shown and (changes := _merge_patch(_shaped_part(shown), _shaped_part(wanted))):
        await kube.patch(client, PodGroup.api, shown.metadata, changes)


async def join_group(client: kube.Client, pod: Pod) -> None:
    """Fails with 409 if the pod has moved on, as it may have been given another group."""
    joined = {"resourceVersion": pod.metadata.resource_version, "annotations": {GROUP_ANNOTATION: group_name_for(pod)}}
    await kube.patch(client, Pod.api, pod.metadata, {"metadata": joined})


def _shaped_part(group: PodGroup) -> Document:
    """The fields that follow from the pods and their owner. Whatever else a group holds is not ours to change."""
    spec: Document = {
        "minResources": _quantities(group.spec.min_resources or NOTHING),
        "queue": group.spec.queue,
    }
    if group.spec.min_member:
        spec["minMember"] = group.spec.min_member
    if group.spec.priority_class_name:
        spec["priorityClassName"] = group.spec.priority_class_name
    if topology := group.spec.network_topology:
        spec["networkTopology"] = {"mode": topology.mode} | msgspec.to_builtins(topology)
    metadata = {"labels": _volcanos(group.metadata.labels), "annotations": _volcanos(group.metadata.annotations)}
    return {"metadata": metadata, "spec": spec}


def _quantities(amounts: Resources) -> dict[str, str]:
    return {
        name: format_quantity(name.removeprefix("requests.").removeprefix("limits."), amount)
        for name, amount in amounts.items()
        if amount
    }


def _volcanos(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key.startswith(INHERITED_PREFIX)}


def _merge_patch(old: Document, new: Document) -> Document:
    changes: Document = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != old.get(key):
            changes[key] = _merge_patch(old[key], value) if isinstance(old.get(key), dict) else value
    return changes
