"""The messy benchmarks at the size of a toy. Their times mean nothing here."""

import re

import pytest

from benchmarks import messy
from benchmarks.messy import together
from benchmarks.messy.builder import NOW
from benchmarks.messy.clusters import CLUSTERS
from benchmarks.process import TooSlowError, run_python
from lahar.testing import plan


@pytest.mark.slow
@pytest.mark.parametrize("name", CLUSTERS)
def test_each_cluster_is_read_and_has_work_for_the_scheduler(name):
    outcome = plan(CLUSTERS[name].manifests(0.05), config=CLUSTERS[name].config, now=NOW)
    assert outcome.binds or outcome.victims or outcome.reasons
    assert not [reason for reason in outcome.reasons.values() if reason.startswith(("Invalid", "Unsupported"))]


@pytest.mark.slow
def test_each_table_has_its_figures():
    names = ("messy-odd-sizes", "messy-later", "messy-simulate")
    tidy, odd, later, simulated = (line for line in messy.measure(1, names, scale=0.1) if re.search(r"\d m?s \|", line))
    assert ("| 160 | 0 |" in tidy, "| 100 | 0 |" in odd) == (True, True)
    assert "over" not in later + simulated


@pytest.mark.slow
def test_the_cluster_with_every_feature_is_played_out():
    assert [len(each) for each in together.measure(0.1).values()] == [1, 1, together.ROUNDS]


def test_a_process_is_stopped_at_its_time_limit():
    with pytest.raises(TooSlowError):
        run_python("-c", "import time; time.sleep(60)", most_seconds=0.1)
