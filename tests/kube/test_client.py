"""Single requests: their retries, the verbs, the fence and the throttle."""

import asyncio
import logging
import time

import pytest

from lahar import kube
from lahar.kube.client import MOST_IN_FLIGHT, Throttle
from lahar.kube.errors import ThrottledError, read_refusal
from lahar.kube.fence import Fence, NotAllowedError
from lahar.objects import Api, Metadata, Namespace, Pod, PodGroup, Queue
from testbed import builders
from testbed.proxy import ALWAYS, Answer, Delay, Drop

P = Metadata(name="p", namespace="default")


@pytest.mark.parametrize("fault", [Answer(429), Answer(500), Answer(503), Drop()], ids=["429", "500", "503", "dropped"])
async def test_a_passing_failure_is_retried(connect, proxy, fault):
    proxy.inject(fault, times=2)
    async with connect() as client:
        created = await kube.create(client, Queue.api, {"metadata": {"name": "q"}})
    assert (created.name, proxy.count()) == ("q", 3)


async def test_retries_end_with_the_last_error(connect, proxy):
    proxy.inject(Answer(500), times=ALWAYS)
    async with connect(attempts=4) as client:
        with pytest.raises(kube.ApiError, match=r"^injected by the proxy \(500 InternalServerError\)$"):
            await client.request("GET", "/version")
    assert proxy.count() == 4


async def test_a_throttled_request_waits_as_long_as_the_server_asks(connect, proxy, caplog):
    caplog.set_level(logging.INFO, "lahar.kube")
    proxy.inject(Answer(429, retry_after=1))
    async with connect() as client:
        await client.request("GET", "/version")
    assert "trying again in 1.0 s" in caplog.text


def test_pauses_grow_up_to_a_limit():
    retry_policy = kube.RetryPolicy(first_pause=1, longest_pause=10)
    assert retry_policy.pause(1) <= 1 < 2 <= retry_policy.pause(3) <= 4 < 5 <= retry_policy.pause(10_000) <= 10


async def test_a_refusal_is_not_retried_and_keeps_the_servers_words(connect, proxy, admin):
    admin.create(builders.queue("q"))
    async with connect() as client:
        with pytest.raises(kube.ApiError) as refusal:
            await kube.create(client, Queue.api, {"metadata": {"name": "q"}})
    assert (refusal.value.status, refusal.value.reason) == (409, "AlreadyExists")
    assert refusal.value.message == 'queues.scheduling.volcano.sh "q" already exists'
    assert proxy.count() == 1


async def test_a_server_that_is_too_slow_counts_as_no_answer(connect, proxy):
    proxy.inject(Delay(60), times=ALWAYS)
    async with connect(answer_timeout=0.05) as client:
        with pytest.raises(kube.NoAnswerError, match=f"no answer from {proxy.url}"):
            await client.request("GET", "/version")


async def test_an_answer_that_is_not_json_is_no_success(connect):
    async with connect() as client:
        with pytest.raises(kube.KubeError, match="is no API server: it sends text/plain"):
            await client.request("GET", "/livez")


async def test_more_requests_than_may_be_in_flight_all_get_their_turn(connect):
    async with connect() as client:
        answers = await asyncio.gather(*(client.request("GET", "/version") for _ in range(2 * MOST_IN_FLIGHT)))
    assert all(b"gitVersion" in answer for answer in answers)


async def test_a_name_cannot_reach_into_the_rest_of_the_url(connect, admin):
    admin.create(builders.pod("p"))
    async with connect() as client:
        assert (await kube.get(client, Pod.api, P, Pod)).metadata.name == "p"
        assert await kube.get(client, Pod.api, Metadata(name="p?pretty=1", namespace="default"), Pod) is None


