"""Objects for a soak. No name, label, resource or shape of them has been seen before, so whatever is kept piles up."""

from testbed import builders as b, devices as d

CONFIGURATION = {
    "actions": "enqueue, allocate, preempt, reclaim, backfill",
    "tiers": [
        {"plugins": [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "conformance"}]},
        {"plugins": [{"name": "fairshare"}]},
        {"plugins": [{"name": name} for name in ("overcommit", "drf", "predicates", "proportion", "nodeorder", "pdb")]},
    ],
}

_NODES_IN_A_POOL = 3
_DEVICES_EACH = 4
_LIMITS = {"lahar.sh/max-per-user": "cpu=1000", "lahar.sh/max-runtime": "1d"}
"""These are tracked for every job, and none reaches them."""


class Scene:
    """Two pools of nodes with a queue each. One is contested, and the other's objects are deleted and made again."""

    def __init__(self, number: int) -> None:
        self.name = f"scene-{number}"
        self._number = number
        self._jobs = 0
        contested, shaken = f"{self.name}-contested", f"{self.name}-shaken"
        driver = f"{self.name}.example.com"
        selector = {"selector": {"matchLabels": {self.name: "nobody"}}, "minAvailable": 1}

        self.setting = [
            b.namespace(self.name, **{self.name: "here"}),
            b.priority_class(self.name, 1000 + number),
            *(b.queue(pool, annotations=_LIMITS) for pool in (contested, shaken)),
            *(self._node(pool, i) for pool in (contested, shaken) for i in range(_NODES_IN_A_POOL)),
            b.manifest("policy/v1", "PodDisruptionBudget", self.name, meta={"namespace": self.name}, spec=selector),
            d.device_class(self.name, driver=driver),
            d.resource_slice(f"{contested}-0", d.gpus(_DEVICES_EACH), driver=driver),
        ]
        self.residents = [
            *self._gang("whole", contested, 2, devices=2),
            *self._gang("elastic", contested, 8, devices=1, min_member=1),
        ]
        """They fill the contested pool."""
        self.preemptor = self._gang("preemptor", contested, 3, devices=3, urgent=True)
        """It fits once one resident has gone whole, and the other has lost surplus pods."""
        self.others = [
            *self._gang("apart", shaken, _NODES_IN_A_POOL, devices=1, rule=b.apart(self._term("apart"))),
            *self._gang("near", shaken, 2, devices=0, rule=b.near(self._term("near", shaken))),
            *self._gang("spread", shaken, 3, devices=0, rule=b.spread(b.HOSTNAME, **{self.name: "spread"})),
            *self._gang("refused", shaken, 1, devices=0),
            *self._gang("too-large", shaken, 2, devices=_DEVICES_EACH + 1),
            *self._gang("incomplete", shaken, 1, devices=1, min_member=2),
            d.resource_claim("shared", d.request(of=self.name), namespace=self.name),
            d.claim_template("own", d.request(of=self.name), namespace=self.name),
            *self._gang("claiming", contested, 2, devices=0, rule=d.claiming("shared", templates=["own"])),
            b.pod("plain", namespace=self.name, cpu=f"{self._number + 1}m"),
        ]
        self.volcano_job = self._volcano_job(contested)
        """It is restarted once, when one of its pods is deleted."""
        self.claiming = [each for each in self.others if each["metadata"]["name"].startswith("claiming")]
        self.shaken = [
            next(each for each in self.setting + self.others if (each["kind"], each["metadata"]["name"]) == wanted)
            for wanted in (("Node", f"{shaken}-0"), ("Queue", shaken), ("PodGroup", "apart"), ("Pod", "spread-0"))
        ]

    def _node(self, pool: str, index: int) -> dict:
        name = f"{pool}-{index}"
        images = [{"names": [_image(pool)], "sizeBytes": 10**8}]
        return b.node(name, labels={pool: "in"}, status={"images": images}, **{_device(pool): _DEVICES_EACH})

    def _gang(
        self, name: str, pool: str, size: int, *, devices: int, urgent: bool = False, rule: dict | None = None, **fields
    ) -> list[dict]:
        self._jobs += 1
        request = {"cpu": "100m", "memory": 2**20 + self._number * 100 + self._jobs}
        request |= {_device(pool): devices} if devices else {}
        group = {"minResources": {"cpu": "100m"}} | ({"priorityClassName": self.name} if urgent else {})
        spec = {"nodeSelector": {pool: "in"}, "tolerations": [{"key": self.name, "operator": "Exists"}]} | (rule or {})
        each = {"labels": {self.name: name}, "role": f"{self.name}-{name}", "spec": spec} | request | fields
        [job, *pods] = b.gang(name, size, namespace=self.name, queue=pool, group_fields=group, **each)
        for pod in pods:
            pod["spec"]["containers"][0]["image"] = _image(pool)
        return [job, *pods]

    def _volcano_job(self, pool: str) -> dict:
        template = {"spec": b.pod("", cpu=f"{self._number + 1}m", spec={"nodeSelector": {pool: "in"}})["spec"]}
        spec = {
            "queue": pool,
            "tasks": [{"name": self.name, "replicas": 2, "template": template}],
            "plugins": {"svc": []},
            "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
        }
        return b.manifest("batch.volcano.sh/v1alpha1", "Job", "volcano", meta={"namespace": self.name}, spec=spec)

    def _term(self, job: str, topology: str = b.HOSTNAME) -> dict:
        return b.pod_term(topology, **{self.name: job})


def _image(pool: str) -> str:
    return f"example.com/{pool}:1"


def _device(pool: str) -> str:
    return f"example.com/{pool}"
