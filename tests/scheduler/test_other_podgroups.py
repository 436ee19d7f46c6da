"""The PodGroups of coscheduling and of Kubernetes itself."""

import json

import pytest

from lahar.pressure.victims import GangStatus
from testbed.builders import gang, node, priority_class, queue
from tests.commands import dump, printed
from tests.other_gangs import COSCHEDULING, KUBERNETES, QUEUE, SUFFIXES, members, other_gang, other_group
from tests.scheduler.harness import World, as_object, config, plan

kinds = pytest.mark.parametrize("kind", SUFFIXES)
PREEMPT = config(["priority", "conformance"], ["gang", "predicates"], actions="enqueue, allocate, preempt")
HIGH = {"priorityClassName": "high", "priority": 100}


@kinds
def test_a_gang_starts_whole_or_not_at_all(kind):
    outcome = plan(node("n", gpu=2), other_gang(kind, "big", 3, gpu=1), other_gang(kind, "small", 2, gpu=1))
    assert set(outcome.binds) == {"small-0", "small-1"}
    assert outcome.reasons[f"big{SUFFIXES[kind]}"].startswith("NoNodeFits")


@kinds
def test_pods_wait_for_their_group_even_if_volcano_s_controller_gave_them_one(kind):
    automatic = gang("podgroup-1", 0, min_member=1)
    world = World(node("n"), automatic, gang("job", 0), members(kind, "job", 2, group="podgroup-1", cpu=1))
    assert (
        world.cycle().reasons[f"job{SUFFIXES[kind]}"].startswith(f"NoPodGroup: PodGroup job of {kind.split('/')[0]} ")
    )
    world.apply(other_group(kind, "job", 2))
    assert len(world.cycle().binds) == 2


def test_three_kinds_with_one_name_are_three_jobs():
    others = [other_group(COSCHEDULING, "job", 3), other_group(KUBERNETES, "job", 2)]
    pods = [members(COSCHEDULING, "job", 2, "c", cpu=1), members(KUBERNETES, "job", 2, "k", cpu=1)]
    world = World(node("n"), gang("job", 1, cpu=1), others, pods)
    assert world.cycle().started == ["job", "job:kubernetes"]
    world.delete(others[0])
    assert [key for key, job in world.cluster.jobs.items() if not job.source] == ["default/job:coscheduling"]


@kinds
def test_annotations_and_labels_give_the_queue_user_run_time_and_hold(kind):
    stated = {QUEUE: "red", "lahar.sh/runtime": "5m", "lahar.sh/hold": "true", "volcano.sh/preemptable": "false"}
    fields = {"annotations": stated, "labels": {"lahar.sh/user": "ada"}}
    world = World(node("n"), queue("red"), other_gang(kind, "job", 1, group_fields=fields, annotations={QUEUE: "blue"}))
    assert world.cycle().reasons[f"job{SUFFIXES[kind]}"].startswith("Held")
    [job] = world.cluster.jobs.values()
    assert (job.queue.name, job.user, job.runtime, job.spec.preemptable) == ("red", "ada", 300, None)


@kinds
def test_the_pods_give_a_queue_and_their_lowest_priority(kind):
    pods = members(kind, "job", 2, annotations={QUEUE: "red"}, spec=HIGH, cpu=1)
    world = World(queue("red"), priority_class("high", 100), other_group(kind, "job", 2), pods)
    world.cycle()
    [job] = world.cluster.jobs.values()
    assert (job.queue.name, job.priority) == ("red", 100)
    world.apply(members(kind, "job", 1, "plain", cpu=1))
    world.cycle()
    assert job.priority == 0


@kinds
def test_a_running_gang_needs_no_admission_after_a_restart_and_is_evicted_whole(kind):
    world = World(
        node("n", gpu=2), priority_class("high", 100), other_gang(kind, "job", 2, on="n", gpu=1), config=PREEMPT
    )
    assert world.cycle().phases == {f"job{SUFFIXES[kind]}": "Running"}
    world.apply(other_gang(kind, "urgent", 1, gpu=1, spec=HIGH))
    assert world.cycle().victims == ["job-0", "job-1"]


@kinds
def test_another_scheduler_s_gang_is_neither_charged_nor_evicted_nor_owed_room(kind):
    theirs = {"schedulerName": "default-scheduler"}
    fields = {"minResources": {"nvidia.com/gpu": 2}}
    running = other_gang(kind, "theirs", 2, group_fields=fields, on="n", gpu=1, spec=theirs)
    urgent = gang("urgent", 1, gpu=1, group_fields={"priorityClassName": "high"})
    world = World(node("n", gpu=2), priority_class("high", 100), running, urgent, config=PREEMPT)
    outcome = world.cycle()
    assert (outcome.victims, list(outcome.reasons), world.cluster.queues["default"].allocated) == ([], ["urgent"], {})


def test_a_basic_group_is_no_gang():
    group = other_group(KUBERNETES, "job", 0, schedulingPolicy={"basic": {}})
    assert len(plan(node("n", gpu=2), group, members(KUBERNETES, "job", 3, gpu=1)).binds) == 2
    assert GangStatus.of(as_object(group)).minimum == 1


@pytest.mark.parametrize(
    "rule",
    [
        {"schedulingConstraints": {"topology": [{"key": "rack"}]}},
        {"parentCompositePodGroupName": "all"},
        {"resourceClaims": [{"name": "shared"}]},
    ],
)
def test_a_rule_that_cannot_be_checked_keeps_the_gang_waiting(rule):
    outcome = plan(node("n"), other_gang(KUBERNETES, "job", 2, group_fields=rule, cpu=1))
    assert outcome.reasons["job:kubernetes"].startswith("Unsupported")


def test_explain_and_simulate_know_them():
    fields = {"annotations": {"lahar.sh/duration": "10m"}}
    gangs = [*other_gang(COSCHEDULING, "a", 2, group_fields=fields, gpu=1), other_group(KUBERNETES, "idle", 1)]
    gangs += other_gang(KUBERNETES, "b", 2, group_fields=fields, gpu=1)
    given = dump(node("n", gpu=3), gangs)
    for name in ("b", "podgroup/default/b:kubernetes"):
        assert json.loads(printed("explain", name, "-", "-o", "json", given=given))["state"] == "waiting"
    assert "nothing of it waits" in printed("explain", "idle", "-", given=given)
    [run] = json.loads(printed("simulate", "-", "-o", "json", given=given))["runs"]
    assert run["makespanSeconds"] == 1200