async def test_a_strategic_patch_of_the_status_keeps_other_conditions(connect, admin):
    admin.create(builders.pod("p", status={"conditions": [{"type": "Theirs", "status": "True"}]}))
    changes = {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}
    async with connect() as client:
        patched = await kube.patch(client, Pod.api, P, changes, how=kube.PatchType.STRATEGIC, status=True)
    pod = admin.get("Pod", "p")
    assert {condition["type"] for condition in pod["status"]["conditions"]} == {"Theirs", "PodScheduled"}
    assert patched.resource_version == pod["metadata"]["resourceVersion"]


async def test_a_merge_patch_keeps_the_fields_it_does_not_name(connect, admin):
    admin.create(builders.group("p", 2, subGroupPolicy=[{"name": "replica"}]))
    async with connect() as client:
        before = await kube.get(client, PodGroup.api, P, dict)
        await kube.patch(client, PodGroup.api, P, {"status": {"running": 2}})
        after = await kube.get(client, PodGroup.api, P, dict)
    assert (after["spec"], after["status"]) == (before["spec"], {"phase": "Pending", "running": 2})


async def test_a_patch_for_an_older_version_conflicts(connect, admin):
    [stored] = admin.create(builders.group("p"))
    admin.patch("PodGroup", "p", {"spec": {"minMember": 5}})
    changes = {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "status": {"running": 1}}
    async with connect() as client:
        with pytest.raises(kube.ApiError, match="409 Conflict"):
            await kube.patch(client, PodGroup.api, P, changes)


async def test_no_delete_reaches_a_later_pod_of_the_same_name(connect, admin):
    earlier = Metadata("p", "default", uid="00000000-0000-0000-0000-000000000000")
    [later] = admin.create(builders.pod("p", on="n"))
    async with connect() as client:
        assert not await kube.delete(client, Pod.api, earlier)
        for remove in (kube.delete_pod, kube.evict_pod):
            with pytest.raises(kube.ApiError, match="409 Conflict"):
                await remove(client, earlier, grace_seconds=30)
    assert admin.get("Pod", "p") == later


async def test_an_object_is_created_in_its_namespace(connect, admin):
    admin.create(builders.namespace("team"))
    event = {
        "metadata": {"generateName": "p.", "namespace": "team"},
        "involvedObject": {"kind": "Pod", "name": "p", "namespace": "team"},
        "reason": "Scheduled",
    }
    async with connect() as client:
        created = await kube.create(client, Api("v1", "Event", "events", namespaced=True), event)
    assert admin.get("Event", created.name, "team")["reason"] == "Scheduled"


class ClosesAfterOneCheck(Fence):
    """As for a process that is frozen between deciding to send and sending."""

    def check(self):
        super().check()
        self.open_until = time.monotonic()


async def test_behind_a_closed_fence_a_client_reads_and_does_not_write(control_plane, admin):
    async with kube.connect(control_plane.kubeconfig) as client:
        client.fence = ClosesAfterOneCheck()
        with pytest.raises(NotAllowedError):
            await kube.create(client, Namespace.api, {"metadata": {"name": "fenced"}})
        await kube.create(client.independent_copy(), Namespace.api, {"metadata": {"name": "free"}})
        names = {each.metadata.name for each in await kube.list_all(client, Namespace)}
    assert names & {"fenced", "free"} == {"free"}


async def test_a_throttle_lets_a_burst_through_and_spaces_out_the_rest(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr("lahar.kube.client.time", type("Clock", (), {"monotonic": lambda: 100.0}))
    throttle = Throttle(rate=2, burst=3)
    for _ in range(6):
        await throttle.wait()
    assert pauses == [0.5, 1, 1.5]


def test_only_the_servers_own_throttle_counts_as_throttling():
    def refusal(body):
        return read_refusal(429, "Too Many Requests", body, "1")

    assert isinstance(refusal(b"Too many requests, please try again later.\n"), ThrottledError)
    assert not isinstance(refusal(b'{"kind": "Status", "message": "limit reached on type Namespace"}'), ThrottledError)
