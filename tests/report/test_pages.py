"""The pages, in a real browser."""

import json
from pathlib import Path

import pytest

from benchmarks.pages import crowded
from lahar.objects.last_eviction import LAST_EVICTION_ANNOTATION
from lahar.report.pages.simulation import linear_axis, time_axis, wait_axis
from lahar.testing import claim_template, device_class, resource_slice
from testbed.builders import gang, node, pod, queue
from testbed.waiting import eventually
from tests.report.test_devices import holder
from tests.scheduler.harness import NOW, config, stamp

BUSY = Path(__file__).parents[2] / "examples/busy"
AWKWARD = "</script></p><img src=x onerror=\"document.title='ran'\">'&amp;{{7*7}}é"
NODES, SEARCH = "#map li", "input[type=search]"
NOTHING_IS_CUT_OFF = "[...document.querySelectorAll('.scroll')].every(each => each.scrollWidth <= each.clientWidth)"
WIDER_THAN_THE_WINDOW = "return document.documentElement.scrollWidth > document.documentElement.clientWidth"


@pytest.fixture
def look_at(lahar, firefox, tmp_path):
    def look_at(*arguments, **window):
        (page := tmp_path / "page.html").write_text(lahar(*arguments, "-o", "html"), "utf-8")
        firefox.open(page, **window)
        assert firefox.run("return [document.documentElement.className, document.styleSheets.length]") == [
            "has-script",
            1,
        ]
        assert not firefox.run("return document.querySelector('[src], [onerror], [href]:not([href^=\"#\"], link)')")
        assert not firefox.run(WIDER_THAN_THE_WINDOW)

    return look_at


def widths(firefox, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.getBoundingClientRect().width)"
    return firefox.run(script, selector)


def levels(firefox):
    """How many eighths of each node's gauge are filled, as the style draws it."""
    script = "[each.dataset.key, getComputedStyle(each.firstChild).getPropertyValue('--use')]"
    return dict(firefox.run(f"return [...document.querySelectorAll('{NODES}')].map(each => {script})"))


def test_the_plan_shows_the_cluster_before_and_after_its_decisions(look_at, firefox):
    look_at("plan", BUSY)
    assert firefox.texts(".tiles > div")[0] == "nvidia.com/gpu 71% → 57% 40 → 32 of 56"
    track, after, before = widths(firefox, ".tiles > div:first-child rect")
    assert (after / track, before / track) == pytest.approx((32 / 56, 40 / 56), abs=0.01)
    decisions = ["Starts 1 job, 5 pods", "Evicts 1 job, 3 pods", "Starts once room is free 1 job, 2 pods"]
    assert firefox.texts("#decisions h3") == decisions
    assert firefox.texts("#queues td:nth-child(4)")[2:] == [
        "0 → 16 share 16 limit 24",
        "36 → 12 asks 16 share 24 was 12 over its share",
    ]
    # The 28 are the 12 that vision keeps and the 16 that it asks for.
    assert "vision would hold 28 nvidia.com/gpu" in firefox.texts("#waiting td:last-child")[0]
    assert firefox.texts("#running td:first-child") == [
        "speech/transcriber",
        "vision/sweep",
        "shop/rank",
        "shop/clicks",
    ]
    assert firefox.texts("#users tbody tr")[1].startswith(
        "vision vision 1 12 nvidia.com/gpu, 48 cpu, 384Gi memory 1 16"
    )

    promised, _, freed, *_ = firefox.texts(f"{NODES} .holders")
    assert (promised, freed) == (f"promised to speech/transcriber: 8 GPUs {freed}", "freed by vision/train: 8 GPUs")
    marks = (
        "[...document.querySelectorAll('#map .node')].map(each => getComputedStyle(each, '::after').backgroundColor)"
    )
    assert len(set(firefox.run(f"return {marks}")[1:4])) == 3
    assert [levels(firefox)[name] for name in ("gpu-a1", "gpu-a3", "cpu-1")] == ["8", "0", "3"]
    firefox.click("#moment option:last-child")
    assert [levels(firefox)[name] for name in ("gpu-a1", "gpu-a3", "cpu-1")] == ["8", "8", "0"]

    firefox.type(f"#nodes {SEARCH}", "RACK=b sweep")
    figures = "6 of 8 nvidia.com/gpu 24 of 64 cpu 192Gi of 512Gi memory"
    assert firefox.texts(NODES) == [f"gpu-b1 {figures} vision/sweep: 4 GPUs shop/rank: 2 GPUs"]
    assert levels(firefox) == {"gpu-b1": "6"}
    firefox.click("#fill option:nth-child(3)")
    assert levels(firefox) == {"gpu-b1": "3"}

    for width in (1100, 940, 880, 820, 600):
        firefox.resize(width)
        eventually(lambda width=width: firefox.run(f"return outerWidth == {width} && {NOTHING_IS_CUT_OFF}"))

    paper = (
        "document.documentElement.style.colorScheme = arguments[0]; return getComputedStyle(document.body).background"
    )
    assert firefox.run(paper, "light") != firefox.run(paper, "dark")

    # The policy stops whatever might get past the escaping.
    firefox.run("document.body.appendChild(document.createElement('script')).text = 'document.title = \"ran\"'")
    assert firefox.run("return document.title") == "Plan · Lahar"


