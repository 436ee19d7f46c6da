from collections import Counter

from lahar.plugin import CPU, Depends, Plugin
from lahar.testing import gang, node, plan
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
