import random

import pytest

from lahar.plugins.packing.stranding import Stranding
from lahar.plugins.packing.workload import Workload
from lahar.testing import claim_template, device_class, resource_slice
from testbed.builders import gang, group, node, queue
from testbed.devices import vgpu, vgpu_node, vgpu_pod
from tests.scheduler.harness import World, config, plan, short

SHARING = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}
PACKING = config(["gang", "predicates", SHARING, "fragmentation"])
UNPACKED = config(["gang", "predicates", SHARING])


def later(name, pods=1, **each):
    """Builds pods that count in the workload, and are never tried."""
    return gang(name, pods, spec={"schedulingGates": [{"name": "later"}]} | each.pop("spec", {}), **each)


def cards_of(outcome):
    return {short(pod): [each.name for each in devices] for pod, devices in outcome.devices.items()}


@pytest.mark.parametrize(("waiting", "chosen"), [(4, "b"), (3, "a")])
def test_a_pod_leaves_the_room_that_the_waiting_pods_can_use(waiting, chosen):
    nodes = [node("a", gpu=4), node("b", gpu=3)]
    assert plan(nodes, gang("g", 1, gpu=1), later("w", 9, gpu=waiting), config=PACKING).binds == {"g-0": chosen}


def test_of_equals_the_node_with_the_fewest_idle_gpus_is_taken():
    assert plan(node("a", gpu=8), node("b", gpu=2), gang("g", 1, gpu=1), config=PACKING).binds == {"g-0": "b"}


@pytest.mark.parametrize(
    ("resource", "small", "large", "each"), [("cpu", 40, 64, 8), ("memory", "40Gi", "64Gi", "8Gi")]
)
def test_a_pod_without_gpus_leaves_idle_ones_their_cpu_and_memory(resource, small, large, each):
    nodes = [node("a", gpu=5, **{resource: small}), node("b", gpu=6, **{resource: large})]
    cluster = [nodes, gang("g", 1, **{resource: each})]
    assert plan(cluster, later("w", gpu=1, **{resource: each}), config=PACKING).binds == {"g-0": "b"}
    assert plan(cluster, config=PACKING).binds == {"g-0": "a"}


def test_a_pod_that_takes_any_model_leaves_the_one_that_others_insist_on():
    cluster = [node("a", gpu=2, labels={"model": "h100"}), node("b", gpu=8), gang("g", 1, gpu=1)]
    choosy = later("w", gpu=1, spec={"nodeSelector": {"model": "h100"}})
    assert plan(cluster, choosy, config=PACKING).binds == {"g-0": "b"}
    assert plan(cluster, later("w", gpu=1), config=PACKING).binds == {"g-0": "a"}


@pytest.mark.parametrize("asked", [{"memory": 2000}, {"percentage": 20}])
@pytest.mark.parametrize(("waiting", "card"), [(4000, "GPU-n-1"), (7000, "GPU-n-0")])
def test_a_share_takes_the_card_whose_rest_is_of_use(asked, waiting, card):
    running = [
        group("r", 2),
        vgpu_pod("r-0", "r", on="n", memory=5000),
        vgpu_pod("r-1", "r", on="n", cards=[1], memory=3000),
    ]
    cluster = [
        vgpu_node("n", 3, memory=10000),
        running,
        later("whole", 2, **vgpu()),
        later("w", 50, **vgpu(memory=waiting)),
    ]
    assert cards_of(plan(cluster, gang("g", 1, **vgpu(**asked)), config=PACKING)) == {"g-0": [card]}


def test_cores_count_as_well_as_memory():
    running = [vgpu_pod(f"r-{card}", "r", on="n", cards=[card], cores=cores) for card, cores in enumerate((40, 70))]
    cluster = [vgpu_node("n"), group("r", 2), running, later("w", 50, **vgpu(memory=1000, cores=60))]
    assert cards_of(plan(cluster, gang("g", 1, **vgpu(memory=1000, cores=20)), config=PACKING)) == {"g-0": ["GPU-n-1"]}


def test_a_pod_with_several_cards_takes_the_fullest_that_fit():
    running = [vgpu_pod(f"r-{card}", "r", on="n", cards=[card], memory=n) for card, n in enumerate((8000, 15000, 9000))]
    outcome = plan(vgpu_node("n", 4), group("r", 3), running, gang("g", 1, **vgpu(2, memory=4000)), config=PACKING)
    assert sorted(cards_of(outcome)["g-0"]) == ["GPU-n-0", "GPU-n-2"]


@pytest.mark.parametrize(("waiting", "chosen"), [(4, "b"), (3, "a")])
def test_the_devices_of_claims_are_packed_as_whole_gpus_are(waiting, chosen):
    nodes = [node("a"), resource_slice("a", 4), node("b"), resource_slice("b", 3), device_class("gpu")]
    templates = [claim_template("one", "gpu"), claim_template("more", "gpu", count=waiting)]
    pods = [gang("g", 1, claim_template="one"), later("w", 9, claim_template="more")]
    assert plan(nodes, templates, pods, config=PACKING).binds == {"g-0": chosen}


