"""Without the `resourcequota` plugin, it is the API server that holds a namespace to its quota."""

from testbed.builders import GPU, group, node, pod, quota
from tests.manifests.workloads import SUBMITTED
from tests.scheduler.harness import config
from tests.simulation.replays import job, replay, waits

NODES = [node(name, gpu=8) for name in "abcd"]
SIXTEEN_GPUS = quota({f"requests.{GPU}": 16})


def test_a_job_waits_for_its_quota_although_nodes_are_idle():
    jobs = [job("first", 0, 100, pods=2, gpus=8), job("second", 10, 100, pods=2, gpus=8), job("third", 20, 5, gpus=1)]
    assert waits(replay(NODES, jobs)) == {"first": 0, "second": 0, "third": 80}
    run = replay(NODES, SIXTEEN_GPUS, jobs)
    assert waits(run) == {"first": 0, "second": 90, "third": 180}
    assert [(each.pods, each.size) for each in run.finished] == [(2, 16), (2, 16), (1, 1)]


def test_an_elastic_job_runs_with_the_pods_that_its_quota_allows():
    run = replay(NODES, SIXTEEN_GPUS, job("elastic", 0, 100, pods=4, minimum=1, gpus=8), job("next", 1, 99, gpus=8))
    assert waits(run) == {"elastic": 0, "next": 99}


def test_a_gang_larger_than_its_quota_blocks_it_unless_the_plugin_keeps_it_out():
    jobs = [job("large", 0, 100, pods=3, gpus=8), job("small", 1, 100, gpus=8)]
    run = replay(NODES, SIXTEEN_GPUS, jobs)
    assert [(each.job, each.reason) for each in run.unfinished] == [
        ("default/large", "QuotaExceeded"),
        ("default/small", "QuotaExceeded"),
    ]
    assert run.unfinished[0].message.endswith(f"ResourceQuota default/limit allows no more than 16 requests.{GPU}")
    assert waits(replay(NODES, SIXTEEN_GPUS, jobs, config=config(["gang", "resourcequota"]))) == {"small": 0}


def test_the_pods_of_a_dump_are_counted_once_and_give_their_quota_back():
    used = quota({"pods": 2}, {"pods": 2})
    lasting = {"annotations": {"lahar.sh/duration": "50s"}}
    groups = [group(name, meta=lasting) for name in ("runs", "waits")]
    dumped = [pod("runs-0", group="runs", on="a", meta=SUBMITTED), pod("waits-0", group="waits", meta=SUBMITTED)]
    run = replay(NODES, used, groups, dumped, job("new", 0, 10, pods=2))
    assert waits(run) == {"waits": 0, "new": 50}


def test_another_namespaces_quota_holds_nothing_back():
    assert waits(replay(NODES, quota({"pods": 0}, namespace="other"), job("free", 0, 10))) == {"free": 0}
