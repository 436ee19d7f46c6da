"""A job goes by the name that a person gave it, and what a tenant writes on its group never reaches a terminal raw."""

import pytest

from lahar.objects.last_eviction import LAST_EVICTION_ANNOTATION, LastEviction, last_eviction_in
from lahar.objects.meta import Metadata, OwnerReference
from lahar.objects.titles import title_of


@pytest.mark.parametrize(
    ("name", "api_version", "kind", "owner", "title"),
    [
        ("podgroup-u1", "batch/v1", "Job", "sweep", "job/sweep"),
        ("podgroup-u1", "v1", "Pod", "notebook", "pod/notebook"),
        ("podgroup-u1", "apps/v1", "ReplicaSet", "web-5d8f", "deployment/web"),
        ("podgroup-u1.2.1", "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", "leaderworkerset/llm.2.1"),
        ("train-u1", "batch.volcano.sh/v1alpha1", "Job", "train", "vcjob/train"),
        ("ray-tune-pg", "ray.io/v1", "RayCluster", "tune", "raycluster/tune"),
        ("by-hand", "batch/v1", "Job", "sweep", "by-hand"),
        ("podgroup-u1-other", "batch/v1", "Job", "sweep", "podgroup-u1-other"),
        ("podgroup-u1", "batch/v1", "Job", "x\n\x1b[2J", "podgroup-u1"),
        ("podgroup-u1", "batch/v1", "other/Job", "theirs", "podgroup-u1"),
    ],
)
def test_titles(name, api_version, kind, owner, title):
    group = Metadata(name, owner_references=(OwnerReference(api_version, kind, owner, "u1", controller=True),))
    assert title_of(name, group, {"pod-template-hash": "5d8f"}) == title


def test_a_record_of_version_1_is_read():
    stored = '{"version":1,"time":1700000000,"action":"preempt","message":"preempt for lab/urgent","later":[1]}'
    record = LastEviction(1, 1700000000, "preempt", "preempt for lab/urgent")
    assert last_eviction_in({LAST_EVICTION_ANNOTATION: stored}) == record
    assert last_eviction_in({LAST_EVICTION_ANNOTATION: record.encode()}) == record


@pytest.mark.parametrize(
    "text",
    [
        "",
        "null",
        '{"x":' + "[" * 4000,
        '{"version":2,"time":1,"action":"a","message":"m"}',
        '{"version":1,"time":1e99,"action":"a","message":"m"}',
        '{"version":1,"time":99999999999999,"action":"a","message":"m"}',
        '{"version":1,"time":1,"action":"a\\n","message":"m"}',
        '{"version":1,"time":1,"action":"a","message":"\\u001b[2J"}',
    ],
    ids=lambda text: text[:60],
)
def test_a_record_that_cannot_be_read_is_absent(text):
    assert last_eviction_in({LAST_EVICTION_ANNOTATION: text}) is None
