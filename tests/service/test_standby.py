"""A process that follows the cluster while another decides must end up where a fresh one would."""

from types import SimpleNamespace

import msgspec
import pytest

from lahar import kube
from lahar.cluster import Cluster
from lahar.kube.fence import Fence, NotAllowedError
from lahar.kube.listing import read_object
from lahar.objects import Node, Pod, Queue
from lahar.plugins import BUILT_IN
from lahar.runtime.health import Health
from lahar.scheduler import load_configuration
from lahar.service.actor import Actor
from lahar.service.dependencies import Outboxes
from lahar.service.driver import Surroundings
from lahar.service.metrics import Meters
from lahar.service.shadow import Shadow
from testbed.builders import node, pod, queue, unreadable_queue
from tests.scheduler.harness import as_object, config


def follower(make):
    """A driver that has no API server, and its books."""
    cluster, client = Cluster(), SimpleNamespace(retry_policy=kube.RetryPolicy(), fence=Fence())
    settings = SimpleNamespace(kinds=(), controllers=(), scheduler_names={"volcano"}, default_queue="default")
    driver = make(Surroundings(settings, None, cluster, client, Meters(cluster, None), Health(1)))
    driver._configure(load_configuration(config(["gang"]), BUILT_IN).configuration)
    return driver, cluster


def feed(driver, *updates):
    for update in updates:
        driver._take_in(update)
        list(driver._cycle())


@pytest.mark.parametrize("make", [lambda given: Actor(given, Outboxes()), Shadow], ids=["standby", "dry run"])
async def test_a_nomination_moves_and_ends_as_the_leader_s_does(make):
    driver, cluster = follower(make)
    for shown in ("a", "b", None):
        feed(driver, kube.Changed(as_object(pod("p", "g", status={"nominatedNodeName": shown} if shown else None))))
        assert list(cluster.nominations.values()) == ([shown] if shown else [])


async def test_a_dry_run_could_not_write_if_it_tried():
    shadow, _ = follower(Shadow)
    with pytest.raises(NotAllowedError):
        shadow._client.fence.check()


async def test_on_taking_over_it_tells_only_of_what_is_still_unreadable():
    def seen(manifest, kind):
        return kube.Changed(read_object(msgspec.json.encode(manifest), kind))

    outboxes = Outboxes()
    standby, _ = follower(lambda given: Actor(given, outboxes))
    feed(standby, seen(pod("gone", cpu="-1"), Pod), kube.Deleted(Pod, "default/gone"))
    feed(standby, seen(unreadable_queue("mended"), Queue), seen(queue("mended"), Queue))
    feed(standby, seen(node("odd", cpu="-1"), Node))
    assert len(outboxes.events) == 0
    standby._take_over()
    list(standby._cycle())
    assert len(outboxes.events) == 1
