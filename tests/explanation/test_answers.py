import shlex
from pathlib import Path

import pytest

from lahar.explanation import trials
from lahar.explanation.explainer import explain
from lahar.explanation.subject import find_subject
from lahar.objects import Metadata, Pod, Unreadable
from testbed.builders import (
    GPU,
    apart,
    gang,
    group,
    hypernode,
    manifest,
    near,
    node,
    pod,
    pod_term,
    priority_class,
    quantities,
    queue,
    quota,
    within,
)
from tests.explanation.asking import ago, applied
from tests.scheduler.harness import config

PREEMPTING = config(["priority", {"name": "gang", "enablePreemptable": False}], actions="allocate, preempt")
TREE = config(["gang"], ["predicates", {"name": "capacity", "enableHierarchy": True}])
NETWORK = config(["gang"], ["predicates", "network-topology-aware"])
NODES = [node(name, gpu=8) for name in "ab"]
RACKS = [
    [node(f"{rack}{i}", gpu=8) for rack in "ab" for i in (1, 2)],
    [hypernode(f"rack-{rack}", 1, pattern=f"^{rack}", tierName="rack") for rack in "ab"],
    hypernode("row", 2, children=["rack-a", "rack-b"], tierName="row"),
]


def running(name, on, *, hours=None, since=1, **each):
    fields = {"annotations": {"lahar.sh/runtime": f"{hours}h"}} if hours else {}
    return gang(name, len(on), on=list(on), status={"startTime": ago(since)}, group_fields=fields, **{"gpu": 8} | each)


def created(hours, **fields):
    return {"group_fields": {"meta": {"creationTimestamp": ago(hours)}} | fields}


def offered(answer):
    return [[step["message"] for step in offer["steps"]] for offer in answer["changes"]]


@pytest.mark.parametrize(
    ("name", "manifests", "state", "words"),
    [
        (
            "g",
            running("g", "a"),
            "running",
            "have been bound Job default/g in queue default: running its pods: 1 running",
        ),
        ("g", gang("g", 2, gpu=8), "starting", "it starts now: 2 pods on a, b"),
        ("g-1", gang("g", 2, gpu=8), "starting", "it starts now: 1 pod on b"),
        ("g-0", running("g", "b"), "running", "it is bound to b"),
        ("g", gang("g", 1, on="a", status={"phase": "Succeeded"}), "finished", "1 succeeded"),
        ("g", group("g", 2), "waiting", "needs 2 pods and has 0"),
        ("g", group("g", 2, minResources=quantities(gpu=99)), "waiting", "it is not admitted, and most controllers"),
        ("g", group("g", minResources={"cpu": "-1"}, meta={"resourceVersion": "1"}), "waiting", "cannot be used"),
        ("g", gang("g", 1, queue="defualt"), "waiting", "the queues are default"),
        ("g", pod("p", "g", spec={"schedulerName": "other"}), "ignored", "PodGroup default/g does not exist"),
        ("g", pod("p", "g"), "waiting", "PodGroup g does not exist"),
        ("g", gang("g", 1, spec={"schedulerName": "other"}), "waiting", "g-0 is left to the scheduler other"),
        ("p", pod("p", spec={"schedulerName": "other"}), "ignored", "set schedulerName: volcano"),
        ("g", [*running("g", "ab")[:2], pod("g-1", "g", gpu=9)], "waiting", "it is broken, under its minimum of 2"),
        ("g", [running("g", "ab"), pod("spare", "g", gpu=8)], "running", "Waits a pod (8 nvidia.com/gpu) fits 0 of 2"),
        ("spare", [running("g", "ab"), pod("spare", "g", gpu=8)], "waiting", "a pod (8 nvidia.com/gpu) fits 0 of 2"),
        (
            "p",
            [gang("g", 1), pod("p", "g", spec={"schedulingGates": [{"name": "x"}]})],
            "waiting",
            "scheduling gate: x",
        ),
    ],
)
def test_each_standing_has_its_answer(desk, name, manifests, state, words):
    assert desk.json(name, NODES, manifests)["state"] == state
    assert words in " ".join(desk.text(name, NODES, manifests).split())


