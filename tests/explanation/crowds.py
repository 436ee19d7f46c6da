"""Small random clusters with every kind of limit, in which the job `mine` is likely to wait."""

import random

from testbed import builders as b
from tests.explanation.asking import ago
from tests.scheduler.harness import config

QUEUES = ("a", "b", "c")


class Crowd:
    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.free = {f"n{i}": 8 for i in range(choose.randint(2, 6))}
        self.is_tree = choose.random() < 0.3
        self.config = self._config()
        self.manifests = [b.node(name, gpu=8) for name in self.free]
        self.manifests += [b.priority_class("high", 10), *map(self._queue, QUEUES)]
        if self.is_tree:
            self.manifests.append(b.queue("lab", capability=b.quantities(gpu=choose.randint(4, 40))))
        for number in range(choose.randint(1, 8)):
            self.manifests += self._running(f"runs{number}")
        for number in range(choose.randint(0, 3)):
            self.manifests += self._waiting(f"waits{number}", choose.choice(QUEUES))
        self.manifests += self._waiting("mine", "a", has_pods=choose.random() < 0.85)

    def _config(self):
        choose = self.random
        shares = choose.choice(["proportion", "capacity"])
        shares = {"name": "capacity", "enableHierarchy": True} if self.is_tree else shares
        first = ["priority", "gang", *choose.choice([[], [], ["overcommit"]])]
        actions = choose.choice(["", ", reclaim", ", reclaim", ", preempt, reclaim"])
        return config(first, ["drf", "predicates", shares], actions=f"enqueue, allocate, backfill{actions}")

    def _queue(self, name):
        choose = self.random
        guarantee, deserved, capability = sorted(choose.randint(1, 24) for _ in range(3))
        spec = {"weight": choose.randint(1, 4), "deserved": b.quantities(gpu=deserved)}
        options = [
            (0.4, {"capability": b.quantities(gpu=capability, cpu=choose.choice([3, 6, 999]))}),
            (0.3, {"guarantee": {"resource": b.quantities(gpu=guarantee)}}),
            (0.15, {"reclaimable": False}),
            (0.05, {"state": "Closed"}),
            (0.05, {"annotations": {"lahar.sh/namespaces": "elsewhere"}}),
            (self.is_tree and name != "c", {"parent": "lab"}),
        ]
        for chance, option in options:
            spec |= option if choose.random() < chance else {}
        return b.queue(name, **spec)

    def _running(self, name):
        choose, nodes = self.random, []
        gpus = choose.choice([1, 2, 4, 8])
        for _ in range(choose.randint(1, 3)):
            if roomy := [node for node, free in self.free.items() if free >= gpus]:
                nodes.append(choose.choice(roomy))
                self.free[nodes[-1]] -= gpus
        fields = {"queue": choose.choice(QUEUES), "status": {"startTime": ago(choose.randint(1, 9))}}
        return b.gang(name, len(nodes), on=nodes, gpu=gpus, cpu=1, **fields) if nodes else []

    def _waiting(self, name, queue, *, has_pods=True):
        choose = self.random
        pods, gpus = choose.randint(1, 4), choose.choice([1, 2, 4, 8])
        fields = {"meta": {"creationTimestamp": ago(choose.randint(1, 99))}}
        if not has_pods or choose.random() < 0.6:
            fields["minResources"] = b.quantities(gpu=pods * gpus, cpu=pods)
        if choose.random() < 0.2:
            fields["priorityClassName"] = "high"
        return b.gang(name, pods, queue=queue, gpu=gpus, cpu=1, group_fields=fields)[: None if has_pods else 1]
