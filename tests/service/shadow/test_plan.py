"""A dry run's plan must leave no trace, or the next one would judge a cluster that does not exist."""

import pytest
from prometheus_client import CollectorRegistry

from lahar.cluster import validate
from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.service.shadow.comparison import HEAD_START, Comparison
from lahar.service.shadow.plan import Act, ShadowPlan
from testbed.builders import gang, node, priority_class
from testbed.storage import claim, local_class, storage_class, using, volume
from tests.scheduler.harness import NOW, World, config
from tests.service.evictor.scenes import occupied, urgent

LAYOUT = config(["priority", {"name": "gang", "enablePreemptable": False}], actions="enqueue, allocate, preempt")


def state(cluster):
    pods = {key: (pod.state, pod.node) for key, pod in cluster.pods.items()}
    return (
        pods,
        {key: job.phase for key, job in cluster.jobs.items()},
        {**cluster.nominations},
        cluster.evictions.spent(NOW),
    )


def test_a_plan_leaves_the_cluster_as_it_was_and_the_next_sees_the_same():
    manifests = [priority_class("high", 9), occupied("a", 2), urgent("urgent"), node("b"), gang("g", 2, cpu=1)]
    cluster, configuration = World(manifests).cluster, load_configuration(LAYOUT, BUILT_IN).configuration
    before, plans = state(cluster), [ShadowPlan(), ShadowPlan()]
    for plan in plans:
        list(plan.make(cluster, Scheduler(configuration), NOW))
        validate(cluster)
        assert state(cluster) == before
    assert plans[0].intents == plans[1].intents
    assert {intent.act for intent in plans[0].intents} == {Act.ADMIT, Act.START, Act.EVICT}


@pytest.mark.parametrize(("selected", "differences"), [(None, 1), ("a", 0)])
def test_a_scheduler_that_waits_for_a_provisioner_has_left_no_job_waiting(selected, differences):
    storage = [local_class(), volume("disk"), claim("data"), storage_class("made")]
    storage.append(claim("slow", of="made", selected=selected))
    cluster = World(node("a"), storage, gang("g", 2, cpu=1, spec=using("data", "slow"))).cluster
    comparison = Comparison(registry := CollectorRegistry())
    for now in (NOW, NOW + HEAD_START):
        list((plan := ShadowPlan()).make(cluster, Scheduler(load_configuration(DEFAULT, BUILT_IN).configuration), now))
        assert [intent.act for intent in plan.intents if intent.act is Act.START] == [Act.START]
        comparison.update(plan, now)
    assert registry.get_sample_value("lahar_dry_run_differences_total", {"would": "start"}) == differences
    assert cluster.volumes.stock("local").names() == {"disk"}
