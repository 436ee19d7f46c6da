"""`consolidate`: who is moved, who is not, and what becomes of the room that is kept."""

import pytest

from lahar.objects.volcano import MOVED_ANNOTATION
from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from lahar.scheduler.actions.consolidate import MOST_TURNS
from lahar.scheduler.model.decisions import WouldEvict
from lahar.testing.builders import claim_template, device_class, resource_slice
from testbed import storage
from testbed.builders import CONTROLLED, GPU, HOSTNAME, apart, gang, node, pod_term, quantities, queue, within
from tests.scheduler.evicting import FULL_TIERS, since
from tests.scheduler.harness import NOW, config, stamp
from tests.scheduler.stage import HIGH, Stage, budget, grounds
from tests.scheduler.topology.scenes import aware, racks, racks_of

ACTIONS = "enqueue, allocate, consolidate, backfill"
TWO_NODES = (node("a", gpu=8), node("b", gpu=8))
TRAIN = gang("train", 1, gpu=8)
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]}


def consolidating(*plugins, **evictions):
    return config(FULL_TIERS[0], [*FULL_TIERS[1], *plugins], actions=ACTIONS, evictions=evictions)


def stage(*manifests, config=None):
    return Stage(*manifests, config=config or consolidating())


def movable(name, on, minutes=10, **fields):
    """A gang with a controller, which has a pod on each of these nodes."""
    return gang(name, len(on), on=list(on), meta=CONTROLLED, status=since(minutes), **fields)


def replacements(name, size=1, **fields):
    return gang(name, size, meta=CONTROLLED | {"creationTimestamp": stamp(NOW + 30)}, **fields)[1:]


def kept_on(outcome):
    return {name: ground.split()[-1] for name, ground in grounds(outcome).items()}


def scattered(**options):
    """Moving `stray` to node a, which it fills, makes room for `train` on node b."""
    return stage(TWO_NODES, gang("fixed", 1, on="a", gpu=6), movable("stray", "b", gpu=2), TRAIN, **options)


def test_the_job_starts_and_the_replacement_gets_the_room_that_was_kept_for_it():
    world = scattered()
    outcome = world.cycle()
    assert grounds(outcome) == {"stray-0": "it is moved, and room is kept for its replacement on a"}
    assert outcome.nominated == {"train-0": "b"}
    world.apply(gang("rival", 1, gpu=2, group_fields=HIGH))
    world.terminate("stray-0")
    assert world.cycle().binds == {}
    world.remove("stray-0")
    assert world.cycle(30).binds == {"train-0": "b"}
    assert world.cycle(20).binds == {}
    world.apply(replacements("stray", gpu=2))
    assert world.cycle().binds == {"stray-0": "a"}
    assert not world.cluster.evictions.moves


@pytest.mark.parametrize("annotations", [{"lahar.sh/hold": "true"}, {"lahar.sh/runtime": "2d"}], ids=str)
def test_a_pod_whose_replacement_would_get_no_turn_is_not_moved(annotations):
    world = scattered()
    world.apply(queue(annotations={"lahar.sh/max-runtime": "1d"}))
    world.apply(movable("stray", "b", gpu=2, group_fields={"annotations": annotations}))
    outcome = world.cycle()
    assert outcome.victims == []
    assert "stray-0 (its job may start no new pods)" in outcome.reasons["train"]


def test_room_is_kept_for_a_minute_if_no_replacement_comes():
    world = scattered()
    world.cycle()
    world.apply(gang("rival", 1, gpu=2))
    world.remove("stray-0")
    assert world.settle()[-1].sleep_until <= NOW + 60
    assert world.cycle(59).binds == {}
    assert world.cycle(1).binds == {"rival-0": "a"}


def test_the_replacement_keeps_its_place_under_its_queues_limit():
    small = queue("small", capability=quantities(gpu=2))
    others = gang("fixed", 2, on=["a", "c"], gpu=6), gang("rival", 1, gpu=2, queue="small", group_fields=HIGH)
    world = stage(TWO_NODES, node("c", gpu=8), small, others, movable("stray", "b", gpu=2, queue="small"), TRAIN)
    assert [each.binds for each in world.settle() if each.binds] == []
    world.remove("stray-0")
    assert world.cycle().binds == {"train-0": "b"}
    world.apply(replacements("stray", gpu=2))
    assert list(world.cycle().binds) == ["stray-0"]


