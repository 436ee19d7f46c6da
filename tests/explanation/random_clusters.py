"""Small random clusters with every kind of limit, in which the job `mine` is likely to wait."""

import random

from testbed import builders as b
from tests.explanation.runner import ago
from tests.scheduler.harness import config

NETWORK = {"name": "network-topology-aware", "arguments": {"hypernode.labels": ["rack", "row"]}}
QUEUES = ("a", "b", "c")
THEMES = ("reclaimable", "overcommit", "reservation", "topology", None, None, None, None)
"""Some limits seldom decide when many others apply, so each of those gets clusters that are mostly about it."""


class RandomCluster:
    """The `manifests` and the `config` of one cluster, which depend only on the seed."""

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.theme = THEMES[seed % len(THEMES)]
        self.free = {f"n{i}": 8 for i in range(choose.randint(4 if self.theme else 2, 6))}
        self.is_tree = self._has("tree", 0.3)
        self.config = self._config()
        self.manifests = [b.priority_class("high", 10), *map(self._queue, QUEUES)]
        for number, name in enumerate(self.free):
            self.manifests.append(b.node(name, gpu=8, labels={"rack": str(number // 2), "row": str(number // 4)}))
        if self.is_tree:
            self.manifests.append(b.queue("lab", capability=b.quantities(gpu=choose.randint(4, 40))))
        if self._has("quota", 0.2):
            hard = {"hard": b.quantities(gpu=choose.randint(1, 24))}
            self.manifests.append(
                b.manifest("v1", "ResourceQuota", "q", meta={"namespace": "default"}, spec=hard, status=hard)
            )
        is_full = self.theme in ("reclaimable", "overcommit")
        for number in range(12 if is_full else choose.randint(1, 3 if self.theme else 8)):
            self.manifests += self._running(f"runs{number}")
        if self.theme == "reservation":
            self.manifests += b.gang(
                "large", len(self.free), queue="a", gpu=8, group_fields={"meta": {"creationTimestamp": ago(100)}}
            )
        for number in range(choose.randint(0, 1 if self.theme else 3)):
            self.manifests += self._waiting(f"waits{number}", choose.choice(QUEUES))
        has_pods = not self._has("overcommit", 0.15)
        self.manifests += self._waiting("mine", "a", has_pods=has_pods)

    def _has(self, feature, chance):
        return feature == self.theme or self.random.random() < (chance / 8 if self.theme else chance)

    def _config(self):
        choose = self.random
        shares = choose.choice(["proportion", "capacity"])
        shares = {"name": "capacity", "enableHierarchy": True} if self.is_tree else shares
        first = ["priority", "gang", *(name for name in ("overcommit", "reservation") if self._has(name, 0.3))]
        evicting = choose.choice([", reclaim", ", preempt, reclaim"]) if self._has("reclaimable", 0.75) else ""
        second = ["resourcequota", "drf", "predicates", shares, NETWORK]
        return config(first, second, actions=f"enqueue, allocate, backfill{evicting}")

    def _queue(self, name):
        choose = self.random
        guarantee, deserved, capability = sorted(choose.randint(1, 24) for _ in range(3))
        spec = {"weight": choose.randint(1, 4), "deserved": b.quantities(gpu=deserved)}
        options = [
            ("capability", 0.4, {"capability": b.quantities(gpu=capability, cpu=choose.choice([3, 6, 999]))}),
            ("guarantee", 0.3, {"guarantee": {"resource": b.quantities(gpu=guarantee)}}),
            ("reclaimable", 0.15, {"reclaimable": False}),
            ("state", 0.1, {"state": "Closed"}),
            ("namespaces", 0.1, {"annotations": {"lahar.sh/namespaces": "elsewhere"}}),
        ]
        for feature, chance, option in options:
            spec |= option if self._has(feature, chance) else {}
        return b.queue(name, **spec, **{"parent": "lab"} if self.is_tree and name != "c" else {})

    def _running(self, name):
        choose, nodes = self.random, []
        gpus = choose.choice([1, 2, 4, 8])
        for _ in range(choose.randint(1, 3)):
            if roomy := [node for node, free in self.free.items() if free >= gpus]:
                nodes.append(choose.choice(roomy))
                self.free[nodes[-1]] -= gpus
        fields = {"queue": choose.choice(QUEUES), "status": {"startTime": ago(choose.randint(1, 9))}}
        fields["group_fields"] = {} if self._has("no run time", 0.2) else {"annotations": {"lahar.sh/runtime": "10h"}}
        return b.gang(name, len(nodes), on=nodes, gpu=gpus, cpu=1, **fields) if nodes else []

    def _waiting(self, name, queue, *, has_pods=True):
        choose = self.random
        pods, gpus = choose.randint(1, 4), 8 if self.theme == "topology" else choose.choice([1, 2, 4, 8])
        fields = {"meta": {"creationTimestamp": ago(choose.randint(1, 99))}}
        if not has_pods or choose.random() < 0.6:
            fields["minResources"] = b.quantities(gpu=pods * gpus, cpu=pods)
        if self._has("priority", 0.2):
            fields["priorityClassName"] = "high"
        if self._has("topology", 0.3):
            fields |= b.within(choose.choice([1, "rack", 2]))
        if pods == 4 and self._has("topology", 0.5):
            policy = {"name": "pair", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": ["pair"]}
            fields["subGroupPolicy"] = [policy | b.within("rack")]
        group, *members = b.gang(name, pods, queue=queue, gpu=gpus, cpu=1, group_fields=fields)
        for number, pod in enumerate(members):
            pod["metadata"]["labels"] = {"pair": str(number // 2)}
        return [group, *members] if has_pods else [group]
