"""Reads the jobs of one namespace, or of all, with no more rights than the chart's reader role gives."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus

from lahar import kube
from lahar.kube.listing import is_absent
from lahar.manifests import InputError
from lahar.objects import Object, Pod, Unreadable
from lahar.objects.devices import ResourceClaim
from lahar.objects.podgroups import GROUP_KINDS
from lahar.objects.submitted import SUBMITTED_KINDS

Objects = list[Object | Unreadable]

KINDS: tuple[type[Object], ...] = (*SUBMITTED_KINDS, *GROUP_KINDS, ResourceClaim, Pod)

_LONGEST_PAUSE = 5.0
"""Without any news, a watch shows the jobs again after this many seconds, since their times have moved on."""
_SHORTEST_PAUSE = 0.5
_PAUSES_PER_SHOWING = 4
"""Showing many jobs takes time, so a pause of this many times as long follows it."""


async def read_jobs(client: kube.Client, namespace: str) -> Objects:
    """Returns the Jobs, groups, claims and pods. An empty namespace stands for all."""
    objects: Objects = []
    for kind in KINDS:
        try:
            objects += await kube.list_all(client, kind, namespace)
        except kube.ApiError as error:
            if is_absent(kind, error):
                continue
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            advice = "name your namespace with -n, or ask an administrator to bind you to the chart's reader role"
            raise InputError(f"{error}: {advice}") from error
    return objects


async def watch_jobs(client: kube.Client, namespace: str, show: Callable[[Objects, bool, str], None]) -> None:
    """Calls `show` for ever, with the objects, whether any has changed, and why changes go unseen if they do."""
    from lahar.runtime.tasks import race, wait_at_most
    from lahar.service.cache import ObjectCache

    cache, has_news = ObjectCache(client, KINDS, namespace), asyncio.Event()
    stores = [cache.store(kind) for kind in KINDS]

    def take(update: kube.Update) -> None:
        cache.apply(update)
        has_news.set()

    async def keep_showing() -> None:
        await cache.is_synced.wait()
        while True:
            began, has_changed = time.monotonic(), has_news.is_set()
            has_news.clear()
            problem = max(watch.problem for watch in cache.watches.values())
            show([each for store in stores for each in store.values()], has_changed, problem)
            await asyncio.sleep(max(_SHORTEST_PAUSE, _PAUSES_PER_SHOWING * (time.monotonic() - began)))
            await wait_at_most(_LONGEST_PAUSE, has_news)

    await race(cache.run(take), keep_showing())
