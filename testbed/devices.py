"""Manifests of device classes, slices and claims, and of nodes and pods that share GPUs through Volcano's vGPU."""

from lahar.objects.vgpu import SHARES_ANNOTATION, CardShare, write_shares
from testbed.builders import manifest, node, pod

RESOURCE = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
CLASS = "gpu"
ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}
"""A namespace needs these labels before its claims may ask for admin access."""


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def attribute(name, domain=DRIVER):
    """Returns the CEL expression for an attribute of the device."""
    return f"device.attributes['{domain}'].{name}"


def device_class(name=CLASS, *expressions, driver=DRIVER, **spec):
    """Builds a class of those devices of the driver for which the expressions hold."""
    spec = {"selectors": selectors(f"device.driver == '{driver}'", *expressions)} | spec
    return manifest(RESOURCE, "DeviceClass", name, spec=spec)


def values(**amounts):
    """Builds capacities or counters. An amount that is a dict is taken as it is."""
    return {name: each if isinstance(each, dict) else {"value": str(each)} for name, each in amounts.items()}


def device(name, attributes=None, capacity=None, **fields):
    """Builds a device. An attribute's type is that of its value, and a version is written `{"version": "1.2.3"}`."""
    types = {str: "string", int: "int", bool: "bool"}
    typed = {key: each if type(each) is dict else {types[type(each)]: each} for key, each in (attributes or {}).items()}
    return {"name": name, "attributes": typed, "capacity": values(**capacity or {})} | fields


def gpus(count, attributes=None, capacity=None, **fields):
    """Builds equal devices `gpu-0`, `gpu-1` and so on."""
    return [device(f"gpu-{i}", attributes, capacity, **fields) for i in range(count)]


def resource_slice(on, devices, *, name=None, pool=None, driver=DRIVER, generation=1, slices=1, **spec):
    """Builds a slice of the node `on`, in a pool named as the node is. With None for `on`, `spec` says where it is."""
    pool = pool or on
    spec = {
        "driver": driver,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": slices},
        "devices": list(devices),
        **({"nodeName": on} if on else {}),
    } | spec
    return manifest(RESOURCE, "ResourceSlice", name or f"{pool}-{driver}", spec=spec)


def exactly(count=1, *expressions, of=CLASS, **fields):
    """Builds what a request or one of its alternatives asks for. `count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"allocationMode": "ExactCount", "count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions)} | amount | fields


def request(name="gpus", count=1, *expressions, **fields):
    return {"name": name, "exactly": exactly(count, *expressions, **fields)}


def first_available(name, **alternatives):
    """Builds a request from alternatives that `exactly` has built."""
    return {"name": name, "firstAvailable": [{"name": key} | each for key, each in alternatives.items()]}


def resource_claim(name, *requests, namespace="default", meta=None, status=None, **devices):
    """Builds a claim, which is for one device unless requests are given. `devices` has `constraints` or `config`."""
    spec = {"devices": {"requests": list(requests or [request()])} | devices}
    meta = {"namespace": namespace} | (meta or {})
    return manifest(RESOURCE, "ResourceClaim", name, meta=meta, spec=spec, **{"status": status} if status else {})


def claim_template(name, *requests, namespace="default", **devices):
    spec = {"spec": resource_claim(name, *requests, **devices)["spec"]}
    return manifest(RESOURCE, "ResourceClaimTemplate", name, meta={"namespace": namespace}, spec=spec)


def allocated_claim(name, on, devices, *, pool=None, driver=DRIVER, of=CLASS, consumers=(), result=None, **fields):
    """Builds a claim that holds the named devices. `consumers` are manifests of pods, which need a uid.

    `result` is laid over each device's entry in the allocation.
    """
    entry = {"request": "gpus", "driver": driver, "pool": pool or on} | (result or {})
    allocation = {"devices": {"results": [entry | {"device": each} for each in devices]}}
    if on:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
        allocation["nodeSelector"] = {"nodeSelectorTerms": [term]}
    pods = [each["metadata"] for each in consumers]
    reserved = [{"resource": "pods", "name": each["name"], "uid": each["uid"]} for each in pods]
    status = {"allocation": allocation} | ({"reservedFor": reserved} if reserved else {})
    return resource_claim(name, request("gpus", len(devices), of=of), status=status, **fields)


def claiming(*claims, templates=()):
    """Builds the part of a pod's spec that names these claims and templates."""
    named = [{"name": each, "resourceClaimName": each} for each in claims]
    return {"resourceClaims": named + [{"name": each, "resourceClaimTemplateName": each} for each in templates]}


def vgpu_node(name, cards=2, *, memory=16000, sharers=10, model="NVIDIA-Tesla T4", **fields):
    """Builds a node as the device plugin registers it, with the cards `GPU-NAME-0` and so on. `memory` is in MiB."""
    listed = "".join(f"GPU-{name}-{i},{sharers},{memory},{model},true,hami-core:" for i in range(cards))
    annotations = {"volcano.sh/node-vgpu-register": listed} | fields.pop("annotations", {})
    room = {"number": sharers, "memory": memory, "cores": 100}
    return node(name, annotations=annotations, **{f"volcano.sh/vgpu-{k}": v * cards for k, v in room.items()} | fields)


def vgpu(number=1, *, memory=None, cores=None, percentage=None):
    """Builds a request for shares of cards, to be passed to `pod` or `gang` with `**`."""
    asked = {"number": number, "memory": memory, "cores": cores, "memory-percentage": percentage}
    return {f"volcano.sh/vgpu-{name}": amount for name, amount in asked.items() if amount is not None}


def vgpu_pod(name, group=None, *, on=None, cards=(0,), memory=4000, cores=0, **fields):
    """Builds a pod that wants a share of as many cards as are listed. If it runs `on` a node, it has those cards."""
    held = {"volcano.sh/vgpu-ids-new": "".join(f"GPU-{on}-{i},NVIDIA,{memory},{cores}:" for i in cards)} if on else {}
    annotations = held | fields.pop("annotations", {})
    wanted = vgpu(len(cards), memory=memory, cores=cores or None)
    return pod(name, group, on=on, annotations=annotations, **wanted | fields)


def shares_annotation(results):
    """Builds the annotation by which a pod of one container holds the cards that the scheduler has chosen for it."""
    amounts = [(each.device.name, dict(each.consumed)) for each in results]
    shares = [CardShare(card, each["memory"], each["cores"]) for card, each in amounts]
    return {SHARES_ANNOTATION: write_shares([shares])}