def test_awkward_names_and_labels_stay_text_in_a_narrow_window(look_at, firefox, saved, tmp_path):
    (layout := tmp_path / "<i>'\".yaml").write_text(saved(config(["gang", "predicates"])).read_text())
    given = saved(
        [node(f"{AWKWARD}{i}", labels={AWKWARD: f"{AWKWARD}{i // 2}"}, **{f"x/{AWKWARD}": 1}) for i in range(3)],
        queue(AWKWARD),
        gang(f"{AWKWARD}\u202e{'w' * 150}", 1, queue=AWKWARD, **{f"x/{AWKWARD}": 2}),
        [node("old"), gang(AWKWARD, 1, on="old", queue=AWKWARD)],
        gang("lost", 1, queue=f"no {AWKWARD}"),
    )
    look_at("plan", given, "--config=default", f"--config={layout}", "--without-node=old", width=500)
    firefox.click("#group option:last-child")
    assert firefox.texts("#map h3")[:2] == [f"{AWKWARD}={AWKWARD}0 2 nodes", f"{AWKWARD}={AWKWARD}1 1 node"]
    for part in (".tiles", "#drain", "#queues", "#waiting"):
        assert AWKWARD in firefox.texts(part)[0]
    assert str(layout) in firefox.texts("#differences")[0]
    assert f"{AWKWARD}\\u202ewww" in firefox.texts("#waiting")[0]
    assert firefox.run(f"return {NOTHING_IS_CUT_OFF}")


def test_a_crowd_is_cut_short_and_can_be_searched_and_grouped(look_at, firefox, saved):
    look_at("plan", saved(list(crowded(nodes=5000, jobs=300))))
    assert len(firefox.texts("#map li:has(.node)")) == 5000
    assert (firefox.texts("#map li > div"), len(firefox.texts("#waiting tbody tr"))) == ([], 10)

    firefox.click("#waiting .all input")
    assert len(firefox.texts("#waiting tbody tr")) == 300
    firefox.type(f"#waiting {SEARCH}", "job-299")
    assert firefox.texts("#waiting td:first-child") == ["default/job-299"]
    firefox.type(f"#waiting {SEARCH}", "queue-1")
    assert firefox.texts("#waiting h3") == ["NoNodeFits 165 of 300 jobs, 330 pods"]
    assert firefox.texts("#waiting td:nth-child(2)")[:16] == ["queue-1"] * 15 + ["queue-10"]

    firefox.click("#map li:nth-child(8)")
    assert [text.split()[0] for text in firefox.texts("#map li > div")] == ["node-00007"]
    firefox.click("#group option:last-child")
    assert firefox.texts("#map h3") == [f"rack={rack:03} 40 nodes, 280 free GPUs" for rack in range(125)]
    firefox.type(f"#nodes {SEARCH}", "node-04999")
    assert firefox.texts("#map h3, #nodes output") == ["1 found", "rack=124 1 node, 7 free GPUs"]


