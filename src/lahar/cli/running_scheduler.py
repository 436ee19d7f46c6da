"""Finds the configuration and the flags of the scheduler that is deployed, so that `--cluster` decides as it does.

A tenant can create objects that look like the scheduler's. So a Deployment counts only if it is in a namespace where a
scheduler is installed, or if its account may bind pods. A ConfigMap without a Deployment counts only in the former.
"""

from collections.abc import Collection
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from lahar import kube
from lahar.manifests.configuration import USUAL_KEY, ConfigMap
from lahar.objects import Metadata, Object, Queue
from lahar.objects.history import ANNOTATION_PREFIX
from lahar.objects.volcano import ROOT_QUEUE
from lahar.service.preflight.volcano import VolcanoDeployment

T = TypeVar("T", bound=Object)

_USUAL_NAMESPACES = ("lahar", "volcano-system")
_MOST_REVIEWED = 20
_BINDING = {"resource": "pods", "subresource": "binding", "verb": "create"}


class RunningScheduler(NamedTuple):
    """What was found of the scheduler."""

    configurations: list[tuple[ConfigMap, str]]
    """Each is a ConfigMap and a key in it."""
    deployment: VolcanoDeployment | None = None

    def flag(self, name: str) -> list[str]:
        return self.deployment.flag(name) if self.deployment else []


async def find_scheduler(client: kube.Client, scheduler_names: Collection[str]) -> RunningScheduler:
    """Prefers one that serves these names, then one that has replicas, and then Lahar to Volcano."""
    namespaces = await _trusted_namespaces(client)
    deployments = await _list(client, VolcanoDeployment, "")
    if deployments is None:
        deployments = [each for where in namespaces for each in await _list(client, VolcanoDeployment, where) or ()]
    found = [each for each in deployments if (each.is_volcano or _is_lahar(each)) and each.flag("scheduler-conf")]

    def order(each: VolcanoDeployment) -> tuple[bool, bool, bool, str]:
        is_other = set(each.scheduler_names).isdisjoint(scheduler_names)
        return is_other, not each.spec.replicas, not _is_lahar(each), each.metadata.key

    elsewhere = [each for each in found if each.metadata.namespace not in namespaces]
    trusted = [each for each in found if each.metadata.namespace in namespaces]
    trusted += [each for each in sorted(elsewhere, key=order)[:_MOST_REVIEWED] if await _may_bind(client, each)]
    if deployment := min(trusted, key=order, default=None):
        return RunningScheduler(await _mounted_configuration(client, deployment), deployment)
    config_maps = [each for where in namespaces for each in await _list(client, ConfigMap, where) or ()]
    config_maps = [each for each in config_maps if USUAL_KEY in each.data]
    return RunningScheduler([(each, USUAL_KEY) for each in [*filter(_is_lahar, config_maps)] or config_maps])


def _is_lahar(item: Object) -> bool:
    return item.metadata.labels.get("app.kubernetes.io/name") == "lahar"


async def _trusted_namespaces(client: kube.Client) -> list[str]:
    """Returns the usual ones, and those that `lahar run` has named on the root queue, where no tenant can write."""
    queues = await _list(client, Queue, "") or ()
    annotations = next((each.metadata.annotations for each in queues if each.metadata.name == ROOT_QUEUE), {})
    named = (namespace for key, namespace in annotations.items() if key.startswith(ANNOTATION_PREFIX) and namespace)
    return list(dict.fromkeys((*_USUAL_NAMESPACES, *named)))


async def _may_bind(client: kube.Client, deployment: VolcanoDeployment) -> bool:
    account = Metadata(deployment.spec.template.spec.service_account_name or "default", deployment.metadata.namespace)
    try:
        return await kube.may(client, account, _BINDING)
    except kube.ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return False


async def _mounted_configuration(client: kube.Client, deployment: VolcanoDeployment) -> list[tuple[ConfigMap, str]]:
    file = PurePosixPath(deployment.flag("scheduler-conf")[-1]).name
    readable = {each.metadata.key: each for each in await _list(client, ConfigMap, deployment.metadata.namespace) or ()}
    mounted = ((readable.get(place.key), key) for place, key in deployment.sources_of(file))
    return [(config_map, key) for config_map, key in mounted if config_map and key in config_map.data][:1]


async def _list(client: kube.Client, kind: type[T], namespace: str) -> list[T] | None:
    """Returns None if the user may not list them."""
    try:
        return [each for each in await kube.list_all(client, kind, namespace) if isinstance(each, kind)]
    except kube.ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None
