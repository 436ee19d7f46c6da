import pytest

from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from testbed.builders import gang, node, pod, quantities, queue
from tests.scheduler.harness import NOW
from tests.scheduler.stage import Stage, bound_ago, budget, elastic, lending, lent_node
from tests.scheduler.topology.scenes import replicated

KEPT = {"annotations": {"volcano.sh/preemptable": "false"}}


def singles(count):
    return [elastic(f"job{i}", 1, on="lent") for i in range(count)]


@pytest.mark.parametrize(
    ("fields", "others", "evicted"),
    [
        pytest.param({}, [], ["job-0"], id="no guard"),
        pytest.param(KEPT, [], [], id="the pod's annotation"),
        pytest.param({"group_fields": KEPT}, [], [], id="the group's annotation"),
        pytest.param({"namespace": "kube-system"}, [], [], id="conformance"),
        pytest.param({}, [budget(0, {})], [], id="pdb"),
        pytest.param({"labels": {"volcano.sh/cooldown-time": "1h"}, "status": bound_ago(1)}, [], [], id="cdp"),
        pytest.param({}, [queue(guarantee={"resource": quantities(gpu=1)})], [], id="a guarantee"),
    ],
)
def test_every_guard_holds(fields, others, evicted):
    guarded = lending("conformance", "pdb", "cdp", "proportion")
    assert Stage(lent_node(), elastic("job", 1, on="lent", **fields), others, config=guarded).cycle().victims == evicted


def test_one_guarded_pod_keeps_its_whole_gang():
    stage = Stage(lent_node(), gang("job", 2, on="lent"), pod("job-1", "job", on="lent", **KEPT), config=lending())
    assert stage.cycle().victims == []


@pytest.mark.parametrize(("needed", "victims"), [(1, 2), (2, 4)], ids=["one surplus pod", "no surplus pod"])
def test_a_pod_takes_its_subgroup_along_or_else_its_job(needed, victims):
    job = replicated("job", 2, 2, needed=needed, on=["lent", "own", "own", "own"], gpu=1)
    outcome = Stage(lent_node(), node("own", gpu=8), job, config=lending()).cycle()
    assert outcome.victims == ["job-0-0", "job-0-1", "job-1-0", "job-1-1"][:victims]


def test_a_pod_of_no_job_is_left_alone():
    assert Stage(lent_node(), pod("daemon", on="lent"), config=lending()).cycle().victims == []


@pytest.mark.parametrize(("brake", "evicted", "reported"), [("on", 2, 0), ("report", 0, 2), ("off", 0, 0)])
def test_under_any_brake_it_acts_once_and_comes_to_rest(brake, evicted, reported):
    stage = Stage(lent_node(), singles(2), elastic("waiting", 1), config=lending(evictions={"shuffle": brake}))
    outcomes = stage.settle()
    assert sum(len(outcome.evictions) for outcome in outcomes) == evicted
    assert sum(len(outcome.reported) for outcome in outcomes) == reported
    assert stage.next_wake() >= NOW + 60


def test_a_victim_that_is_named_again_keeps_its_place_in_the_queue():
    stage = Stage(lent_node(), gang("job", 2, on="lent"), config=lending(evictions={"hourlyBudget": 2}))
    assert stage.cycle().victims == ["job-0", "job-1"]
    outcome = stage.cycle(after=60)
    assert (outcome.victims, outcome.withdrawn, len(stage.cluster.evictions.queued)) == ([], [], 2)


@pytest.mark.parametrize("brake", ["report", "off"])
def test_pulling_the_brake_withdraws_what_is_queued(brake):
    stage = Stage(lent_node(), singles(1), config=lending())
    stage.cycle()
    stage.scheduler = Scheduler(load_configuration(lending(evictions={"shuffle": brake}), BUILT_IN).configuration)
    assert stage.cycle().withdrawn == ["job0-0"]


def test_the_hourly_budget_stops_it_for_an_hour():
    stage = Stage(lent_node(), singles(3), config=lending(evictions={"hourlyBudget": 2}))
    assert stage.cycle().victims == ["job0-0", "job1-0"]
    stage.remove("job0-0", "job1-0")
    assert stage.cycle(after=3540).victims == []
    assert stage.cycle(after=60).victims == ["job2-0"]


def test_a_gang_larger_than_the_hourly_budget_stays():
    stage = Stage(lent_node(), gang("job", 3, on="lent"), config=lending(evictions={"hourlyBudget": 2}))
    assert stage.cycle().victims == []


def test_it_comes_to_rest_when_every_eviction_is_refused():
    stage, tried = Stage(lent_node(), elastic("job", 3, on="lent"), config=lending()), []
    for _ in range(5):
        for name in stage.cycle().victims:
            tried.append(name)
            stage.refuse(name)
    assert (tried, stage.cycle().sleep_until) == (["job-0", "job-1", "job-2"], NOW + 60)


def test_a_refusal_of_one_member_withdraws_the_rest_of_its_gang():
    stage = Stage(lent_node(), gang("job", 2, on="lent"), config=lending())
    stage.cycle()
    stage.refuse("job-0")
    assert stage.cycle().withdrawn == ["job-1"]
