"""Reading and writing one object. `metadata` need hold only its name and namespace."""

from collections.abc import Mapping
from enum import StrEnum
from http import HTTPStatus
from typing import Any, TypeVar

from lahar.kube.client import Client
from lahar.kube.errors import ApiError
from lahar.kube.paths import collection_path, object_path
from lahar.objects import Api, Metadata, Object, decode

T = TypeVar("T")


class PatchType(StrEnum):
    MERGE = "application/merge-patch+json"
    """Replaces a list whole. The only one that custom resources take."""

    STRATEGIC = "application/strategic-merge-patch+json"
    """Merges a list by key, such as a pod's conditions by their type."""


async def get(client: Client, api: Api, metadata: Metadata, into: type[T]) -> T | None:
    """The object decoded `into` a struct, or a `dict` to keep every field. None if there is no such object."""
    try:
        return decode(await client.request("GET", object_path(api, metadata)), into)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise


async def create(client: Client, api: Api, document: Mapping[str, Any]) -> Metadata:
    """Creates `document`, which needs no `apiVersion` or `kind`. A 409 may mean that an earlier attempt did."""
    path = collection_path(api, document["metadata"].get("namespace", ""))
    created = await client.request("POST", path, {"apiVersion": api.api_version, "kind": api.kind, **document})
    return decode(created, Object).metadata


async def patch(
    client: Client,
    api: Api,
    metadata: Metadata,
    changes: Mapping[str, Any],
    *,
    how: PatchType = PatchType.MERGE,
    status: bool = False,
) -> Metadata:
    """Patches the object, or its `status` subresource, and returns its new metadata.

    With `metadata.resourceVersion` among the changes, a patch to an object that has moved on fails with 409.
    """
    path = object_path(api, metadata) + ("/status" if status else "")
    return decode(await client.request("PATCH", path, changes, how.value), Object).metadata
