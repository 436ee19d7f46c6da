"""Which pairs of claims clash."""

import pytest

from lahar import kube
from testbed import devices as d
from tests.scheduler.harness import as_object
from tests.service.test_standby import actor, follower


def share(amount):
    return {"shareID": f"share-{amount}", "consumedCapacity": {"memory": amount}}


def partition(name, memory):
    return d.device(name, consumesCounters=[{"counterSet": "card", "counters": d.values(memory=memory)}])


DEVICES = [
    d.device("plain"),
    d.device("shared", capacity={"memory": 10}, allowMultipleAllocations=True),
    *(partition(name, memory) for name, memory in (("whole", 2), ("left", 1), ("right", 1))),
]


@pytest.mark.parametrize(
    ("ours", "theirs", "clashes"),
    [
        (("plain", {}), ("plain", {}), True),
        (("withdrawn", {}), ("withdrawn", {}), True),
        (("plain", {}), ("left", {}), False),
        (("plain", {}), ("plain", {"adminAccess": True}), False),
        (("plain", {"adminAccess": True}), ("plain", {}), False),
        (("shared", share(4)), ("shared", share(6)), False),
        (("shared", share(5)), ("shared", share(6)), True),
        (("shared", share(1)), ("shared", {}), True),
        (("left", {}), ("right", {}), False),
        (("left", {}), ("whole", {}), True),
    ],
)
async def test_two_claims_clash_if_the_device_cannot_serve_both(ours, theirs, clashes):
    driver, _ = follower(actor)
    objects = [d.resource_slice("a", DEVICES, sharedCounters=[{"name": "card", "counters": d.values(memory=2)}])]
    for name, (device, result) in (("ours", ours), ("theirs", theirs)):
        objects.append(d.allocated_claim(name, "a", [device], result=result))
    for each in map(as_object, objects):
        driver._cache.apply(kube.Changed(each))
    clash = driver._devices._clashes.check("default/ours")
    assert (clash and clash.rival) == ("default/theirs" if clashes else None)

    driver._cache.apply(kube.Deleted(type(each), "default/theirs"))
    assert driver._devices._clashes.check("default/ours") is None
