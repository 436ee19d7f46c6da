"""The executor against a real API server, with a producer that only takes notes."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from prometheus_client import CollectorRegistry

from lahar import kube
from lahar.eviction_queue import EvictionUnit, Lane, Request, WholeJob
from lahar.objects import Metadata, convert
from lahar.runtime.eviction_executor import Executor
from lahar.runtime.tasks import race
from testbed.budgets import READY, create_budget
from testbed.builders import pod
from testbed.proxy import ALWAYS, DELETES, Answer, LoseAnswer
from testbed.waiting import eventually

GANG = WholeJob("default/gang", "0")
BRIEF = kube.RetryPolicy(attempts=3, first_pause=0.01, longest_pause=0.05)
LANES = pytest.mark.parametrize("lane", [Lane.PREEMPTION, Lane.SLOW])


class Notes:
    """Both the producer and the journal."""

    def __init__(self):
        self.outcomes, self.given_back, self.marked = {}, {}, []

    async def prepare(self, unit):
        pass

    @asynccontextmanager
    async def marking(self, job, unit):
        self.marked.append(job)
        yield

    def give_back(self, entry, result):
        self.given_back[entry.request.pod.name] = result.why

    def record(self, action, request, result):
        assert request.pod.name not in self.outcomes
        self.outcomes[request.pod.name] = result.outcome


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def victims(admin):
    """Each letter becomes a running pod."""

    def victims(names, job=None):
        pods = admin.create(*(pod(name, on="n", labels={"app": "any"}, status=READY) for name in names))
        return tuple(Request(convert(each["metadata"], Metadata), "n", "for a test", 30, job) for each in pods)

    return victims


@pytest.fixture
def execute(control_plane, proxy, notes):
    """Sees one unit through. It is all withdrawn as a real request with the method `withdraw_at` is sent."""

    async def execute(lane, requests, max_grace=None, withdraw_at=None, **fields):
        async with kube.connect(control_plane.kubeconfig, proxy.url, BRIEF) as client:
            executor = Executor(client, notes, notes, CollectorRegistry())
            executor.configure({}, max_grace)
            executor.add(EvictionUnit("test", lane, requests, **fields))

            async def request_once(method, path, *rest, send=client.request_once, job=""):
                if method == withdraw_at and "dryRun" not in path:
                    executor.withdraw(request.pod.uid for request in requests)
                return await send(method, path, *rest)

            client.request_once = request_once
            await race(executor.run(), asyncio.to_thread(eventually, lambda: len(notes.outcomes) == len(requests)))
        return notes.outcomes

    return execute


def leaving(admin):
    return "".join(each["metadata"]["name"] for each in admin.list("Pod") if "deletionTimestamp" in each["metadata"])


def disruption(admin, name):
    conditions = admin.get("Pod", name)["status"]["conditions"]
    return next((each["reason"] for each in conditions if each["type"] == "DisruptionTarget"), None)


@pytest.mark.parametrize(
    ("lane", "reason"), [(Lane.PREEMPTION, "PreemptionByScheduler"), (Lane.SLOW, "EvictionByEvictionAPI")]
)
@pytest.mark.parametrize(("cap", "grace"), [(None, 30), (60, 30), (4.5, 5), (0, 1)])
async def test_a_victim_is_told_why_and_keeps_its_grace_up_to_the_cap(
    execute, victims, admin, lane, reason, cap, grace
):
    assert await execute(lane, victims("a"), cap) == {"a": "accepted"}
    assert admin.get("Pod", "a")["metadata"]["deletionGracePeriodSeconds"] == grace
    assert disruption(admin, "a") == reason


@LANES
async def test_a_newer_pod_of_the_same_name_is_not_touched(execute, victims, admin, notes, lane):
    older = victims("a")
    admin.delete("Pod", "a", force=True)
    victims("a")
    assert await execute(lane, older) == {"a": "withdrawn"}
    assert (leaving(admin), disruption(admin, "a"), notes.given_back) == ("", None, {})


@pytest.mark.parametrize(("budgets", "why"), [("x", "disruption budget x needs"), ("xy", "more than one")])
async def test_a_budget_s_refusal_goes_back_and_is_not_repeated(execute, victims, admin, proxy, notes, budgets, why):
    for name in budgets:
        create_budget(admin, name, allowed=0, app="any")
    assert await execute(Lane.SLOW, victims("a")) == {"a": "refused"}
    assert why in notes.given_back["a"]
    assert proxy.count("/eviction") == 1


@pytest.mark.parametrize("job", [None, GANG])
async def test_a_request_that_is_on_its_way_when_the_process_stops_is_told_of(
    control_plane, proxy, victims, notes, job
):
    proxy.inject(Answer(429, retry_after=60), DELETES)
    async with kube.connect(control_plane.kubeconfig, proxy.url, BRIEF) as client:
        executor = Executor(client, notes, notes, CollectorRegistry())
        executor.configure({}, None)
        executor.add(EvictionUnit("test", Lane.PREEMPTION, victims("a", job)))
        await race(executor.run(), asyncio.to_thread(eventually, lambda: proxy.count(DELETES)))
    assert notes.outcomes == {"a": "interrupted"}


async def test_a_claim_ignores_budgets(execute, victims, admin):
    create_budget(admin, "x", allowed=0, app="any")
    assert await execute(Lane.PREEMPTION, victims("a")) == {"a": "accepted"}


async def test_throttling_is_outlasted_but_not_for_ever(execute, victims, proxy, notes):
    proxy.inject(Answer(429), "/a/eviction", times=BRIEF.attempts - 1)
    proxy.inject(Answer(429), "/b/eviction", times=ALWAYS)
    assert await execute(Lane.SLOW, victims("abc")) == {"a": "accepted", "b": "failed", "c": "accepted"}
    assert (list(notes.given_back), proxy.count("/b/eviction")) == (["b"], BRIEF.attempts)


@pytest.mark.parametrize(
    ("lane", "method"), [(Lane.PREEMPTION, "DELETE"), (Lane.SLOW, "POST")], ids=["delete", "evict"]
)
async def test_a_victim_can_be_withdrawn_between_attempts(execute, victims, admin, proxy, notes, lane, method):
    proxy.inject(Answer(503), f"^{method} [^?]*$")
    assert await execute(lane, victims("a"), withdraw_at=method) == {"a": "withdrawn"}
    assert (leaving(admin), notes.given_back) == ("", {})


async def test_a_victim_can_be_withdrawn_while_it_is_being_told(execute, victims, admin):
    assert await execute(Lane.PREEMPTION, victims("a"), withdraw_at="PATCH") == {"a": "withdrawn"}
    assert leaving(admin) == ""


async def test_a_job_withdrawn_while_its_first_delete_is_in_flight_still_goes_whole(execute, victims, admin):
    await execute(Lane.PREEMPTION, victims("abc", GANG), withdraw_at="DELETE")
    assert leaving(admin) == "abc"


async def test_a_job_goes_whole_although_its_first_delete_was_never_answered(execute, victims, admin, proxy):
    proxy.inject(LoseAnswer(), "DELETE .*/a$", times=ALWAYS)
    assert await execute(Lane.PREEMPTION, victims("abc", GANG)) == dict.fromkeys("abc", "accepted")
    assert leaving(admin) == "abc"


async def test_a_job_whose_first_pod_cannot_be_deleted_stays_whole(execute, victims, admin, proxy, notes):
    proxy.inject(Answer(403), "DELETE .*/a$", times=ALWAYS)
    await execute(Lane.PREEMPTION, victims("abc", GANG) + victims("d"))
    assert (leaving(admin), list(notes.given_back)) == ("d", ["a", "b", "c"])


@pytest.mark.parametrize(("allowed", "gone"), [(2, ""), (3, "abc")])
async def test_a_job_begins_to_go_only_if_its_budget_can_spare_all_of_it(execute, victims, admin, allowed, gone):
    create_budget(admin, "x", allowed=allowed, app="any")
    await execute(Lane.SLOW, victims("abc", GANG))
    assert leaving(admin) == gone


async def test_a_job_does_not_begin_to_go_if_a_dry_run_refuses_one_pod(execute, victims, admin, proxy, notes):
    proxy.inject(Answer(403), "/c/eviction", times=ALWAYS)
    assert await execute(Lane.SLOW, victims("abc", GANG)) == dict.fromkeys("abc", "failed")
    assert (leaving(admin), notes.marked) == ("", [])


async def test_the_rest_of_a_job_is_deleted_if_a_refusal_comes_too_late(execute, victims, admin, proxy):
    proxy.inject(Answer(403), "/c/eviction$", times=ALWAYS)
    await execute(Lane.SLOW, victims("abc", GANG))
    assert (leaving(admin), proxy.count("DELETE")) == ("abc", 1)


async def test_no_budget_holds_back_a_job_that_is_under_way(execute, victims, admin):
    create_budget(admin, "x", allowed=0, app="any")
    await execute(Lane.SLOW, victims("ab", GANG), is_under_way=True)
    assert leaving(admin) == "ab"


@pytest.mark.parametrize("refused", ["DELETE .*/pods/c", "PATCH .*/pods/c/status", "DELETE .*/pods/d"])
async def test_no_victim_of_a_claim_is_touched_if_a_dry_run_refuses_one(execute, victims, notes, proxy, admin, refused):
    proxy.inject(Answer(403), refused, ALWAYS)
    await execute(Lane.PREEMPTION, victims("abc", GANG) + victims("d"))
    assert sorted(notes.outcomes.values()) == ["failed", "withdrawn", "withdrawn", "withdrawn"]
    assert (notes.given_back.keys(), notes.marked, leaving(admin)) == (set("abcd"), [], "")
    assert not any(disruption(admin, name) for name in "abcd")


async def test_a_victim_that_has_left_by_its_dry_run_holds_back_no_other(execute, victims, admin):
    requests = victims("abc", GANG)
    admin.delete("Pod", "a", force=True)
    assert await execute(Lane.PREEMPTION, requests) == {"a": "withdrawn", "b": "accepted", "c": "accepted"}


async def test_a_pod_that_resisted_before_goes_first_since_its_dry_run_may_mislead(
    execute, victims, notes, proxy, admin
):
    other, doubtful = victims("ab")
    proxy.inject(Answer(403), "DELETE .*/b$", ALWAYS)
    await execute(Lane.PREEMPTION, (other, doubtful._replace(is_doubtful=True)))
    assert (notes.outcomes, notes.given_back.keys()) == ({"a": "withdrawn", "b": "failed"}, {"a", "b"})
    assert leaving(admin) == ""


async def test_a_dry_run_of_a_delete_leaves_the_pod_alone(victims, control_plane, admin):
    [request] = victims("a")
    async with kube.connect(control_plane.kubeconfig) as client:
        await kube.delete_pod(client, request.pod, 30, dry_run=True)
    assert (len(admin.list("Pod")), leaving(admin)) == (1, "")
