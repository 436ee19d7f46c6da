"""What a dry run counts as a difference, and what it must not."""

import pytest
from prometheus_client import CollectorRegistry

from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from lahar.service.shadow.comparison import HEAD_START, Comparison
from lahar.service.shadow.plan import Act, ShadowPlan
from lahar.service.shadow.shadow import eviction_message
from testbed.builders import gang, manifest, node, pod, priority_class
from tests.scheduler.harness import NOW, World, as_object, config
from tests.service.evictor.scenes import occupied, urgent

PREEMPTING = config(["priority", {"name": "gang", "enablePreemptable": False}], actions="enqueue, allocate, preempt")


class DryRun:
    def __init__(self, *manifests, layout=PREEMPTING):
        self.world = World(priority_class("high", 9), priority_class("middle", 5), *manifests)
        self._configuration = load_configuration(layout, BUILT_IN).configuration
        self._registry = CollectorRegistry()
        self.comparison = Comparison(self._registry)
        self.plan()

    def plan(self, after=0):
        list((plan := ShadowPlan()).make(self.world.cluster, Scheduler(self._configuration), NOW + after))
        self.comparison.update(plan, NOW + after)

    def see_evicted(self, *pods):
        for name in pods:
            self.comparison.saw_eviction(self.world.cluster.pods[f"default/{name}"], "by another")

    def differences(self, act):
        return self._registry.get_sample_value("lahar_dry_run_differences_total", {"would": act})


@pytest.mark.parametrize(
    ("evicted", "spared"),
    [
        (["on-a-0", "on-a-1"], 0),
        (["on-b-0", "on-b-1"], 0),
        (["on-a-0", "on-b-0"], 1),
        (["on-b-0", "on-a-0"], 1),
        (["on-b-0", "on-b-1", "on-a-0", "on-a-1"], 2),
        (["on-higher-0", "on-higher-1"], 2),
        (["on-guarded-0", "on-guarded-1"], 2),
    ],
)
def test_an_equal_gang_is_a_tie_but_not_a_second_a_dearer_or_a_guarded_one(evicted, spared):
    budget = manifest("policy/v1", "PodDisruptionBudget", "web", meta={"namespace": "default"})
    budget["spec"] = {"selector": {"matchLabels": {"app": "web"}}}
    others = (
        occupied("higher", 2, group_fields={"priorityClassName": "middle"}),
        occupied("guarded", 2, labels={"app": "web"}),
    )
    layout = config(
        ["priority", {"name": "gang", "enablePreemptable": False}, "pdb"], actions="enqueue, allocate, preempt"
    )
    run = DryRun(occupied("a", 2), occupied("b", 2), *others, budget, urgent("preemptor"), layout=layout)
    run.see_evicted(*evicted)
    assert run.differences(Act.KEEP_RUNNING) == spared


def test_any_surplus_pods_are_a_tie_but_no_more_of_them_than_lahar_would_take():
    run = DryRun(occupied("a", 4, min_member=1), occupied("b", 4, min_member=1), urgent("preemptor", 2, gpu=2))
    run.see_evicted("on-a-0", "on-b-0")
    assert run.differences(Act.KEEP_RUNNING) == 0
    run.see_evicted("on-a-3")
    assert run.differences(Act.KEEP_RUNNING) == 1


def test_a_whole_gang_is_not_as_good_as_the_rest_of_a_broken_one():
    group, _, survivor = gang("broken", 2, on="a", gpu=4)
    run = DryRun(node("a", gpu=4), group, survivor, occupied("b", 2), urgent("preemptor", gpu=4))
    run.see_evicted("on-b-0")
    assert run.differences(Act.KEEP_RUNNING) == 1


def test_a_job_is_left_waiting_only_if_none_of_its_pods_is_bound_for_the_head_start():
    run = DryRun(node("a"), gang("growing", 3, min_member=1, cpu=1))
    run.comparison.saw_bind("default/growing", is_plan_current=False)
    run.plan(after=HEAD_START)
    assert run.differences(Act.START) == 0
    run.plan(after=2 * HEAD_START)
    assert run.differences(Act.START) == 1


def test_a_sweep_that_the_acting_scheduler_has_yet_to_make_is_no_difference():
    closed = {"name": "tdm", "arguments": {"tdm.revocable-zone.lent": "0:00-0:01"}}
    guest = gang("guest", 1, on="a", cpu=1, annotations={"volcano.sh/preemptable": "true"})
    lent = node("a", labels={"volcano.sh/revocable-zone": "lent"})
    run = DryRun(lent, guest, layout=config([closed], actions="shuffle"))
    run.plan(after=HEAD_START)
    assert (run.comparison.would_evict("default/guest-0"), run.differences(Act.EVICT)) == (True, 0)


@pytest.mark.parametrize(
    ("by", "is_deleted", "counts"),
    [("volcano", True, True), ("volcano", False, False), ("default-scheduler", True, False)],
)
def test_only_a_pod_that_its_own_scheduler_has_deleted_counts_as_evicted(by, is_deleted, counts):
    message = f"{by}: preempting to accommodate a higher priority pod"
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": message}
    meta = {"deletionTimestamp": "2026-01-01T12:00:30Z"} if is_deleted else {}
    victim = as_object(pod("victim", on="a", meta=meta, status={"conditions": [condition]}))
    assert eviction_message(victim) == (message if counts else None)
