"""Node usage from the metrics.k8s.io API, as `kubectl top nodes` shows it."""

from http import HTTPStatus

import msgspec

from lahar import kube
from lahar.kube.listing import read_object
from lahar.kube.verbs import collection_path
from lahar.objects import NodeMetrics, decode
from lahar.service.loads.errors import LoadError


class _List(msgspec.Struct):
    """Unlike a list of stored objects, it has no version and no pages."""

    items: list[msgspec.Raw] | None


async def read_metrics_api(client: kube.Client) -> dict[str, NodeMetrics]:
    try:
        # The next poll is the retry. The client's own would fill the log for as long as metrics-server is down.
        answer = await client.request_once("GET", collection_path(NodeMetrics.api))
        listed = [read_object(item, NodeMetrics) for item in decode(answer, _List).items or ()]
    except (kube.KubeError, msgspec.DecodeError) as error:
        if isinstance(error, kube.ApiError) and error.status == HTTPStatus.NOT_FOUND:
            raise LoadError("the cluster lacks the metrics.k8s.io API: install metrics-server") from error
        raise LoadError(f"metrics.k8s.io: {error}") from error
    return {each.metadata.name: each for each in listed if isinstance(each, NodeMetrics)}
