"""`usage` and `rescheduling`."""

import pytest

from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from testbed.builders import CONTROLLED, HOSTNAME, gang, node, pod
from tests.scheduler.harness import NOW, config
from tests.scheduler.stage import Stage, bound_ago, grounds

IDLE, HOT = (0, 0), (80, 10)
PARAMS = {"thresholds": {"cpu": 20, "memory": 20}, "targetThresholds": {"cpu": 50, "memory": "50"}}
STRATEGY = {"name": "lowNodeUtilization", "params": PARAMS}
REBALANCING = config(
    ["gang", "predicates", {"name": "rescheduling", "arguments": {"interval": "1m", "strategies": [STRATEGY]}}],
    actions="allocate, shuffle",
)


def placing(*nodes, **entry):
    return Stage([node(name) for name in nodes], gang("job", 1, cpu=1), config=config([{"name": "usage"} | entry]))


@pytest.mark.parametrize(
    ("load", "age", "entry", "is_bound"),
    [
        ((80, 80), 0, {}, True),
        ((81, 0), 0, {}, False),
        ((0, 81), 0, {}, False),
        ((99, 99), 299, {}, False),
        ((99, 99), 300, {}, True),
        ((99, 99), 0, {"enablePredicate": False}, True),
        ((0, 71), 0, {"arguments": {"thresholds": {"cpu": 80, "mem": 70}}}, False),
        ((90, 0), 0, {"arguments": {"thresholds": {"cpu": "90.5"}}}, True),
    ],
)
def test_a_fresh_reading_above_a_threshold_closes_a_node(load, age, entry, is_bound):
    stage = placing("a", **entry)
    stage.measure(age, a=load)
    assert bool(stage.cycle().binds) is is_bound


@pytest.mark.parametrize(
    ("loads", "arguments", "chosen"),
    [
        pytest.param({"a": (50, 50), "b": (40, 40)}, {}, "b", id="the cooler"),
        pytest.param({"b": (79, 79)}, {}, "b", id="a busy one over an unknown one"),
        pytest.param({"a": (0, 30), "b": (60, 10)}, {}, "a", id="by the mean"),
        pytest.param({"a": (0, 30), "b": (60, 10)}, {"memory.weight": 9}, "b", id="by the weighted mean"),
        pytest.param({"a": (70, 70), "b": IDLE}, {"cpu.weight": 0, "memory.weight": 0}, "a", id="none with no weights"),
    ],
)
def test_a_pod_prefers(loads, arguments, chosen):
    stage = placing("a", "b", arguments=arguments)
    stage.measure(**loads)
    assert stage.cycle().binds == {"job-0": chosen}


def test_the_scheduler_wakes_when_a_reading_goes_stale():
    stage = placing("a")
    stage.measure(290, a=(99, 99))
    outcomes = stage.settle()
    assert outcomes[0].reasons == {"job": "NoNodeFits: 1 of 1 node too busy"}
    assert stage.next_wake() == NOW + 10
    assert stage.cycle(after=10).started == ["job"]


def crowded(*others, meta=CONTROLLED, min_member=1, group_fields=None, **cool):
    """Each of the eight pods on `hot` is a tenth of a node."""
    job = gang("job", 8, min_member=min_member, on="hot", cpu=1, meta=meta, group_fields=group_fields)
    return Stage(node("hot", cpu=10), node("cool", **{"cpu": 10} | cool), job, others, config=REBALANCING)


@pytest.mark.parametrize(
    ("loads", "age", "moved"),
    [
        pytest.param({"hot": HOT, "cool": IDLE}, 0, 3, id="until the hot node is at its target"),
        pytest.param({"hot": (100, 10), "cool": (19, 0)}, 0, 3, id="until the cool node would pass its target"),
        pytest.param({"hot": HOT, "cool": (20, 0)}, 0, 0, id="not to a node at the threshold"),
        pytest.param({"hot": (50, 50), "cool": IDLE}, 0, 0, id="not from a node at the target"),
        pytest.param({"hot": HOT}, 0, 0, id="not to a node of unknown load"),
        pytest.param({"cool": IDLE}, 0, 0, id="not from a node of unknown load"),
        pytest.param({"hot": HOT, "cool": IDLE}, 300, 0, id="not on stale readings"),
    ],
)
def test_pods_move_by_load(loads, age, moved):
    stage = crowded()
    stage.measure(age, **loads)
    assert len(stage.cycle().victims) == moved