def test_a_claimant_hears_of_its_victims_and_they_of_it(desk):
    scene = [NODES, priority_class("high", 9), running("low", "ab", spec={"terminationGracePeriodSeconds": 300})]
    scene += gang("mine", 1, gpu=8, group_fields={"priorityClassName": "high"})
    rows = desk.rows(
        "mine",
        scene,
        config=PREEMPTING,
    )
    assert rows["Job"].endswith("room is kept for 1 pod on a evicted for it: default/low (2 pods)")
    assert rows["Start"].startswith("in about 5m, at 2026-01-01 12:05 UTC")
    victim = desk.json(
        "low",
        scene,
        config=PREEMPTING,
    )
    assert victim["state"] == "evicted"
    assert victim["message"].startswith("preempt evicts 2 of its pods for default/mine")


def test_an_ancestors_limit_is_named_with_those_who_use_it_up(desk):
    queues = [queue("lab", capability=quantities(gpu=10)), queue("x", parent="lab"), queue("y", parent="lab")]
    others = [running("cousin", "a", queue="y", gpu=6), running("stranger", "b", gpu=1)]
    answer = desk.json("mine", NODES, queues, others, gang("mine", 1, queue="x", gpu=7), config=TREE)
    assert (answer["lacks"], answer["fit"]["pods"], answer["room"]["where"]) == ({GPU: "3"}, 1, "in queue lab")
    assert [(each["name"], each["holds"]) for each in answer["room"]["holders"]] == [("default/cousin", {GPU: "6"})]
    assert offered(answer) == [[f"Raise the {GPU} capability of queue lab from 10 to 13"]]


def test_each_filter_is_counted_and_holders_are_only_those_on_nodes_of_use(desk):
    tainted = node("t", gpu=8, spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})
    others = [running("near", "a"), running("far", "t"), pod("web", on="b", gpu=1, spec={"schedulerName": "other"})]
    answer = desk.json("mine", NODES, tainted, node("c", gpu=8), others, gang("mine", 3, gpu=8))
    assert (answer["fit"]["pods"], answer["lacks"]) == (1, {GPU: "16"})
    assert answer["fit"]["ruledOut"] == [
        {"nodes": 3, "cause": f"short of {GPU} (at most 7 free)"},
        {"nodes": 1, "cause": "with a taint it does not tolerate"},
    ]
    assert [each["name"] for each in answer["room"]["holders"]] == ["default/near", "other pods of default"]


def test_the_line_is_in_the_schedulers_order(desk):
    waiting = [gang("old", 1, gpu=8, **created(9)), gang("young", 1, gpu=8, **created(1))]
    waiting += [gang("urgent", 1, gpu=8, **created(1, priorityClassName="high")), gang("podless", 0, min_member=1)]
    waiting += [queue("first", priority=1), gang("theirs", 1, queue="first", gpu=8)]
    waiting += [queue("shut", priority=2, state="Closed"), gang("refused", 1, queue="shut", gpu=8)]
    late = gang("late", 2, on=["a", "b"], gpu=8, **created(2))
    answer = desk.json("mine", NODES, priority_class("high", 9), late, waiting, gang("mine", 1, gpu=8, **created(5)))
    ahead = ["default/urgent", "default/old"]
    assert answer["line"] == {"place": 3, "jobs": 4, "ahead": ahead, "overtakenBy": 1, "queuesAhead": ["first"]}
    assert answer["waitedSeconds"] == 5 * 3600


DAEMON = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": True}]}


@pytest.mark.parametrize(
    ("more", "mine", "words"),
    [
        ([], {"gpu": 8}, "yes"),
        ([], {"gpu": 9}, f"not even if no other job were there: 0 of 2 pods fit; a pod (9 {GPU})"),
        (queue(capability=quantities(gpu=9)), {"gpu": 8}, f"needs 16 {GPU}, 9 left of its capability 9"),
        (
            pod("d", on="a", cpu=1, meta=DAEMON, spec={"schedulerName": "other"}),
            {"cpu": 64, "gpu": 1},
            "1 of 2 pods fit",
        ),
        (node("c", gpu=32, ready=False), {"gpu": 16}, "not until cordoned or NotReady nodes are back"),
        (gang("db", 1, on="a", labels={"app": "db"}), {"gpu": 4, "spec": near(pod_term(app="db"))}, "yes"),
        (
            gang("store", 1, gpu=1, cpu=1, labels={"app": "db"}),
            {"gpu": 2, "spec": near(pod_term(app="db"))},
            "yes: it would start if no job were there but default/store",
        ),
    ],
)
def test_whether_it_could_ever_fit(desk, more, mine, words):
    assert words in desk.rows("mine", NODES, more, running("hog", "ab"), gang("mine", 2, **mine))["Ever"]


