import asyncio
import random
from collections import Counter
from itertools import count

import pytest

from lahar.kube import Sender, slots
from lahar.kube.client import namespace_of
from lahar.kube.slots import LEASE_PRIORITY, MOST_IN_A_ROW, MOST_UNDER_WAY, SlotQueue, Slots

LIMIT = 8


class Line:
    """Requests that end only when the test says so."""

    def __init__(self):
        self.queue = SlotQueue(LIMIT, lambda: None)
        self.under_way = []
        self._numbers = count()

    def add(self, namespace, requests, job="", priority=0):
        for _ in range(requests):
            self.queue.add((namespace, job, next(self._numbers)), Sender(namespace, job, priority))

    def start(self):
        started = list(iter(self.queue.pop, None))
        self.under_way += started
        return started

    def one_by_one(self):
        """Returns the job of each request, in the order in which they start."""
        jobs = []
        while request := self.queue.pop():
            jobs.append(request[1])
            self.queue.remove(request)
        return jobs

    async def hang(self):
        """Returns when all that can start has started, and is overdue."""
        self.start()
        while not self.queue.is_idle:
            await asyncio.sleep(0)
            self.start()


@pytest.fixture
def line(monkeypatch):
    monkeypatch.setattr(slots, "OVERDUE_SECONDS", 0)
    return Line()


async def test_one_job_alone_gets_the_whole_limit_and_no_more_if_it_hangs(line):
    line.add("a", 100, job="j")
    assert len(line.start()) == LIMIT
    await line.hang()
    assert len(line.under_way) == LIMIT


async def test_namespaces_take_turns_and_the_jobs_of_one_go_in_order(line):
    line.add("a", 3, job="first")
    line.add("a", 100, job="second")
    line.add("b", 2, job="late")
    assert [job for _, job, _ in line.start()] == [*["first"] * 3, *["late"] * 2, *["second"] * 3]


async def test_a_turn_is_one_request_without_a_job_and_a_full_limit_with_one(line):
    line.add("a", LIMIT + 1, job="large")
    line.add("b", 2)
    assert line.one_by_one() == [*["large"] * LIMIT, "", "large", ""]


async def test_a_higher_priority_goes_first_but_lets_a_gang_finish(line):
    line.add("a", 3, job="begun")
    line.add("a", 2, job="backlog")
    line.queue.pop()
    line.add("a", 2, job="high", priority=1)
    assert line.one_by_one() == ["begun", "begun", "high", "high", "backlog", "backlog"]


async def test_no_priority_starves(line):
    for priority, requests in enumerate([1, 1, 100]):
        line.add("a", requests, job=str(priority), priority=priority)
    order = line.one_by_one()
    assert (order.index("0"), order.index("1")) == (MOST_IN_A_ROW, 2 * MOST_IN_A_ROW + 1)


async def test_after_rejections_only_as_many_are_under_way_as_were_let_in_and_then_more_again(line, monkeypatch):
    monkeypatch.setattr(slots, "OVERDUE_SECONDS", 3600)
    monkeypatch.setattr(slots, "CALM_SECONDS", 0)
    monkeypatch.setattr(slots, "WIDENING_SECONDS", 0)
    line.add("a", 100)
    for rejected in line.start()[3:]:
        line.queue.narrow()
        line.queue.remove(rejected)
        assert not line.start()
    line.queue.remove(line.under_way[0])
    assert len(line.start()) == 1
    steps = []
    while line.queue.window < LIMIT:
        await asyncio.sleep(0)
        steps.append(len(line.start()))
    assert [step for step in steps if step] == [1, 2, 2]


async def test_a_job_gets_slots_beside_one_of_its_namespace_that_hangs(line):
    line.add("a", 100, job="hung")
    await line.hang()
    line.add("a", 2, job="well")
    assert [job for _, job, _ in line.start()] == ["well", "well"]


@pytest.mark.parametrize("hung", [1, 3, 100])
@pytest.mark.parametrize("one_by_one", [False, True])
async def test_a_namespace_gets_a_slot_beside_many_that_hang(line, hung, one_by_one):
    for namespace in range(hung):
        for job in range(30):
            line.add(str(namespace), 2, job=str(job))
        if one_by_one:
            await line.hang()
    await line.hang()
    line.add("well", 1)
    assert [namespace for namespace, _, _ in line.start()] == ["well"]


async def test_a_server_that_answers_nothing_is_sent_a_bounded_number_of_requests(line):
    for namespace in range(2000):
        line.add(str(namespace), 2)
    await line.hang()
    assert len(line.under_way) == MOST_UNDER_WAY
    line.add("0", 1, job="lease", priority=LEASE_PRIORITY)
    assert line.one_by_one() == ["lease"]


@pytest.mark.parametrize("seed", range(5))
async def test_every_request_gets_one_turn_and_leaves_nothing_behind(line, seed):
    chance, ended = random.Random(seed), Counter()
    for _ in range(300):
        line.add(chance.choice("abc"), 1, job=chance.choice("xy"), priority=chance.randrange(3))
    while line.start() or line.under_way:
        ended[request := line.under_way.pop(chance.randrange(len(line.under_way)))] += 1
        line.queue.remove(request)
        if chance.random() < 0.2:
            await line.hang()
    assert (len(ended), set(ended.values())) == (300, {1})
    assert not any(each for each in vars(line.queue).values() if isinstance(each, dict | set))


async def test_a_task_that_is_cancelled_while_it_waits_or_holds_frees_its_slot():
    semaphore, entered = Slots(1), []

    async def enter(name, stay):
        async with semaphore.acquire(""):
            entered.append(name)
            await asyncio.sleep(stay)

    holder, waiter, last = (asyncio.create_task(enter(*each)) for each in [("a", 3600), ("b", 3600), ("c", 0)])
    await asyncio.sleep(0)
    holder.cancel()
    waiter.cancel()
    await asyncio.wait_for(last, 30)
    assert entered == ["a", "c"]


@pytest.mark.parametrize(
    ("path", "namespace"),
    [("/api/v1/namespaces/a/pods/b/binding", "a"), ("/api/v1/namespaces", ""), ("/api/v1/nodes/namespaces", "")],
)
def test_a_request_is_sent_for_the_namespace_in_its_path(path, namespace):
    assert namespace_of(path) == namespace
