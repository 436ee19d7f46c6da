"""On crowded random clusters, every move is played to its end with the controllers' part."""

import random
from collections import Counter

from lahar.scheduler.model.decisions import Evict
from testbed.builders import CONTROLLED, apart, gang, node, pod_term, priority_class, spread
from tests.scheduler.churn import group_of, seeds
from tests.scheduler.harness import NOW, World, stamp
from tests.scheduler.test_consolidate import consolidating


def crowded(dice):
    """Returns nodes that are partly full of small jobs, and a few large jobs that wait."""
    free = {f"n{i}": 8 for i in range(dice.randint(3, 7))}
    manifests = [node(name, gpu=8, labels={"zone": dice.choice("ab")}) for name in free]
    for name in (f"small{i}" for i in range(len(free) * 2)):
        gpus, size = dice.choice([1, 1, 2, 3]), dice.choice([1, 1, 2])
        if len(roomy := [each for each in free if free[each] >= gpus]) >= size:
            on = dice.sample(roomy, size)
            free |= {each: free[each] - gpus for each in on}
            spec = dice.choice([{}, {}, apart(pod_term(job=name)), spread("zone", 2, job=name)])
            fields = {"gpu": gpus, "labels": {"job": name}, "spec": spec, "meta": dice.choice([CONTROLLED] * 9 + [{}])}
            manifests += gang(name, size, min_member=dice.choice([1, size]), on=on, **fields)
    for i in range(4):
        fields = {"priorityClassName": dice.choice(["", "high"])}
        manifests += gang(f"large{i}", dice.choice([1, 1, 2]), gpu=dice.choice([6, 8]), group_fields=fields)
    return manifests


@seeds
def test_every_job_that_pods_move_for_starts_and_every_moved_pod_runs_again_and_stays(seed):
    dice = random.Random(seed)
    manifests = crowded(dice)
    pods = {each["metadata"]["name"]: each for each in manifests if each["kind"] == "Pod"}
    world = World(priority_class("high", 100), manifests, config=consolidating())
    moved, helped, steps = Counter(), set(), {}
    for _ in range(60):
        outcome = world.cycle(after=1)
        assert not outcome.withdrawn
        for name, place in outcome.binds.items():
            pods[name]["spec"]["nodeName"], pods[name]["status"]["phase"] = place, "Running"
            world.apply(pods[name])
        helped |= {each.preemptor for each in outcome.decisions if isinstance(each, Evict)}
        moved.update(outcome.victims)
        for name in outcome.victims:
            world.apply(pods[name] | {"metadata": pods[name]["metadata"] | {"deletionTimestamp": stamp(NOW + 90)}})
            steps[name] = ["create", "delete"]
        for name in [name for name, left in steps.items() if left and dice.random() < 0.4]:
            if steps[name].pop() == "delete":
                world.delete(pods[name])
            else:
                del pods[name]["spec"]["nodeName"]
                pods[name]["status"]["phase"], pods[name]["metadata"]["uid"] = "Pending", f"{name}-again"
                world.apply(pods[name])
    assert set(moved.values()) <= {1}
    assert all("nodeName" in pod["spec"] for name, pod in pods.items() if name in moved or group_of(pod) in helped)
