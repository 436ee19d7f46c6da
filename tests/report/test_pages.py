"""The pages, in a real browser."""

from pathlib import Path

import pytest

from benchmarks.pages import crowded
from lahar.report.pages.simulation import linear_axis, time_axis, wait_axis
from testbed.builders import gang, node, queue
from tests.scheduler.harness import config

BUSY = Path(__file__).parents[2] / "examples/busy"
AWKWARD = "</script></p><img src=x onerror=\"document.title='ran'\">'&amp;{{7*7}}é"
NODES, SEARCH = "#map li", "input[type=search]"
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


def test_the_plan_shows_its_decisions_queues_nodes_and_waits(look_at, firefox):
    look_at("plan", BUSY)
    assert firefox.texts(".tiles > div")[0] == "nvidia.com/gpu 71% 40 of 56"
    track, used = widths(firefox, ".tiles > div:first-child rect")
    assert used / track == pytest.approx(40 / 56, abs=0.01)
    assert firefox.texts("#decisions h3") == ["Starts 1 job, 5 pods", "Evicts 1 job, 3 pods"]
    assert firefox.texts("#queues tbody tr")[2].startswith("speech 0 1 0 asks 16 share 16 limit 24")
    assert firefox.texts("#waiting h3") == ["NoNodeFits 1 job, 2 pods", "WaitingForRoom 1 job, 2 pods"]

    firefox.type(f"#nodes {SEARCH}", "RACK=b 2 pods gpu-b1")
    assert firefox.texts(NODES) == ["gpu-b1 6 of 8 nvidia.com/gpu 24 of 64 cpu 192Gi of 512Gi memory 2 pods"]
    eighths = "return getComputedStyle(document.querySelector('#map .node')).getPropertyValue('--use')"
    assert firefox.run(eighths) == "6"
    firefox.click("#fill option:nth-child(3)")
    assert firefox.run(eighths) == "3"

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
    assert firefox.run("return [...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)")


def test_a_crowd_is_cut_short_and_can_be_searched_and_grouped(look_at, firefox, saved):
    look_at("plan", saved(list(crowded(nodes=5000, jobs=300))))
    assert len(firefox.texts("#map li:has(.node)")) == 5000
    assert (firefox.texts("#map p"), len(firefox.texts("#waiting tbody tr"))) == ([], 10)

    firefox.click("#waiting .all input")
    assert len(firefox.texts("#waiting tbody tr")) == 300
    firefox.type(f"#waiting {SEARCH}", "job-299")
    assert firefox.texts("#waiting td:first-child") == ["default/job-299"]

    firefox.click("#map li:nth-child(8)")
    assert [text.split()[0] for text in firefox.texts("#map p")] == ["node-00007"]
    firefox.click("#group option:last-child")
    assert firefox.texts("#map h3") == [f"rack={rack:03} 40 nodes" for rack in range(125)]
    firefox.type(f"#nodes {SEARCH}", "node-04999")
    assert firefox.texts("#map h3, #nodes output") == ["1 found", "rack=124 1 node"]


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
