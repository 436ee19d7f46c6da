"""The parts that messy clusters are made of. The same scale always gives the same manifests."""

import random
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count

from testbed.builders import gang, node, priority_class, quantities, queue
from testbed.storage import ZONE

RACK, ROW = "example.com/rack", "example.com/row"
GPUS = 8
"""Each node has this many."""
USUAL_GPUS = (1, 1, 1, 2, 4, 8)
"""A pod's GPUs, or a gang's pods, are drawn from these."""

_NODES_IN_A_RACK, _NODES_IN_A_ROW, _ZONES = 16, 128, 4
_FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
NOW = _FIRST_DAY + timedelta(days=1)
"""Every job was created before this."""


def even_size(gpus: int = 1) -> dict:
    return {"cpu": 4, "memory": "16Gi", "gpu": gpus}


def odd_size(dice: random.Random, gpus: int = 1) -> dict:
    """Returns a request such as a recommender makes, so that hardly two are equal."""
    times = max(gpus, 1)
    size = {"cpu": f"{times * dice.randint(500, 7000)}m", "memory": f"{times * dice.randint(1000, 60_000)}Mi"}
    return size | ({"gpu": gpus} if gpus else {})


class Builder:
    """Collects the manifests of one cluster."""

    def __init__(self, scale: float) -> None:
        self.dice = random.Random(0)
        self.manifests = [priority_class("low", 10), priority_class("high", 1000)]
        self.add(queue("root", reclaimable=False), queue(parent="root"))
        self._scale = scale
        self._seconds = count()

    def scaled(self, amount: int) -> int:
        return max(round(amount * self._scale), 1)

    def add(self, *manifests: dict) -> None:
        self.manifests += manifests

    def add_nodes(self, amount: int) -> list[str]:
        """Adds this many for each unit of the scale, in racks, rows and zones."""
        names = [f"node-{number}" for number in range(self.scaled(amount))]
        # A row lies within one zone, unless there are too few rows for every zone to have one.
        stride = _NODES_IN_A_ROW if len(names) >= _ZONES * _NODES_IN_A_ROW else 1
        for number, name in enumerate(names):
            places = {RACK: f"rack-{number // _NODES_IN_A_RACK}", ROW: f"row-{number // _NODES_IN_A_ROW}"}
            self.add(node(name, gpu=GPUS, labels=places | {ZONE: f"zone-{number // stride % _ZONES}"}))
        return names

    def add_queues(self, amount: int) -> list[str]:
        names = [f"queue-{number}" for number in range(amount)]
        self.add(*(queue(name, parent="root", weight=1) for name in names))
        return names

    def add_queue_tree(self, leaves: int, gpus: int) -> list[str]:
        """Adds divisions of ten teams of ten leaves, and returns the leaves. Each deserves an equal part."""
        parent_of = dict.fromkeys(range(leaves), "root")
        for level, width in (("division", 100), ("team", 10), ("queue", 1)):
            for first in range(0, leaves, width):
                below, name = range(first, min(first + width, leaves)), f"{level}-{first // width}"
                part = gpus * len(below) // leaves
                deserved = quantities(gpu=part, cpu=8 * part, memory=f"{64 * part}Gi")
                self.add(queue(name, parent=parent_of[first], weight=1, deserved=deserved))
                parent_of |= dict.fromkeys(below, name)
        return list(parent_of.values())

    def add_job(
        self, name: str, size: int, *, priority: str = "", group: dict | None = None, **fields: object
    ) -> list[dict]:
        """Adds a gang that is a second younger than the last, and returns its pods. `fields` are those of `gang`."""
        created = (_FIRST_DAY + timedelta(seconds=next(self._seconds))).strftime("%Y-%m-%dT%H:%M:%SZ")
        meta, of_class = {"creationTimestamp": created}, {"priorityClassName": priority} if priority else {}
        fields["spec"] = fields.get("spec", {}) | of_class
        fields["status"] = {"startTime": created} if "on" in fields else {}
        group_fields = {"meta": meta} | of_class | (group or {})
        podgroup, *pods = gang(name, size, group_fields=group_fields, meta=meta, labels={"job": name}, **fields)
        self.add(podgroup, *pods)
        return pods

    def fill(
        self,
        nodes: Sequence[str],
        *,
        part: float = 1,
        sizes: Sequence[int] = USUAL_GPUS,
        queues: Sequence[str] = ("default",),
        annotations: Callable[[], dict] = dict,
        min_member: int | None = None,
    ) -> dict[str, int]:
        """Fills this part of the GPUs with running gangs of low priority, and returns the size of each by its name.

        Their pods have one GPU each, and are scattered as weeks of churn would leave them.
        """
        free = self.dice.sample([*nodes] * GPUS, int(part * GPUS * len(nodes)))
        jobs: dict[str, int] = {}
        while free:
            name, size = f"running-{len(jobs)}", min(self.dice.choice(sizes), len(free))
            fields = {"on": [free.pop() for _ in range(size)], "queue": self.dice.choice(queues), **even_size()}
            group = {"annotations": annotations()}
            self.add_job(name, size, priority="low", group=group, min_member=min_member, **fields)
            jobs[name] = size
        return jobs
