import pytest

from testbed.builders import PREFERRED, REQUIRED, apart, gang, group, node, pod_term, priority_class, queue
from tests.scheduler.harness import World, config, plan


def rules(required="", preferred="", barred="", avoided=""):
    """Each letter is a group."""
    return {
        "nodeGroupAffinity": {REQUIRED: list(required), PREFERRED: list(preferred)},
        "nodeGroupAntiAffinity": {REQUIRED: list(barred), PREFERRED: list(avoided)},
    }


def nodes(groups):
    return [node(name, cpu=1, labels={"volcano.sh/nodegroup-name": name}) for name in groups]


def layout(*others, actions="enqueue, allocate", hierarchy=False, **arguments):
    entry = {"name": "nodegroup", "arguments": arguments, "enableHierarchy": hierarchy}
    return config(["priority", {"name": "gang", "enablePreemptable": False}], [entry, *others], actions=actions)


@pytest.mark.parametrize(
    ("affinity", "arguments", "order"),
    [
        (rules("cd", "bd"), {}, "dcb"),
        (rules("abc", barred="b"), {}, "ac"),
        (rules(preferred="c", barred="a", avoided="a"), {}, "ca"),
        (rules("ab", avoided="a"), {}, "ba"),
        (rules(preferred="cadc"), {}, "acd"),
        (rules(preferred="cadc"), {"enablePreferredOrder": True}, "cad"),
        (rules(barred="a"), {"strict": False}, ""),
        (None, {}, ""),
        (None, {"strict": False}, "z"),
        (rules(), {"strict": "false"}, "z"),
    ],
)
def test_a_queue_fills_the_groups_that_it_names_in_order(affinity, arguments, order):
    cluster = [nodes("abcd"), node("z", cpu=1), queue(affinity=affinity)]
    binds = plan(cluster, gang("g", 5, min_member=1, cpu=1), config=layout(**arguments)).binds
    assert "".join(binds.values()) == order


def test_equal_pods_of_two_queues_share_no_answer_with_or_without_terms():
    for spec in ({}, apart(pod_term(app="x"))):
        jobs = [
            [queue(name, affinity=rules(to)), gang(name, 1, queue=name, cpu=1, spec=spec)] for name, to in ("pc", "qb")
        ]
        assert plan(nodes("abc"), jobs, config=layout("predicates")).binds == {"p-0": "c", "q-0": "b"}


def test_a_sleeping_job_follows_a_change_to_its_queue_or_to_one_above():
    tree = [queue("top", affinity=rules("x")), queue("mid", parent="top"), queue("leaf", parent="mid")]
    jobs = [gang(name, 1, queue="leaf", cpu=1) for name in "fgh"]
    world = World(nodes("abc"), tree, jobs, config=layout(hierarchy=True))
    assert world.settle()[0].reasons["f"].endswith("3 of 3 nodes outside its queue's node groups")
    world.apply(queue("top", affinity=rules("c")))
    assert world.settle()[0].binds == {"f-0": "c"}
    world.apply(queue("leaf", parent="mid", affinity=rules("b")))
    assert world.settle()[0].binds == {"g-0": "b"}
    flat = plan(nodes("abc"), tree, queue("top", affinity=rules("c")), jobs, config=layout())
    assert flat.reasons["f"].endswith("3 of 3 nodes closed to a queue that names no node group")


def test_victims_are_taken_only_in_the_preemptors_groups_even_before_it_has_pods():
    high = {"priorityClassName": "high"}
    old = [nodes("ab"), priority_class("high", 9), [gang(name, 1, on=name, cpu=1) for name in "ab"]]
    preempting = layout({"name": "overcommit"}, actions="enqueue, allocate, preempt")
    new = gang("new", 1, cpu=1, group_fields=high)
    assert plan(old, queue(affinity=rules("b")), new, config=preempting).victims == ["b-0"]
    for size, phase in ((1, "Inqueue"), (2, "Pending")):
        podless = group("new", size, minResources={"cpu": size}, **high)
        assert plan(old, queue(affinity=rules("b")), podless, config=preempting).phases["new"] == phase


def test_a_job_that_waits_keeps_only_its_own_groups_from_being_lent():
    queues = [queue("big", weight=9, affinity=rules("ab")), queue("small", affinity=rules("bcd"))]
    big = [gang("old", 1, on="a", queue="big", cpu=1), gang("waits", 2, queue="big", cpu=1)]
    small = [gang("own", 1, on="c", queue="small", cpu=1), gang("borrows", 2, min_member=1, queue="small", cpu=1)]
    assert plan(nodes("abcd"), queues, big, small, config=layout("proportion")).binds == {"borrows-0": "d"}


def test_a_job_reserves_only_in_its_own_groups():
    queues = [queue("first", affinity=rules("bc")), queue("second", affinity=rules("abc"))]
    first = [gang("old", 1, on="b", queue="first", cpu=1), gang("large", 2, queue="first", cpu=1)]
    outcome = plan(
        nodes("abc"), queues, first, gang("small", 2, min_member=1, queue="second", cpu=1), config=layout("reservation")
    )
    assert outcome.binds == {"small-0": "a"}
