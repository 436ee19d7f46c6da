"""The examples with numbers that the manual gives for its rules come out as it says, under `lahar plan`."""

import json
import re
from collections import Counter
from typing import NamedTuple

import pytest
import yaml

from lahar.scheduler.config.loader import DEFAULT
from testbed.builders import gang, group, node, priority_class, queue
from tests.commands import dump, lahar, printed
from tests.manual.pages import PAGES, ROOT
from tests.simulation.replays import job as row, replay, waits

GPU = "nvidia.com/gpu"
NOON = "2026-01-01T12:00:00Z"
CLASSES = [priority_class(f"p{value}", value) for value in (10, 100, 1000)]
OWNED = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}]}
GUARDED = {"annotations": {"volcano.sh/preemptable": "false"}}


class Plan(NamedTuple):
    starts: Counter
    evicts: Counter
    """Both count pods, by the first word of their names."""
    waits: dict


def configuration(actions="enqueue, allocate, backfill", *more, shares="capacity", **arguments):
    first = [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, *({"name": name} for name in more)]
    second = [{"name": "predicates"}, {"name": shares, "arguments": arguments}]
    return {"actions": actions, "tiers": [{"plugins": first}, {"plugins": second}]}


EVICTING = configuration("enqueue, allocate, preempt, reclaim")


@pytest.fixture
def plan(tmp_path):
    def run(config, *manifests):
        (file := tmp_path / "scheduler.yaml").write_text(yaml.dump(config))
        given = dump(CLASSES, manifests)
        found = json.loads(printed("plan", "-", f"--config={file}", f"--now={NOON}", "-ojson", given=given))
        starts, evicts = (
            Counter(short(each["pod"]).split("-")[0] for each in found[key]) for key in ("binds", "evictions")
        )
        return Plan(starts, evicts, {short(each["podGroup"]): each["reason"] for each in found["pending"]})

    return run


def short(key):
    return key.partition("/")[2]


def nodes(count):
    return [node(f"n{i}", gpu=8) for i in range(count)]


def job(name, pods=1, *, gpu=8, priority=None, runtime=None, created=NOON, user=None, more=None, **fields):
    group_fields = {"meta": {"creationTimestamp": created}} | (more or {})
    group_fields |= {"priorityClassName": f"p{priority}"} if priority else {}
    group_fields |= {"annotations": {"lahar.sh/runtime": runtime}} if runtime else {}
    group_fields |= {"labels": {"lahar.sh/user": user}} if user else {}
    status = {"startTime": created} if fields.get("on") else {}
    meta = OWNED | {"creationTimestamp": created}
    return gang(name, pods, gpu=gpu, group_fields=group_fields, status=status, meta=meta, **fields)


def flood(name, count=32, gpu=1, **fields):
    return [job(f"{name}-{i}", gpu=gpu, queue=name, **fields) for i in range(count)]


def deserving(**gpus):
    return [queue(name, deserved={GPU: amount}) for name, amount in gpus.items()]


def test_a_gang_starts_whole_or_not_at_all(plan):
    assert plan(DEFAULT, nodes(1), job("a", 3, gpu=4)) == ({}, {}, {"a": "NoNodeFits"})
    assert plan(DEFAULT, nodes(1), job("a", 3, gpu=4, min_member=2)).starts == {"a": 2}


def test_admission(plan):
    cluster = [nodes(2), queue("other"), job("old", 2, on=["n0", "n1"], queue="other")]
    assert plan(DEFAULT, cluster, group("new", minResources={GPU: 8})).waits == {"new": "ClusterFull"}


def test_order(plan):
    early = job("early", created="2026-01-01T09:00:00Z")
    assert plan(DEFAULT, nodes(1), early, job("late")).starts == {"early": 1}
    assert plan(DEFAULT, nodes(1), early, job("late", priority=1000)).starts == {"late": 1}


def test_shares_by_weight(plan):
    cluster = [nodes(4), queue("vision", weight=3), queue("speech", weight=1), flood("vision")]
    assert plan(DEFAULT, cluster, flood("speech")).starts == {"vision": 24, "speech": 8}
    assert plan(DEFAULT, cluster, flood("speech", 4)).starts == {"vision": 28, "speech": 4}


def test_shares_by_amount(plan):
    cluster = [nodes(4), deserving(vision=24, speech=8), flood("speech")]
    assert plan(configuration(), cluster, flood("vision")).starts == {"vision": 24, "speech": 8}
    assert plan(configuration(), cluster).starts == {"speech": 32}


