from datetime import timedelta, timezone

import pytest

from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from testbed.builders import gang, node
from tests.scheduler.harness import NOW
from tests.scheduler.stage import ZONE, Stage, elastic, grounds, lending, lent_node

PREEMPTABLE = "volcano.sh/preemptable"
REVOCABLE = {ZONE: "*"}
OPEN = "11:00-13:00"
LEAST, MOST = "volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable"


def clock(hour, minute=0, second=0):
    return NOW + (hour - 12) * 3600 + minute * 60 + second


def borrower(name="job"):
    return elastic(name, 1, annotations=REVOCABLE)


@pytest.mark.parametrize(
    ("window", "at", "is_open"),
    [
        ("1:00-4:00", clock(0, 59, 59), False),
        ("1:00-4:00", clock(1), True),
        ("1:00-4:00", clock(4), True),
        ("1:00-4:00", clock(4, 0, 1), False),
        ("21:00-06:00", clock(20, 59, 59), False),
        ("21:00-06:00", clock(23), True),
        ("21:00-06:00", clock(0), True),
        ("21:00-06:00", clock(6), True),
        ("21:00-06:00", clock(6, 0, 1), False),
        ("09:00-09:00", clock(8, 59, 59), True),
        ("all day", clock(12), False),
    ],
)
def test_a_window_includes_its_ends_and_may_cross_midnight(window, at, is_open):
    assert bool(Stage(lent_node(), borrower(), config=lending(window=window), at=at).cycle().binds) is is_open


def test_a_window_is_in_local_time():
    stage = Stage(lent_node(), borrower(), config=lending(), zone=timezone(timedelta(hours=10)))
    assert stage.cycle().started == ["job"]


@pytest.mark.parametrize("window", ["24:00-01:00", "1-4", 600])
def test_a_malformed_window_is_warned_of(window):
    assert load_configuration(lending(window=window), BUILT_IN).warnings == [
        f"tiers[0].plugins[0].arguments.tdm.revocable-zone.night: {window!r} cannot be used: "
        "a window such as 21:00-06:00 is needed"
    ]


def test_the_scheduler_wakes_when_a_window_opens():
    stage = Stage(lent_node(), borrower(), config=lending(window="12:07-13:00"), at=clock(12, 6, 50))
    outcomes = stage.settle()
    assert outcomes[0].reasons["job"].endswith("1 of 1 node in a revocable zone that is closed to it")
    assert stage.next_wake() == clock(12, 7)
    assert stage.cycle(after=10).started == ["job"]


def test_a_cycle_in_the_last_second_of_a_window_does_not_hide_its_end():
    stage = Stage(lent_node(), borrower("early"), config=lending(window="11:00-12:07"), at=clock(12, 6, 50))
    assert stage.settle()[-1].sleep_until == clock(12, 7, 1)
    stage.apply(elastic("other", 1))
    stage.cycle(after=10.5)
    stage.apply(borrower("late"))
    assert stage.cycle(after=1).started == []


@pytest.mark.parametrize(
    ("fields", "zone", "is_bound"),
    [
        ({"annotations": REVOCABLE}, "night", True),
        ({"annotations": {PREEMPTABLE: "true"}}, "night", True),
        ({"annotations": {PREEMPTABLE: "true", ZONE: "night"}}, "night", False),
        ({"labels": {PREEMPTABLE: "true"}}, "night", False),
        ({}, "night", False),
        ({"annotations": REVOCABLE}, "unconfigured", False),
        ({}, "", True),
    ],
)
def test_only_a_revocable_pod_may_use_an_open_zone(fields, zone, is_bound):
    stage = Stage(lent_node(zone=zone), elastic("job", 1, **fields), config=lending(window=OPEN))
    assert bool(stage.cycle().binds) is is_bound


def test_a_revocable_pod_prefers_a_lent_node():
    stage = Stage(node("a", gpu=8), lent_node(), borrower(), config=lending(window=OPEN))
    assert stage.cycle().binds == {"job-0": "lent"}


def test_preemptable_jobs_go_last():
    jobs = elastic("a", 1, group_fields={"annotations": {PREEMPTABLE: "true"}}), elastic("b", 1)
    assert Stage(node("n1", gpu=8), jobs, config=lending()).cycle().started == ["b", "a"]