def test_two_limits_are_offered_together_and_what_lies_behind_a_limit_is_told(desk):
    capped, mine = queue(capability=quantities(gpu=4, memory="1Gi")), gang("mine", 1, gpu=8, memory="1500M")
    assert offered(desk.json("mine", NODES, capped, mine)) == [
        [
            f"Raise the {GPU} capability of queue default from 4 to 8",
            "Raise the memory capability of queue default from 1Gi to 1500M",
        ]
    ]
    rows = desk.rows("mine", NODES, queue(capability=quantities(gpu=16)), running("hog", "ab"), gang("mine", 1, gpu=8))
    assert rows["Change"] == (
        f"no change to one limit would start it with the {GPU} capability of queue default out of its way, it would"
        " still wait: the nodes lack room, as above"
    )
    assert rows["Nodes"] == f"a pod (8 {GPU}) fits 0 of 2 nodes: 2 short of {GPU} (none free)"


def test_a_lower_minimum_says_that_roles_would_lose_theirs(desk):
    mine = [group("mine", 3, minTaskMember={"chief": 1, "worker": 2}), pod("c", "mine", role="chief", gpu=8)]
    mine += [pod(f"w{i}", "mine", role="worker", gpu=8) for i in range(2)]
    assert "to 2, if it can work so (its roles' minimums would no longer hold)" in desk.text("mine", NODES, mine)


def test_a_name_cannot_break_out_of_a_command_or_a_line(desk):
    name = "-x'; touch $(y) `z`\x1b[2J\n"
    scene = [NODES, queue(name, capability=quantities(gpu=1)), gang("mine", 1, queue=name, gpu=2)]
    [command] = desk.json("mine", scene)["changes"][0]["steps"][0]["commands"]
    assert shlex.split(command)[:4] == ["kubectl", "patch", f"queue.scheduling.volcano.sh/{name}", "--type=merge"]
    assert all(line.isprintable() for line in desk.text("mine", scene).split("\n"))
    assert name not in desk.text("mine", scene)


def test_a_rack_bound_gang_is_told_of_its_best_rack_and_of_the_tier_that_would_do(desk):
    others = [
        running("small", ["a1"], hours=9, gpu=1),
        running("large", ["b1"], hours=3),
        running("x", ["b2"], hours=4),
    ]
    scene = [RACKS, others, gang("mine", 2, gpu=8, group_fields=within("rack"))]
    rows = desk.rows("mine", scene, config=NETWORK)
    assert "the best, rack-a, holds 1 of its 2 pods" in rows[""]
    assert rows["Held"].startswith(f"1 {GPU} in rack-a 1 default/small")
    # Two nodes are free after two hours, but in different racks.
    assert rows["Start"].startswith("in about 3h,")
    scene[1] = others[:2]
    assert offered(desk.json("mine", scene, config=NETWORK))[0] == [
        "Let the job spread over tier 2 (row), not tier 1 (rack)"
    ]
    too_wide = gang("mine", 3, gpu=8, group_fields=within("rack"))
    assert "holds 2 of its 3 pods" in desk.rows("mine", RACKS, others, too_wide, config=NETWORK)["Ever"]