@pytest.mark.parametrize("shares", ["capacity", "proportion"])
def test_a_capability_and_a_guarantee(plan, shares):
    config, cluster = configuration(shares=shares), [nodes(4), flood("speech")]
    assert plan(config, cluster, queue("speech", capability={GPU: 16})).starts == {"speech": 16}
    kept = queue("vision", deserved={GPU: 8}, guarantee={"resource": {GPU: 8}})
    assert plan(config, cluster, queue("speech"), kept).starts == {"speech": 24}


def test_pods_that_cannot_be_evicted_do_not_borrow(plan):
    found = plan(EVICTING, nodes(4), deserving(vision=24, speech=8), flood("speech", 2, gpu=8, **GUARDED))
    assert (found.starts, found.waits) == ({"speech": 1}, {"speech-1": "NotPreemptable"})


def test_a_reservation(plan):
    jobs = [job("old", 2, on=["n0", "n1"], runtime="1h"), job("big", 4, created="2026-01-01T11:00:00Z")]
    jobs += [job("long", runtime="2h"), job("short", runtime="30m")]
    found = plan(configuration("enqueue, allocate", "reservation"), nodes(4), jobs)
    assert (found.starts, found.waits) == ({"short": 1}, {"big": "Reserved", "long": "HeldBack"})
    assert plan(DEFAULT, nodes(4), jobs).starts == {"long": 1, "short": 1}


@pytest.mark.parametrize(("created", "starts"), [("2025-12-31T13:00:00Z", 2), ("2025-12-31T11:00:00Z", 0)])
def test_a_gang_larger_than_its_share_gets_a_turn_after_a_day(plan, created, starts):
    cluster = [nodes(4), deserving(vision=16, speech=16), job("old", 2, on=["n0", "n1"], runtime="1h")]
    jobs = [job("big", 4, queue="vision", created=created), flood("speech", 2, gpu=8, runtime="2h")]
    assert plan(configuration("enqueue, allocate", "reservation"), cluster, jobs).starts["speech"] == starts


@pytest.mark.parametrize(("gap", "fills_it"), [("70m", True), ("50m", False)])
def test_a_job_that_states_no_run_time_may_fill_a_gap_as_long_as_its_user_s_shortest_job(gap, fills_it):
    """This takes a replay, since a prediction needs jobs that have ended."""
    rows = [row(f"past-{hours}", 0, f"{hours}h", user="ada", gpus=8) for hours in (1, 2, 6)]
    rows += [row("old", "7h", gap, estimate=gap, pods=2, gpus=8), row("big", "7h1m", "1h", pods=4, gpus=8)]
    rows.append(row("new", "7h2m", "10m", user="ada", gpus=8))
    run = replay(rows, config=configuration("enqueue, allocate", "reservation"), nodes=4)
    assert (waits(run)["new"] == 0) == fills_it


def test_fair_share(plan):
    jobs = [
        job("old", on="n0", user="ada"),
        job("ada", user="ada", created="2026-01-01T09:00:00Z"),
        job("ben", user="ben"),
    ]
    assert plan(configuration("enqueue, allocate", "fairshare"), nodes(2), jobs).starts == {"ben": 1}


def test_preempt(plan):
    cluster = [nodes(2), job("low", on="n0", priority=10), job("mid", on="n1", priority=100)]
    assert plan(EVICTING, cluster, job("new", priority=1000)).evicts == {"low": 1}
    assert plan(EVICTING, cluster, job("new", priority=10)).evicts == {}
    assert plan(EVICTING, cluster, job("new", 2, priority=100)).evicts == {}


def test_reclaim(plan):
    running = [job(f"vision-{i}", on=f"n{i}", queue="vision", priority=1000) for i in range(4)]
    cluster = [nodes(4), deserving(vision=16, speech=16), running]
    assert plan(EVICTING, cluster, job("new", 2, queue="speech")).evicts == {"vision": 2}
    assert plan(EVICTING, cluster, job("new", 3, queue="speech")).evicts == {}


def test_reclaim_of_two_resources(plan):
    queues = [queue(name, deserved={GPU: 8, "cpu": 64}) for name in ("vision", "speech")]

    def victims(cpu):
        running = flood("vision", 4, gpu=4, cpu=cpu, on="n")
        return plan(EVICTING, node("n", gpu=16, cpu=128), queues, running, job("new", queue="speech", cpu=80)).evicts

    assert (victims(24), victims(16)) == ({"vision": 2}, {})


