"""What must hold of any cluster after any sequence of events."""

import os
from collections import Counter

import pytest

from lahar.objects.quantity import parse_amount
from lahar.scheduler.config.settings import Evictions
from tests.scheduler.churn import Churn, group_of, holds_node, is_live, request_of

STEPS = 25
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("LAHAR_TEST_SEEDS", "30"))))


def books(cluster):
    return {
        "pods": {key: (pod.state, pod.node and pod.node.name, pod.obstacle) for key, pod in cluster.pods.items()},
        "jobs": {key: (job.phase, job.priority, job.allocated, job.demand) for key, job in cluster.jobs.items()},
        "queues": {name: (queue.spec, queue.allocated, queue.demand) for name, queue in cluster.queues.items()},
        "nodes": [(node.facts, sorted(pod.key for pod in node.pods)) for node in cluster.nodes.ordered],
        "totals": (cluster.nodes.total, cluster.nodes.used, cluster.nodes.leaving),
        "selectors": (cluster.neighbours.users, cluster.neighbours.symmetric_terms),
    }


@seeds
def test_no_node_is_overfilled_and_no_gang_is_bound_in_part(seed):
    churn = Churn(seed)
    world = churn.watch()
    for _ in range(STEPS):
        outcome = world.cycle()
        churn.carry_out(outcome)
        pods = churn.all("Pod")
        for job, placements in outcome.starts.items():
            for pod, node in placements:
                held = sum(
                    (request_of(each) for each in pods if holds_node(each) and each["spec"]["nodeName"] == node),
                    Counter(),
                )
                room = churn.store["Node", node]["status"]["allocatable"]
                assert all(
                    held[name] <= parse_amount(name, room[name]) for name in request_of(churn.store["Pod", pod.key])
                )

            spec = churn.store["PodGroup", job]["spec"]
            ready = [
                pod for pod in pods if group_of(pod) == job and (is_live(pod) or pod["status"]["phase"] == "Succeeded")
            ]
            roles = Counter(pod["metadata"]["annotations"]["volcano.sh/task-spec"] for pod in ready)
            assert len(ready) >= spec["minMember"]
            if sum(spec.get("minTaskMember", {}).values()) <= spec["minMember"]:
                assert roles >= Counter(spec.get("minTaskMember", {}))
        churn.stir()


@seeds
def test_the_order_of_the_input_does_not_change_the_plan(seed):
    churn = Churn(seed)
    for _ in range(STEPS // 3):
        shuffled = list(churn.store.values())
        churn.random.shuffle(shuffled)
        outcome = churn.world().cycle()
        assert churn.world(shuffled).cycle() == outcome
        churn.carry_out(outcome)
        for _ in range(3):
            churn.stir()


@seeds
def test_the_state_kept_through_events_equals_one_built_afresh_and_decides_the_same(seed):
    churn = Churn(seed)
    kept = churn.watch()
    for _ in range(STEPS):
        afresh = churn.world()
        for world in (kept, afresh):
            world.cluster.advance(churn.now, Evictions.stuck_after)
        assert books(kept.cluster) == books(afresh.cluster)
        # A lost member's node is the one thing that a scheduler knows from history alone.
        for job in kept.cluster.jobs.values():
            job.vacated = ()
        outcome = kept.cycle()
        assert outcome.starts == afresh.cycle().starts
        churn.carry_out(outcome)
        churn.stir()


@seeds
def test_remembering_failures_changes_no_decision(seed):
    churn = Churn(seed)
    remembering, forgetting = churn.watch(), churn.watch(remember_failures=False)
    for _ in range(STEPS * 2):
        outcome = remembering.cycle()
        assert outcome.starts == forgetting.cycle().starts
        assert remembering.shown(lambda job: (job.phase, job.promised)) == forgetting.shown(
            lambda job: (job.phase, job.promised)
        )
        churn.carry_out(outcome)
        churn.stir()
    assert remembering.scheduler.work.audit_mismatches == 0
    assert remembering.scheduler.work.searches <= forgetting.scheduler.work.searches


@seeds
def test_the_scheduler_comes_to_rest_with_a_reason_for_every_pod_that_waits(seed):
    churn = Churn(seed)
    world = churn.watch()
    for _ in range(STEPS):
        churn.stir()
        for outcome in world.settle():
            churn.carry_out(outcome)
        explained = {
            pod.key: why.code for waiting in world.shown(lambda job: job.waiting).values() for pod, why in waiting
        }
        unbound = {key for (kind, key), pod in churn.store.items() if kind == "Pod" and "nodeName" not in pod["spec"]}
        assert explained.keys() == unbound
        assert "NotTried" not in explained.values()
