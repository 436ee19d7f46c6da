"""A driver may abandon a cycle at any decision, and wherever a search pauses. Nothing that was tried may be left."""

from contextlib import closing, suppress
from itertools import count, islice

import pytest

from lahar.cluster import State, validate
from lahar.cluster.transaction import Transaction
from lahar.plugin import Action
from lahar.scheduler.model.decisions import Evict, Start, Withdraw
from testbed import builders as b
from tests.scheduler.churn import Churn, seeds
from tests.scheduler.evicting import evicting, since
from tests.scheduler.harness import Outcome, World, config
from tests.scheduler.users_code import Whim


class Abandoned(BaseException):
    """This stands for the `GreenletExit` with which `lahar run` ends a search that is suspended."""


@pytest.fixture
def transactions(monkeypatch):
    """Lists every transaction that is opened."""
    opened, open_one = [], Transaction.__init__

    def record(self, *arguments):
        open_one(self, *arguments)
        opened.append(self)

    monkeypatch.setattr(Transaction, "__init__", record)
    return opened


def pods_in(world, *states):
    return {key for key, pod in world.cluster.pods.items() if pod.state in states}


def abandon(world, transactions, *, after_decisions=None, at_pause=None):
    """Runs a cycle that far, checks what it has left, and returns the decisions that it made."""
    decisions, pauses, pending = [], count(), pods_in(world, State.PENDING)

    def pause():
        if next(pauses) == at_pause:
            raise Abandoned

    work = world.scheduler.work
    earlier, work.pause = work.pause, pause
    with suppress(Abandoned), closing(world.scheduler.cycle(world.cluster, world.now)) as cycle:
        for decision in islice(cycle, after_decisions):
            decisions.append(decision)
    work.pause = earlier

    assert not [each for each in transactions if each.pods or each._undo]
    transactions.clear()
    validate(world.cluster)
    started = {each.pod.key for start in decisions if isinstance(start, Start) for each in start.placements}
    assert pending - pods_in(world, State.PENDING) == started
    assert {pod.key for pod in world.cluster.evictions.queued}.isdisjoint(pods_in(world, State.BOUND, State.RUNNING))
    return decisions


def contest():
    """Returns a world in which `urgent` is nominated, and its victims are still queued."""
    classes = [b.priority_class("high", 100), b.priority_class("top", 200)]
    low = [b.gang(f"low{i}", 1, gpu=4, on="a", status=since(5)) for i in range(2)]
    world = World(classes, b.node("a", gpu=8), low, job("urgent", "high"), config=evicting())
    assert world.cycle().victims == ["low0-0", "low1-0"]
    return world


def job(name, priority):
    return b.gang(name, 2, gpu=4, group_fields={"priorityClassName": priority})


@pytest.mark.parametrize("point", ["after_decisions", "at_pause"])
@pytest.mark.parametrize(
    ("news", "winner"), [(b.node("b", gpu=8), "urgent"), (job("rival", "top"), "rival")], ids=["room", "rival"]
)
def test_a_nominated_job_can_be_left_at_any_point_of_starting_or_of_being_displaced(transactions, news, winner, point):
    made = []
    for position in range(30):
        world = contest()
        world.apply(news)
        made = abandon(world, transactions, **{point: position})
        world.cycle()
        nominated = {pod.key for pod, node in world.cluster.nominations.items() if node}
        assert nominated | pods_in(world, State.BINDING) == {f"default/{winner}-0", f"default/{winner}-1"}
    assert any(isinstance(each, Withdraw) for each in made), "the last cycle must have run to its end"


class Everything(Action):
    """Starts every waiting job, and evicts every running pod."""

    name = "everything"

    def act(self, cycle):
        for job in cycle.waiting():
            cycle.start(job)
        for pod in cycle.running_on(0):
            cycle.evict(pod, Whim(), with_gang=True)


def test_the_decisions_of_a_users_action_that_the_driver_never_got_are_taken_back(transactions):
    seen = set()
    for position in range(12):
        jobs = [b.gang("running", 1, gpu=1, on="a"), b.gang("first", 1, gpu=1), b.gang("second", 1, gpu=1)]
        world = World(
            b.node("a", gpu=8), jobs, config=config(["gang"], actions="enqueue, everything"), plugins=[Everything]
        )
        made = abandon(world, transactions, after_decisions=position)
        evictions = sum(isinstance(each, Evict) for each in made)
        assert len(world.cluster.evictions.queued) == evictions
        seen.add((sum(isinstance(each, Start) for each in made), evictions))
        world.cycle()
        assert pods_in(world, State.BINDING) == {"default/first-0", "default/second-0"}
    assert seen == {(0, 0), (1, 0), (2, 0), (2, 1)}


@seeds
def test_an_abandoned_cycle_leaves_no_transaction_open_and_the_next_goes_on(transactions, seed):
    churn = Churn(seed, needs=["preemption"])
    world = churn.watch()
    for _ in range(40):
        point = churn.random.choice(["after_decisions", "at_pause"])
        outcome = Outcome.of(decisions := abandon(world, transactions, **{point: churn.random.randrange(12)}))
        outcome.decisions = decisions
        churn.carry_out(outcome)
        if churn.random.random() < 0.5:
            churn.carry_out(world.cycle())
        churn.evict({pod.key for pod in world.cluster.evictions.queued})
        churn.stir()
    assert world.scheduler.work.audit_mismatches == 0
