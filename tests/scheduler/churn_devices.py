"""The generator's devices: slices and cards, pods that ask for them, and the parts of a cluster that serve claims."""

import copy
from collections import Counter

from lahar.cluster.devices.allocations import Origin
from lahar.objects import vgpu
from testbed import builders as b, devices as d

MODEL = "nvidia.com/gpu.product"
FPGA = "example.com/fpga"
"""No node lists this resource. A class serves it."""
CARD_MEMORY = 16_000
BANDWIDTH = 10

_IS_FAST = f"{d.attribute('model')} == 'fast'"
_REQUESTS = {
    "one": [d.request()],
    "two": [d.request("gpus", 2)],
    "fast": [d.request("gpus", of="fast")],
    "all": [d.request("gpus", "All")],
    "either": [d.first_available("gpus", fast=d.exactly(1, _IS_FAST), two=d.exactly(2))],
    "nic": [d.request(), d.request("nic", of="nic", capacity={"requests": {"bandwidth": "4"}})],
}


def vgpu_node_fields(name):
    made = d.vgpu_node(name, 2, memory=CARD_MEMORY, sharers=3)
    room = {key: amount for key, amount in made["status"]["allocatable"].items() if "vgpu" in key}
    return {"annotations": made["metadata"]["annotations"], **room}


class DeviceChurn:
    """Plays the drivers, the controller of resource claims, and the part of `lahar run` that writes allocations."""

    def __init__(self, churn, nodes):
        self._churn, self._random, self._nodes = churn, churn.random, nodes
        churn.put(d.device_class(), d.device_class("fast", _IS_FAST), d.device_class("nic", driver="nic.example.com"))
        churn.put(d.device_class("fpga", driver="fpga.example.com", extendedResourceName=FPGA))
        for name in nodes:
            self.publish(name)

    def publish(self, node=None):
        choose = self._random.choice
        node = node or choose(self._nodes)
        gpus = [d.device(f"gpu-{i}", {"model": choose(["fast", "slow", "slow"])}) for i in range(choose([0, 2, 4, 4]))]
        nic = d.device("nic", capacity={"bandwidth": BANDWIDTH}, allowMultipleAllocations=True)
        self._churn.put(
            d.resource_slice(node, gpus),
            d.resource_slice(node, [nic], driver="nic.example.com"),
            d.resource_slice(node, d.gpus(choose([0, 2])), driver="fpga.example.com"),
        )

    def ask(self, pods):
        """Makes these pods ask for devices of one kind, in place of their plain GPUs."""
        choose = self._random.choice
        kind = choose([*_REQUESTS, "one", "two", "shared", "extended", "cards", "cards"])
        share = {"extended": {FPGA: 1}, "cards": d.vgpu(choose([1, 1, 2]), memory=choose([5000, 9000]), cores=40)}
        for pod in pods:
            meta, resources = pod["metadata"], pod["spec"]["containers"][0]["resources"]
            for amounts in resources.values():
                amounts.pop(b.GPU, None)
                amounts |= b.quantities(**share.get(kind, {}))
            if kind not in share:
                name = (pods[0] if kind == "shared" else pod)["metadata"]["name"]
                pod["spec"] |= d.claiming(name)
                self._churn.put(d.resource_claim(name, *_REQUESTS.get(kind, ()), namespace=meta["namespace"]))

    def write(self, pod, node, allocations):
        """Writes what the pod has been given, as is done before its bind."""
        meta = pod["metadata"]
        for key, origin, results in allocations:
            if origin is Origin.VGPU:
                meta["annotations"] |= d.shares_annotation(results)
                continue
            if origin is Origin.EXTENDED_RESOURCE:
                owner = {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "name": meta["name"],
                    "uid": meta["uid"],
                    "controller": True,
                }
                marks = {"annotations": {"resource.kubernetes.io/extended-resource-claim": "true"}}
                claim = d.resource_claim(
                    meta["uid"], namespace=meta["namespace"], meta=marks | {"ownerReferences": [owner]}
                )
            else:
                claim = self._churn.store["ResourceClaim", key]
            status = claim.setdefault("status", {})
            made = d.allocated_claim("", node, [])["status"]["allocation"] | {
                "devices": {"results": list(map(_written, results))}
            }
            assert status.setdefault("allocation", made) == made, "an allocation is changed"
            status.setdefault("reservedFor", []).append({"resource": "pods", "name": meta["name"], "uid": meta["uid"]})
            self._churn.put(claim)

    def free_claims(self, undone=frozenset()):
        """Takes the consumers that have ended, or whose binds are `undone`, off their claims. The last frees one."""
        pods = [pod for pod in self._churn.all("Pod") if pod["status"]["phase"] in ("Pending", "Running")]
        alive = {pod["metadata"]["uid"] for pod in pods} - undone
        for claim in self._churn.all("ResourceClaim"):
            consumers = claim.get("status", {}).get("reservedFor", [])
            if (left := [each for each in consumers if each["uid"] in alive]) != consumers:
                self._churn.put(
                    copy.deepcopy(claim) | {"status": claim["status"] | {"reservedFor": left} if left else {}}
                )

    def assert_bind_is_sound(self, pod, node):
        """The pod has all its devices on its node, and none of them is given out beyond what it has."""
        claims = [each for each in self._churn.all("ResourceClaim") if "allocation" in each.get("status", {})]
        own = [each for each in claims if pod["metadata"]["uid"] in [c["uid"] for c in each["status"]["reservedFor"]]]
        asked = pod["spec"]["containers"][0]["resources"]["requests"]
        assert len(own) == len(pod["spec"].get("resourceClaims", ())) + (FPGA in asked)
        assert all(result["pool"] == node for each in own for result in _results_of(each))
        used = Counter()
        for result in (result for each in claims for result in _results_of(each)):
            used[result["driver"], result["pool"], result["device"]] += int(
                result.get("consumedCapacity", {}).get("bandwidth", BANDWIDTH)
            )
        assert max(used.values(), default=0) <= BANDWIDTH

        assert len(_shares_of(pod)) == int(asked.get(vgpu.NUMBER, 0))
        running = [each for each in self._churn.all("Pod") if each["spec"].get("nodeName") == node]
        shares = [
            each
            for other in running
            if other["status"]["phase"] in ("Pending", "Running")
            for each in _shares_of(other)
        ]
        for uuid, _, _ in _shares_of(pod):
            assert sum(each.memory for each in shares if each.uuid == uuid) <= CARD_MEMORY
            assert sum(each.cores for each in shares if each.uuid == uuid) <= 100


def _written(result):
    entry = {"request": result.request, **dict(zip(("driver", "pool", "device"), result.device, strict=True))}
    if result.consumed is None:
        return entry
    return entry | {"shareID": "share", "consumedCapacity": {name: str(n // 1000) for name, n in result.consumed}}


def _results_of(claim):
    return claim["status"]["allocation"]["devices"]["results"]


def _shares_of(pod):
    return vgpu.read_shares(pod["metadata"]["annotations"].get(vgpu.SHARES_ANNOTATION, ""))