@pytest.mark.parametrize(
    ("others", "fields", "moved"),
    [
        pytest.param([], {"spec": {"unschedulable": True}}, 0, id="cordoned"),
        pytest.param([], {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}, 0, id="tainted"),
        pytest.param([pod("idle", on="cool", cpu=8)], {}, 2, id="mostly requested"),
        pytest.param([], {"pods": 1}, 1, id="one pod slot"),
        pytest.param([], {"meta": None}, 0, id="pods that no controller would replace"),
        pytest.param([], {"min_member": 7}, 1, id="a gang with one surplus pod"),
        pytest.param([], {"min_member": 8}, 0, id="a gang with no surplus pod"),
        pytest.param([], {"group_fields": {"annotations": {"lahar.sh/hold": "true"}}}, 0, id="a held job"),
    ],
)
def test_a_pod_moves_only_if_its_gang_and_the_cool_node_allow(others, fields, moved):
    stage = crowded(*others, **fields)
    stage.measure(hot=HOT, cool=IDLE)
    assert len(stage.cycle().victims) == moved


def test_a_victim_is_told_the_load_and_is_spared_once_that_is_unknown():
    stage = crowded()
    stage.measure(hot=(60, 10), cool=IDLE)
    assert grounds(stage.cycle()) == {"job-0": "its node is at 60% CPU and 10% memory, and a cooler one can take it"}
    stage.measure()
    assert stage.cycle(after=60).withdrawn == ["job-0"]


def test_a_terminating_victim_is_not_made_up_for_again():
    stage = crowded()
    stage.measure(hot=(60, 10), cool=IDLE)
    stage.terminate(*stage.cycle().victims)
    assert stage.cycle(after=60).victims == []


def test_each_setting_that_does_nothing_is_warned_of():
    strategies = [{"name": "offlineOnly"}, {"name": "lowNodeUtilization", "params": {"thresholds": {"pods": 20}}}]
    arguments = {"metricsPeriod": "5m", "queueSelector": ["a"], "labelSelector": {"a": "b"}, "strategies": strategies}
    warnings = load_configuration(config([{"name": "rescheduling", "arguments": arguments}]), BUILT_IN).warnings
    assert [each.removeprefix("tiers[0].plugins[0].arguments") for each in warnings] == [
        ".metricsPeriod: has no effect: the source in `metrics` sets the period of a reading",
        ".queueSelector: has no effect: as in Volcano, pods of any queue may be moved",
        ".labelSelector: has no effect: as in Volcano, pods with any labels may be moved",
        ": the strategy 'offlineOnly' has no effect; the only one is 'lowNodeUtilization'",
        ": a threshold for 'pods' has no effect; only cpu and memory are measured",
    ]


@pytest.mark.parametrize("actions", ["enqueue, allocate, shuffle", "shuffle, enqueue, allocate"])
@pytest.mark.parametrize(("plugins", "moved"), [([], 3), (["reservation"], 0)])
def test_no_pod_is_moved_for_a_node_that_is_reserved(actions, plugins, moved):
    layout = config([*plugins, *REBALANCING["tiers"][0]["plugins"]], actions=actions)
    timed = {"annotations": {"lahar.sh/runtime": "2h"}}
    ending = gang("ending", 1, on="cool", cpu=1, group_fields=timed, status=bound_ago(0))
    waiting = gang("waiting", 1, cpu=10, spec={"nodeSelector": {HOSTNAME: "cool"}})
    stage = crowded(ending, waiting)
    stage.reconfigure(layout)
    stage.measure(hot=HOT, cool=IDLE)
    assert len(stage.cycle().victims) == moved