@pytest.mark.parametrize(
    ("preemptor", "victim", "labels", "victims"),
    [
        pytest.param({PREEMPTABLE: "false"}, {}, {}, 1, id="for a pod that is not preemptable"),
        pytest.param({}, {}, {}, 0, id="not for an unmarked pod"),
        pytest.param({PREEMPTABLE: "false"} | REVOCABLE, {}, {}, 0, id="not for a revocable pod"),
        pytest.param({PREEMPTABLE: "false"}, {}, {ZONE: "night"}, 0, id="not on a lent node"),
        pytest.param({PREEMPTABLE: "false"}, {LEAST: "2"}, {}, 0, id="not beyond the job's budget"),
    ],
)
def test_it_gives_a_ground_to_preempt(preemptor, victim, labels, victims):
    jobs = elastic("low", 2, on="n1", group_fields={"annotations": victim}), elastic("a", 1, annotations=preemptor)
    stage = Stage(node("n1", gpu=2, labels=labels), jobs, config=lending(window=OPEN, actions="allocate, preempt"))
    assert list(grounds(stage.cycle()).values()) == ["it is preemptable, and the preemptor is not"] * victims


@pytest.mark.parametrize(
    ("min_member", "annotations", "victims"),
    [
        (1, {}, 1),
        (1, {MOST: "2"}, 2),
        (1, {MOST: "60%"}, 3),
        (1, {MOST: "0"}, 0),
        (1, {MOST: "many"}, 1),
        (1, {LEAST: "1"}, 3),
        (1, {LEAST: "75%", MOST: "4"}, 1),
        (1, {LEAST: "4"}, 0),
        (1, {LEAST: "9"}, 1),
        pytest.param(3, {MOST: "2"}, 1, id="a gang loses only its surplus pods"),
        pytest.param(4, {}, 4, id="a gang with no surplus pod goes whole"),
        pytest.param(4, {MOST: "3"}, 0, id="unless its budget is too small"),
        pytest.param(3, {MOST: "100%"}, 4, id="surplus pods and the rest go in one sweep"),
    ],
)
def test_a_sweep_of_four_pods_stays_within_their_budget(min_member, annotations, victims):
    job = gang("job", 4, min_member=min_member, on="lent", group_fields={"annotations": annotations})
    assert len(Stage(lent_node(), job, config=lending()).cycle().victims) == victims


def test_a_gang_that_is_partly_in_a_closed_zone_goes_as_one():
    outcome = Stage(lent_node(), node("n1"), gang("job", 2, on=["lent", "n1"]), config=lending()).cycle()
    assert [(each.action, each.preemptor) for each in outcome.evictions] == [("shuffle", None)]
    assert grounds(outcome) == dict.fromkeys(
        ["job-0", "job-1"], "its job runs in zone night, which is lent only 21:00-06:00"
    )


def test_sweeps_are_a_period_apart():
    stage = Stage(lent_node(), elastic("job", 3, on="lent"), config=lending(period="2m"))
    assert stage.cycle().victims == ["job-0"]
    stage.remove("job-0")
    outcome = stage.cycle(after=119)
    assert (outcome.victims, outcome.sleep_until) == ([], NOW + 120)
    assert stage.cycle(after=1).victims == ["job-1"]


def test_a_queued_victim_is_withdrawn_as_soon_as_the_window_opens():
    stage = Stage(lent_node(), gang("job", 2, on="lent"), config=lending(window="12:07-13:00", period="1h"))
    assert stage.settle()[-1].sleep_until == clock(12, 7)
    assert stage.cycle(after=420).withdrawn == ["job-0", "job-1"]


def test_a_gang_that_has_begun_to_leave_is_not_called_back():
    stage = Stage(lent_node(), gang("job", 2, on="lent"), config=lending(window="12:01-13:00"))
    assert stage.cycle().victims == ["job-0", "job-1"]
    stage.terminate("job-0")
    assert stage.cycle(after=60).withdrawn == []


def test_another_victim_is_named_at_once_after_a_refusal():
    stage = Stage(lent_node(), elastic("job", 3, on="lent"), config=lending())
    assert stage.cycle().victims == ["job-0"]
    stage.refuse("job-0")
    assert stage.cycle().victims == ["job-1"]
