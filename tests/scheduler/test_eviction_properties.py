"""What must hold of every eviction, judged from the manifests alone."""

from tests.scheduler.churn import Churn, cycle_alike, group_of, is_live, seeds
from tests.scheduler.contests import Contest
from tests.scheduler.evicting import FULL_TIERS, evicting, terminating

ALL = "enqueue, allocate, preempt, reclaim, backfill"
CONFIGS = (
    evicting(actions=ALL),
    evicting(
        FULL_TIERS[0], ["drf", "predicates", "capacity", "binpack"], actions="reclaim, preempt, allocate, backfill"
    ),
    evicting(
        actions="enqueue, allocate, gangreclaim, gangpreempt, backfill", evictions={"releaseBrokenGangsAfter": "1m"}
    ),
)


@seeds
def test_every_eviction_has_a_ground_and_no_guard_and_none_is_needless(seed):
    for number in range(8):
        Contest(f"{seed}/{number}").assert_decision_is_sound()


@seeds
def test_through_any_events_no_gang_is_left_in_part_and_no_node_is_overfilled(seed):
    churn = Churn(seed, CONFIGS)
    remembering, forgetting = churn.watch(), churn.watch(remember_failures=False)
    for _ in range(25):
        outcome = cycle_alike(remembering, forgetting)
        churn.carry_out(outcome)
        queued = {pod.key for pod in remembering.cluster.evictions.queued}
        for victim in (victim for each in outcome.evictions for victim in each.victims):
            pods = [pod for pod in churn.all("Pod") if group_of(pod) == victim.job and key(pod) not in queued]
            left = sum(map(is_live, pods))
            done = sum(pod["status"]["phase"] == "Succeeded" for pod in pods)
            assert not left or left + done >= churn.store["PodGroup", victim.job]["spec"]["minMember"]
        churn.assert_binds_fit(outcome)
        churn.perhaps_terminate(queued)
        churn.stir()


@seeds
def test_with_its_victims_resubmitted_an_unchanging_workload_stops_evicting(seed):
    churn = Churn(seed, CONFIGS[:2])
    world = churn.watch()
    for _ in range(8):
        churn.carry_out(world.cycle())
        churn.stir()
        churn.submit()
    evicted = []
    for _ in range(30):
        for pod in churn.all("Pod"):
            if "deletionTimestamp" in pod["metadata"]:
                churn.delete(pod)
                churn.resubmit(pod)
        churn.run_pods()
        outcome = world.cycle()
        churn.carry_out(outcome)
        churn.put(
            *(terminating(churn.store["Pod", pod.key], churn.now + 30) for pod in list(world.cluster.evictions.queued))
        )
        evicted.append(len(outcome.victims))
        churn.wait(15)
    assert evicted[-10:] == [0] * 10


def key(pod):
    return "{namespace}/{name}".format(**pod["metadata"])
