"""Where a job's run time comes from, in files."""

import pytest

from lahar.objects.volcano import RUNTIME_ANNOTATION
from testbed.builders import group
from tests.manifests.workloads import SUBMITTED, owned_by, task, template, volcano_job, workload

STATED = {RUNTIME_ANNOTATION: "5m"}
ITS_GROUP = group("train-u1", meta=owned_by("batch.volcano.sh/v1alpha1", "Job", "train"))
SOURCES = {
    "none": ([workload("Job")], None),
    "a Job's deadline": ([workload("Job", activeDeadlineSeconds=90)], "90s"),
    "a workload's annotation": ([workload("Job", annotations=STATED, activeDeadlineSeconds=90)], "5m"),
    "a pod's annotation": ([workload("Deployment", template=template(annotations=STATED))], "5m"),
    "an estimate": ([volcano_job(task("a", 1), runningEstimate="1h")], "1h"),
    "an annotation beside it": ([volcano_job(task("a", 1), annotations=STATED, runningEstimate="1h")], "5m"),
    "an estimate in a dump": ([volcano_job(task("a", 1), meta=SUBMITTED, runningEstimate="1h"), ITS_GROUP], "1h"),
}


@pytest.mark.parametrize(("written", "runtime"), SOURCES.values(), ids=SOURCES)
def test_the_group_states_it(completed, written, runtime):
    result = completed(*written)
    assert [each.metadata.annotations.get(RUNTIME_ANNOTATION) for each in result.groups.values()] == [runtime]
    assert not result.warnings


@pytest.mark.parametrize("text", ["2 days", "3600", "01:00:00", "-1h", "0s", "9" * 30 + "h"])
def test_one_that_cannot_be_read_is_pointed_out(completed, text):
    [warning] = completed(group("g", annotations={RUNTIME_ANNOTATION: text})).warnings
    assert warning.endswith(f"g: the run time {text!r} is no duration such as 1h30m, and is ignored")