def test_the_map_fills_by_gpu_whatever_else_the_nodes_have_and_finds_free_ones_by_keyboard(look_at, firefox, saved):
    network = dict.fromkeys(("aws.amazon.com/efa", "a.io/rdma", "b.io/rdma", "c.io/rdma", "d.io/rdma"), 4)
    cordoned = node("off", gpu=8, spec={"unschedulable": True}, **network)
    nodes = [node(f"n{i}", gpu=8, **network) for i in range(30)]
    running = [gang(f"r{i}", 1, on=f"n{i}", gpu=8 if i < 28 else 3) for i in range(30)]
    claimed = [node("dra"), resource_slice("dra", 4), device_class("gpu"), claim_template("gpus-3", "gpu", count=3)]
    foreign = {"on": "n29", "spec": {"schedulerName": "default-scheduler"}}
    others = [gang("talks", 1, on="n29", **network), pod("stray", gpu=2, **foreign), pod("daemon", cpu=1, **foreign)]
    look_at("plan", saved(nodes, cordoned, running, claimed, holder("claims", "dra", [0, 1, 2]), others))
    assert firefox.texts(".tiles dt")[0] == "nvidia.com/gpu"
    assert [levels(firefox)[name] for name in ("n0", "n28", "n29", "dra", "off")] == ["8", "3", "5", "6", "0"]

    def after(*keys):
        firefox.press(*keys)
        return [text.split()[0] for text in firefox.texts("#map li > div")]

    order = list(levels(firefox))
    firefox.run("document.querySelector('#free').focus()")
    assert after("Tab", "Right", "Right", "Left") == [order[1]]
    assert (after("Down"), after("Up"), after("End"), after("Home")) == ([order[11]], [order[1]], order[-1:], order[:1])
    assert after("Tab") == []

    firefox.click("#free option[value='1']")
    assert firefox.texts(f"{NODES} .holders") == [
        "default/r28: 3 GPUs",
        "default/r29: 3 GPUs default/stray: 2 GPUs default/talks: 1 pod 1 pod of no job",
        "default/claims: 3 GPUs",
    ]
    firefox.click("#free option[value='4']")
    assert (list(levels(firefox)), firefox.texts("#map h3 small")) == (["n28"], ["1 node, 5 free GPUs"])


def test_a_node_shows_its_maintenance_window_and_has_no_free_gpu_during_it(look_at, firefox, saved):
    hours = {"past": (-2, -1), "now": (-1, 1), "soon": (6, 10)}
    windows = {name: "/".join(stamp(NOW + 3600 * each) for each in pair) for name, pair in hours.items()}
    nodes = [node(name, gpu=8, annotations={"lahar.sh/maintenance": text}) for name, text in windows.items()]
    unreadable = node("typo", gpu=8, annotations={"lahar.sh/maintenance": "tonight"})
    look_at("plan", saved(nodes, unreadable), f"--now={stamp(NOW)}")
    assert "Nodes 4 3 with maintenance 16 free GPUs" in firefox.texts(".tiles > div")
    firefox.type(f"#nodes {SEARCH}", "maintenance")
    now, soon, typo = firefox.texts(f"{NODES}:has(.maintenance)")
    assert now.endswith("in maintenance 2026-01-01 11:00 to 13:00 UTC")
    assert soon.endswith("maintenance from 2026-01-01 18:00 to 22:00 UTC")
    assert "two times are needed" in typo


def test_gpus_are_shown_although_only_rdma_is_asked_for(lahar, saved):
    given = saved(node("n", gpu=8, **{"rdma/hca": 4}), gang("g", 1, on="n", **{"rdma/hca": 1}))
    assert "In use: 0 of 8 nvidia.com/gpu, 1 of 4 rdma/hca" in lahar("queues", given)


def test_an_exact_name_comes_first_and_jobs_have_their_titles_users_and_evictions(look_at, firefox, saved):
    def evicted(name, ago, **fields):
        record = json.dumps({"version": 1, "time": int(NOW) - ago, "action": "preempt", "message": AWKWARD})
        return gang(name, 1, gpu=9, group_fields={"annotations": {LAST_EVICTION_ANNOTATION: record}}, **fields)

    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "sweep", "uid": "u", "controller": True}
    sweep = gang("podgroup-u", 1, queue="missing", labels={"lahar.sh/user": "ada"})
    sweep[0]["metadata"]["ownerReferences"] = [owner]
    nodes = [node(name, gpu=gpus) for name, gpus in (("a-n1", 8), ("n10", 8), ("n1", 4))]
    borrower = [queue("lent", deserved={"nvidia.com/gpu": 2}), gang("borrows", 1, on="n10", queue="lent", gpu=8)]
    waiting = [gang(f"a-sweep-{i}", 2, gpu=9) for i in range(12)]
    evictions = [evicted("lately", 90), evicted("long-ago", 90_000), evicted("forged", -9000)]
    shares = config(["gang", "predicates", "capacity"])
    look_at("plan", saved(nodes, borrower, waiting, sweep, evictions, shares), f"--now={stamp(NOW)}")
    firefox.type(f"#waiting {SEARCH}", "sweep")
    assert firefox.texts("#waiting td")[:3] == ["default/job/sweep", "missing", "ada"]
    assert firefox.texts("#waiting h3") == ["NoQueue 1 of 1 job, 1 pod", "NoNodeFits 12 of 15 jobs, 24 pods"]
    firefox.type(f"#waiting {SEARCH}", "")
    assert firefox.texts("#waiting h3") == ["NoNodeFits 15 jobs, 27 pods", "NoQueue 1 job, 1 pod"]
    firefox.type(f"#nodes {SEARCH}", "n1")
    assert list(levels(firefox)) == ["n1", "a-n1", "n10"]

    assert firefox.texts("#users td:first-child") == ["default", "ada"]
    assert firefox.texts("#evictions tbody tr") == [
        f"default/lately default default 1m30s ago, at 11:58:30 UTC Waiting {AWKWARD}"
    ]
    assert firefox.texts("#queues .borrows") == ["6 over its share"]
    over, within = widths(firefox, "[data-name=lent] td:nth-child(4) :is(.over, .used)")
    assert within / over == pytest.approx(2 / 8, abs=0.01)


