"""Makes a small cluster from a seed, with devices of every kind, and pods that claim them in every way."""

from random import Random

from testbed import devices
from testbed.builders import group, node, pod
from testbed.device_rules import IMPLICIT_RESOURCE, Devices

NAMESPACE = "admins"
_TAINTS = [{"key": "hot", "effect": "NoSchedule"}, {"key": "old", "value": "yes", "effect": "NoExecute"}]
_TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "hot", "operator": "Exists"},
    {"key": "hot", "operator": "Exists", "effect": "NoExecute"},
    {"key": "old", "operator": "Equal", "value": "yes"},
    {"key": "old", "operator": "Equal", "value": "no"},
]
_POLICIES = [
    {"default": "2", "validValues": ["2", "4"]},
    {"default": "1", "validRange": {"min": "1", "step": "2", "max": "3"}},
    {"default": "2", "validRange": {"min": "2"}},
]
FEATURES = frozenset(
    {
        *("all", "alternatives", "match", "distinct", "admin", "claims", "taints", "counters", "shares"),
        *("network", "extended", "implicit", "broken pools"),
    }
)


class Case:
    """Every name starts with the seed, so that many cases can share one cluster. Each case has some of the features."""

    def __init__(self, seed, features=FEATURES, most_pods=4, most_devices=6):
        self.random = random = Random(seed)
        self._most_devices = most_devices
        self.name = f"s{seed}"
        self.features = {each for each in sorted(features) if random.random() < 0.4}
        if self.features & {"network", "shares"}:  # For an extended resource, Lahar counts a node's own whole devices.
            self.features.discard("extended")
        self.driver = f"{self.name}.example.com"
        self.resource = f"{self.driver}/gpu"
        self.classes = [f"{self.name}-any", f"{self.name}-a"]
        self.nodes = [f"{self.name}-n{i}" for i in range(random.randint(1, 3))]
        self.scenery = [
            *(node(name, labels={"case": self.name, "rack": f"r{i % 2}"}) for i, name in enumerate(self.nodes)),
            devices.device_class(self.classes[0], driver=self.driver, extendedResourceName=self.resource),
            devices.device_class(self.classes[1], f"{self._attribute('model')} == 'a'", driver=self.driver),
            *(each for name in self.nodes for each in self._local_slices(name)),
            *self._network_slices(),
        ]
        self.held = self._held_claims()
        self.pods, self.claims = [], {}
        """`claims` has each pod's claims, by the pod's name."""
        for i in range(random.randint(1, most_pods)):
            self._add_pod(f"{self.name}-p{i}")

    @property
    def manifests(self):
        return [*self.scenery, *self.held, *(each for claims in self.claims.values() for each in claims), *self.pods]

    def wanted(self, judge, pod, on):
        """Returns the `spec.devices` of each claim that the pod needs on a node, ending with the extended one."""
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        named = [each["spec"]["devices"] for each in self.claims[pod["metadata"]["name"]]]
        return [*named, judge.claim_for_extended_resources(on, requests)]

    def _has(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def _attribute(self, name):
        return devices.attribute(name, self.driver)

    def _device(self, name, *, has_counters=False):
        random, fields = self.random, {}
        attributes = {"model": random.choice("aab"), "index": random.randrange(4)}
        if random.random() < 0.9:
            attributes[random.choice(["root", f"{self.driver}/root"])] = random.choice([0, 0, 1, 1, 2, "1"])
        memory = {"value": str(random.choice([4, 8]))}
        if self._has("shares", 0.6):
            fields["allowMultipleAllocations"] = True
            memory |= {"requestPolicy": random.choice(_POLICIES)} if random.random() < 0.6 else {}
        if self._has("taints", 0.3):
            fields["taints"] = random.sample(_TAINTS, random.randint(1, 2))
        if has_counters and random.random() < 0.8:
            drawn = {each: random.randint(1, 3) for each in random.sample(["x", "y"], random.randint(1, 2))}
            fields["consumesCounters"] = [{"counterSet": "card", "counters": devices.values(**drawn)}]
        return devices.device(name, attributes, {"memory": memory}, **fields)

    def _local_slices(self, on):
        random, has_counters = self.random, self._has("counters", 0.8)
        listed = [
            self._device(f"d{i}", has_counters=has_counters) for i in range(random.randint(1, self._most_devices))
        ]
        if has_counters:
            counters = [{"name": "card", "counters": devices.values(x=random.randint(3, 6), y=random.randint(3, 6))}]
            return [devices.resource_slice(on, listed, driver=self.driver, sharedCounters=counters)]
        parts = [listed] if random.random() < 0.7 else [listed[::2], listed[1::2]]
        pool = {"driver": self.driver, "generation": 2, "slices": len(parts) + self._has("broken pools", 0.3)}
        slices = [devices.resource_slice(on, part, name=f"{on}-{i}", **pool) for i, part in enumerate(parts)]
        outdated = devices.resource_slice(on, [self._device("gone")], name=f"{on}-old", driver=self.driver)
        return slices + [outdated] * self._has("broken pools", 0.5)

    def _network_slices(self):
        def reach():
            labels = {"case": [self.name], "rack": self.random.choice([["r0"], ["r1"], ["r0", "r1"]])}
            term = {
                "matchExpressions": [{"key": key, "operator": "In", "values": each} for key, each in labels.items()]
            }
            return self.random.choice([{"nodeSelector": {"nodeSelectorTerms": [term]}}] * 2 + [{"allNodes": True}])

        if "network" not in self.features:
            return []
        listed, where = [self._device(f"net{i}") for i in range(self.random.randint(1, 2))], reach()
        if self.random.random() < 0.4:
            where = {"perDeviceNodeSelection": True}
            listed = [each | self.random.choice([reach(), {"nodeName": self.nodes[0]}]) for each in listed]
        return [devices.resource_slice(None, listed, pool=f"{self.name}-net", driver=self.driver, **where)]

    def _held_claims(self):
        judge, claims = Devices(self.scenery), []
        for i in range(self.random.randrange(4)):
            on = self.random.choice(self.nodes)
            asked = self._asked(count=1) | ({"adminAccess": True} if self._has("admin", 0.3) else {})
            claim = devices.resource_claim(f"{self.name}-held{i}", {"name": "r", "exactly": asked}, namespace=NAMESPACE)
            if allocations := list(judge.allocations(on, claim["spec"]["devices"])):
                [result] = self.random.choice(allocations)
                if "consumedCapacity" in result:
                    result["consumedCapacity"] = {name: str(each) for name, each in result["consumedCapacity"].items()}
                    result["shareID"] = f"00000000-0000-4000-8000-{i:012}"
                judge.held.append(result)
                claims.append(claim | {"status": {"allocation": {"devices": {"results": [result]}}}})
        return claims

    def _asked(self, count=None):
        random, fields = self.random, {}
        expressions = [
            f"{self._attribute('model')} == 'b'",
            f"{self._attribute('index')} < 2",
            f"{self._attribute('index')} != 0",
            f"has({self._attribute('root')})",
            f"device.capacity['{self.driver}'].memory.isGreaterThan(quantity('4'))",
        ]
        if self._has("taints", 0.5):
            fields["tolerations"] = random.sample(_TOLERATIONS, random.randint(1, 2))
        if self._has("shares", 0.6):
            fields["capacity"] = {"requests": {"memory": str(random.choice([1, 2, 3, 4, 5]))}}
        count = count or (
            "All" if self._has("all", 0.3) else min(random.choice([1, 1, 1, 2, 2, 3]), self._most_devices)
        )
        chosen = random.sample(expressions, random.random() < 0.4)
        return devices.exactly(count, *chosen, of=self.classes[random.random() < 0.25], **fields)

    def _request(self, name):
        if self._has("alternatives", 0.6):
            return devices.first_available(name, **{f"a{i}": self._asked() for i in range(self.random.randint(1, 3))})
        return {"name": name, "exactly": self._asked() | ({"adminAccess": True} if self._has("admin", 0.3) else {})}

    def _claim(self, name):
        random = self.random
        requests = [self._request(f"r{i}") for i in range(random.choice([1, 1, 2, 2, 3]))]
        names = [each["name"] for each in requests]
        names += [f"{each['name']}/{other['name']}" for each in requests for other in each.get("firstAvailable", ())]
        constraints = [
            {f"{kind}Attribute": f"{self.driver}/{random.choice(['root', 'root', 'model', 'index'])}"}
            | {"requests": random.sample(names, min(len(names), random.choice([0, 0, 1, 2])))}
            for kind in ("match", "match", "distinct")
            if self._has(kind, 0.5)
        ]
        return devices.resource_claim(name, *requests, namespace=NAMESPACE, constraints=constraints)

    def _add_pod(self, name):
        random, requests = self.random, {}
        if self._has("extended", 0.6):
            requests[IMPLICIT_RESOURCE + self.classes[1] if self._has("implicit", 0.7) else self.resource] = (
                random.randint(1, 2)
            )
        count = (not requests or random.random() < 0.3) + self._has("claims", 0.6)
        claims = self.claims[name] = [self._claim(f"{name}-c{i}") for i in range(count)]
        spec = devices.claiming(*(each["metadata"]["name"] for each in claims)) | {"nodeSelector": {"case": self.name}}
        self.scenery.append(group(name, namespace=NAMESPACE))
        self.pods.append(pod(name, name, namespace=NAMESPACE, spec=spec, **requests))
