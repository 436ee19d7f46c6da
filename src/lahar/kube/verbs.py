"""Reads and writes single objects. Where a function takes `metadata`, the name and the namespace are enough."""

from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from lahar.kube.client import Client
from lahar.kube.decoding import decode
from lahar.kube.errors import ApiError
from lahar.objects import Api, Metadata, Object

T = TypeVar("T")


def collection_path(api: Api, namespace: str = "") -> str:
    """Returns the API path of a kind. Without a namespace, the collection spans them all."""
    root = "apis" if "/" in api.api_version else "api"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and api.namespaced else ""
    return f"/{root}/{api.api_version}{scope}/{api.plural}"


def object_path(api: Api, metadata: Metadata) -> str:
    return f"{collection_path(api, metadata.namespace)}/{quote(metadata.name, safe='')}"


class PatchType(StrEnum):
    """The content type of a patch, which decides what becomes of a list in it."""

    MERGE = "application/merge-patch+json"
    """This replaces a list whole. Of the two, custom resources take only this one."""

    STRATEGIC = "application/strategic-merge-patch+json"
    """This merges a list by key, such as a pod's conditions by their type."""


async def get(client: Client, api: Api, metadata: Metadata, into: type[T]) -> T | None:
    """Returns the object, or None if there is none. It is decoded `into` a struct, or a `dict` to keep every field."""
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


async def create_unless_there(client: Client, api: Api, document: Mapping[str, Any]) -> bool:
    """Creates the object unless it exists, and says whether it was created."""
    try:
        await create(client, api, document)
    except ApiError as error:
        if error.status == HTTPStatus.CONFLICT:
            return False
        raise
    return True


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


async def apply_status(
    client: Client, api: Api, seen: Metadata, status: Mapping[str, Any], *, manager: str
) -> Metadata:
    """Sets these fields by server-side apply, as `manager`. Fails with 409 if the object has moved on."""
    path = f"{object_path(api, seen)}/status?{urlencode({'fieldManager': manager, 'force': 'true'})}"
    metadata = {"name": seen.name, "resourceVersion": seen.resource_version}
    document = {"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata, "status": status}
    return decode(await client.request("PATCH", path, document, "application/apply-patch+yaml"), Object).metadata


async def replace_status(client: Client, api: Api, seen: Metadata, status: object) -> Metadata:
    """Replaces the whole status of a custom resource. Fails with 409 if the object has moved on."""
    metadata = {"name": seen.name, "resourceVersion": seen.resource_version}
    document = {"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata, "status": status}
    return decode(await client.request("PUT", f"{object_path(api, seen)}/status", document), Object).metadata


async def delete(client: Client, api: Api, metadata: Metadata, *, dry_run: bool = False) -> bool:
    """Deletes the object of this UID, and says whether it was there to delete.

    It is sent once, or a lost answer would pass for somebody else's deletion.
    """
    options = {"preconditions": {"uid": metadata.uid}, "dryRun": ["All"] if dry_run else []}
    try:
        await client.request_once("DELETE", object_path(api, metadata), options)
    except ApiError as error:
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            return False
        raise
    return True


async def retry_conflicts(read_and_write: Callable[[], Awaitable[None]], attempts: int) -> None:
    """Calls `read_and_write`, and does so again if another writer came between the read and the write."""
    for attempts_left in reversed(range(attempts)):
        try:
            await read_and_write()
            return
        except ApiError as error:
            if not (attempts_left and error.status == HTTPStatus.CONFLICT):
                raise
