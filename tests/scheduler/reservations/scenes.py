"""Builders for the tests of reservations."""

from testbed import builders as b
from tests.scheduler.harness import NOW, config, stamp

HOUR = 3600
EVICTING = "enqueue, allocate, preempt, backfill"


def reserving(*more, actions="enqueue, allocate, backfill", **arguments):
    entry = {"name": "reservation", "arguments": arguments}
    return config(["priority", "gang", entry], ["predicates", *more], actions=actions)


def nodes(count, **fields):
    return [b.node(f"n{i}", **{"gpu": 8} | fields) for i in range(count)]


def job(name, size=1, runtime=None, *, age=0, on=None, ran=0, fields=None, annotations=None, **each):
    """Created `age` seconds ago. If it is `on` nodes, it `ran` for so long."""
    stated = ({"lahar.sh/runtime": runtime} if runtime else {}) | (annotations or {})
    group = {"annotations": stated, "meta": {"creationTimestamp": stamp(NOW - age - ran)}} | (fields or {})
    status = {"startTime": stamp(NOW - ran)} if on else None
    return b.gang(name, size, on=on, group_fields=group, status=status, **{"gpu": 8} | each)


def asking(gpus):
    return {"minResources": b.quantities(gpu=gpus)}


def one_idle_node(runtime="2h", **running):
    """The gang `big` needs both nodes, and one is taken."""
    return [nodes(2), job("old", 1, runtime, on="n0", **running), job("big", 2, "1h", age=100)]


def expected(world):
    return {job.name: start - NOW for job, start in world.inspect().reserved_starts().items()}
