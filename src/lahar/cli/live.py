"""Reads the live cluster for `--cluster`. It is a module of its own, as importing it takes longer than a small plan."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

from lahar import kube
from lahar.cli.terminal import warn
from lahar.kube.listing import is_absent
from lahar.manifests import InputError
from lahar.manifests.configuration import USUAL_KEY, ConfigMap, Configurations
from lahar.objects import NodeMetrics, Object, Queue, Unreadable
from lahar.objects.history import LABEL, HistoryMap, HistoryNames
from lahar.objects.node_load import Load
from lahar.objects.volcano import ROOT_QUEUE
from lahar.scheduler.model.settings import Metrics
from lahar.service.loads import LoadError, read_loads

T = TypeVar("T")
Objects = list[Object | Unreadable]

_SCHEDULER_NAMESPACES = ("lahar", "volcano-system")
"""The namespaces that the charts are installed in. In any other, a tenant could forge the scheduler's ConfigMap."""


def find_configuration(kubeconfig: Path | None, configurations: Configurations) -> None:
    """Adds the configuration that Lahar's chart installed, or else Volcano's, if the user may read it."""

    async def read(client: kube.Client) -> list[ConfigMap]:
        found: Objects = []
        for namespace in _SCHEDULER_NAMESPACES:
            with suppress(_ForbiddenError):
                found += await _list(client, ConfigMap, namespace)
        return [each for each in found if isinstance(each, ConfigMap) and USUAL_KEY in each.data]

    found = _connected(kubeconfig, read)
    of_lahar = [each for each in found if each.metadata.labels.get("app.kubernetes.io/name") == "lahar"]
    for each in of_lahar or found:
        configurations.add_live(each)


def snapshot(
    kubeconfig: Path | None, metrics: Metrics, further_kinds: Collection[type[Object]]
) -> tuple[Objects, dict[str, Load | NodeMetrics]]:
    """Returns the cluster's objects and its nodes' loads.

    It also lists the further kinds that the pods of files depend on, such as LimitRanges.
    """

    async def read(client: kube.Client) -> tuple[Objects, dict[str, Load | NodeMetrics]]:
        objects = await kube.snapshot(client)
        for kind in further_kinds:
            try:
                objects += await _list(client, kind)
            except _ForbiddenError as error:
                warn([f"the cluster's {kind.api.plural} are not applied to the files' pods: {error}"])
        try:
            return objects, await read_loads(metrics, client)
        except LoadError as error:
            warn([str(error)])
            return objects, {}

    return _connected(kubeconfig, read)


def history(kubeconfig: Path | None, objects: Objects, scheduler_names: Collection[str]) -> Objects:
    """Returns all the ConfigMaps of the history, from the namespace that the root queue among these objects names."""
    names = HistoryNames(scheduler_names)
    roots = (each.metadata for each in objects if isinstance(each, Queue) and each.metadata.name == ROOT_QUEUE)
    if not (namespace := next((root.annotations.get(names.annotation) for root in roots), None)):
        return []
    found = _connected(kubeconfig, lambda client: kube.list_all(client, HistoryMap, namespace))
    return [each for each in found if each.metadata.labels.get(LABEL) == names.scheduler]


class _ForbiddenError(Exception):
    """The user may not list something that a plan can do without."""


async def _list(client: kube.Client, kind: type[Object], namespace: str = "") -> Objects:
    try:
        return await kube.list_all(client, kind, namespace)
    except kube.ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise _ForbiddenError(error) from error
        if is_absent(kind, error):
            return []
        raise


def _connected(kubeconfig: Path | None, read: Callable[[kube.Client], Awaitable[T]]) -> T:
    """Connects to the cluster and runs `read`. A failure of the API becomes an InputError."""

    async def connect_and_read() -> T:
        async with kube.connect(kubeconfig) as client:
            return await read(client)

    try:
        return asyncio.run(connect_and_read())
    except kube.KubeError as error:
        raise InputError(str(error)) from error
