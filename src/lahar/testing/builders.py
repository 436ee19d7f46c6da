"""Manifests as plain dicts, so that a test mentions only what matters to it.

Resources are keyword arguments: `cpu`, `memory`, `pods`, and `gpu` for `nvidia.com/gpu`.
`meta`, `spec` and `status` are laid over those parts of the manifest.
"""

from typing import Any

Manifest = dict[str, Any]
Part = dict[str, Any] | None

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
SCHEDULING = "scheduling.volcano.sh/v1beta1"
_RESOURCE = "resource.k8s.io/v1"
_DRIVER = "gpu.nvidia.com"


def quantities(**amounts: object) -> dict[str, str]:
    return {GPU if name == "gpu" else name: str(amount) for name, amount in amounts.items()}


def manifest(
    api_version: str,
    kind: str,
    name: str,
    labels: Part = None,
    annotations: Part = None,
    meta: Part = None,
    **fields: object,
) -> Manifest:
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}} | (meta or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(
    name: str,
    *,
    labels: Part = None,
    annotations: Part = None,
    ready: bool = True,
    spec: Part = None,
    status: Part = None,
    **room: object,
) -> Manifest:
    """Builds a node. It has 64 CPUs, 512Gi and room for 110 pods, unless told otherwise."""
    allocatable = quantities(**{"cpu": 64, "memory": "512Gi", "pods": 110} | room)
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"allocatable": allocatable, "capacity": allocatable, "conditions": conditions} | (status or {})
    return manifest("v1", "Node", name, {HOSTNAME: name} | (labels or {}), annotations, spec=spec or {}, status=status)


def resource_slice(node: str, count: int, *, driver: str = _DRIVER, **device: object) -> Manifest:
    """Builds a node's equal devices `gpu-0`, `gpu-1` and so on. Further keywords are fields of each device."""
    devices = [{"name": f"gpu-{i}"} | device for i in range(count)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return manifest(_RESOURCE, "ResourceSlice", f"{node}-{driver}", spec=spec)


def device_class(name: str, cel: str = f"device.driver == '{_DRIVER}'", **spec: object) -> Manifest:
    return manifest(_RESOURCE, "DeviceClass", name, spec={"selectors": [{"cel": {"expression": cel}}]} | spec)


def claim_template(name: str, device_class: str, *, namespace: str = "default", **request: object) -> Manifest:
    """Builds a ResourceClaimTemplate with one request. Further keywords are its fields, such as `count`."""
    devices = {"requests": [{"name": "main", "exactly": {"deviceClassName": device_class} | request}]}
    meta = {"namespace": namespace}
    return manifest(_RESOURCE, "ResourceClaimTemplate", name, meta=meta, spec={"spec": {"devices": devices}})


def priority_class(name: str, value: int, **fields: Any) -> Manifest:
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def queue(
    name: str = "default", *, state: str = "Open", annotations: Part = None, meta: Part = None, **spec: object
) -> Manifest:
    return manifest(SCHEDULING, "Queue", name, None, annotations, meta, spec=spec, status={"state": state})


def group(
    name: str,
    min_member: int = 1,
    *,
    namespace: str = "default",
    phase: str = "Pending",
    labels: Part = None,
    annotations: Part = None,
    meta: Part = None,
    **spec: object,
) -> Manifest:
    meta = {"namespace": namespace} | (meta or {})
    spec = {"minMember": min_member, "queue": "default"} | spec
    return manifest(SCHEDULING, "PodGroup", name, labels, annotations, meta, spec=spec, status={"phase": phase})


def pod(
    name: str,
    group: str | None = None,
    *,
    namespace: str = "default",
    on: str | None = None,
    role: str | None = None,
    claim_template: str | None = None,
    labels: Part = None,
    annotations: Part = None,
    meta: Part = None,
    spec: Part = None,
    status: Part = None,
    **request: object,
) -> Manifest:
    """Builds a pending pod, or one that runs `on` a node."""
    links = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": role}
    annotations = {key: value for key, value in links.items() if value} | (annotations or {})
    # The API server wants a limit beside a request for devices.
    requests = quantities(**request)
    resources = {"requests": requests, "limits": {name: amount for name, amount in requests.items() if "/" in name}}
    containers = [{"name": "main", "image": "busybox", "resources": resources}]
    spec = {"schedulerName": "volcano", "containers": containers, **({"nodeName": on} if on else {}), **(spec or {})}
    if claim_template:
        spec["resourceClaims"] = [{"name": "devices", "resourceClaimTemplateName": claim_template}]
    status = {"phase": "Running" if on else "Pending"} | (status or {})
    meta = {"namespace": namespace} | (meta or {})
    return manifest("v1", "Pod", name, labels, annotations, meta, spec=spec, status=status)


def gang(
    name: str,
    size: int,
    *,
    min_member: int | None = None,
    on: str | list[str] | None = None,
    namespace: str = "default",
    queue: str = "default",
    group_fields: Part = None,
    **each: Any,
) -> list[Manifest]:
    """Builds a PodGroup and its equal pods `name-0`, `name-1` and so on.

    They run if `on` is a node, or a list with a node for each.
    """
    fields: Manifest = {"namespace": namespace, "queue": queue, "phase": "Running" if on else "Pending"}
    nodes = [on[i] if isinstance(on, list) else on for i in range(size)]
    pods = [pod(f"{name}-{i}", name, namespace=namespace, on=place, **each) for i, place in enumerate(nodes)]
    return [group(name, size if min_member is None else min_member, **fields | (group_fields or {})), *pods]
