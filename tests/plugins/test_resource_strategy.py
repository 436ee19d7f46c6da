import pytest

from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from testbed.builders import GPU, gang, node, priority_class
from tests.scheduler.harness import World, config, plan

PACK, SPREAD = {"type": "MostAllocated"}, {"type": "LeastAllocated"}
TYPE, WEIGHTS = "volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight"
# Only a score can send a pod to `b` or `c`, as ties go to `a`.
CLUSTER = [
    [node(name, cpu=10, gpu=10) for name in "abc"],
    gang("a", 1, on="a", cpu=4, gpu=4),
    gang("b", 1, on="b", cpu=1, gpu=8),
    gang("c", 1, on="c", cpu=8, gpu=1),
]


def layout(actions="enqueue, allocate", **arguments):
    gangs = {"name": "gang", "enablePreemptable": False}
    return config(["priority", gangs, {"name": "resource-strategy-fit", "arguments": arguments}], actions=actions)


@pytest.mark.parametrize(
    ("resources", "annotations", "chosen"),
    [
        ({}, {}, "b"),
        ({"cpu": PACK}, {}, "c"),
        ({GPU: SPREAD}, {}, "c"),
        ({"memory": PACK}, {}, "a"),
        ({GPU: PACK | {"weight": 3}, "cpu": PACK}, {}, "b"),
        ({GPU: PACK, "cpu": PACK | {"weight": "3"}}, {}, "c"),
        ({"nvidia.*": SPREAD, "nvidia.com/*": PACK}, {}, "b"),
        ({GPU: SPREAD, "nvidia.com/*": PACK}, {}, "c"),
        ({"*": PACK}, {}, "a"),
        ({}, {TYPE: "MostAllocated", WEIGHTS: '{"cpu": 2, "nvidia.com/gpu": 0}'}, "c"),
        ({}, {TYPE: "MostAllocated", WEIGHTS: "cpu=2"}, "a"),
        ({}, {TYPE: "Most", WEIGHTS: '{"cpu": 2}'}, "a"),
        ({}, {WEIGHTS: '{"cpu": 2}'}, "b"),
    ],
)
def test_each_resource_is_packed_or_spread(resources, annotations, chosen):
    new = gang("g", 1, cpu=1, gpu=1, annotations=annotations)
    assert plan(CLUSTER, new, config=layout(resources=resources)).binds == {"g-0": chosen}


def test_pods_that_differ_only_in_their_annotations_are_scored_apart_and_a_change_is_followed():
    packed = {TYPE: "MostAllocated", WEIGHTS: '{"cpu": 1}'}
    world = World(CLUSTER, gang("own", 1, cpu=1, annotations=packed), gang("plain", 1, cpu=1), config=layout())
    assert world.cycle().binds == {"own-0": "c", "plain-0": "b"}
    world.apply(gang("late", 2, cpu="100m")[:2])
    assert not world.cycle().binds
    world.apply(gang("late", 2, cpu="100m", annotations=packed))
    assert world.cycle().binds == {"late-0": "c", "late-1": "c"}


def test_sra_prefers_the_nodes_with_the_least_weight_of_scarce_devices():
    nodes = [node("a", gpu=1, **{"x/fpga": 1}), node("b", gpu=1), node("c", **{"x/fpga": 1})]
    sra = {"enable": True, "resources": f"{GPU}, x/fpga", "weight": 1, "resourceWeight": {GPU: 2}}
    for cluster, request, chosen in ((nodes, {}, "c"), ([nodes, node("d")], {}, "d"), (nodes, {"gpu": 1}, "b")):
        assert plan(cluster, gang("g", 1, cpu=1, **request), config=layout(sra=sra)).binds == {"g-0": chosen}
    assert plan(nodes, gang("g", 1, cpu=1), config=layout(sra=sra | {"enable": False})).binds == {"g-0": "a"}


PROPORTIONAL = {"enable": True, "resources": GPU, "resourceProportion": {f"{GPU}.cpu": 4, f"{GPU}.memory": 8}}


def test_proportional_keeps_cpu_and_memory_for_idle_devices_until_they_are_taken():
    world = World(node("n", cpu=11, memory="20G", gpu=2), config=layout(proportional=PROPORTIONAL))
    world.apply(gang("few", 4, min_member=1, cpu=1), gang("fat", 1, memory="4001M"))
    first = world.settle()[0]
    assert list(first.binds) == ["few-0", "few-1", "few-2"]
    assert first.reasons["fat"].endswith("1 of 1 node keeping CPU and memory for idle devices")
    world.apply(gang("trainer", 1, cpu=1, gpu=1))
    assert {pod for each in world.settle() for pod in each.binds} == {"trainer-0", "few-3", "fat-0"}


def test_proportional_lets_a_pod_preempt_where_no_device_is_idle_and_none_becomes_so():
    preemptor = [priority_class("high", 9), gang("new", 1, cpu=2, group_fields={"priorityClassName": "high"})]
    preempting = layout("allocate, preempt", proportional=PROPORTIONAL)
    trainer = gang("trainer", 1, on="n", cpu=2, gpu=1)
    old = gang("old", 1, on="n", cpu=2)
    assert plan(node("n", cpu=4, gpu=1), trainer, old, preemptor, config=preempting).victims == ["old-0"]
    assert not plan(node("n", cpu=2, gpu=1), trainer, preemptor, config=preempting).victims


def test_what_has_no_effect_is_named():
    arguments = {
        "resources": {"*": PACK, "cpu": {"type": "Most", "wieght": 2}},
        "sra": {"enable": True, "resources": GPU, "resourceWeight": {"gpu": 1}},
        "proportional": {"enable": True},
    }
    warnings = load_configuration(layout(**arguments), BUILT_IN).warnings
    assert [warning.partition("arguments")[2] for warning in warnings] == [
        ".resources.cpu: unknown key 'wieght' has no effect; did you mean 'weight'?",
        ": resources: '*' has no effect, as a pattern is a prefix and one `*`",
        ": resources.cpu: the type 'Most' is not MostAllocated, so it counts as LeastAllocated",
        ": proportional has no effect without `resources`",
        ": sra has no effect without a `weight`",
        ": sra.resourceWeight: 'gpu' has no effect, as `resources` does not list it",
    ]
