from math import inf

import pytest

from lahar.cluster.events import BindRefused, ClaimsFailed
from lahar.objects.volcano import EVICTING_ANNOTATION
from lahar.scheduler.config.loader import DEFAULT
from testbed.builders import CONTROLLED, gang, group, node, pod, quantities, queue
from testbed.storage import using
from tests.scheduler.harness import NOW, config
from tests.scheduler.stage import HIGH, Stage, bound_ago, budget, grounds, stamp

SURVIVORS = ["job-0", "job-1"]
PINNED = {"managedFields": [{"manager": "operator", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}


def releasing(after="10m", **evictions):
    evictions |= {"releaseBrokenGangsAfter": after} if after else {}
    return config(["priority", "gang"], ["predicates", "pdb"], evictions=evictions)


def broken(*others, config=None, conditions=(), annotations=None):
    """Two pods of a gang of three fill the only node."""
    status = {"phase": "Unknown", "conditions": list(conditions)}
    job = group("job", 3, annotations=annotations, meta=created(-3600)) | {"status": status}
    pods = [pod(name, "job", on="n1", gpu=1, meta=created(-3600)) for name in SURVIVORS]
    return Stage(node("n1", gpu=2), job, pods, others, config=config or releasing())


def created(offset):
    return {"creationTimestamp": stamp(NOW + offset)} | CONTROLLED


def condition(kind, seconds_ago):
    return {"type": kind, "status": "True", "lastTransitionTime": stamp(NOW - seconds_ago)}


def overdue(*others, **options):
    return broken(*others, conditions=[condition("Unschedulable", 600)], **options)


def test_nothing_is_released_unless_that_is_asked_for():
    outcome = overdue(config=releasing(after=None)).cycle()
    assert (outcome.victims, outcome.sleep_until) == ([], inf)


def test_a_gang_is_released_whole_when_its_time_is_up():
    stage = broken()
    assert stage.settle()[-1].sleep_until == NOW + 600
    assert stage.cycle(after=599).victims == []
    outcome = stage.cycle(after=1)
    assert [(each.action, each.preemptor) for each in outcome.evictions] == [("release", None)]
    assert grounds(outcome) == dict.fromkeys(SURVIVORS, "its gang has had 2 of the 3 pods it needs for 10m")


def test_a_released_gang_keeps_its_place_in_line():
    stage = overdue(gang("younger", 3, gpu=1, group_fields={"meta": created(-60)}))
    assert stage.cycle().phases["job"] == "Inqueue"
    stage.remove(*SURVIVORS)
    stage.apply(node("n2", gpu=1), [pod(f"again-{i}", "job", gpu=1) for i in range(3)])
    assert stage.cycle().started == ["job"]


@pytest.mark.parametrize(
    ("conditions", "wait"),
    [
        pytest.param([condition("Unschedulable", 400)], 200, id="from its condition"),
        pytest.param([condition("Unschedulable", -400)], 600, id="never from the future"),
        pytest.param([condition("Unschedulable", 400), condition("Scheduled", 300)], 600, id="not from a stale one"),
    ],
)
def test_after_a_restart_the_time_runs(conditions, wait):
    assert broken(conditions=conditions).settle()[-1].sleep_until == NOW + wait


def test_the_time_starts_again_when_a_mended_gang_breaks():
    stage = broken(node("n2", gpu=1))
    stage.cycle()
    stage.apply(pod("job-2", "job", on="n2", gpu=1))
    stage.cycle(after=300)
    stage.remove("job-2")
    assert stage.cycle(after=300).victims == []
    assert stage.cycle(after=600).victims == SURVIVORS


@pytest.mark.parametrize(
    ("others", "annotations"), [([budget(1, {})], None), ([], {"volcano.sh/preemptable": "false"})]
)
def test_a_guard_keeps_all_of_it(others, annotations):
    assert overdue(*others, annotations=annotations).cycle().victims == []


@pytest.mark.parametrize(("brake", "reported"), [("report", 1), ("off", 0)])
def test_the_brake_holds_it_back(brake, reported):
    outcomes = overdue(config=releasing(release=brake)).settle()
    assert [each for outcome in outcomes for each in outcome.evictions] == []
    assert sum(len(outcome.reported) for outcome in outcomes) == reported


@pytest.mark.parametrize("settings", [{"release": "off"}, {"after": None}], ids=["braked", "no longer asked for"])
def test_a_new_configuration_withdraws_a_release(settings):
    stage = overdue()
    assert stage.cycle().victims == SURVIVORS
    stage.reconfigure(releasing(**settings))
    assert stage.cycle().withdrawn == SURVIVORS


def test_a_release_that_the_hourly_budget_stops_is_tried_again():
    outcome = overdue(config=releasing(hourlyBudget=1)).settle()[-1]
    assert (outcome.victims, outcome.sleep_until) == ([], NOW + 60)


def test_a_queued_gang_is_spared_if_it_can_be_mended():
    stage = overdue(pod("job-2", "job", gpu=1))
    assert stage.cycle().victims == SURVIVORS
    assert stage.cycle().withdrawn == []
    stage.apply(node("n2", gpu=1))
    outcome = stage.cycle()
    assert (outcome.withdrawn, outcome.binds, outcome.victims) == (SURVIVORS, {"job-2": "n2"}, [])


def test_a_gang_that_has_begun_to_leave_is_not_spared():
    stage = overdue(pod("job-2", "job", gpu=1))
    stage.cycle()
    stage.terminate("job-0")
    stage.apply(node("n2", gpu=8))
    outcome = stage.cycle()
    assert (outcome.withdrawn, outcome.binds) == ([], {})


def test_after_a_restart_the_rest_of_a_marked_job_follows_whatever_the_brake():
    mark = {EVICTING_ANNOTATION: f"{NOW - 3600:.0f}"}
    outcome = broken(annotations=mark, config=releasing(after=None, release="off", hourlyBudget=0)).cycle()
    assert grounds(outcome) == dict.fromkeys(SURVIVORS, "its job had begun to be evicted whole")
    assert [each.is_under_way for each in outcome.evictions] == [True]


@pytest.mark.parametrize(
    ("mark", "others"),
    [
        pytest.param(f"{NOW - 3601:.0f}", [], id="pods made since"),
        pytest.param("yes", [], id="an unreadable mark"),
        pytest.param(f"{NOW + 3600:.0f}", [], id="a mark from the future"),
        pytest.param(
            f"{NOW:.0f}",
            [pod("job-0", "job", on="n1", gpu=1, labels={"volcano.sh/preemptable": "false"}, meta=created(-3600))],
            id="a guarded pod",
        ),
        pytest.param(f"{NOW:.0f}", [pod("job-2", "job", on="n1")], id="a gang that lost nothing"),
    ],
)
def test_a_mark_does_not_take(mark, others):
    assert broken(*others, annotations={EVICTING_ANNOTATION: mark}).cycle().victims == []


def cut_short(*others, bound=5, rest_created=-3600, phase="Pending", gpus=2, config=DEFAULT, **spec):
    """Two pods of a gang of three were bound so many seconds ago, and the third waits."""
    pods = [pod(name, "job", on="n1", gpu=1, status=bound_ago(bound), meta=created(-3600)) for name in SURVIVORS]
    job, rest = group("job", 3, phase=phase, **spec), pod("job-2", "job", gpu=1, meta=created(rest_created))
    return Stage(node("n1", gpu=gpus), job, pods, rest, others, config=config)


def seconds_until_released(stage, is_refused=lambda: True):
    """Each bind is refused, with a long pause, or else lands."""
    while stage.now < NOW + 1000:
        outcome = stage.cycle()
        if outcome.victims:
            assert outcome.victims == SURVIVORS
            return stage.now - NOW
        for name, on in outcome.binds.items():
            if is_refused():
                stage.cluster.apply(BindRefused(f"default/{name}", "", "denied", retry_at=stage.now + 25))
            else:
                stage.apply(pod(name, "job", on=on, gpu=1, meta=created(-3600)))
        stage.now = stage.now if outcome.binds else outcome.sleep_until
    return inf


@pytest.mark.parametrize(
    ("scene", "seconds"),
    [
        pytest.param({}, 30, id="its room has gone"),
        pytest.param({"bound": 3000}, 30, id="and no scheduler ran for long"),
        pytest.param({"phase": "Running", "rest_created": 0}, 30, id="a pod was lost at the start"),
        pytest.param({"gpus": 3}, 30, id="the rest is refused"),
        pytest.param({"gpus": 3, "bound": 3000, "phase": "Running"}, 600, id="refused after it has worked"),
        pytest.param({"bound": 3000, "phase": "Running"}, inf, id="it has worked, and has an old spare pod"),
        pytest.param({"bound": 3000, "rest_created": 0}, inf, id="it has worked, though Volcano calls it Pending"),
        pytest.param({"gpus": 3, "config": releasing(after="10s")}, 10, id="a shorter setting"),
        pytest.param({"gpus": 3, "config": releasing(after=None, release="off")}, inf, id="the brake"),
    ],
)
def test_a_gang_that_cannot_get_its_other_binds_is_released_by_default(scene, seconds):
    assert seconds_until_released(cut_short(**scene)) == seconds


def test_refusals_are_timed_from_the_first_however_long_the_gang_had_waited_for_room():
    stage = cut_short(bound=3 * 86_400, phase="Running")
    stage.settle()
    stage.now += 300
    stage.apply(node("n2", gpu=1))
    assert seconds_until_released(stage) == 300 + 600


@pytest.mark.parametrize("layout", [DEFAULT, releasing()], ids=["by default", "on request"])
def test_a_gang_with_a_pod_that_nothing_would_replace_is_never_released(layout):
    bare = pod("job-0", "job", on="n1", gpu=1, status=bound_ago(5))
    assert seconds_until_released(cut_short(bare, config=layout)) == inf


def test_a_refusal_that_was_lifted_during_the_pause_releases_nobody():
    stage = cut_short(gpus=3)
    assert seconds_until_released(stage, is_refused=lambda: stage.now < NOW + 30) == inf


def test_a_default_release_stays_queued_and_names_its_cause():
    stage = cut_short()
    stage.settle()
    assert "of the 3 pods it needs for 30s: " in grounds(stage.cycle(after=30))["job-0"]
    stage.apply(node("useless"))
    assert stage.cycle().withdrawn == []


def test_a_gang_that_was_mended_by_us_gets_its_whole_time_when_it_breaks_again():
    stage = cut_short(gpus=3, config=releasing())
    assert seconds_until_released(stage, is_refused=lambda: False) == inf
    stage.now = NOW + 5000
    stage.remove("job-2")
    assert [stage.cycle(after).victims for after in (0, 599, 1)] == [[], [], SURVIVORS]


def test_a_gang_that_was_cut_short_is_completed_before_anybody_else():
    rivals = [queue("other", weight=100, priority=1), gang("rival", 1, gpu=1, queue="other", group_fields=HIGH)]
    assert cut_short(*rivals, gpus=3, minResources=quantities(gpu=3)).cycle().started == ["job"]


def at_start(name, **fields):
    return pod(name, "job", gpu=1, meta=created(-10), **fields)


def running(name, seconds, **fields):
    return pod(
        name, "job", on="n1", gpu=1, status=bound_ago(seconds) | fields.pop("status", {}), meta=CONTROLLED, **fields
    )


ROOMY, FULL = node("n1", gpu=4), node("n1", gpu=2)
YOUNG = [running(name, 5) for name in SURVIVORS]
DONE = running("done", 3000, status={"phase": "Succeeded"})
IN_PART = config([{"name": "gang", "enableJobReady": False}], ["predicates"])


@pytest.mark.parametrize(
    ("objects", "layout"),
    [
        pytest.param([ROOMY, group("job", 4), YOUNG, at_start("job-2")], DEFAULT, id="its controller is slow"),
        pytest.param(
            [ROOMY, group("job", 4), YOUNG, at_start("job-2"), at_start("job-3", spec=using("late"))],
            DEFAULT,
            id="one of its claims is slow",
        ),
        pytest.param([FULL, group("job", 3), YOUNG, at_start("job-2")], IN_PART, id="gangs may start in part"),
        pytest.param(
            [FULL, group("job", 4, phase="Running"), YOUNG, at_start("job-2"), DONE],
            DEFAULT,
            id="its pods finish one by one",
        ),
        pytest.param(
            [FULL, group("job", 3), at_start("job-2")]
            + [running(name, 5, spec={"schedulerName": "default-scheduler"}) for name in SURVIVORS],
            DEFAULT,
            id="another scheduler bound its launchers",
        ),
        pytest.param(
            [FULL, group("job", 3), at_start("job-2")]
            + [each | {"metadata": each["metadata"] | PINNED} for each in (running(name, 5) for name in SURVIVORS)],
            DEFAULT,
            id="its launchers were created on their node",
        ),
    ],
)
def test_by_default_a_gang_is_not_released_because(objects, layout):
    assert seconds_until_released(Stage(objects, config=layout), is_refused=lambda: False) == inf


def test_a_rolling_update_is_no_start():
    stage = Stage(node("n1", gpu=3), group("job", 3, phase="Running"), YOUNG, running("job-2", 3000))
    stage.settle()
    stage.terminate("job-2")
    stage.settle()
    stage.remove("job-2")
    stage.apply(pod("job-2", "job", gpu=2, meta=created(0)))
    assert seconds_until_released(stage) == inf


@pytest.mark.parametrize("failure", ["a volume", "a bind, once"])
def test_a_gang_at_work_is_released_only_for_a_refusal_that_stands(failure):
    stage = cut_short(gpus=3, bound=3000, phase="Running", rest_created=0)
    while stage.now < NOW + 2000:
        outcome = stage.cycle()
        assert outcome.victims == []
        if outcome.binds and failure == "a volume":
            stage.cluster.apply(ClaimsFailed("default/job-2", "", "too slow", stage.now + 100, blames_node=True))
        elif outcome.binds:
            stage.cluster.apply(BindRefused("default/job-2", "", "503", stage.now + 2))
            stage.apply(pod("squatter", on="n1", gpu=1))
        stage.now = stage.now if outcome.binds else outcome.sleep_until


def test_the_last_try_is_for_all_that_gave_up_on_volumes():
    stage = Stage(ROOMY, group("job", 4), YOUNG, at_start("job-2"), at_start("job-3"))
    for name in stage.cycle().binds:
        stage.cluster.apply(ClaimsFailed(f"default/{name}", "", "", NOW + 100, blames_node=name == "job-2"))
    stage.settle()
    stage.now += 30
    assert [name for outcome in stage.settle() for name in (*outcome.binds, *outcome.victims)] == ["job-2", "job-3"]
