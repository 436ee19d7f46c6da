"""`max-per-user`, holds, and who a job's user is."""

import pytest

from testbed.builders import gang, group, node, pod, quantities, queue
from tests.scheduler.evicting import CLASSES, FULL_TIERS, evicting, job
from tests.scheduler.harness import World, config, plan

USER, PER_USER = "lahar.sh/user", "lahar.sh/max-per-user"
NODES = [node(f"n{number}", gpu=8) for number in range(4)]


def limited(text="nvidia.com/gpu=8", name="default", **spec):
    return queue(name, annotations={PER_USER: text}, **spec)


def of(user, name, *, group_fields=None, **fields):
    return gang(name, 1, group_fields={"labels": {USER: user}} | (group_fields or {}), **{"gpu": 8} | fields)


def test_one_cycle_starts_no_more_than_the_limit_and_the_next_job_starts_when_one_ends():
    first = of("u1", "a1")
    world = World(NODES, limited(), first, of("u1", "a2"), of("u2", "b1"))
    outcome = world.cycle()
    assert outcome.started == ["a1", "b1"]
    allows = "UserLimit: queue default allows each user 8 nvidia.com/gpu"
    assert outcome.reasons == {"a2": f"{allows}: user u1 holds 8, and it needs 8"}
    world.delete(first)
    assert world.cycle().started == ["a2"]


def test_the_user_is_the_groups_or_else_the_pods_or_else_the_namespace():
    both, by_pod = of("u1", "both", labels={USER: "u2"}), gang("by-pod", 1, labels={USER: "u2"})
    world = World(both, by_pod, gang("neither", 1))
    assert {job.name: job.user for job in world.cluster.jobs.values()} == {
        "both": "u1",
        "by-pod": "u2",
        "neither": "default",
    }


def test_a_user_stays_charged_when_the_group_is_deleted():
    running = of("u1", "a1", on="n0", annotations={"lahar.sh/queue": "default"})
    world = World(NODES, limited(), running, of("u1", "a2"))
    world.cycle()
    world.delete(running[0])
    assert world.cycle().started == []


def test_a_parents_limit_is_for_its_whole_branch_and_a_child_cannot_raise_it():
    tree = [
        queue("root"),
        limited(name="lab"),
        queue("a", parent="lab"),
        limited("nvidia.com/gpu=99", "b", parent="lab"),
    ]
    outcome = plan(NODES, tree, of("u1", "a1", queue="a", on="n0"), of("u1", "a2", queue="b"))
    assert outcome.reasons["a2"].startswith("UserLimit: queue lab allows each user 8")


def test_a_job_that_its_limit_stops_is_not_admitted_reserves_nothing_and_evicts_nobody():
    minimum = {"minResources": quantities(gpu=8), "priorityClassName": "high"}
    urgent = of("u1", "admitted", group_fields={"priorityClassName": "high"})
    jobs = [of("u1", "a1", on="n0"), job("low", "low", on="n1", gpu=8), of("u1", "new", group_fields=minimum), urgent]
    tiers = ([*FULL_TIERS[0], "reservation"], FULL_TIERS[1])
    world = World(CLASSES, NODES[:2], limited(), jobs, config=evicting(*tiers))
    outcome = world.cycle()
    assert (outcome.victims, outcome.phases["new"], world.inspect().reserved_starts()) == ([], "Pending", {})
    assert {reason.partition(":")[0] for reason in outcome.reasons.values()} == {"UserLimit"}


def test_a_limit_on_a_model_sends_the_pod_to_another_model():
    nodes = [node(name, gpu=8, labels={"nvidia.com/gpu.product": name.upper()}) for name in ("h100", "l4")]
    outcome = plan(nodes, limited("gpu.lahar.sh/H100=4"), of("u1", "a1"), of("u1", "a2"))
    assert (outcome.binds, list(outcome.reasons)) == ({"a1-0": "l4"}, ["a2"])


def test_pods_beyond_the_minimum_stop_at_the_limit():
    assert len(plan(NODES, limited(), gang("elastic", 20, min_member=2, gpu=1)).binds) == 8


@pytest.mark.parametrize(
    "text",
    [
        "nvidia.com/gpu=8,cpu=256",
        " cpu = 256 ; nvidia.com/gpu = 8, ",
        "cpu: 256\nnvidia.com/gpu: 8\n",
        '{"cpu": "256", "nvidia.com/gpu": 8}',
    ],
)
def test_the_limit_may_be_written_in_any_usual_way(text):
    assert World(limited(text)).cluster.queues["default"].max_per_user == {"cpu": 256_000, "nvidia.com/gpu": 8}


@pytest.mark.parametrize("text", ["8", "nvidia.com/gpu=lots", "cpu=1,000", "cpu=1, cpu=2", "cpu=-1"])
def test_a_limit_that_cannot_be_read_stops_its_branch_and_says_so(text):
    tree = [queue("root"), limited(text, "lab"), queue("a", parent="lab")]
    outcome = plan(NODES, tree, of("u1", "below", queue="a"), of("u1", "elsewhere"))
    assert outcome.started == ["elsewhere"]
    assert outcome.reasons["below"].startswith("Invalid")
    assert f"queue lab above it has {PER_USER}" in outcome.reasons["below"]


def test_a_held_job_is_owed_no_quota_and_starts_when_it_is_released():
    minimum = {"minResources": quantities(gpu=8)}
    held, pod = gang("held", 1, gpu=8, group_fields=minimum | {"annotations": {"lahar.sh/hold": "true"}})
    held["status"]["phase"] = "Inqueue"
    world = World(NODES[0], held, pod, group("next", **minimum), config=config(["gang"], ["proportion"]))
    outcome = world.cycle()
    assert (outcome.phases["next"], outcome.reasons["held"].partition(":")[0]) == ("Inqueue", "Held")
    world.apply(held | {"metadata": held["metadata"] | {"annotations": {}}})
    assert world.cycle().started == ["held"]


def test_a_job_over_its_users_limit_reserves_nothing_even_if_one_of_its_pods_asks_for_nothing():
    waiting = [gang("waiting", 2, gpu=8, group_fields={"labels": {USER: "u1"}}), pod("waiting-idle", group="waiting")]
    reserving = config(["gang", "reservation"], ["predicates"])
    world = World(NODES, limited("nvidia.com/gpu=8"), of("u1", "old", on="n1"), waiting, config=reserving)
    assert world.cycle().reasons["waiting"].startswith("UserLimit")
    assert not world.inspect().reserved_starts()