def test_a_new_process_keeps_room_for_a_victim_that_is_still_terminating():
    group, victim = gang("stray", 1, on="b", gpu=2, status=EVICTED, meta=CONTROLLED)
    victim["metadata"]["deletionTimestamp"] = stamp(NOW + 20)
    train = gang("train", 1, gpu=8, status={"nominatedNodeName": "b"}, group_fields={"phase": "Inqueue"})
    world = stage(TWO_NODES, gang("fixed", 1, on="a", gpu=6), group, victim, train, gang("rival", 1, gpu=2))
    assert world.cycle().binds == {}
    world.remove("stray-0")
    assert world.cycle().binds == {"train-0": "b"}
    world.apply(replacements("stray", gpu=2))
    assert world.cycle().binds == {"stray-0": "a"}


def test_a_replacement_is_not_moved_back():
    world = scattered()
    world.cycle()
    world.remove("stray-0")
    world.apply(replacements("stray", gpu=2))
    assert world.cycle().binds == {"train-0": "b", "stray-0": "a"}
    world.apply(replacements("stray", gpu=2, on="a"))
    world.delete(TRAIN, gang("fixed", 1))
    world.apply(gang("other", 1, on="b", gpu=6), gang("next", 1, gpu=8))
    outcome = world.cycle(86_400)
    assert outcome.victims == []
    assert "default/stray-0 (it has been moved once)" in outcome.reasons["next"]


@pytest.mark.parametrize(
    ("fields", "guard"),
    [
        ({"annotations": {MOVED_ANNOTATION: "true"}}, "it has been moved once"),
        ({"spec": {"terminationGracePeriodSeconds": 601}}, "its grace period is over 10m"),
        ({"spec": {"schedulerName": "default-scheduler"}}, "its replacement would not be placed by Lahar"),
        ({"spec": {"nodeSelector": {HOSTNAME: "b"}}}, "it fits no other node"),
        ({"queue": "owner"}, "its queue is not reclaimable"),
        ({"labels": {"app": "web"}}, "disruption budget"),
    ],
)
def test_a_pod_that_may_not_be_moved_is_named_with_the_reason(fields, guard):
    others = queue("owner", reclaimable=False), budget(0, {"matchLabels": {"app": "web"}})
    running = gang("fixed", 1, on="a", gpu=6), movable("stray", "b", gpu=2, **fields)
    outcome = stage(TWO_NODES, others, running, TRAIN, config=consolidating("pdb")).cycle()
    assert outcome.victims == []
    assert guard in outcome.reasons["train"].partition("; consolidate: may not evict ")[2]


def test_the_least_work_is_lost_whichever_queue_loses_it():
    running = [
        movable(name, name, minutes, gpu=2, queue=name) for name, minutes in zip("abc", (30, 5, 60), strict=True)
    ]
    outcome = stage(TWO_NODES, node("c", gpu=8), list(map(queue, "abc")), running, TRAIN).cycle()
    assert outcome.victims == ["b-0"]


def test_nothing_is_moved_for_a_job_that_fits_or_that_its_queue_would_stop():
    running = movable("one", "a", gpu=2), movable("two", "b", gpu=2)
    assert stage(TWO_NODES, running, gang("train", 1, gpu=6)).cycle().victims == []
    assert stage(TWO_NODES, running, queue(capability=quantities(gpu=11)), TRAIN).cycle().victims == []
    assert stage(TWO_NODES, running, queue(capability=quantities(gpu=12)), TRAIN).cycle().victims == ["one-0"]
    never = gang("train", 1, gpu=8, spec={"preemptionPolicy": "Never"})
    assert "consolidate: its preemptionPolicy is Never" in (stage(TWO_NODES, running, never).cycle().reasons["train"])


def test_a_job_for_which_too_little_is_idle_is_told_how_much():
    outcome = stage(TWO_NODES, movable("one", "a", gpu=4), movable("two", "b", gpu=6), gang("train", 1, gpu=7)).cycle()
    assert outcome.reasons["train"].endswith(f"it needs 7 {GPU}, and all nodes together have 6 free")


