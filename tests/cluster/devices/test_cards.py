"""The arrays of cards are a short cut, so they must say what a search on each node says."""

import random

import pytest

from lahar.cluster import Horizon
from lahar.cluster.devices.demands import Cards
from lahar.cluster.devices.requests import CardRequest
from lahar.cluster.devices.usage import Load
from testbed.builders import gang
from testbed.devices import vgpu, vgpu_node
from tests.scheduler.harness import World, config

SHARING = config(["gang", {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}])


def random_share(dice):
    memory, percentage = dice.choice([(300, None), (1000, None), (2500, None), (0, 0), (0, 33), (0, 100), (0, 101)])
    return CardRequest(0, dice.choice([1, 1, 2, 3]), memory, percentage, dice.choice([0, 0, 30, 50, 100, 101]))


@pytest.mark.parametrize("seed", range(10))
def test_the_count_of_room_is_the_search_s(seed):
    dice = random.Random(seed)
    nodes = [
        vgpu_node(
            f"n{i}",
            dice.randint(1, 4),
            memory=dice.choice([1000, 4001]),
            sharers=dice.choice([1, 3, 10]),
            model=dice.choice("AB"),
        )
        for i in range(8)
    ]
    cards = nodes[0]["metadata"]["annotations"]
    cards["volcano.sh/node-vgpu-register"] = cards["volcano.sh/node-vgpu-register"].replace("true", "false", 1)
    world, rooms = World(nodes, config=SHARING), set()
    asked = [Cards((random_share(dice),), dice.choice([None, "A"]), None, ()) for _ in range(12)]
    for step in range(8):
        _, count, memory, percentage, cores = random_share(dice)
        world.apply(gang(f"g{step}", 3, min_member=1, **vgpu(count, memory=memory, percentage=percentage, cores=cores)))
        world.cycle()
        devices = world.cluster.devices
        for fit in (devices.fit((each,)) for each in asked):
            for room, load in ((fit.room(Horizon.NOW), devices.usage.loads[Horizon.NOW]), (fit.room_when_bare, Load())):
                assert room.tolist() == [fit.answer(node, load).room for node in range(len(nodes))]
                rooms.update(room.tolist())
    assert len(rooms) > 2


@pytest.mark.parametrize("odd", [{"cards": 70}, {"cards": 1, "memory": 2**60}])
def test_a_node_that_the_arrays_cannot_hold_is_still_used(odd):
    world = World(
        vgpu_node("n", **odd),
        gang("g", 2, **vgpu(memory=9000)),
        config=config([*SHARING["tiers"][0]["plugins"], "fragmentation"]),
    )
    assert world.cycle().binds == {"g-0": "n", "g-1": "n"}
