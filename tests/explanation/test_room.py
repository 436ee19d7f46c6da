"""These test what a job is said to lack, and who is said to take up its room."""

from testbed.builders import (
    GPU,
    gang,
    group,
    manifest,
    node,
    pod,
    quantities,
    queue,
    quota,
    within,
)
from tests.explanation.scenes import NETWORK, NODES, RACKS, TREE, offered, running
from tests.scheduler.harness import config


def test_an_ancestors_limit_is_named_with_those_who_use_it_up(runner):
    queues = [queue("lab", capability=quantities(gpu=10)), queue("x", parent="lab"), queue("y", parent="lab")]
    others = [running("cousin", "a", queue="y", gpu=6), running("stranger", "b", gpu=1)]
    answer = runner.json("mine", NODES, queues, others, gang("mine", 1, queue="x", gpu=7), config=TREE)
    assert (answer["lacks"], answer["fit"]["pods"], answer["room"]["where"]) == ({GPU: "3"}, 1, "in queue lab")
    assert [(each["name"], each["holds"]) for each in answer["room"]["holders"]] == [("default/cousin", {GPU: "6"})]
    assert offered(answer) == [[f"Raise the {GPU} capability of queue lab from 10 to 13"]]


def test_each_filter_is_counted_and_holders_are_only_those_on_nodes_of_use(runner):
    tainted = node("t", gpu=8, spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})
    others = [running("near", "a"), running("far", "t"), pod("web", on="b", gpu=1, spec={"schedulerName": "other"})]
    answer = runner.json("mine", NODES, tainted, node("c", gpu=8), others, gang("mine", 3, gpu=8))
    assert (answer["fit"]["pods"], answer["lacks"]) == (1, {GPU: "16"})
    assert answer["fit"]["ruledOut"] == [
        {"nodes": 3, "cause": f"short of {GPU} (at most 7 free)"},
        {"nodes": 1, "cause": "with a taint it does not tolerate"},
    ]
    assert [each["name"] for each in answer["room"]["holders"]] == ["default/near", "other pods of default"]


def test_a_rack_bound_gang_is_told_of_its_best_rack_and_of_the_tier_that_would_do(runner):
    others = [
        running("small", ["a1"], hours=9, gpu=1),
        running("large", ["b1"], hours=3),
        running("x", ["b2"], hours=4),
    ]
    scene = [RACKS, others, gang("mine", 2, gpu=8, group_fields=within("rack"))]
    rows = runner.rows("mine", scene, config=NETWORK)
    assert "the best, rack-a, holds 1 of its 2 pods" in rows[""]
    assert rows["Held"].startswith(f"1 {GPU} in rack-a 1 default/small")
    # Two nodes are free after two hours, but in different racks.
    assert rows["Start"].startswith("in about 3h,")
    scene[1] = others[:2]
    assert offered(runner.json("mine", scene, config=NETWORK))[0] == [
        "Let the job spread over tier 2 (row), not tier 1 (rack)"
    ]
    too_wide = gang("mine", 3, gpu=8, group_fields=within("rack"))
    assert "holds 2 of its 3 pods" in runner.rows("mine", RACKS, others, too_wide, config=NETWORK)["Ever"]


def test_a_quota_is_explained_by_its_namespace(runner):
    amounts = {"hard": {"requests.memory": "10Gi"}, "used": {"requests.memory": "8Gi"}}
    limit = manifest(
        "v1", "ResourceQuota", "q", meta={"namespace": "default"}, spec={"hard": amounts["hard"]}, status=amounts
    )
    scene = [NODES, limit, running("x", "a", memory="8Gi"), group("mine", minResources={"requests.memory": "4Gi"})]
    rows = runner.rows("mine", scene, config=config(["gang", "resourcequota"]))
    assert (rows["Lacks"], rows["Held"]) == (
        "2Gi requests.memory under that limit",
        "8Gi requests.memory in namespace default 8Gi default/x queue default",
    )
    assert rows["Ever"].startswith("yes")
    assert rows["Change"].startswith("Raise the requests.memory of quota default/q from 10Gi to 12Gi")
    scene = [NODES, quota({"gpu": 8}, {"gpu": 8}), running("x", "a"), group("mine", minResources=quantities(gpu=4))]
    assert runner.rows("mine", scene, config=config(["gang", "resourcequota"]))["Lacks"] == f"4 {GPU} under that limit"


def test_a_node_suits_unless_a_filter_refuses_it_both_now_and_when_empty(runner):
    keeping = {"enable": True, "resources": GPU}
    layout = config(["gang", {"name": "resource-strategy-fit", "arguments": {"proportional": keeping}}])
    # Each keeps a core for every idle GPU: `small` can never give five, and `large` can once `old` has gone.
    cluster = [node("small", cpu=8, gpu=4), node("large", cpu=10, gpu=4), gang("old", 1, on="large", cpu=2)]
    alone = runner.rows("w", cluster, gang("w", 1, cpu=5), config=layout)
    assert alone["Nodes"].startswith("1 of 2 suit")
    assert "default/old" in alone["Held"]
    mixed = [group("w", 2), pod("w-0", group="w", cpu=7), pod("w-1", group="w", cpu=8)]
    assert runner.rows("w", cluster, mixed, config=layout)["Nodes"] == "none suits its pods"
