"""The requests that the PodGroup controller makes."""

from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from lahar import kube
from lahar.manifests.groups import group_name_for
from lahar.objects import Metadata, Object, Pod, PodGroup
from lahar.objects.owners import Owner, kind_of
from lahar.objects.volcano import GROUP_ANNOTATION, RUNTIME_ANNOTATION, Phase
from lahar.service.controllers.group_fields import FROZEN, QUEUE, Fields, as_document, fields_of

T = TypeVar("T", bound=Object)
Document = dict[str, Any]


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


async def create_group(client: kube.Client, group: PodGroup, fields: Fields, phase: Phase) -> None:
    document: Document = as_document(fields) | {"status": {"phase": phase}}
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


async def update_group(client: kube.Client, shown: PodGroup, fields: Fields) -> None:
    """A change of the queue or a guard fails with 409 if the group has moved on, because it may have started."""
    before = fields_of(shown)
    if not (changes := _merge_patch(as_document(before), as_document(fields))):
        return
    if any(before.get(path) != fields.get(path) for path in FROZEN):
        changes.setdefault("metadata", {})["resourceVersion"] = shown.metadata.resource_version
    if before[QUEUE] != fields[QUEUE]:
        changes["status"] = {"phase": Phase.PENDING}  # The new queue has yet to admit it.
    await kube.patch(client, PodGroup.api, shown.metadata, changes)


async def join_group(client: kube.Client, pod: Pod) -> None:
    """Fails with 409 if the pod has moved on, as it may have been given another group."""
    joined = {"resourceVersion": pod.metadata.resource_version, "annotations": {GROUP_ANNOTATION: group_name_for(pod)}}
    await kube.patch(client, Pod.api, pod.metadata, {"metadata": joined})


def _merge_patch(old: Document, new: Document) -> Document:
    changes: Document = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != old.get(key):
            changes[key] = _merge_patch(old[key], value) if isinstance(old.get(key), dict) else value
    return changes
