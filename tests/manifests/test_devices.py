"""Slices, classes and claims, as people write them and as kubectl dumps them."""

import copy

import pytest

from lahar.manifests import InputError
from lahar.objects.devices import ResourceClaim
from lahar.testing import claim_template, device_class, node, pod, resource_slice

CLUSTER = [node("a"), device_class("gpu")]
REQUEST = {"name": "main", "exactly": {"deviceClassName": "gpu"}}
DEVICE = {"request": "main", "driver": "gpu.nvidia.com", "pool": "a", "device": "gpu-0"}
ALLOCATED = {"allocation": {"devices": {"results": [DEVICE]}}}


def claim(*requests, **devices):
    spec = {"devices": {"requests": list(requests or [REQUEST])} | devices}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "c"}, "spec": spec}


def changed(manifest, *, spec=None, metadata=None, **fields):
    new = copy.deepcopy(manifest) | fields
    return new | {"spec": new["spec"] | (spec or {}), "metadata": new["metadata"] | (metadata or {})}


def with_claims(*entries, **fields):
    return pod("p", spec={"resourceClaims": list(entries)} | fields.pop("spec", {}), **fields)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (changed(resource_slice("a", 1), apiVersion="resource.k8s.io/v1beta1"), "v1beta1 has other fields.*`basic`"),
        (changed(claim(), apiVersion="resource.k8s.io/v1alpha3"), "v1alpha3 has other fields.*`exactly`"),
        (resource_slice("a", 1, basic={"attributes": {}}), r"devices\[0\].basic: belongs to v1beta1"),
        (changed(resource_slice("a", 1), spec={"nodeName": None}), "exactly one of nodeName, nodeSelector, allNodes"),
        (resource_slice("a", 2, name="gpu"), "devices: two are called gpu"),
        (resource_slice("a", 1, nodeName="b"), "only with perDeviceNodeSelection"),
        (resource_slice("a", 1, attributes={"a": {"int": 1}, "model": "h100"}), r"attributes\[model\]: a map is"),
        (resource_slice("a", 1, attributes={"model": {"text": "h100"}}), "exactly one of string, int, bool and"),
        (resource_slice("a", 1, capacity={"memory": "80Gi"}), r"capacity\[memory\]: a map is needed"),
        (claim_template("t", "gpu", capacity={"requests": {"a": "1Gi", "b": "4GB"}}), r"requests\[b\]: '4GB' is not"),
        (claim_template("t", "gpu", allocationMode="all"), "ExactCount or All is needed"),
        (claim_template("t", "gpu", allocationMode="All", count=2), "count: is only for"),
        (claim_template("t", "gpu", count=0.5), "count: a whole number is needed"),
        (changed(claim(), kind="ResourceClaimTemplate"), "spec.devices: belongs one level down"),
        (claim({"name": "main", "deviceClassName": "gpu"}), "exactly: either this or firstAvailable"),
        (claim(REQUEST, REQUEST), "requests: two are called main"),
        (claim(constraints=[{"matchAttribute": "numa"}]), "'numa' needs its domain"),
        (claim(constraints=[{"matchAttribute": "a.b/numa", "requests": ["mian"]}]), "has no request 'mian'"),
        (with_claims({"name": "g", "source": {"resourceClaimName": "c"}}), "exactly one of resourceClaimName and"),
        (with_claims(spec={"containers": [{"resources": {"claims": [{"name": "g"}]}}]}), "'g' is not among the pod's"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(completed, written, cause):
    with pytest.raises(InputError, match=cause):
        completed(written)


def test_an_older_version_with_the_same_fields_is_read(completed):
    now = [resource_slice("a", 2), claim_template("t", "gpu", count=2), claim(), device_class("gpu")]
    older = [changed(each, apiVersion="resource.k8s.io/v1beta2") for each in now]
    assert completed(node("a"), *older).objects == completed(node("a"), *now).objects


def test_an_older_version_in_a_dump_harms_only_itself(completed):
    old = changed(resource_slice("a", 1), apiVersion="resource.k8s.io/v1beta1", metadata={"resourceVersion": "1"})
    [warning] = completed(*CLUSTER, old).warnings
    assert "cannot be read: apiVersion: resource.k8s.io/v1beta1 has other fields" in warning


@pytest.mark.parametrize(
    ("written", "warning"),
    [
        ([resource_slice("b", 1)], "gives no devices, as its node is not in the input"),
        (
            [resource_slice("a", 1), changed(resource_slice("a", 1, name="x"), metadata={"name": "more"})],
            "resourceSliceCount is 1, and the input has 2",
        ),
        (
            [resource_slice("a", 1), pod("p", on="a", claim_template="t", meta={"resourceVersion": "1"})],
            "any devices that suit it",
        ),
        ([changed(resource_slice("a", 1), kind="ResourceSlices")], "does not read resource.k8s.io/v1 ResourceSlices"),
        ([claim(REQUEST | {"count": 2})], "count' has no effect; it belongs one level down, under 'exactly'"),
        ([claim_template("t", "gpu", cuont=2)], "did you mean 'count'?"),
        ([node("b", annotations={"volcano.sh/node-vgpu-register": "GPU-0,10,16Gi,T4,true,hami-core:"})], "is left out"),
    ],
)
def test_what_would_be_ignored_gets_a_warning(completed, written, warning):
    [given] = completed(*CLUSTER, *written).warnings
    assert warning in given


def test_a_driver_s_own_names_and_a_real_status_are_no_misspellings(completed):
    attributes = {"versions": {"version": "1.0.0"}, "nodeName": {"string": "a"}}
    devices = resource_slice("a", 1, attributes=attributes, capacity={"values": {"value": 1}})
    result = DEVICE | {"tolerations": [{"operator": "Exists"}]}
    held = claim() | {"status": {"allocation": {"devices": {"results": [result], "config": []}}}}
    user = with_claims({"name": "g", "resourceClaimName": "c"}, on="a")
    assert completed(*CLUSTER, devices, held, user).warnings == []


def test_a_restated_claim_keeps_its_live_allocation(completed):
    live = changed(claim(), metadata={"namespace": "default", "resourceVersion": "1"}, status=ALLOCATED)
    [kept] = [each for each in completed(claim(), live=[live]).objects if isinstance(each, ResourceClaim)]
    assert kept.status.allocation.devices.results[0].device == "gpu-0"
