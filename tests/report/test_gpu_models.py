"""What `queues`, `explain`, `simulate` and the page say of models of GPU, and of limits in node groups."""

import json

import pytest

from lahar.manifests import InputError
from lahar.testing import claim_template, device_class, gang, node, queue, resource_slice
from testbed.builders import CONTROLLED
from tests.commands import dump, lahar, printed
from tests.explanation.runner import Runner, ago, applied
from tests.explanation.scenes import offered
from tests.report.test_devices import CARDS, holder
from tests.scheduler.harness import config

GPU, MODEL, GROUP = "nvidia.com/gpu", "nvidia.com/gpu.product", "volcano.sh/nodegroup-name"
H100, L4, T4, A100 = (f"gpu.lahar.sh/{name}" for name in ("H100", "L4", "T4", "A100"))
NODES = [
    node(name, labels={MODEL: model, GROUP: group}, **{GPU: 8})
    for name, model, group in [("h1", "H100", "fast"), ("h2", "H100", "fast"), ("l1", "L4", "slow")]
]
TREE = {"name": "capacity", "enableHierarchy": True}
SHARING = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}
ON_CARDS = {"volcano.sh/vgpu-number": 10, "volcano.sh/vgpu-memory": 16000, "volcano.sh/vgpu-cores": 100}


def plugins(*names):
    return config(["priority", "gang"], ["predicates", *names], actions="enqueue, allocate, reclaim")


def running(name, team, on, gpus):
    fields = {"annotations": {"lahar.sh/runtime": "3h"}}
    started = {"startTime": ago(1)}
    return gang(name, 1, on=on, queue=team, meta=CONTROLLED, status=started, group_fields=fields, **{GPU: gpus})


def waiting(pods, gpus, model=None):
    return gang("x", pods, queue="a", spec={"nodeSelector": {MODEL: model}} if model else {}, **{GPU: gpus})


def guaranteed(name, amounts, **spec):
    return queue(name, guarantee={"resource": amounts}, deserved=amounts, **spec)


def limited(limits):
    affinity = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["fast", "slow"]}}
    text = limits if isinstance(limits, str) else json.dumps(limits)
    return queue("a", affinity=affinity, annotations={"volcano.sh/nodegroup-resource-limits": text})


@pytest.fixture
def run(tmp_path):
    def command(*arguments, manifests, using):
        (path := tmp_path / "config.json").write_text(json.dumps(plugins(*using)))
        done = lahar(*arguments, "-", f"--config={path}", given=dump(*manifests))
        assert done.returncode == 0, done.stderr
        return done

    return command


@pytest.fixture
def queues(run):
    def as_json(*manifests, using=("capacity",)):
        found = json.loads(run("queues", "-o", "json", manifests=manifests, using=using).stdout)
        return found | {"queues": {each["name"]: each for each in found["queues"]}}

    return as_json


def test_models_without_a_quota_are_counted_as_they_would_be_with_one(queues):
    share = {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 4000, "volcano.sh/vgpu-cores": 40}
    cluster = [
        NODES,
        node("closed", labels={MODEL: "L4"}, spec={"unschedulable": True}, **{GPU: 8}),
        node("mig", labels={MODEL: "H100"}, **{"nvidia.com/mig-3g.40gb": 2}),
        node("t4", labels={MODEL: "T4"}, annotations=CARDS, **ON_CARDS),
        node("dra", labels={MODEL: "A100"}),
        [
            resource_slice("dra", 4),
            device_class("gpu", extendedResourceName=GPU),
            claim_template("gpus-3", "gpu", count=3),
        ],
        [queue("org"), queue("a", parent="org"), queue("b", parent="org")],
        [running("one", "a", "h1", 4), running("two", "b", "l1", 2), running("three", "b", "closed", 1)],
        gang("slice", 1, on="mig", queue="a", **{"nvidia.com/mig-3g.40gb": 1}),
        gang("part", 1, on="t4", queue="b", annotations={"volcano.sh/vgpu-ids-new": "GPU-0,NVIDIA,4000,40:"}, **share),
        holder("claim", "dra", [0, 1, 2], queue="a"),
    ]
    before = queues(cluster, using=(TREE, SHARING))
    held = {H100: "4428m", L4: "3", T4: "400m", A100: "3"}
    assert before["queues"]["org"]["gpuModels"] == before["gpuModels"]["used"] == held
    assert before["gpuModels"]["total"] == {H100: "16856m", L4: "9", T4: "1", A100: "4"}
    assert held.keys().isdisjoint({*before["total"], *before["queues"]["org"]["used"]})

    after = queues(cluster, queue("c", capability=dict.fromkeys(held, "0.5")), using=(TREE, SHARING))
    assert after["gpuModels"] == before["gpuModels"]
    assert after["total"] == before["total"] | before["gpuModels"]["total"]
    assert after["queues"]["c"]["capability"][T4] == "500m"
    for name, row in before["queues"].items():
        assert after["queues"][name]["used"] == row["used"] | row["gpuModels"]


