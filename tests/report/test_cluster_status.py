from pathlib import Path

from testbed.builders import GPU, gang, group, node, queue
from tests.scheduler.harness import config

ROOT = Path(__file__).parents[2]
TREE = config(["gang", "predicates", {"name": "capacity", "enableHierarchy": True}])


def by_name(document):
    return {each["name"]: each for each in document["queues"]}


def test_a_branch_has_what_its_descendants_hold_and_wait_for_and_nothing_is_started(lahar, saved):
    an_hour_old = {"creationTimestamp": "2026-01-01T11:00:00Z"}
    given = saved(
        node("a", gpu=8),
        queue("lab", deserved={GPU: 6}, capability={GPU: 7}),
        queue("z-team", parent="lab", deserved={GPU: 2}, guarantee={"resource": {GPU: 1}}),
        queue("a-team", parent="lab"),
        gang("running", 2, on="a", queue="z-team", gpu=1),
        gang("fits", 3, queue="a-team", gpu=1, meta=an_hour_old),
        group("podless", queue="z-team", minResources={GPU: "2"}),
        TREE,
    )
    shown = lahar("queues", given, "--now", "2026-01-01T12:00:00Z", "-o", "json")
    queues = by_name(shown)
    assert list(queues) == ["default", "lab", "a-team", "z-team"]
    assert shown["total"][GPU] == "8"
    assert queues["lab"] == {
        "gpuModels": {},
        "nodeGroups": [],
        "problems": [],
        "name": "lab",
        "parent": None,
        "state": "Open",
        "weight": 1,
        "priority": 0,
        "used": {GPU: "2", "pods": "2"},
        "share": {GPU: "6"},
        "guarantee": {},
        "capability": {GPU: "7"},
        "asked": {GPU: "5", "pods": "3"},
        "runningJobs": 1,
        "waitingJobs": 2,
        "waitingPods": 3,
        "oldestWaitSeconds": 3600,
    }
    team = queues["z-team"]
    assert (team["parent"], team["guarantee"], team["oldestWaitSeconds"]) == ("lab", {GPU: "1"}, None)


def test_weights_divide_what_is_contested_and_a_parent_outside_a_tree_has_no_share(lahar, saved):
    teams = [[queue(name, weight=weight), gang(name, 8, queue=name, gpu=1)] for name, weight in (("a", 3), ("b", 1))]
    queues = by_name(lahar("queues", saved(node("n", gpu=8), queue("root"), teams), "-o", "json"))
    assert [queues[name]["share"].get(GPU) for name in ("root", "a", "b")] == [None, "6", "2"]


def test_queues_that_are_missing_or_in_a_circle_are_shown_once_and_as_text(lahar, saved):
    circle = [queue("a", parent="b"), queue("b", parent="a"), queue("c", parent="a"), queue("[b]\x1b", parent="gone")]
    given = saved(circle, gang("g", 1, queue="nowhere", cpu=1), TREE)
    queues = by_name(lahar("queues", given, "-o", "json"))
    assert {each["parent"] for each in queues.values()} == {None}
    assert (len(queues), queues["nowhere"]["state"], queues["nowhere"]["waitingJobs"]) == (6, "Missing", 1)
    assert r"[b]\x1b" in lahar("queues", given)


def test_the_manual_shows_what_the_example_prints(lahar):
    manual = (ROOT / "docs/planning.md").read_text().split()
    drained = lahar("plan", ROOT / "examples/busy", "--without-node", "gpu-b1")
    for printed in (lahar("queues", ROOT / "examples/busy"), drained.partition("Starts")[0]):
        assert " ".join(printed.split()) in " ".join(manual)
