"""The figures of the pages, on clusters that mix every feature."""

from collections import deque

import pytest

from lahar.report.cluster_status import ClusterStatus
from lahar.report.pages import plan
from lahar.report.pages.cluster import Heading, cluster_page
from lahar.report.preview import Preview
from testbed.builders import GPU
from tests.scheduler.churn import Churn

few_seeds = pytest.mark.parametrize("seed", [7, 10])


@few_seeds
def test_the_cluster_may_change_between_any_two_steps_of_its_reading(seed):
    churn = Churn(seed)
    world = churn.watch()
    for _ in range(2):
        churn.carry_out(world.cycle())
        status = ClusterStatus(world.now)
        for step, _ in enumerate(status.take(world.cluster, world.scheduler, world.scheduler.reason_of)):
            churn.random.choice([churn.change_node, churn.change_pod, churn.end_job, churn.change_queue])()
            if step % 10 == 0:
                churn.stir()
                churn.carry_out(world.cycle())
        page = "".join(cluster_page(Heading("Leader", "", is_live=True), status))
        assert all(job.owner.title in page for job in (*status.jobs.waiting, *status.jobs.running))
        assert all(node.facts.name in page for node in status.nodes)


@few_seeds
def test_after_a_plan_the_totals_are_those_of_the_nodes(seed, monkeypatch):
    shown = []
    monkeypatch.setattr(plan, "cluster_page", lambda *given: shown.append(given[1]) or cluster_page(*given))
    churn = Churn(seed)
    world = churn.watch()
    for _ in range(4):
        planned = churn.world()
        preview = Preview("", planned.cluster, planned.scheduler, planned.cycle(), None, {}, ())
        deque(plan.plan_page([preview], churn.world().cluster, lambda: churn.world().scheduler, churn.now), maxlen=0)
        after = shown.pop()
        for name in (GPU, "cpu"):
            place = after.resources.index(name)
            assert after.used[name] == sum(min(node.used[place], node.whole[place]) for node in after.nodes)
        churn.carry_out(world.cycle())
        for _ in range(5):
            churn.stir()
