import re
from pathlib import Path

import pytest

from benchmarks.simulation import EXAMPLE, parts_table
from benchmarks.traces import gpu_jobs
from lahar.report.simulation import JOB_COLUMNS, runs_as_json
from lahar.simulation.traces.job_list import COLUMNS
from lahar.simulation.traces.sacct import COMMAND
from tests.simulation.replays import job, replay

PAGE = (Path(__file__).parents[2] / "docs" / "simulation.md").read_text()


def test_the_example_is_what_the_generator_makes():
    assert (EXAMPLE / "jobs.csv").read_text() == "".join(gpu_jobs())


@pytest.mark.slow
def test_each_part_of_the_recommended_configuration_is_worth_what_is_shown():
    assert "\n".join(parts_table([EXAMPLE / "jobs.csv"])) in PAGE


def test_every_column_and_key_is_listed():
    document = runs_as_json([replay(job("a", 0, 1), job("wide", 0, 1, gpus=9), nodes=1)]).decode()
    assert {*COLUMNS, *JOB_COLUMNS, *re.findall(r'"(\w+)":', document)} <= set(re.findall(r"`(\w+)`", PAGE))


def test_the_command_that_errors_advise_is_the_manuals_and_made_the_example():
    assert f"`{COMMAND}`" in PAGE
    header = (EXAMPLE.parent / "history" / "sacct.txt").read_text().partition("\n")[0]
    assert COMMAND.endswith(f" -o {header.replace('|', ',')}")
