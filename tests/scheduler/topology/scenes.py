"""Builders for the tests of network topology. Node `a1` is in rack `a`; racks a and b are row 1, c and d row 2."""

from testbed.builders import group, hypernode, node, pod, within
from tests.scheduler.evicting import FULL_TIERS
from tests.scheduler.harness import config

PLUGIN = "network-topology-aware"
ROWS = {"row-1": "ab", "row-2": "cd"}


def aware(actions="enqueue, allocate, preempt, reclaim, backfill", **arguments):
    return config(FULL_TIERS[0], [*FULL_TIERS[1], {"name": PLUGIN, "arguments": arguments}], actions=actions)


def racks(**sizes):
    """So many nodes of 8 GPUs in each rack, with the HyperNodes."""
    names = {rack: [f"{rack}{i}" for i in range(1, size + 1)] for rack, size in sizes.items()}
    rows = {row: [rack for rack in its if rack in sizes] for row, its in ROWS.items()}
    return [
        *(node(name, gpu=8) for nodes in names.values() for name in nodes),
        *(hypernode(rack, 1, nodes=nodes, tierName="rack") for rack, nodes in names.items()),
        *(hypernode(row, 2, children=its, tierName="row") for row, its in rows.items() if its),
    ]


def racks_of(places, prefix=""):
    """The rack of each pod whose name begins so, in order."""
    return "".join(sorted(node[0] for name, node in places.items() if name.startswith(prefix)))


def replicated(name, replicas, size, *, needed=None, each_within=..., on=(), gpu=8, **fields):
    """A job of subgroups, with pods `name-REPLICA-INDEX`. The first of them run `on` these nodes."""
    needed = replicas if needed is None else needed
    policy = {"name": "replica", "matchLabelKeys": ["replica"], "subGroupSize": size, "minSubGroups": needed}
    policy |= {} if each_within is ... else within(each_within)
    places = iter(on)
    pods = [
        pod(f"{name}-{replica}-{i}", name, labels={"replica": str(replica)}, on=next(places, None), gpu=gpu)
        for replica in range(replicas)
        for i in range(size)
    ]
    fields = {"min_member": needed * size, "phase": "Running" if on else "Pending"} | fields
    return [group(name, subGroupPolicy=[policy], **fields), *pods]
