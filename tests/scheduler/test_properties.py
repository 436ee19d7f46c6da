"""What must hold of any cluster after any sequence of events."""

from collections import Counter

from lahar.scheduler.config.settings import Evictions
from tests.scheduler.churn import Churn, cycle_alike, group_of, is_live, seeds, share_history

STEPS = 25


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
        churn.assert_binds_fit(outcome)
        for job in outcome.starts:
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
        share_history(kept, afresh)
        churn.carry_out(cycle_alike(kept, afresh))
        churn.stir()


@seeds
def test_remembering_failures_changes_no_decision(seed):
    churn = Churn(seed)
    remembering, forgetting = churn.watch(), churn.watch(remember_failures=False)
    for _ in range(STEPS * 2):
        outcome = cycle_alike(remembering, forgetting)
        assert remembering.shown(lambda job: (job.phase, job.promised)) == forgetting.shown(
            lambda job: (job.phase, job.promised)
        )
        churn.carry_out(outcome)
        churn.stir()
    assert remembering.scheduler.work.searches <= forgetting.scheduler.work.searches


@seeds
def test_the_scheduler_comes_to_rest_with_a_reason_for_every_pod_that_waits(seed):
    churn = Churn(seed)
    world = churn.watch()
    for _ in range(STEPS):
        churn.stir()
        for outcome in world.settle():
            churn.carry_out(outcome)
        churn.assert_all_that_wait_are_told_why(world)
