"""Defines how the controllers read objects, and how they go on when a request fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

import msgspec

from lahar import kube
from lahar.objects import Object
from lahar.objects.meta import Metadata

log = logging.getLogger(__name__)


T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)

RETRIES = kube.RetryPolicy(first_pause=0.5, longest_pause=60)


def is_refusal(error: kube.KubeError) -> bool:
    """Says whether the server objects to the request itself, so that neither a fault nor a race is to blame."""
    is_race = kube.has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
    return isinstance(error, kube.ApiError) and not error.transient and not is_race


async def read(client: kube.Client, kind: type[Kind], metadata: Metadata) -> Kind | None:
    """Reads an object from the API server, past the cache. Returns None if it has gone, or makes no sense."""
    try:
        return await kube.get(client, kind.api, metadata, kind)
    except msgspec.ValidationError:
        return None


async def retry_until_settled(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries until it succeeds or is refused. An attempt that met a newer version of its object is repeated too."""
    failures = 0
    while True:
        try:
            return await attempt()
        except kube.KubeError as error:
            if error.transient:
                log.warning("cannot %s, and will try again: %s", what, error)
            elif not kube.has_status(error, HTTPStatus.CONFLICT):
                raise
            failures += 1
            await asyncio.sleep(RETRIES.pause(failures, error.retry_after))