def test_pods_that_each_fit_elsewhere_stay_if_they_do_not_all():
    nodes = node("a", gpu=8), node("b", gpu=8), node("c", gpu=1)
    running = gang("fixed", 1, on="a", gpu=5), movable("pair", "bb", gpu=2, min_member=1)
    outcome = stage(nodes, running, TRAIN).cycle()
    assert outcome.victims == []
    assert outcome.reasons["train"].endswith("the cheapest of 2 pods, and none would all fit elsewhere")


def test_replacements_are_arranged_again_if_the_first_takes_the_room_of_two():
    running = gang("fixed", 1, on="a", gpu=4), gang("firm", 1, on="c", gpu=5)
    small = movable("three", "b", gpu=3), movable("two", "b", gpu=2), movable("deux", "b", gpu=2)
    outcome = stage(TWO_NODES, node("c", gpu=8), running, small, TRAIN).cycle()
    assert kept_on(outcome) == {"three-0": "c", "two-0": "a", "deux-0": "a"}


def test_a_replacement_keeps_its_anti_affinity_and_its_volume():
    shy = movable("shy", "a", 1, gpu=1, spec=apart(pod_term(app="x")))
    tied = movable("tied", "b", 2, gpu=1, labels={"app": "x"}, spec=storage.using("data"))
    disk = storage.local_class(), storage.bound("data", on="b")
    old = movable("old", "c", 99, gpu=1, labels={"app": "x"})
    outcome = stage(TWO_NODES, node("c", gpu=8), disk, shy, tied, old, TRAIN).cycle()
    assert kept_on(outcome) == {"old-0": "b"}


def test_devices_of_claims_are_kept_for_the_replacement():
    devices = [(node(name), resource_slice(name, 4)) for name in "ab"], device_class("gpu")
    templates = [claim_template(f"gpus-{count}", "gpu", count=count) for count in (1, 3, 4)]
    running = gang("fixed", 1, on="a", claim_template="gpus-3"), movable("stray", "b", claim_template="gpus-1")
    world = stage(devices, templates, running, gang("train", 1, cpu=1, claim_template="gpus-4"))
    assert kept_on(world.cycle()) == {"stray-0": "a"}
    world.apply(gang("rival", 1, cpu=1, claim_template="gpus-1"))
    world.remove("stray-0")
    assert world.cycle().binds == {"train-0": "b"}
    world.apply(replacements("stray", claim_template="gpus-1"))
    assert world.cycle().binds == {"stray-0": "a"}


def test_a_gang_moves_whole_to_another_rack_and_waits_for_all_its_replacements():
    ring = movable("ring", ["a1", "a2"], gpu=4, group_fields=within(1))
    fixed = gang("fixed", 3, on=["a2", "b1", "b2"], gpu=4)
    world = stage(racks(a=2, b=2), ring, fixed, TRAIN, config=aware(ACTIONS))
    assert racks_of(kept_on(world.cycle())) == "bb"
    world.remove("ring-0", "ring-1")
    first, second = replacements("ring", 2, gpu=4)
    world.apply(first, gang("rival", 2, gpu=4))
    assert world.cycle().binds == {"train-0": "a1"}
    world.apply(second)
    assert racks_of(world.cycle().binds) == "bb"


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.delete(TRAIN),
        lambda world: world.apply(node("c", gpu=8)),
        lambda world: world.apply(node("a", gpu=8, spec={"unschedulable": True})),
        lambda world: world.reconfigure(consolidating(consolidate="off")),
    ],
    ids=["the job is deleted", "the job fits elsewhere", "the kept room is lost", "the brake"],
)
def test_a_queued_victim_stays_if_the_move_has_lost_its_reason_or_its_room(change):
    world = scattered()
    world.cycle()
    change(world)
    outcome = world.cycle()
    assert (outcome.withdrawn, outcome.victims) == (["stray-0"], [])
    world.settle()
    assert not world.cluster.evictions.moves


def test_after_a_refusal_another_pod_is_moved():
    world = stage(TWO_NODES, movable("young", "a", 1, gpu=2), movable("old", "b", gpu=2), TRAIN)
    assert world.cycle().victims == ["young-0"]
    world.refuse("young-0")
    assert kept_on(world.cycle()) == {"old-0": "a"}


