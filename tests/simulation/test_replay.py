"""No figure is the better for a job that never ran."""

import json
import re

import pytest

from testbed.builders import gang, group, node, queue
from tests.commands import dump, lahar, printed
from tests.simulation.replays import job, replay

WAITS = ("meanWaitSeconds", "medianWaitSeconds", "p95WaitSeconds", "maxWaitSeconds", "meanBoundedSlowdown")


def simulated(*rows, output="json"):
    """On one node of 8 GPUs. A row is an arrival, a duration, GPUs and a queue."""
    trace = "\n".join(["arrival,duration,gpus,queue", *rows])
    shown = printed("simulate", "-", "--format=csv", "--nodes=1", f"--output={output}", given=trace)
    return json.loads(shown)["runs"][0] if output == "json" else " ".join(shown.split())


def received(run):
    return {each["name"]: each["shareReceived"] for each in run["queues"]}


@pytest.mark.parametrize("second", ["a", "b"])
def test_if_no_job_runs_there_is_no_wait_fairness_or_time_to_finish(second):
    rows = "0,100,9,a", f"50,100,9,{second}"
    run = simulated(*rows)
    assert {run[key] for key in (*WAITS, "fairness", "makespanSeconds")} | {*run["ofFinished"].values()} == {None}
    assert (run["utilization"], set(received(run).values())) == (0, {0})
    table = simulated(*rows, output="table")
    for row in ("Mean wait endless", "Fairness between queues -", "Time to finish endless"):
        assert row in table


@pytest.mark.parametrize("starved", ["0,100,9,b", "500,100,9,b"])
def test_a_queue_whose_job_never_runs_has_received_nothing(starved):
    run = simulated("0,100,4,a", starved)
    assert (received(run), run["fairness"]) == ({"a": 1, "b": 0}, 0.5)
    assert [(each["finishedJobs"], each["maxWaitSeconds"]) for each in run["queues"]] == [(1, 0), (0, None)]


def test_a_job_that_never_runs_ranks_behind_every_other():
    rows = "0,100,8,a", "0,100,8,a", "0,100,9,a"
    run = simulated(*rows)
    assert [run[key] for key in (*WAITS, "fairness")] == [None, 100, None, None, None, None]
    assert [run["ofFinished"][key] for key in WAITS] == [50, 0, 100, 100, 1.5]
    assert "Mean wait, if finished 50 s" in simulated(*rows, output="table")


def test_the_time_for_which_the_cluster_idles_before_the_last_arrival_counts():
    run = simulated("0,100,8,a", "400,100,9,a")
    assert (run["replayedSeconds"], run["utilization"]) == (400, 0.25)


def test_a_queue_that_asks_for_none_of_the_resource_does_not_raise_fairness():
    contest = "0,1000,8,a", "100,100,4,b"
    run = simulated(*contest, "0,10,0,c")
    assert (received(run)["c"], run["fairness"]) == (None, simulated(*contest)["fairness"])


def test_pods_that_had_ended_ask_for_no_share():
    failed = gang("failed", 1, on="n1", gpu=8, queue="old", status={"phase": "Failed"})
    run = replay(node("n1", gpu=8), queue("old"), failed, job("new", 0, 100, gpus=8))
    assert run.fairness == 1


def test_the_page_draws_what_never_ran_as_the_worst():
    page = simulated("0,100,1,a", "0,100,9,b", output="html")
    assert re.search(r'up to 16 .*?<rect class="run-0" width="100(\.0*)?%"/><text[^>]*>endless<', page)
    [distribution] = re.findall(r'aria-label="Distribution".*?points="([^"]*)"', page)
    assert {point.split(",")[1] for point in distribution.split()} == {"50.0"}


def test_a_waiting_group_without_pods_is_not_left_out_in_silence():
    cluster = dump(node("n1"), group("podless"), gang("g", 1, cpu=1, annotations={"lahar.sh/duration": "1h"}))
    assert "PodGroup default/podless: not replayed" in lahar("simulate", "-", given=cluster).stderr