def test_the_workload_is_followed_as_pods_and_queues_come_and_go():
    threes, fours = later("threes", 9, gpu=3), later("fours", 90, gpu=4, queue="other")
    world = World(node("a", gpu=4), node("b", gpu=3), queue("other"), threes, config=PACKING)

    def chosen():
        world.apply(probe := gang("g", 1, gpu=1))
        [name] = world.cycle().binds.values()
        world.delete(probe)
        return name

    assert chosen() == "a"
    world.apply(fours)
    assert chosen() == "b"
    world.delete(queue("other"))
    assert chosen() == "a"


def test_pods_that_no_node_could_take_have_no_say():
    absurd = [
        later("cpu", 99, gpu=3, cpu=10**9),
        later("gpus", 99, gpu=2**62),
        later("memory", 99, **vgpu(memory=2**62)),
        later("percent", 99, **vgpu(percentage=2**62)),
        later("cores", 99, **vgpu(2**40, cores=2**62)),
        gang("tried", 1, **vgpu(memory=2**62, cores=2**62)),
    ]
    cluster = [node("a", gpu=4), node("b", gpu=3), vgpu_node("c"), gang("g", 1, gpu=1), later("w", 9, gpu=2)]
    assert plan(cluster, absurd, config=PACKING).binds == {"g-0": "b"}


def mixed_cluster(seed):
    """Returns nodes, and pods that ask for a little more than all their cards."""
    dice = random.Random(seed)
    nodes = [
        vgpu_node(f"n{i:02}", *dice.choice([(2,), (4,), (8,)]), memory=1000, cpu=dice.choice([48, 96]))
        for i in range(30)
    ]
    sizes = [
        (3, 1, 810),
        (11, 1, 1000),
        (11, 1, 1000),
        (12, 1, 470),
        (4, 1, 320),
        (4, 1, 160),
        (20, 2, 1000),
        (16, 0, 0),
    ]
    pods = []
    for index, (cpu, cards, memory) in enumerate(dice.choices(sizes, k=240)):
        pods.append(gang(f"p{index:03}", 1, cpu=cpu, **(vgpu(cards, memory=memory) if cards else {})))
    return nodes, pods


def test_more_of_a_mixed_cluster_is_used_and_neither_order_nor_short_cuts_change_a_card():
    nodes, pods = mixed_cluster(1)
    world, unpacked = World(nodes, pods, config=PACKING), World(nodes, pods, config=UNPACKED)
    cards = cards_of(world.cycle())
    unpacked.cycle()
    used = [each.cluster.nodes.used["volcano.sh/vgpu-memory"] for each in (world, unpacked)]
    assert used[0] > 1.02 * used[1]
    assert cards_of(plan(pods[::-1], nodes[::-1], config=PACKING, short_cuts=False)) == cards


def test_a_node_is_judged_again_only_when_it_has_changed(monkeypatch):
    judged, judge = [], Stranding.of_whole_devices
    monkeypatch.setattr(
        Stranding, "of_whole_devices", lambda self, index, *rest: judged.append(len(index)) or judge(self, index, *rest)
    )
    assert len(plan([node(f"n{i}", gpu=8) for i in range(100)], gang("g", 200, gpu=1), config=PACKING).binds) == 200
    assert sum(judged) <= 100 + 200


def test_a_flood_of_odd_pods_is_read_once_and_judged_as_a_few_shapes(monkeypatch):
    read, shapes, asks, judge = [], [], Workload._asks, Stranding.__init__
    monkeypatch.setattr(Workload, "_asks", lambda self, size: read.append(size) or asks(self, size))
    monkeypatch.setattr(
        Stranding,
        "__init__",
        lambda self, typical, *rest: (
            shapes.append(len(typical.pods) + len(typical.confined)) or judge(self, typical, *rest)
        ),
    )
    flood = [
        later(
            f"odd-{i}", gpu=1 + i % 8, cpu=f"{1 + 97 * i}m", memory=2 ** (i % 31), spec={"nodeSelector": {"a": str(i)}}
        )
        for i in range(500)
    ]
    world = World(node("n", gpu=8), flood, config=PACKING)
    world.cycle()
    read.clear()
    world.apply(gang("g", 1, gpu=1))
    assert world.cycle().binds == {"g-0": "n"}
    assert len(read) == 1
    assert max(shapes) <= 64


def test_a_restart_chooses_the_same_nodes_and_cards():
    (nodes, pods), dice = mixed_cluster(2), random.Random(2)
    world, present = World(nodes, config=PACKING), []
    for start in range(0, len(pods), 40):
        world.apply(arrived := pods[start : start + 40])
        present += arrived
        restarted = plan(nodes, present, config=PACKING)
        outcome = world.cycle()
        assert outcome.binds
        assert (outcome.binds, cards_of(outcome)) == (restarted.binds, cards_of(restarted))
        for _, pod in present:
            if on := outcome.binds.get(name := pod["metadata"]["name"]):
                memory = pod["spec"]["containers"][0]["resources"]["limits"].get("volcano.sh/vgpu-memory")
                shares = "".join(f"{card},NVIDIA,{memory},0:" for card in cards_of(outcome).get(name, ()))
                pod["metadata"]["annotations"]["volcano.sh/vgpu-ids-new"] = shares
                pod["spec"]["nodeName"], pod["status"]["phase"] = on, "Running"
                world.apply(pod)
        world.delete([present.pop(dice.randrange(len(present))) for _ in range(20)])