def test_a_share_of_gpus_brings_cpus_with_it(plan):
    cluster = [node("n", gpu=16, cpu=128), deserving(vision=8, speech=8), flood("vision", 4, gpu=4, cpu=32, on="n")]
    assert plan(EVICTING, cluster, job("new", gpu=4, cpu=32, queue="speech")).evicts == {"vision": 1}


def test_preempt_and_reclaim_together(plan):
    running = [job("own", gpu=4, on="n0", queue="speech"), job("lent", gpu=4, on="n0", queue="vision")]
    found = plan(EVICTING, nodes(1), deserving(speech=8, vision=0), running, job("new", queue="speech", priority=1000))
    assert found.evicts == {"own": 1, "lent": 1}


def test_priority_across_queues(plan):
    cluster = [
        node("n", gpu=12),
        deserving(production=4, research=4),
        flood("production", 1, gpu=4, on="n", priority=1000),
    ]
    cluster.append(flood("research", 2, gpu=4, on="n", priority=10))
    config = configuration("enqueue, allocate, reclaim", reclaimBorrowedByPriority=True)
    assert plan(config, cluster, job("new", gpu=4, queue="production", priority=1000)).evicts == {"research": 1}
    assert plan(config, cluster, job("new", gpu=8, queue="production", priority=1000)).evicts == {}
    assert plan(EVICTING, cluster, job("new", gpu=4, queue="production", priority=1000)).evicts == {}


def test_a_gang_loses_surplus_pods_or_all(plan):
    cluster = [nodes(4), job("old", 4, min_member=2, on=["n0", "n1", "n2", "n3"])]
    assert plan(EVICTING, cluster, job("new", 2, priority=1000)).evicts == {"old": 2}
    assert plan(EVICTING, cluster, job("new", 3, priority=1000)).evicts == {"old": 4}
    vetoing = {"actions": "allocate, preempt", "tiers": [{"plugins": [{"name": "priority"}, {"name": "gang"}]}]}
    assert plan(vetoing, cluster, job("new", 3, priority=1000)).evicts == {}
    vetoing["tiers"].append({"plugins": [{"name": "drf"}]})
    assert plan(vetoing, cluster, job("new", 3, priority=1000)).evicts == {"old": 4}


def test_the_least_work_is_lost(plan):
    running = [
        job("hours", on="n0", created="2026-01-01T02:00:00Z"),
        job("minutes", on="n1", created="2026-01-01T11:50:00Z"),
    ]
    assert plan(EVICTING, nodes(2), running, job("new", priority=1000)).evicts == {"minutes": 1}


def test_consolidation(plan):
    cluster = [nodes(2), job("small-0", gpu=4, on="n0"), job("small-1", gpu=4, on="n1"), job("new")]
    found = plan(configuration("enqueue, allocate, consolidate"), cluster)
    assert (found.evicts, found.waits["new"]) == ({"small": 1}, "WaitingForRoom")


def test_one_rack(plan):
    racks = [node(f"n{i}", gpu=8, labels={"rack": f"r{i // 2}"}) for i in range(4)]
    config = configuration()
    config["tiers"][1]["plugins"].append(
        {"name": "network-topology-aware", "arguments": {"hypernode.labels": ["rack"]}}
    )
    for mode, pods, starts in (("hard", 2, 2), ("hard", 3, 0), ("soft", 3, 3)):
        asked = {"networkTopology": {"mode": mode, "highestTierAllowed": 1}}
        assert plan(config, racks, job("new", pods, more=asked)).starts["new"] == starts


FRAMEWORKS = ROOT / "examples/frameworks"


@pytest.mark.parametrize("name", sorted({file.name for file in FRAMEWORKS.iterdir()} - {"cluster.yaml"}))
def test_each_framework_s_job_starts_in_its_queue_and_all_but_spark_s_is_a_gang(name):
    def planned(*flags):
        done = lahar("plan", FRAMEWORKS / "cluster.yaml", FRAMEWORKS / name, *flags)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert re.search(r"^Starts  1 job, [23] pods\n.*\n +\S+ +research ", planned())
    assert ("Starts" in planned("--node-selector=kubernetes.io/hostname:gpu-1")) == name.startswith("spark")
    assert f"<!-- generated: examples/frameworks/{name} -->" in PAGES["frameworks.md"]
