import pytest

from testbed.builders import gang, group, node, priority_class, quota
from tests.scheduler.harness import NOW, World, config, plan
from tests.scheduler.stage import stamp

LAYOUT = config(["resourcequota", "gang"], actions="enqueue")
SUBMITTED = {"creationTimestamp": stamp(NOW - 60)}


def job(name, size=2, *, pods=0, phase="Pending", meta=SUBMITTED, namespace="default"):
    """Each member takes one CPU and may use two. So many `pods` exist."""
    stated = {"cpu": size, "requests.cpu": size, "limits.cpu": 2 * size, "count/pods": size}
    fields = {"minResources": stated, "phase": phase, "meta": meta}
    return gang(name, pods, min_member=size, cpu=1, namespace=namespace, group_fields=fields)


def admitted(outcome):
    return "".join(name for name, phase in sorted(outcome.phases.items()) if phase == "Inqueue")


@pytest.mark.parametrize(("key", "each"), [("cpu", 1), ("requests.cpu", 1), ("limits.cpu", 2), ("count/pods", 1)])
@pytest.mark.parametrize(
    ("hard", "used", "jobs", "expected"),
    [
        (5, 0, [job("a"), job("b"), job("c"), job("d", 1)], "abd"),
        (5, 2, [job("a"), job("b")], "a"),
        (4, 4, [job("a", pods=2), job("b", pods=2), job("c")], "ab"),
        (4, 0, [job("a", 3, phase="Inqueue"), job("b"), job("c", 1)], "ac"),
        (5, 2, [job("a", 3, pods=2, phase="Inqueue"), job("b"), job("c", 1)], "ab"),
        (3, 2, [job("a", pods=2, meta={})], ""),
        (3, None, [job("a", pods=2, meta={}), job("b", pods=2, meta={})], "a"),
        (3, None, [job("a", pods=2), job("b", pods=2)], "a"),
    ],
)
def test_each_pod_counts_once_whether_it_exists_yet_or_not(key, each, hard, used, jobs, expected):
    limit = quota({key: hard * each}, None if used is None else {key: used * each})
    assert admitted(plan(node("n"), limit, jobs, config=LAYOUT)) == expected


def test_a_quota_without_a_status_counts_what_runs():
    running = [node("n"), gang("old", 2, on="n", cpu=1)]
    assert admitted(plan(running, quota({"requests.cpu": 3}), job("a"), job("b", 1), config=LAYOUT)) == "b"


def test_an_admitted_job_that_is_held_takes_none_of_the_quota():
    held = job("a", phase="Inqueue", meta=SUBMITTED | {"annotations": {"lahar.sh/hold": "true"}})
    assert plan(node("n"), quota({"cpu": 3}, {"cpu": 0}), held, job("b"), config=LAYOUT).phases["b"] == "Inqueue"


def test_every_quota_of_its_own_namespace_holds_and_a_refused_job_takes_nothing():
    quotas = [quota({"cpu": 9}, name="wide"), quota({"requests.cpu": 4}), quota({"cpu": 0}, namespace="other")]
    layout = config(["resourcequota", "overcommit"], actions="enqueue")
    outcome = plan(node("n", cpu=2), quotas, job("a", 4), job("b"), job("c", 3), config=layout)
    assert admitted(outcome) == "b"
    assert outcome.reasons["c"] == "QuotaExceeded: quota default/limit: needs 3 requests.cpu, 2 left of 4"


@pytest.mark.parametrize(
    "event",
    [
        lambda world: world.apply(quota({"cpu": 6}, {"cpu": 2})),
        lambda world: world.apply(quota({"cpu": 4}, {"cpu": 0})),
        lambda world: world.delete(quota({})),
        lambda world: world.delete(job("a")),
        lambda world: world.apply(job("a", pods=2, phase="Inqueue")),  # They were what `used` counted.
    ],
)
def test_a_sleeping_job_wakes_when_its_quota_has_room(event):
    world = World(quota({"cpu": 4}, {"cpu": 2}), job("a", phase="Inqueue"), job("b"), config=LAYOUT)
    for name in "xyz":
        world.apply(node(name))
        assert world.cycle().phases.get("b") != "Inqueue"
    event(world)
    assert world.cycle().phases["b"] == "Inqueue"


def test_jobs_that_could_preempt_share_the_quota_too():
    full = [node("n", cpu=4), priority_class("high", 9), gang("old", 4, min_member=0, on="n", cpu=1, namespace="x")]
    preemptors = [group(name, 2, minResources={"cpu": 2}, priorityClassName="high") for name in "ab"]
    layout = config(["priority", "gang", "resourcequota", "overcommit"], actions="enqueue, allocate, preempt")
    assert [admitted(plan(full, preemptors, quota({"cpu": hard}), config=layout)) for hard in (1, 3, 4)] == [
        "",
        "a",
        "ab",
    ]


def test_without_the_plugin_a_change_of_quota_is_no_news():
    world = World(quota({"cpu": 1}), job("a"))
    world.settle()
    version = world.cluster.version
    world.apply(quota({"cpu": 9}))
    assert world.cluster.version == version