def test_a_job_of_subgroups_is_offered_a_wider_tier_for_them_or_fewer_of_them(desk):
    policy = {"name": "pair", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": ["pair"]} | within("rack")
    mine = [group("mine", 4, subGroupPolicy=[policy])]
    mine += [pod(f"mine-{i}", "mine", gpu=6, labels={"pair": str(i // 2)}) for i in range(4)]
    scene = [RACKS, node("a3", gpu=8), running("x", ["b1"]), mine]
    answer = desk.json("mine", scene, config=NETWORK)
    assert "subgroup pair/1 must fit one domain of tier 1 (rack)" in answer["message"]
    assert offered(answer) == [
        ["Let each subgroup of pair spread over tier 2 (row), not tier 1 (rack)"],
        ["Lower the job's minimum from 4 pods to 2, if it can work so"],
    ]
    for offer, pods in zip(answer["changes"], (4, 2), strict=True):
        assert len(desk.plan(applied(offer["steps"], scene, NETWORK)[0], config=NETWORK)["binds"]) == pods


def test_a_job_that_a_reservation_holds_back_is_offered_the_run_time_that_fits_the_gap(desk):
    reserving = config(["gang", "reservation"], ["predicates"])
    large = gang("large", 2, gpu=8, **created(9, annotations={"lahar.sh/runtime": "4h"}))
    scene = [NODES, running("x", "a", hours=2.5), large, gang("mine", 1, gpu=8, **created(1))]
    answer = desk.json("mine", scene, config=reserving)
    assert (answer["reason"], answer["estimate"]["start"]) == ("HeldBack", "2026-01-01T17:30:00Z")
    [offer] = answer["changes"]
    assert offer["steps"][0]["message"].startswith("State a run time of 1h30m,")
    assert (
        desk.plan(applied(offer["steps"], scene, reserving)[0], config=reserving)["binds"][0]["pod"] == "default/mine-0"
    )
    rows = desk.rows("large", scene, config=reserving)
    assert "expected to start by 2026-01-01 13:30" in rows[""]
    assert rows["Start"].startswith("in about 1h30m, at 2026-01-01 13:30")


def test_a_pod_that_cannot_be_read_says_so():
    odd = Unreadable(Pod, Metadata("p", "default"), "too odd")
    assert explain(find_subject("p", None, [odd], []), None).message == "Pod p cannot be used: too odd"


def test_a_quota_is_explained_by_its_namespace(desk):
    amounts = {"hard": {"requests.memory": "10Gi"}, "used": {"requests.memory": "8Gi"}}
    limit = manifest(
        "v1", "ResourceQuota", "q", meta={"namespace": "default"}, spec={"hard": amounts["hard"]}, status=amounts
    )
    scene = [NODES, limit, running("x", "a", memory="8Gi"), group("mine", minResources={"requests.memory": "4Gi"})]
    rows = desk.rows("mine", scene, config=config(["gang", "resourcequota"]))
    assert (rows["Lacks"], rows["Held"]) == (
        "2Gi requests.memory under that limit",
        "8Gi requests.memory in namespace default 8Gi default/x queue default",
    )
    assert rows["Ever"].startswith("yes")
    assert rows["Change"].startswith("Raise the requests.memory of quota default/q from 10Gi to 12Gi")
    scene = [NODES, quota({"gpu": 8}, {"gpu": 8}), running("x", "a"), group("mine", minResources=quantities(gpu=4))]
    assert desk.rows("mine", scene, config=config(["gang", "resourcequota"]))["Lacks"] == f"4 {GPU} under that limit"


@pytest.mark.parametrize(
    ("others", "start", "unknown"),
    [
        ([running("x", "a", hours=3), running("y", "b", hours=5)], "2026-01-01T14:00:00Z", []),
        ([running("x", "a"), running("y", "b", hours=5)], "2026-01-01T16:00:00Z", ["x"]),
        ([running("x", "a"), running("y", "b", hours=5, since=6)], None, ["y", "x"]),
        (
            [running("x", "ab", hours=2), gang("w", 2, gpu=8, **created(9, annotations={"lahar.sh/runtime": "7h"}))],
            "2026-01-01T20:00:00Z",
            [],
        ),
        ([running("x", "ab", hours=2), gang("w", 2, gpu=8, **created(9))], None, ["w"]),
    ],
)
def test_the_estimate_counts_the_jobs_ahead_and_says_whose_end_is_unknown(desk, others, start, unknown):
    estimate = desk.json("mine", NODES, others, gang("mine", 1, gpu=8, **created(1)))["estimate"]
    assert (estimate["start"], estimate["unknownRunTimes"]) == (start, [f"default/{name}" for name in unknown])
    assert all(f"default/{name}" in estimate["message"] for name in unknown)


@pytest.mark.parametrize(
    ("others", "mine", "culprit"),
    [
        (running("db", "ab", gpu=0, labels={"app": "db"}), {"spec": apart(pod_term(app="db"))}, "default/db"),
        ([running("x", "ab", hours=3), running("cores", "ab", gpu=0, cpu=64)], {"cpu": 1}, "default/cores"),
        ([pod(name, on=name, gpu=8, spec={"schedulerName": "other"}) for name in "ab"], {}, "other pods of default"),
    ],
)
def test_an_unknown_start_names_who_is_in_the_way_though_it_is_no_job_or_holds_nothing_that_is_short_now(
    desk, others, mine, culprit
):
    assert desk.json("mine", NODES, others, gang("mine", 1, gpu=1, **mine))["estimate"]["unknownRunTimes"] == [culprit]


def test_a_spare_pod_is_told_that_its_job_ends_before_there_is_room(desk):
    scene = [NODES, running("x", "a", hours=9), running("mine", "b", hours=2), pod("spare", "mine", gpu=8)]
    assert desk.rows("mine", scene)["Start"].startswith("not before the job's own run time ends, in about 1h,")


def test_a_command_goes_to_the_cluster_that_was_asked_about(desk, monkeypatch):
    monkeypatch.setattr("lahar.cli.live.find_configuration", lambda *_: None)
    monkeypatch.setattr("lahar.cli.live.snapshot", lambda *_, **__: ([], {}))
    scene = [NODES, queue(state="Closed", capability=quantities(gpu=1)), gang("mine", 1, gpu=2)]
    [offer] = desk.json("mine", scene, cluster=True, kubeconfig=Path("my staging"))["changes"]
    opening, raising = (step["commands"][0] for step in offer["steps"])
    assert opening.endswith(" | kubectl '--kubeconfig=my staging' create -f -")
    assert raising.startswith("kubectl '--kubeconfig=my staging' patch ")


def test_a_crowd_gives_a_short_answer_for_bounded_work_and_says_where_it_stopped(desk, monkeypatch):
    monkeypatch.setattr(trials, "_FREE_ALLOWANCE", 0)
    tried = []
    monkeypatch.setattr(trials.Trials, "run", lambda *each, run=trials.Trials.run: tried.append(each) or run(*each))
    scene = [[node(f"n{i}", gpu=8) for i in range(200)], queue(capability=quantities(gpu=160))]
    scene += [running(f"runs{i}", [f"n{i}"], hours=2 + i) for i in range(20)]
    scene += [gang(f"waits{i}", 1, gpu=8, **created(9, annotations={"lahar.sh/runtime": "1h"})) for i in range(170)]
    text = desk.text("mine", scene, gang("mine", 1, gpu=8, **created(1)))
    assert len(text.splitlines()) < 25
    assert max(map(len, text.splitlines())) < 200
    assert len(tried) < 10
    assert "number 171 of 171" in text
    assert "the search stopped at its limit of work" in text
    assert "which is as far as it was simulated" in text


def test_a_trial_that_is_too_dear_is_given_up_and_spoils_no_other_answer(desk, monkeypatch):
    scene = [
        [node(f"n{i}", gpu=8) for i in range(9)],
        queue(capability=quantities(gpu=8)),
        running("x", ["n0"], hours=3),
    ]
    scene += [gang("mine", 1, gpu=8, **created(9)), *(gang(f"w{i}", 1, gpu=8, **created(1)) for i in range(8))]
    whole = desk.json("mine", scene)
    assert whole["changes"]
    assert whole["estimate"]["start"]
    monkeypatch.setattr(trials, "cost_of", lambda work: 10**9 * work.searches)
    monkeypatch.setattr(trials.Trials, "_cost", lambda *_: 0)
    cut = desk.json("mine", scene)
    assert (cut["changes"], cut["isCutShort"], cut["estimate"]) == ([], True, whole["estimate"])
    monkeypatch.setattr(trials, "cost_of", lambda _: 10**9)
    left_out = desk.json("mine", scene)
    assert (left_out["changes"], left_out["isCutShort"], left_out["room"]) == ([], True, whole["room"])
    assert left_out["estimate"]["message"] == "unknown: simulating would take too long"


def test_a_node_suits_unless_a_filter_refuses_it_both_now_and_when_empty(desk):
    keeping = {"enable": True, "resources": GPU}
    layout = config(["gang", {"name": "resource-strategy-fit", "arguments": {"proportional": keeping}}])
    # Each keeps a core for every idle GPU: `small` can never spare five, and `large` can once `old` has gone.
    cluster = [node("small", cpu=8, gpu=4), node("large", cpu=10, gpu=4), gang("old", 1, on="large", cpu=2)]
    alone = desk.rows("w", cluster, gang("w", 1, cpu=5), config=layout)
    assert alone["Nodes"].startswith("1 of 2 suit")
    assert "default/old" in alone["Held"]
    mixed = [group("w", 2), pod("w-0", group="w", cpu=7), pod("w-1", group="w", cpu=8)]
    assert desk.rows("w", cluster, mixed, config=layout)["Nodes"] == "none suits its pods"
