"""Reads the live cluster for `--cluster`. It is a module of its own, as importing it takes longer than a small plan."""

from collections.abc import Collection
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from lahar import kube
from lahar.cli.connection import connected
from lahar.cli.options import Connection, NotAllowedError, Sources
from lahar.cli.running_scheduler import find_scheduler
from lahar.cli.terminal import warn
from lahar.kube.listing import is_absent
from lahar.manifests.configuration import Configurations
from lahar.objects import NodeMetrics, Object, Queue, Unreadable
from lahar.objects.history import LABEL, HistoryMap, HistoryNames
from lahar.objects.node_load import Load
from lahar.objects.volcano import ROOT_QUEUE
from lahar.scheduler.model.settings import Metrics
from lahar.service.loads import LoadError, read_loads

Objects = list[Object | Unreadable]


class Snapshot(NamedTuple):
    """What was read of the live cluster."""

    objects: Objects
    loads: dict[str, Load | NodeMetrics]
    own_namespace: str
    """This is the namespace of the user's context."""


def adopt_scheduler(sources: Sources, configurations: Configurations) -> Sources:
    """Adds the deployed scheduler's configuration, and returns the sources with its flags in place of defaults."""
    found = connected(sources.connection, partial(find_scheduler, scheduler_names=sources.scheduler_names))
    for config_map, key in found.configurations:
        configurations.add_live(config_map, key)
    deployed: dict[str, Any] = {
        "scheduler_names": found.flag("scheduler-name"),
        "default_queue": "".join(found.flag("default-queue")[-1:]),
        "node_selector": found.flag("node-selector"),
    }
    unset = {name for name, default in Sources._field_defaults.items() if getattr(sources, name) == default}
    return sources._replace(**{name: value for name, value in deployed.items() if value and name in unset})


def snapshot(connection: Connection, metrics: Metrics, further_kinds: Collection[type[Object]]) -> Snapshot:
    """Returns the cluster's objects and its nodes' loads.

    It also lists the further kinds that the pods of files depend on, such as LimitRanges.
    """

    async def read(client: kube.Client) -> Snapshot:
        try:
            objects = await kube.snapshot(client)
        except kube.ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                raise NotAllowedError(str(error)) from error
            raise
        for kind in further_kinds:
            try:
                objects += await _list(client, kind)
            except _ForbiddenError as error:
                warn([f"the cluster's {kind.api.plural} are not applied to the files' pods: {error}"])
        try:
            return Snapshot(objects, await read_loads(metrics, client), client.namespace)
        except LoadError as error:
            warn([str(error)])
            return Snapshot(objects, {}, client.namespace)

    return connected(connection, read)


def history(connection: Connection, objects: Objects, scheduler_names: Collection[str]) -> Objects:
    """Returns all the ConfigMaps of the history, from the namespace that the root queue among these objects names."""
    names = HistoryNames(scheduler_names)
    roots = (each.metadata for each in objects if isinstance(each, Queue) and each.metadata.name == ROOT_QUEUE)
    if not (namespace := next((root.annotations.get(names.annotation) for root in roots), None)):
        return []
    found = connected(connection, lambda client: kube.list_all(client, HistoryMap, namespace))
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