def test_the_table_and_the_page_show_models_and_node_groups(run, queues):
    cluster = [
        NODES,
        limited({"fast": {GPU: 6}}),
        running("one", "a", "h1", 4),
        running("two", "a", "l1", 8),
        waiting(1, 4),
    ]
    using = ("proportion", "nodegroup")
    table, as_json, page, plan = (
        run(*command, manifests=cluster, using=using).stdout
        for command in (["queues"], ["queues", "-ojson"], ["plan", "-ohtml"], ["plan", "-ojson"])
    )
    words = " ".join(table.split())
    assert f"{H100} 4 - " in words
    assert f"{GPU} in node group fast 4 - " in words
    assert "By model: 4 of 16 H100, 8 of 8 L4." in words
    assert f"4 of 6 {GPU} in node group fast" in page
    assert f"4 of 8 {H100}" in page
    assert "@fast" not in table + as_json + page + plan
    limit = {"name": "fast", "resource": GPU, "used": "4", "limit": "6"}
    assert queues(cluster, using=using)["queues"]["a"]["nodeGroups"] == [limit]


CLASS = [resource_slice("h1", 1), device_class("h100")]
PROBLEMS = [
    (queue("a", capability={"nvidia.com/gpus": 1}), ["capacity"], f"no node has that resource; the nearest is {GPU}"),
    (guaranteed("a", {"gpu.lahar.sh/h100": 1}), ["capacity"], f"in its label {MODEL}; the nearest is {H100}"),
    ([CLASS, queue("a", capability={"deviceclass/h10": 1})], ["capacity"], "the nearest is deviceclass/h100"),
    (queue("a", capability={H100: 1}), [{"name": "capacity", "arguments": {"gpuModelLabel": "x"}}], "has the label x"),
    (queue("a", capability={H100: 1}), ["drf"], f"no plugin keeps its quota for {H100}"),
    (queue("a", deserved={H100: 1}), ["proportion"], "only the `capacity` plugin gives shares by model"),
    (guaranteed("a", {H100: 17}), ["capacity"], f"its guarantee of 17 {H100} is more than the 16 there are"),
    ([guaranteed("a", {L4: 5}), guaranteed("b", {L4: 4})], ["proportion"], f"it and b are guaranteed 9 {L4} together"),
    (
        [queue("a"), guaranteed("c", {L4: 5}, parent="a"), guaranteed("b", {L4: 4})],
        [TREE],
        f"it and b are guaranteed 9 {L4} together, but there are only 8",
    ),
    (
        [queue("a", deserved={L4: 4}), [queue(name, parent="a", deserved={L4: "2.5"}) for name in "bc"]],
        [TREE],
        f"its children deserve 5 {L4} together, but it deserves only 4",
    ),
    (limited("{"), ["nodegroup"], "cannot be read"),
    (limited({"fast": {GPU: 1}}), ["capacity"], "add `nodegroup`"),
    (limited({"fats": {GPU: 1, "cpu": 1}}), ["nodegroup"], "no node is in that group; the nearest is fast"),
    (limited({"fast": {"gpu": 1}}), ["nodegroup"], "no node there lists that resource"),
]


@pytest.mark.parametrize(("manifests", "using", "words"), PROBLEMS, ids=[each[2][:30] for each in PROBLEMS])
def test_a_quota_that_cannot_work_gets_one_warning(run, manifests, using, words):
    errors = run("queues", manifests=[NODES, manifests], using=using).stderr
    [warning] = [line for line in errors.splitlines() if line.startswith("warning: queue")]
    assert warning.startswith("warning: queue a: ")
    assert words in warning


def test_a_sound_policy_has_no_problem(queues):
    closed = node("t4", labels={MODEL: "T4"}, spec={"unschedulable": True}, **{GPU: 1, "example.com/disk": 1})
    tree = [guaranteed("org", {H100: 16}), [guaranteed(name, {H100: 8}, parent="org") for name in "bc"]]
    others = [limited({"fast": {GPU: 1}}), queue("d", capability={T4: 0, "example.com/disk": 1})]
    found = queues(NODES, closed, tree, others, using=(TREE, "nodegroup"))
    assert [problem for row in found["queues"].values() for problem in row["problems"]] == []


