"""Node groups, quotas and pods' own strategies, through any sequence of events."""

import pytest

from testbed import builders as b
from tests.scheduler.churn import Churn, cycle_alike, forget_lost_members, group_of, seeds, share_history
from tests.scheduler.harness import config

GROUP = "volcano.sh/nodegroup-name"
PROPORTIONAL = {"enable": True, "resources": b.GPU}
FIT = {"name": "resource-strategy-fit", "arguments": {"proportional": PROPORTIONAL}}
CONFIGS = (
    config(["priority", "gang"], ["resourcequota", "overcommit", "predicates", "proportion", "nodegroup", FIT]),
    config(["priority", "gang", "resourcequota", "task-topology", "predicates", "nodegroup"]),
)
OWN_STRATEGY = {
    "volcano.sh/resource-strategy-scoring-type": "MostAllocated",
    "volcano.sh/resource-strategy-weight": '{"cpu": 1}',
}


class Varied(Churn):
    def put(self, *manifests):
        choose = self.random.choice
        for each in (each for each in manifests if "uid" not in each["metadata"]):
            if each["kind"] == "Node":
                each["metadata"]["labels"][GROUP] = choose("xyz")
            elif each["kind"] == "Queue":
                each["spec"]["affinity"] = {"nodeGroupAffinity": {b.REQUIRED: self.random.sample("xyz", 2)}}
            elif each["kind"] == "Pod":
                each["metadata"]["annotations"] |= choose([{}, OWN_STRATEGY])
            elif each["kind"] == "PodGroup":
                key = f"volcano.sh/task-topology-{choose(['affinity', 'anti-affinity'])}"
                each["metadata"]["annotations"][key] = choose(["lead", "lead,hand"])
        super().put(*manifests)

    def change_the_rest(self):
        choose = self.random.choice
        quota = b.quota({"cpu": choose([2, 8, 30])}, choose([None, {"cpu": choose([0, 2, 6])}]))
        is_there = ("ResourceQuota", "default/limit") in self.store
        (self.delete if is_there and self.random.random() < 0.2 else self.put)(quota)


@pytest.mark.parametrize("seed", seeds.args[1][::5])  # Each step builds a whole cluster afresh.
def test_pods_keep_to_their_queue_s_groups_and_no_kept_answer_changes_a_decision(seed):
    churn = Varied(seed, CONFIGS)
    remembering, forgetting = churn.watch(), churn.watch(remember_failures=False)
    for _ in range(25):
        forget_lost_members(remembering, forgetting)
        afresh = churn.world()
        share_history(remembering, afresh)
        outcome = cycle_alike(remembering, forgetting)
        # Buckets are dealt once, so a scheduler that has placed some of them knows more than a new one.
        if churn.config is CONFIGS[0]:
            assert outcome.starts == afresh.cycle().starts
            assert afresh.shown(lambda job: job.phase) == remembering.shown(lambda job: job.phase)
        for pod, node in (each for placements in outcome.starts.values() for each in placements):
            queue = churn.store["PodGroup", group_of(churn.store["Pod", pod.key])]["spec"]["queue"]
            allowed = churn.store["Queue", queue]["spec"]["affinity"]["nodeGroupAffinity"][b.REQUIRED]
            assert churn.store["Node", node]["metadata"]["labels"][GROUP] in allowed
        churn.carry_out(outcome)
        churn.stir()