def test_a_comparison_marks_the_better_value_in_one_unit(look_at, firefox, saved, tmp_path):
    lazy, strict = (saved(config(["gang", "predicates"], actions=each)) for each in ("enqueue", "allocate"))
    look_at("plan", saved(node("n", gpu=8), gang("g", 2, gpu=1)), f"--config={lazy}", f"--config={strict}")
    assert firefox.texts("#differences tr:last-child .best") == firefox.texts(".best") == ["1 job, 2 pods", "nothing"]

    jobs = ("long,0,36000,8,0", "short,0,60,8,9")
    (trace := tmp_path / "jobs.csv").write_text("\n".join(["name,arrival,duration,gpus,priority", *jobs]))
    by_priority = saved(config(["priority", "gang", "predicates"]))
    look_at("simulate", trace, "--nodes=1", f"--config={strict}", f"--config={by_priority}")
    assert "Mean wait 1 5.0 h 2 0.0 h" in firefox.texts("#figures div")
    assert firefox.texts("#figures div:nth-child(2) .best, #shares .best") == ["0.0 h", "0.0 h"]
    assert firefox.texts("#figures div:first-child .best") == []


def test_the_simulation_draws_every_configuration_in_each_chart(look_at, firefox, saved, tmp_path):
    """Two jobs that need the one node for an hour each, and one that fits no node."""
    jobs = ("a,0,3600,8,x", "b,0,3600,8,y", "c,0,60,9,y")
    (trace := tmp_path / "jobs.csv").write_text("\n".join(["name,arrival,duration,gpus,queue", *jobs]))
    (layout := tmp_path / "<img src=x>.yaml").write_text(saved(config(["gang", "predicates"])).read_text())
    look_at("simulate", trace, "--nodes=1", "--config=default", f"--config={layout}")
    assert firefox.texts("#time .legend li") == ["1 default", f"2 {layout}"]
    figures = set(firefox.texts("#figures div"))
    assert {"Mean wait 1 endless 2 endless", "Mean wait, if finished 1 30.0 min 2 30.0 min"} <= figures
    assert firefox.texts("#unfinished td:first-child") == ["default/c"] * 2
    assert len(firefox.texts("#shares .plot")) == 4

    lines = "return [...document.querySelectorAll(arguments[0])].map(each => [...each.points].map(at => [at.x, at.y]))"
    busy, _, backlog, _ = firefox.run(lines, "#time polyline")
    assert {round(y) for _, y in busy} == {0}
    assert backlog[0][1] < backlog[-1][1]
    waits, _ = firefox.run(lines, "#waits polyline")
    assert [(x, round(y)) for x, y in (waits[0], waits[-1])] == [(0, 67), (100, 33)]
    dashes = "return [...document.querySelectorAll('#waits polyline')].map(e => getComputedStyle(e).strokeDasharray)"
    assert len(set(firefox.run(dashes))) == 2


def test_pages_of_nothing_are_still_pages(lahar, saved, tmp_path):
    assert "There are no nodes." in lahar("plan", saved(queue()), "-o", "html")
    (trace := tmp_path / "jobs.csv").write_text("name,arrival,duration,gpus\na,0,60,9")
    page = lahar("simulate", trace, "--nodes=1", "-o", "html")
    assert "Never finished" in page
    assert "mean wait <b>endless</b>" in page


@pytest.mark.parametrize(
    ("axis", "ticks"),
    [
        (linear_axis(0), ["0", "1"]),
        (linear_axis(8_700), ["0", "2,000", "4,000", "6,000", "8,000", "10,000"]),
        (time_axis(7_200), ["0 min", "50 min", "100 min"]),
        (time_axis(340 * 86_400), ["0 d", "100 d", "200 d", "300 d"]),
        (wait_axis(90), ["1 s", "10 s", "1 min", "10 min"]),
    ],
)
def test_ticks_are_round(axis, ticks):
    assert [words for _, words in axis.ticks] == ticks
