from collections import Counter

import pytest

from lahar.plugin import CPU, Depends, Plugin
from lahar.testing import gang, group, node, plan, pod, queue
from tests.scheduler.harness import World, config


class ByArrays(Plugin):
    name = "arrays"

    def filter(self, shape, nodes):
        return nodes.used(CPU) + shape.request[CPU] <= nodes.allocatable(CPU) // 2

    def score(self, shape, nodes):
        return 1e3 * nodes.free(CPU) * nodes.label_number("speed", 1)


class ByNode(Plugin):
    name = "by-node"

    def filter_node(self, shape, node):
        return node.used(CPU) + shape.request[CPU] <= node.allocatable(CPU) // 2

    def score_node(self, shape, node):
        return 1e3 * node.free(CPU) * float(node.labels.get("speed", 1))


def test_node_by_node_gives_the_same_plan_as_arrays():
    nodes = [node(f"n{i}", cpu=8 + i % 5, labels={"speed": str(1 + i % 3)}) for i in range(80)]
    jobs = [gang(f"g{i}", 30, min_member=1, cpu=1 + i % 2) for i in range(12)]
    expected = plan(nodes, jobs, plugins=[ByArrays()])
    assert len(expected.binds) > 200
    assert expected.reasons
    assert plan(nodes, jobs, plugins=[ByNode()]).binds == expected.binds


def test_each_node_is_asked_once_for_each_shape_and_trait_until_a_node_changes():
    asked = Counter()

    class OwnTeam(Plugin):
        name = "team"
        depends = Depends.NODE

        def trait(self, pod):
            return pod.labels.get("team")

        def filter_node(self, shape, node):
            asked[shape.trait(self), node.name] += 1
            return node.labels.get("team") == shape.trait(self)

    def jobs(batch):
        labels = [{"team": team, "run": f"{batch}{i}"} for team in ("red", "blue") for i in range(5)]
        return [gang(f"{each['team']}-{each['run']}", 3, cpu=1, labels=each) for each in labels]

    nodes = [node(team, labels={"team": team}) for team in ("red", "blue")]
    world = World(nodes, jobs("a"), config=config(["team"]), plugins=[OwnTeam])
    binds = world.cycle().binds
    world.apply(jobs("b"))
    binds |= world.cycle().binds
    assert len(binds) == 60
    assert all(pod.startswith(place) for pod, place in binds.items())
    assert list(asked.values()) == [1] * 4
    world.apply(node("blue", labels={"team": "red"}), jobs("c"))
    assert {pod[:3] for pod in world.cycle().binds} == {"red"}


@pytest.mark.parametrize(("cores", "is_lent"), [((7,), False), ((9,), True), ((1, 9), True)])
def test_room_is_kept_from_borrowers_only_for_a_job_that_the_filter_would_let_in(cores, is_lent):
    """Half of the node may be used, and the borrower's share is what it holds."""
    queues = [queue("owner", weight=7), queue("borrower", weight=1), gang("vast", 1, queue="owner", cpu=99)]
    owed = [group("w", len(cores), queue="owner"), [pod(f"w-{n}", group="w", cpu=n) for n in cores]]
    others = [gang("old", 1, on="a", queue="borrower", cpu=2), gang("more", 1, queue="borrower", cpu=1)]
    layout = config(["gang", "proportion", "by-node"])
    outcome = plan(node("a", cpu=16), queues, owed, others, plugins=[ByNode()], config=layout)
    assert list(outcome.binds) == ["more-0"] * is_lent
