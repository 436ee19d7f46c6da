"""Plans the claim that a scheduler must make when a pod's extended resources, such as `nvidia.com/gpu`, are devices."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from lahar import limits
from lahar.cluster.devices.allocations import Result
from lahar.cluster.devices.catalog import DeviceCatalog
from lahar.objects import Metadata, Pod
from lahar.objects.devices import EXTENDED_CLAIM_ANNOTATION, FINALIZER, ResourceClaim
from lahar.objects.pod import PodSpec
from lahar.scheduler.model.decisions import PodRef
from lahar.service.binding.devices.published import NotAllocatableError, class_serving


class ExtendedClaim(NamedTuple):
    """A claim that is yet to be made, and what is to be written once it has been."""

    document: dict[str, Any]
    results: list[Result]
    """These name the claim's own requests."""
    pod_status: dict[str, Any]
    """This tells the kubelet which containers get the devices of which request."""


def extended_claim_of(pod: PodRef) -> Metadata:
    """Names the pod's claim. The name is always the same, so neither a retry nor a restart makes a second one."""
    suffix = "-extended-resources-" + hashlib.blake2b(pod.uid.encode(), digest_size=4).hexdigest()
    return Metadata(pod.name[: limits.NAME_CHARACTERS - len(suffix)].rstrip(".-") + suffix, pod.namespace)


def is_extended_claim_of(pod: PodRef, claim: ResourceClaim) -> bool:
    owner = claim.metadata.controller
    return owner is not None and owner.uid == pod.uid and EXTENDED_CLAIM_ANNOTATION in claim.metadata.annotations


def by_resource(results: Sequence[Result], claim: ResourceClaim, spec: PodSpec, catalog: DeviceCatalog) -> list[Result]:
    """Returns results that name resources. Those that an earlier attempt has left in the claim name its requests."""
    asked = (name for each in spec.init_containers + spec.containers for name in each.resources.requests)
    by_class = {class_serving(catalog, name): name for name in asked}
    classes = {each.name: each.exactly.device_class_name for each in claim.spec.devices.requests if each.exactly}
    return [each._replace(request=by_class.get(classes.get(each.request, ""), each.request)) for each in results]


def plan_extended_claim(pod: PodRef, spec: PodSpec, results: Sequence[Result], catalog: DeviceCatalog) -> ExtendedClaim:
    """Shares the devices out among the containers. Each result's request is the name of a resource.

    An init container uses devices that later containers get after it. So there is one request for each run of devices
    that go to the same containers.
    """
    containers = spec.init_containers + spec.containers
    requests: list[dict[str, Any]] = []
    mappings: list[dict[str, str]] = []
    renamed: list[Result] = []
    for resource in dict.fromkeys(each.request for each in results):
        devices = [each for each in results if each.request == resource]
        spans = dict(_spans(spec, resource))
        bounds = sorted({*chain.from_iterable((span.start, span.stop) for span in spans.values())})
        if (class_name := class_serving(catalog, resource)) is None:
            raise NotAllocatableError(f"needs a class for {resource}, which has gone")
        if not bounds or bounds[-1] != len(devices):
            raise NotAllocatableError(f"was given {len(devices)} of {resource}, which is not what the containers need")
        for first, end in pairwise(bounds):
            users = [position for position, span in spans.items() if first in span]
            name = f"container-{users[-1]}-request-{len(requests)}"
            exactly = {"deviceClassName": class_name, "count": end - first}
            requests.append({"name": name, "exactly": exactly})
            renamed += [each._replace(request=name) for each in devices[first:end]]
            mappings += [
                {"containerName": containers[each].name, "resourceName": resource, "requestName": name}
                for each in users
            ]
    claim = extended_claim_of(pod)
    owner = {"apiVersion": "v1", "kind": Pod.api.kind, "name": pod.name, "uid": pod.uid, "controller": True}
    metadata = {
        "name": claim.name,
        "namespace": claim.namespace,
        "annotations": {EXTENDED_CLAIM_ANNOTATION: "true"},
        "ownerReferences": [owner],
        "finalizers": [FINALIZER],
    }
    kind = {"apiVersion": ResourceClaim.api.api_version, "kind": ResourceClaim.api.kind}
    document = kind | {"metadata": metadata, "spec": {"devices": {"requests": requests}}}
    return ExtendedClaim(document, renamed, {"resourceClaimName": claim.name, "requestMappings": mappings})


def _spans(spec: PodSpec, resource: str) -> Iterator[tuple[int, range]]:
    """Yields the position of each container that asks for the resource, and the positions of the devices it gets."""
    taken = 0
    for position, container in enumerate(spec.init_containers + spec.containers):
        if count := container.resources.requests[resource]:
            yield position, range(taken, taken + count)
            if container.keeps_running or position >= len(spec.init_containers):
                taken += count
