"""A user's action can choose, but not break a rule."""

import pytest

from lahar.plugin import Action, Reason
from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from lahar.testing import gang, node, plan, queue
from tests.scheduler.harness import World, config


class Tidying(Reason, frozen=True):
    code = "Tidying"

    def __str__(self):
        return "its node is being tidied"


class Backwards(Action):
    name = "backwards"
    pool: str = ""

    def act(self, cycle):
        for job in reversed(cycle.waiting()):
            while cycle.start(job, on=cycle.cluster.nodes.label_in("pool", [self.pool]) if self.pool else None):
                pass


class Tidy(Action):
    name = "tidy"
    with_gang: bool = False

    def act(self, cycle):
        for pod in (pod for each in cycle.cluster.nodes for pod in cycle.running_on(each)):
            cycle.evict(pod, Tidying(), with_gang=self.with_gang)
        cycle.call_again(30)


def test_it_starts_jobs_in_its_own_order_and_on_its_own_nodes():
    nodes, jobs = [node("a", cpu=1), node("b", cpu=2, labels={"pool": "x"})], [gang(name, 2, cpu=1) for name in "fg"]
    assert plan(nodes, jobs).binds.keys() == {"f-0", "f-1"}
    assert plan(nodes, jobs, plugins=[Backwards(pool="x")]).binds == {"g-0": "b", "g-1": "b"}


def test_it_cannot_bind_part_of_a_gang_overfill_a_node_or_pass_a_limit_and_the_jobs_are_told_why():
    jobs = [gang("large", 5, cpu=1), gang("capped", 2, cpu=1, queue="q"), gang("elastic", 6, min_member=1, cpu=1)]
    layout = config(["gang", "proportion"], actions="enqueue, backwards")
    outcome = plan(node("a", cpu=4), queue("q", capability={"cpu": 1}), jobs, plugins=[Backwards()], config=layout)
    assert list(outcome.binds) == [f"elastic-{i}" for i in range(3)]
    assert outcome.reasons["capped"].startswith("QueueLimit")
    assert outcome.reasons.keys() == {"large", "capped", "elastic"}


def test_it_cannot_take_reserved_room():
    def job(name, size, runtime, **fields):
        return gang(name, size, cpu=1, group_fields={"annotations": {"lahar.sh/runtime": runtime}}, **fields)

    old = job("old", 1, "1h", on="a", status={"startTime": "2026-01-01T12:00:00Z"})
    cluster = [node("a", cpu=3), old, job("a-large", 3, "1h"), job("b-short", 1, "10m"), job("c-long", 1, "9h")]
    for actions in ("enqueue, backwards", "enqueue, backwards, allocate", "enqueue, allocate, backwards"):
        layout = config(["gang", "reservation"], actions=actions)
        assert list(plan(cluster, plugins=[Backwards()], config=layout).binds) == ["b-short-0"]


RUNNING = [
    node("a"),
    gang("free", 1, on="a", cpu=1),
    gang("pair", 2, on="a", cpu=1),
    gang("marked", 1, on="a", cpu=1, annotations={"volcano.sh/preemptable": "false"}),
    gang("system", 1, on="a", cpu=1, namespace="kube-system"),
]


@pytest.mark.parametrize(
    ("evictions", "with_gang", "victims"),
    [
        ({}, False, ["free-0"]),
        ({}, True, ["free-0", "pair-0", "pair-1"]),
        ({"hourlyBudget": 2}, True, ["free-0"]),
        ({"shuffle": "off"}, True, []),
        ({"shuffle": "report"}, True, []),
    ],
)
def test_its_evictions_heed_guards_gangs_the_brake_and_the_budget(evictions, with_gang, victims):
    layout = config(["gang", "conformance"], actions="tidy", evictions=evictions)
    assert plan(RUNNING, plugins=[Tidy(with_gang=with_gang)], config=layout).victims == victims


def test_its_victims_stay_queued_until_it_is_dropped_and_it_is_called_when_it_asks():
    world = World(RUNNING, plugins=[Tidy], config=config(["gang", "conformance"], actions="tidy"))
    assert world.cycle().victims == ["free-0"]
    world.apply(node("b"))
    later = world.cycle()
    assert (later.victims, later.withdrawn, world.next_wake() - world.now) == ([], [], 30)
    world.scheduler = Scheduler(load_configuration(config(["gang"], actions="shuffle"), BUILT_IN).configuration)
    assert world.cycle().withdrawn == ["free-0"]


def test_one_that_raises_keeps_what_it_did_and_the_cycle_goes_on():
    kept, failures = [], []

    class Fails(Action):
        name = "fails"

        def act(self, cycle):
            kept.append(cycle)
            cycle.start(cycle.waiting()[-1])
            cycle.start(cycle.waiting()[-1], on=[True, True])

    layout, jobs = config(["gang"], actions="enqueue, fails, allocate"), [gang(name, 2, cpu=1) for name in "fg"]
    world = World(
        node("a"), jobs, plugins=[Fails], config=layout, on_plugin_failure=lambda why, _: failures.append(why)
    )
    assert world.cycle().started == ["g", "f"]
    assert str(failures[0]).startswith("plugin fails failed in `act`: an array of 1, one for each of `nodes`")
    with pytest.raises(RuntimeError, match="once `act` has returned"):
        kept[0].waiting()
