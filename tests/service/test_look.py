"""A dry run's look must leave no trace, or the next one would judge a cluster that does not exist."""

from lahar.cluster import validate
from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from lahar.service.shadow.look import Act, Look
from testbed.builders import gang, node, priority_class
from tests.scheduler.harness import NOW, World, config
from tests.service.evicting.scenes import occupied, urgent

LAYOUT = config(["priority", {"name": "gang", "enablePreemptable": False}], actions="enqueue, allocate, preempt")


def books(cluster):
    pods = {key: (pod.state, pod.node) for key, pod in cluster.pods.items()}
    return (
        pods,
        {key: job.phase for key, job in cluster.jobs.items()},
        {**cluster.nominations},
        cluster.evictions.spent(NOW),
    )


def test_a_look_leaves_the_books_as_they_were_and_the_next_sees_the_same():
    manifests = [priority_class("high", 9), occupied("a", 2), urgent("urgent"), node("b"), gang("g", 2, cpu=1)]
    cluster, configuration = World(manifests).cluster, load_configuration(LAYOUT, BUILT_IN).configuration
    before, looks = books(cluster), [Look(), Look()]
    for look in looks:
        list(look.take(cluster, Scheduler(configuration), NOW))
        validate(cluster)
        assert books(cluster) == before
    assert looks[0].intents == looks[1].intents
    assert {intent.act for intent in looks[0].intents} == {Act.ADMIT, Act.START, Act.EVICT}
