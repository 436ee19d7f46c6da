"""A process that follows the cluster while another decides must end up where a fresh one would."""

from types import SimpleNamespace

import msgspec
import pytest

from lahar import kube
from lahar.cluster import Cluster
from lahar.kube.fence import Fence, NotAllowedError
from lahar.kube.listing import read_object
from lahar.objects import KINDS, Node, Pod, Queue
from lahar.plugins import BUILT_IN
from lahar.runtime.events import Events
from lahar.runtime.health import Health
from lahar.scheduler import load_configuration
from lahar.service.actor import Actor
from lahar.service.cache import ObjectCache
from lahar.service.dependencies import Dependencies, WorkQueues
from lahar.service.metrics import ProcessMetrics
from lahar.service.shadow import Shadow
from testbed.builders import node, pod, queue, unreadable_queue
from tests.scheduler.harness import as_object, config


def follower(make):
    """Returns a driver that has no API server, and its cluster."""
    cluster, client = Cluster(), SimpleNamespace(retry_policy=kube.RetryPolicy(), fence=Fence())
    settings = SimpleNamespace(
        kinds=KINDS, controllers=(), scheduler_names={"volcano"}, default_queue="default", history_namespace=""
    )
    settings.endpoints = SimpleNamespace(metrics=None)
    cache, metrics = ObjectCache(client, KINDS), ProcessMetrics(cluster, None)
    driver = make(Dependencies(settings, None, cluster, client, cache, metrics, Health(1)))
    driver._configure(load_configuration(config(["gang"]), BUILT_IN).configuration)
    return driver, cluster


def actor(dependencies, work_queues=None):
    work_queues = work_queues or WorkQueues()
    return Actor(dependencies, work_queues, Events(dependencies.client, work_queues.events))


def feed(driver, *updates):
    for update in updates:
        driver._cache.apply(update)
        list(driver._cycle())


@pytest.mark.parametrize("make", [actor, Shadow], ids=["standby", "dry run"])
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

    work_queues = WorkQueues()
    standby, _ = follower(lambda given: actor(given, work_queues))
    feed(standby, seen(pod("gone", cpu="-1"), Pod), kube.Deleted(Pod, "default/gone"))
    feed(standby, seen(unreadable_queue("mended"), Queue), seen(queue("mended"), Queue))
    feed(standby, seen(node("odd", cpu="-1"), Node))
    assert len(work_queues.events) == 0
    standby._begin_leading()
    list(standby._cycle())
    assert len(work_queues.events) == 1
