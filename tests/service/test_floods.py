"""One namespace has thousands of plain pods, and another has one. The API server is a list of what it was sent."""

import asyncio
from itertools import pairwise

import msgspec
import pytest

from lahar import kube
from lahar.kube.client import namespace_of
from lahar.objects import Pod, convert
from lahar.objects.volcano import Phase
from lahar.runtime import tasks
from lahar.runtime.events import Events
from lahar.scheduler.model.decisions import JobStatus, PodRef
from lahar.scheduler.model.reasons import Missing
from lahar.service.cache import ObjectCache
from lahar.service.controllers.groups import GroupController
from lahar.service.dependencies import WorkQueues
from lahar.service.status import PodStatusUpdater, updater
from testbed.builders import CONTROLLED, pod

FLOOD = 1000
FEW = 40
"""The other namespace may wait for the requests that the workers have already taken, and for no more than this."""


class Recorder:
    """A client whose every write succeeds, and that notes the namespace of each by the kind that it writes."""

    def __init__(self):
        self.namespaces = {"podgroups": [], "pods": [], "events": []}

    async def request(self, method, path, document=None, content_type=""):
        await asyncio.sleep(0)
        self.namespaces[path.split(f"/{namespace_of(path)}/")[1].split("/")[0]].append(namespace_of(path))
        return msgspec.json.encode({"metadata": {}})

    async def until_sent(self, kind, amount):
        while len(self.namespaces[kind]) < amount:
            await asyncio.sleep(0)


@pytest.fixture
def cache(monkeypatch):
    async def follow_optional(kind):
        await asyncio.Event().wait()

    monkeypatch.setattr(cache := ObjectCache(None, ()), "follow_optional", follow_optional)
    return cache


def add_pods(cache, namespace, amount, meta=None):
    """Returns the status that the core gives for the pods of a namespace that have no group."""
    pods = [PodRef(namespace, f"p{number}", f"{namespace}-{number}") for number in range(amount)]
    for each in pods:
        cache.apply(
            kube.Changed(convert(pod(each.name, namespace=namespace, meta={"uid": each.uid} | (meta or {})), Pod))
        )
    reason = Missing("Queue", "q")
    waiting = tuple((each, reason) for each in pods)
    return JobStatus(namespace, "", None, None, Phase.PENDING, 0, 0, 0, False, reason, waiting, ())


async def test_the_podgroup_controller_serves_namespaces_in_turn(cache):
    client = Recorder()
    controller = GroupController(client, cache, None, ["volcano"], "default")
    add_pods(cache, "flood", FLOOD)
    add_pods(cache, "other", 1)
    await tasks.race(controller.run(), client.until_sent("pods", FLOOD + 1))
    assert max(client.namespaces[kind].index("other") for kind in ("podgroups", "pods")) < FEW


async def test_status_and_events_serve_namespaces_in_turn(cache, monkeypatch):
    monkeypatch.setattr(updater, "SOON_SECONDS", 0)
    client, queues = Recorder(), WorkQueues()
    status = PodStatusUpdater(client, cache, queues, Events(client, queues.events))
    status.explain(add_pods(cache, "flood", FLOOD))
    status.explain(add_pods(cache, "other", 1))
    await tasks.in_turns(status.reconcile(lambda: False))
    # Events are held back until every status is written, so that they too have a backlog.
    await tasks.race(queues.status.run(), queues.status.emptied())
    await tasks.race(queues.events.run(), queues.events.emptied())
    assert max(client.namespaces[kind].index("other") for kind in ("pods", "events")) < FEW


@pytest.mark.parametrize("meta", [{}, CONTROLLED], ids=["a group each", "one group"])
async def test_the_podgroup_controller_can_pause_after_each_pod(cache, monkeypatch, meta):
    monkeypatch.setattr(tasks, "TURN_SECONDS", -1)
    controller, queued = GroupController(client := Recorder(), cache, None, ["volcano"], "default"), [0]
    add_pods(cache, "flood", FLOOD, meta)

    async def note_each_turn():
        while len(client.namespaces["pods"]) < FLOOD:
            queued.append(len(controller._group_work) + len(controller._pod_work))
            await asyncio.sleep(0)

    await tasks.race(controller.run(), note_each_turn())
    assert max(after - before for before, after in pairwise(queued)) < FEW


def test_the_status_of_a_job_of_many_pods_is_worked_out_one_pod_a_step(cache):
    status, wanted = PodStatusUpdater(None, cache, None, None), [0]
    status.explain(add_pods(cache, "flood", FLOOD))
    for _ in zip(range(FLOOD), status.reconcile(lambda: False), strict=False):
        wanted.append(len(status._wanted))
    assert wanted == list(range(FLOOD + 1))


def test_in_a_hurry_the_rest_of_a_floods_status_is_left_until_after_a_new_jobs(cache, monkeypatch):
    monkeypatch.setattr(updater, "_FEWEST_COMPARED", FEW)
    queues = WorkQueues()
    status = PodStatusUpdater(None, cache, queues, None)
    monkeypatch.setattr(updater, "SOON_SECONDS", 0)
    status.explain(add_pods(cache, "flood", FLOOD))
    list(status.reconcile(lambda: True))
    assert queues.status.count("flood") == FEW
    status.explain(add_pods(cache, "other", 1))
    list(status.reconcile(lambda: True))
    assert (queues.status.count("other"), queues.status.count("flood")) == (1, 2 * FEW - 1)
    list(status.reconcile(lambda: False))
    assert queues.status.count("flood") == FLOOD


def test_a_flood_that_never_ends_does_not_put_off_the_status_of_an_older_job_for_ever(cache, monkeypatch):
    monkeypatch.setattr(updater, "_FEWEST_COMPARED", FEW)
    queues = WorkQueues()
    status = PodStatusUpdater(None, cache, queues, None)
    monkeypatch.setattr(updater, "SOON_SECONDS", 0)
    for number in range(2):
        status.explain(add_pods(cache, f"flood-{number}", FEW))
        if number == 0:
            status.explain(add_pods(cache, "other", 1))
        list(status.reconcile(lambda: True))
        assert queues.status.count("other") == number