HELD = {
    "capability": (
        [queue("a", capability={H100: 6}), running("r", "a", "h1", 4), waiting(1, 4, "H100")],
        {H100: "2"},
        f"Raise the {H100} capability of queue a from 6 to 8",
    ),
    "guarantee": (
        [queue("a"), guaranteed("p", {H100: 10}), running("r", "a", "h1", 4), waiting(1, 4, "H100")],
        {H100: "2"},
        f"Lower the {H100} guarantee of queue p from 10 to 8",
    ),
    "gang on two models": (
        [queue("a", capability={H100: 8}), running("r", "a", "h1", 2), waiting(4, 4)],
        {H100: "2"},
        f"Raise the {H100} capability of queue a from 8 to 10",
    ),
    "share": (
        [queue("a", deserved={H100: 4}), queue("b", deserved={H100: 12}), waiting(1, 8, "H100")]
        + [running(name, "b", name, 8) for name in ("h1", "h2")],
        {GPU: "8"},
        f"Raise the {H100} deserved share of queue a from 4 to 8",
    ),
    "node group": (
        [limited({"fast": {GPU: 6, "cpu": 1}}), running("r", "a", "h1", 4), running("s", "a", "l1", 8), waiting(1, 4)],
        {GPU: "2"},
        f"Raise the {GPU} limit of queue a in node group fast from 6 to 8",
    ),
}


@pytest.mark.parametrize("limit", HELD)
def test_explain_says_what_is_lacking_and_offers_a_change_that_works(tmp_path, limit):
    runner, (manifests, lacks, change) = Runner(tmp_path), HELD[limit]
    using = plugins("capacity", *["nodegroup"] * (limit == "node group"))
    answer = runner.json("podgroup/x", NODES, manifests, config=using)
    assert lacks.items() <= answer["lacks"].items()
    assert offered(answer)[0] == [change]
    assert answer["estimate"]["message"].startswith("in about 2h")
    assert "@fast" not in json.dumps(answer)
    changed, using = applied(answer["changes"][0]["steps"], [NODES, manifests], using)
    assert runner.json("podgroup/x", changed, config=using)["state"] in ("starting", "promised")


def test_explain_finds_the_limit_that_keeps_a_job_from_reclaiming(tmp_path):
    team = limited({"fast": {GPU: 2}})
    other, full = queue("b", **team["spec"]), [running(name, "b", name, 8) for name in ("h1", "h2")]
    team["spec"]["deserved"] = {GPU: 8}
    using = plugins("capacity", "nodegroup")
    answer = Runner(tmp_path).json("podgroup/x", NODES, team, other, full, waiting(1, 4, "H100"), config=using)
    assert offered(answer) == [[f"Raise the {GPU} limit of queue a in node group fast from 2 to 4"]]


def replayed(tmp_path, rows, *flags, manifests=()):
    (trace := tmp_path / "jobs.csv").write_text("\n".join(["arrival,duration,queue,gpus,gpu_model", *rows]))
    files = [trace, *["-"] * bool(manifests)]
    [run] = json.loads(printed("simulate", *files, *flags, "-ojson", given=dump(*manifests)))["runs"]
    return run


def test_a_trace_names_models_and_the_result_gives_their_use(tmp_path):
    rows = ["0,100,a,8,H100", "0,100,a,8,H100", "0,50,b,4,L4|T4"]
    run = replayed(tmp_path, rows, "--model-nodes=H100=1", "--model-nodes=L4=2")
    assert run["maxWaitSeconds"] == 100
    assert run["gpuModels"] == [
        {"name": "H100", "gpus": 8, "utilization": 1, "gpuSeconds": {"a": 1600}},
        {"name": "L4", "gpus": 16, "utilization": 0.0625, "gpuSeconds": {"b": 200}},
    ]


def test_a_quota_for_a_model_holds_for_shares_of_cards_in_a_replay(tmp_path):
    rows, limit = ["0,100,a,0.25,"] * 4, [queue("a", capability={T4: "0.5"})]
    run = replayed(tmp_path, rows, "--model-nodes=T4=1", manifests=limit)
    assert (run["makespanSeconds"], run["gpuModels"][0]["gpuSeconds"]) == (200, {"a": 100})


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--model-nodes=NVIDIA-H200=1", "the nearest is NVIDIA-H200"),
        ("--nodes=1", "use --model-nodes"),
        ("--model-nodes=H100", "write it like"),
        ("--model-nodes=H100=999999999", "at most"),
    ],
)
def test_a_model_that_no_node_has_is_refused(tmp_path, flag, words):
    with pytest.raises(InputError, match=words):
        replayed(tmp_path, ["0,100,a,8,H100"], flag)
