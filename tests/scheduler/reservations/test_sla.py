import pytest

from tests.scheduler.harness import NOW, World, config, plan
from tests.scheduler.reservations.scenes import asking, job, nodes, one_idle_node

SLA = config(["priority", "gang", {"name": "sla", "arguments": {"sla-waiting-time": "10m"}}], ["overcommit"])


def test_under_sla_a_gang_reserves_from_its_deadline_on():
    world = World(one_idle_node(), job("first", gpu=1), config=SLA)
    assert world.cycle().started == ["first"]
    world.cycle(after=450)
    assert world.cycle(after=45).sleep_until == NOW + 500
    world.apply(job("second", gpu=1))
    assert not world.cycle(after=5).started


@pytest.mark.parametrize(
    ("annotations", "phase"),
    [
        ({}, "Pending"),
        ({"sla-waiting-time": "1m"}, "Inqueue"),
        ({"volcano.sh/sla-waiting-time": "1h", "sla-waiting-time": "1m"}, "Pending"),
        ({"volcano.sh/sla-waiting-time": "soon", "sla-waiting-time": "1m"}, "Inqueue"),
        ({"sla-waiting-time": "0s"}, "Pending"),
    ],
)
def test_under_sla_an_overdue_job_is_admitted(annotations, phase):
    [group, *_] = job("big", 2, age=100, annotations=annotations, fields=asking(100))
    assert plan(nodes(2), group, config=SLA).phases == {"big": phase}


HASTY = {"volcano.sh/sla-waiting-time": "1s"}


def test_a_jobs_own_waiting_time_does_not_put_it_before_older_jobs():
    jobs = job("older", age=200, namespace="other"), job("hasty", age=100, annotations=HASTY)
    assert plan(nodes(1), jobs, config=SLA).started == ["other/older"]


def test_the_operator_can_allow_shorter_waiting_times():
    sla = {"name": "sla", "arguments": {"sla-waiting-time": "10m", "minWaitingTime": "1s"}}
    jobs = job("older", age=200), job("hasty", age=100, annotations=HASTY)
    assert plan(nodes(1), jobs, config=config(["gang", sla])).started == ["hasty"]


@pytest.mark.parametrize(("age", "started"), [(200, ["other/small"]), (50, [])])
def test_a_jobs_own_waiting_time_holds_back_no_older_job_of_another_namespace(age, started):
    hasty, small = job("hasty", 2, age=100, annotations=HASTY), job("small", age=age, namespace="other")
    assert plan(nodes(2), job("old", on="n0"), hasty, small, config=config(["gang", "sla"])).started == started
