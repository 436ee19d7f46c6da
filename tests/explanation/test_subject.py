"""These test what a name on the command line is taken to mean."""

import pytest

from lahar.manifests import InputError
from testbed.builders import (
    gang,
    node,
    pod,
)
from tests.explanation.scenes import workload

SCENE = [
    node("a"),
    gang("train", 1, namespace="ml"),
    gang("train", 1, namespace="web"),
    gang("solo", 1, namespace="ml"),
    pod("solo", "solo", namespace="ml"),
    pod("bare", namespace="ml"),
    workload("batch.volcano.sh/v1alpha1", "Job", "tune", replicas=2),
    workload("batch/v1", "Job", "etl"),
    workload("batch/v1", "Job", "paused", suspend=True),
    workload("apps/v1", "Deployment", "serve"),
    workload("apps/v1", "Deployment", "etl"),
    workload("apps/v1", "Deployment", "theirs", scheduler="other"),
]


@pytest.mark.parametrize(
    ("name", "group", "pod"),
    [
        ("web/train", "web/train", None),
        ("PodGroup/ml/train", "ml/train", None),
        ("solo", "ml/solo", None),
        ("po/solo", "ml/solo", "ml/solo"),
        ("bare", "ml/podgroup-pod-bare", "ml/bare"),
        ("tune", "ml/tune-jobtune", None),
        ("vcjob/tune", "ml/tune-jobtune", None),
        ("tune-w-1", "ml/tune-jobtune", "ml/tune-w-1"),
        ("job.batch/etl", "ml/podgroup-jobetl", None),
        ("deploy/ml/etl", "ml/podgroup-depetl", None),
        ("ml/deployment/etl", "ml/podgroup-depetl", None),
        (" serve ", "ml/podgroup-depserve", None),
    ],
)
def test_a_name_is_what_a_user_would_type(runner, name, group, pod):
    answer = runner.json(name, SCENE)
    assert (answer["podGroup"], answer["pod"]) == (group, pod)


def test_a_namespace_can_be_given_apart(runner):
    assert runner.json("train", SCENE, namespace="web")["podGroup"] == "web/train"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train", "could mean podgroup/ml/train, podgroup/web/train"),
        ("etl", "could mean ml/deployment/etl, ml/job/etl"),
        ("trian", "the nearest: ml/train, web/train"),
        ("web/serve", "the nearest: ml/serve"),
        ("vcjob/etl", "the nearest: ml/etl"),
        ("", "is called ''$"),
        ("a/b/c/" + "z" * 10_000, "^.{,400}$"),
    ],
)
def test_an_unclear_name_gets_the_candidates_or_the_nearest(runner, name, message):
    with pytest.raises(InputError, match=message):
        runner.text(name, SCENE)


@pytest.mark.parametrize(("name", "words"), [("theirs", "is left to the scheduler other"), ("paused", "wants no pods")])
def test_a_workload_without_a_job_says_why(runner, name, words):
    assert words in runner.text(name, SCENE)
