"""Lists all objects of a kind, page by page."""

import asyncio
import logging
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import msgspec

from lahar.kube.client import Client
from lahar.kube.decoding import decode
from lahar.kube.errors import ApiError, KubeError, has_status
from lahar.kube.verbs import collection_path, get
from lahar.objects import KINDS, Api, Metadata, Object, Pod, PodGroup, Queue, Unreadable
from lahar.objects.codec import describe_problem, remains_of
from lahar.objects.devices import DEVICE_KINDS, NEEDED_TO_ALLOCATE
from lahar.objects.history import ANNOTATION_PREFIX, HistoryMap, HistoryNames
from lahar.objects.podgroups import OTHER_GROUP_KINDS
from lahar.objects.submitted import SUBMITTED_KINDS
from lahar.objects.volcano import ROOT_QUEUE

log = logging.getLogger(__name__)

PAGE_SIZE = 500


class Page(msgspec.Struct, frozen=True):
    """The decoded objects of one page of a list."""

    objects: list[Object | Unreadable]
    resource_version: str
    is_first: bool
    """A list that expires starts again, and then the pages so far no longer count."""
    api: Api
    """This has the version under which the cluster serves the kind."""


class _Position(msgspec.Struct, rename="camel"):
    """The metadata of a list, which says how to get the next page."""

    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    """A page as the server sends it. Its items are decoded one by one, so that a bad one spoils no other."""

    metadata: _Position
    items: list[msgspec.Raw]


async def snapshot(client: Client) -> list[Object | Unreadable]:
    """Returns everything that a scheduling decision depends on. It needs only the right to read.

    Without the right to list what tells which devices are free, it returns no device or claim at all.
    """
    objects: list[Object | Unreadable] = []
    refusal = None
    for kind in KINDS:
        try:
            objects += await list_all(client, kind)
        except ApiError as error:
            if not is_absent(kind, error):
                raise
            if kind in NEEDED_TO_ALLOCATE and error.status == HTTPStatus.FORBIDDEN:
                refusal = error
    objects += await _histories(client, objects)
    if refusal is None:
        return objects
    log.warning("devices and resource claims are left out: %s", refusal)
    return [each for each in objects if (each.kind if isinstance(each, Unreadable) else type(each)) not in DEVICE_KINDS]


async def _histories(client: Client, objects: list[Object | Unreadable]) -> list[HistoryMap]:
    """Returns the present history of each scheduler that the root queue names, as far as we may read them."""
    root = next((each for each in objects if isinstance(each, Queue) and each.metadata.name == ROOT_QUEUE), None)
    found = []
    for key, namespace in root.metadata.annotations.items() if root else ():
        if key.startswith(ANNOTATION_PREFIX):
            place = Metadata(HistoryNames([key.removeprefix(ANNOTATION_PREFIX)]).current, namespace)
            try:
                found.append(await get(client, HistoryMap.api, place, HistoryMap))
            except ApiError as error:
                log.warning("the history of usage and run times is left out: %s", error)
    return list(filter(None, found))


def is_absent(kind: type[Object], error: KubeError) -> bool:
    """Returns whether the error says only that the cluster lacks a kind that it can do without.

    The kinds about devices, the PodGroups that are not Volcano's, and the Jobs that `lahar jobs` lists also count as
    absent if we may not read them, so that a role without them still works.
    """
    if kind in (*DEVICE_KINDS, *OTHER_GROUP_KINDS, *SUBMITTED_KINDS) and has_status(error, HTTPStatus.FORBIDDEN):
        return True
    return kind.api.is_optional and has_status(error, HTTPStatus.NOT_FOUND)


async def list_all(client: Client, kind: type[Object], namespace: str = "") -> list[Object | Unreadable]:
    objects: list[Object | Unreadable] = []
    async for page in pages(client, kind, namespace):
        if page.is_first:
            objects.clear()
        objects += page.objects
    return objects


async def pages(client: Client, kind: type[Object], namespace: str = "", fields: str = "") -> AsyncIterator[Page]:
    """Yields the pages of a list, and starts again if the list expires.

    `fields` is a field selector, and should leave no more than a page.
    """
    restarts, (api, *older) = 0, kind.api.versions
    while True:
        try:
            async for page in _read_pages(client, kind, api, namespace, fields):
                yield page
            return
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and older:
                api = older.pop(0)
                continue
            if error.status == HTTPStatus.NOT_FOUND and kind in (PodGroup, Queue):
                advice = f"the cluster lacks the {kind.api.kind} CRD: install it with `lahar crds | kubectl apply -f -`"
                raise ApiError(error.status, error.reason, advice) from error
            restarts += 1
            if error.status != HTTPStatus.GONE or restarts >= client.retry_policy.attempts:
                raise
            log.info("the list of %s expired before its last page: starting again", kind.api.plural)


def read_object(raw: msgspec.Raw, kind: type[Object]) -> Object | Unreadable:
    """Decodes one object, or returns an `Unreadable`, so that an object that makes no sense harms only itself.

    Its metadata can always be read, because the server checks that for every kind.
    """
    try:
        return decode(raw, kind)
    except msgspec.ValidationError as error:
        remains = remains_of(decode(raw, dict[str, Any])) if kind is Pod else None
        return Unreadable(kind, decode(raw, Object).metadata, describe_problem(error), remains)


async def _read_pages(client: Client, kind: type[Object], api: Api, namespace: str, fields: str) -> AsyncIterator[Page]:
    """Asks for each page before it yields the one before, so that the server works while we decode."""
    # Version 0 is served from the cache, which has an index. Otherwise the server may read the whole kind from etcd.
    query: dict[str, int | str] = {"fieldSelector": fields, "resourceVersion": 0} if fields else {"limit": PAGE_SIZE}

    async def fetch(position: dict[str, str]) -> _List:
        path = f"{collection_path(api, namespace)}?{urlencode(query | position)}"
        return decode(await client.request("GET", path), _List)

    listed, is_first = await fetch({}), True
    while listed.metadata.next_page:
        fetching = asyncio.create_task(fetch({"continue": listed.metadata.next_page}))
        try:
            await asyncio.sleep(0)  # This lets the task send its request before we decode the page.
            yield _page(listed, kind, api, is_first=is_first)
            listed, is_first = await fetching, False
        finally:
            fetching.cancel()
    yield _page(listed, kind, api, is_first=is_first)


def _page(listed: _List, kind: type[Object], api: Api, *, is_first: bool) -> Page:
    return Page([read_object(item, kind) for item in listed.items], listed.metadata.resource_version, is_first, api)