@pytest.mark.parametrize(
    ("evictions", "words"),
    [
        ({"consolidate": "report"}, "would evict 1 pod, but its evictions are only reported"),
        ({"consolidate": "off"}, "its evictions are off"),
        ({"hourlyBudget": 0}, "would evict 1 pod, but 0 of the hourly 0 are spent"),
    ],
)
def test_the_brake_and_the_budget_hold(evictions, words):
    world = scattered(config=consolidating(**evictions))
    decisions = (outcome := world.cycle()).decisions
    assert (outcome.nominated, world.cluster.evictions.queued) == ({}, {})
    assert outcome.reasons["train"].endswith(f"; consolidate: {words}")
    assert sum(isinstance(each, WouldEvict) for each in decisions) == ("reported" in words)


def test_a_job_that_has_reserved_is_helped_and_one_behind_it_is_not():
    reserving = consolidating("reservation")
    assert scattered(config=reserving).cycle().victims == ["stray-0"]
    running = gang("fixed", 1, on="a", gpu=6), movable("stray", "b", gpu=2)
    assert (
        stage(TWO_NODES, running, TRAIN, gang("huge", 2, gpu=8, group_fields=HIGH), config=reserving).cycle().victims
        == []
    )


def test_a_long_backlog_gets_a_few_searches_in_each_cycle_and_all_in_the_end():
    hopeless = [gang(f"job-{i}", 1, gpu=8, cpu=f"{i + 1}m", spec={"nodeSelector": {HOSTNAME: "a"}}) for i in range(40)]
    world = scattered()
    world.apply(hopeless)
    outcome = world.cycle()
    assert sum("; consolidate: " in why for why in outcome.reasons.values()) == MOST_TURNS
    assert outcome.victims + world.cycle(1).victims + world.cycle(1).victims == ["stray-0"]


def test_a_cycle_in_a_hurry_makes_only_one_search():
    world = scattered()
    world.apply([gang(f"job-{i}", 1, gpu=8, cpu=f"{i + 1}m", spec={"nodeSelector": {HOSTNAME: "a"}}) for i in range(3)])
    assert sum("; consolidate: " in why for why in world.cycle(in_a_hurry=True).reasons.values()) == 1
    assert [pod for _ in range(3) for pod in world.cycle(1, in_a_hurry=True).victims] == ["stray-0"]


def test_it_runs_after_allocate_wherever_it_is_listed():
    loaded = load_configuration(config(*FULL_TIERS, actions="consolidate, allocate, backfill"), BUILT_IN)
    assert [each.kind.name for each in loaded.configuration.actions] == ["allocate", "consolidate", "backfill"]
    assert loaded.warnings == ["actions: `consolidate` is listed before `allocate`, and runs just after it"]


def test_no_move_is_begun_while_earlier_ones_fill_the_eviction_queue():
    nodes = [(node(name, gpu=8), movable(name, name, gpu=2)) for name in "abc"]
    jobs = TRAIN, gang("tune", 1, gpu=8)
    assert len(stage(nodes, jobs).cycle().victims) == 2
    outcome = stage(nodes, jobs, config=consolidating(shuffleRate=0.001)).cycle()
    assert len(outcome.victims) == 1
    assert outcome.reasons["tune"].endswith("which still holds 1 pod of earlier moves")


def test_no_pod_is_moved_to_a_model_of_gpu_that_its_queue_may_not_have():
    nodes = [
        node(name, gpu=8, labels={"nvidia.com/gpu.product": model}) for name, model in (("a", "H100"), ("b", "L4"))
    ]
    running = gang("fixed", 1, on="a", gpu=6), movable("stray", "b", gpu=2, queue="small")
    for most, victims in ((1, []), (2, ["stray-0"])):
        small = queue("small", capability={"gpu.lahar.sh/H100": str(most)})
        assert stage(nodes, small, running, TRAIN).cycle().victims == victims


def test_a_gang_that_moves_stays_admitted_while_it_has_no_pods():
    def stating(gpus):
        return {"minResources": quantities(gpu=gpus)}

    running = gang("fixed", 1, on="a", gpu=6), movable("stray", "b", gpu=2, group_fields=stating(2))
    world = stage(TWO_NODES, running, gang("train", 1, gpu=8, group_fields=stating(8)))
    assert world.cycle().victims == ["stray-0"]
    world.remove("stray-0")
    assert world.cycle().binds == {"train-0": "b"}
    assert world.shown(lambda job: job.phase.value)["stray"] == "Inqueue"
