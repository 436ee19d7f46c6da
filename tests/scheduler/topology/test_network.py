"""From HyperNodes or labels to domains, and what a broken HyperNode does."""

import pytest

from lahar import objects
from lahar.cluster import Horizon
from lahar.cluster.network import network_of_hypernodes
from testbed.builders import gang, hypernode, node, within
from tests.scheduler.harness import World, plan
from tests.scheduler.topology.scenes import aware, racks, racks_of

NODES = [node(name, labels={"rack": name[0]}) for name in ("a1", "a2", "a10", "b1")]


def read(*hypernodes):
    cluster = World(NODES, hypernodes).cluster
    network, names = network_of_hypernodes(cluster.view(Horizon.NOW)), [each.name for each in cluster.nodes.ordered]
    domains = {each.name: " ".join(names[index] for index in each.nodes) for each in network.domains[:-1]}
    return domains, list(map(str, network.faults))


def test_members_by_name_pattern_label_and_descent():
    assert read(
        hypernode("named", 1, nodes=["a1", "b1"]),
        hypernode("unanchored", 1, pattern="a1"),
        hypernode("posix", 1, pattern=r"^[[:alpha:]]\d\z"),
        hypernode("labelled", 1, labels={"rack": "b"}),
        hypernode("parent", 2, nodes=["a2"], children=["labelled"]),
        hypernode("everything", 2, labels={}),
    ) == (
        {"named": "a1 b1", "unanchored": "a1 a10", "posix": "a1 a2 b1", "labelled": "b1", "parent": "a2 b1"},
        ["HyperNode everything has no node"],
    )


@pytest.mark.parametrize(
    ("members", "fault"),
    [
        ({"pattern": "a("}, "has the unusable pattern 'a(': missing ): a("),
        ({"pattern": r"(a)\1"}, r"has the unusable pattern '(a)\\1': invalid escape sequence: \1"),
        (
            {"pattern": ".{1000}"},
            "has the unusable pattern '.{1000}': it is larger than the limit of 2,000 instructions",
        ),
        ({"children": ["gone"]}, "lists the HyperNode gone, which does not exist"),
        ({"children": ["odd"]}, "lists the HyperNode odd, whose tier 2 is not below its own"),
        ({"nodes": ["a1", "gone"]}, "lists the node gone, which does not exist"),
    ],
)
def test_a_member_in_doubt_is_left_out_and_the_rest_stands(members, fault):
    found = read(hypernode("odd", 2, **{"nodes": ["a1"]} | members), hypernode("sound", 1, pattern="^b"))
    assert found == ({"odd": "a1", "sound": "b1"}, [f"HyperNode odd {fault}"])


def test_a_loop_is_cut_where_it_leads_up():
    assert read(
        hypernode("rack", 1, nodes=["a1"], children=["row"]), hypernode("row", 2, nodes=["b1"], children=["rack"])
    ) == (
        {"rack": "a1", "row": "a1 b1"},
        ["HyperNode rack lists the HyperNode row, whose tier 2 is not below its own"],
    )


def test_a_pattern_that_would_backtrack_for_ever_is_simply_matched():
    slow = node("a" * 60 + "-", gpu=8), hypernode("rack", 1, pattern="^(a+)+$|^(a|aa)+-$")
    assert plan(slow, gang("g", 1, gpu=8, group_fields=within(1)), config=aware()).started == ["g"]


def test_a_rack_with_two_parents_stops_only_the_jobs_that_need_a_parent():
    world = World(racks(a=2, b=2), hypernode("row-2", 2, children=["a"]), config=aware())
    world.apply(gang("wide", 3, gpu=8, group_fields=within("row")), gang("small", 1, cpu=1, group_fields=within(1)))
    world.apply(gang("large", 3, gpu=8, group_fields=within(1)))
    outcome = world.cycle()
    assert outcome.started == ["small"]
    assert "HyperNode row-1 lists the HyperNode a, which has two parents: row-1 and row-2" in outcome.reasons["wide"]
    assert "HyperNode" not in outcome.reasons["large"]
    world.delete(hypernode("row-2", 2))
    assert world.cycle().started == ["wide"]


def test_a_tier_that_cannot_be_read_does_not_open_the_whole_cluster():
    world = World(racks(a=1, b=1), gang("g", 2, gpu=8, group_fields=within(2)), config=aware())
    world.cluster.apply(objects.Unreadable(objects.HyperNode, objects.Metadata("row-1"), "no sense"))
    outcome = world.cycle()
    assert outcome.binds == {}
    assert "HyperNode row-1 cannot be read: no sense" in outcome.reasons["g"]


def test_label_keys_make_a_tree_in_which_equal_names_in_two_rows_are_two_racks():
    places = {"a1": ("1", "x"), "b1": ("1", "y"), "b2": ("2", "y"), "c1": ("2", "x"), "c2": ("2", "x")}
    nodes = [node(name, gpu=8, labels={"rack": rack, "row": row}) for name, (rack, row) in places.items()]
    nodes += [node(f"unlabelled{i}", gpu=8) for i in range(2)]
    jobs = [gang(name, 2, gpu=8, group_fields=within(tier)) for name, tier in (("f", 1), ("g", "rack"), ("h", "row"))]
    outcome = plan(nodes, jobs, config=aware(**{"hypernode.labels": "rack, row"}))
    assert [racks_of(outcome.binds, name) for name in "fgh"] == ["cc", "", "bb"]
    assert "the best, x/1, holds 1 of its 2 pods" in outcome.reasons["g"]
