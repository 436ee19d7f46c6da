import gzip
import json

import pytest

from lahar.report.simulation import comparison_of
from tests.commands import lahar
from tests.scheduler.harness import config
from tests.simulation.replays import job, replay

JOBS = """\
name,arrival,duration,gpus,queue
borrower,0,1000,8,a
also,0,1000,8,a
owner,100,100,8,[bold]\x1b[2J
wide,100,100,9,a
"""
FATAL = """
import os
from lahar.plugin import Plugin

class Fatal(Plugin):
    name = "fatal"

    def job_order(self, job):
        os._exit(1)
"""


def test_configurations_are_compared_in_the_order_given(tmp_path):
    trace, reclaiming = tmp_path / "jobs.csv.gz", tmp_path / "reclaim.json"
    trace.write_bytes(gzip.compress(JOBS.encode()))
    reclaiming.write_text(json.dumps(config(["gang"], ["proportion"], actions="enqueue, allocate, reclaim")))
    done = lahar("simulate", trace, "--nodes", "2", "--config", reclaiming, "--config", "default", "-o", "json")
    keys = ("config", "jobs", "meanWaitSeconds", "maxWaitSeconds", "meanBoundedSlowdown", "utilization", "evictions")
    runs = json.loads(done.stdout)["runs"]
    assert [[(run | run["ofFinished"])[key] for key in keys] for run in runs] == [
        [str(reclaiming), 4, 53.333, 130, pytest.approx((1 + 1.23 + 1.3) / 3), pytest.approx(2230 / 2460), 1],
        ["default", 4, 300, 900, 4, pytest.approx(2100 / 2200), 0],
    ]
    assert [[each["podGroup"] for each in run["unfinished"]] for run in runs] == [["default/wide"]] * 2


def test_the_table_shows_names_as_text_and_says_what_never_finished():
    done = lahar("simulate", "-", "--format", "csv", "--nodes", "1", "--node-size", "nvidia.com/gpu=8", given=JOBS)
    words = " ".join(done.stdout.split())
    assert "Jobs finished 3 of 4" in words
    assert "[bold]\\x1b[2J (1 job)" in words
    assert "Never finished under default: 1 job default/wide ClusterFull: queue a: needs 9 nvidia.com/gpu" in words


def test_bad_input_is_one_message():
    done = lahar("simulate", "-", "--format", "swf", "--nodes", "1", given="1 2 3")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: standard input:1: a job has 18 fields with spaces between them, and this has 3\n"


def test_a_replay_that_is_killed_is_noticed(tmp_path):
    (tmp_path / "fatal.py").write_text(FATAL)
    (layout := tmp_path / "fatal.json").write_text(json.dumps(config(["gang", "fatal"])))
    flags = ("--format=csv", "--nodes=1", f"--plugins-dir={tmp_path}", "--config=default", f"--config={layout}")
    done = lahar("simulate", "-", *flags, given=JOBS)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: a replay ended without a result")


def test_a_comparison_has_one_unit_in_a_row_and_knows_the_better_value():
    jobs = job("a", 0, "3h", gpus=8), job("b", 0, "1m", gpus=8), job("c", "4h", 1)
    rows = {each.name: (each.cells, each.is_best) for each in comparison_of([replay(*jobs, nodes=n) for n in (1, 2)])}
    assert rows["Longest wait"] == (["3.0 h", "0.0 h"], [False, True])
    assert rows["Utilisation"] == (["75.4%", "37.7%"], [True, False])
    assert rows["Jobs finished"] == (["3 of 3", "3 of 3"], [False, False])
