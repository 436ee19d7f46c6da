import re

import pytest

from benchmarks.simulation import EXAMPLE, parts_table
from benchmarks.traces import gpu_jobs
from lahar.report.simulation import JOB_COLUMNS, runs_as_json
from lahar.simulation.traces.job_list import COLUMNS
from lahar.simulation.traces.sacct import COMMAND
from tests.manual.pages import PAGES
from tests.simulation.replays import job, replay

PAGE = PAGES["simulation.md"]


def test_the_example_is_what_the_generator_makes():
    assert (EXAMPLE / "jobs.csv").read_text() == "".join(gpu_jobs())


@pytest.mark.slow
def test_the_recommended_configuration_has_the_effects_that_the_page_names():
    """The page's table is of ten traces, which take too long here, so this replays the first."""
    rows = [line.split("|")[1:-1] for line in parts_table([EXAMPLE / "jobs.csv"])][2:]
    assert all(f"|{name}|" in PAGE for name, *_ in rows)
    waits = {name.strip(" *"): [int(cell.split()[0]) for cell in cells[:3]] for name, *cells in rows}
    for worse in ("Volcano's default", "With GPUs spread", "Without `sra`", "Without `reclaim`"):
        assert all(ours < theirs for ours, theirs in zip(waits["Recommended"], waits[worse], strict=True)), worse


def test_every_column_and_key_is_listed():
    document = runs_as_json([replay(job("a", 0, 1), job("wide", 0, 1, gpus=9), nodes=1)]).decode()
    assert {*COLUMNS, *JOB_COLUMNS, *re.findall(r'"(\w+)":', document)} <= set(
        re.findall(r"`(\w+)`", PAGES["input.md"] + PAGES["output.md"])
    )


def test_the_command_that_errors_advise_is_the_manuals_and_made_the_example():
    assert f"`{COMMAND}`" in PAGE
    header = (EXAMPLE.parent / "history" / "sacct.txt").read_text().partition("\n")[0]
    assert COMMAND.endswith(f" -o {header.replace('|', ',')}")
