"""A queue that names the namespaces which may use it."""

import pytest

from testbed.builders import gang, group, node, queue
from tests.scheduler.harness import World, plan


def only_for(text, name="q", **spec):
    return queue(name, annotations={"lahar.sh/namespaces": text}, **spec)


def jobs(in_queue="q"):
    return [gang("j", 1, namespace=name, queue=in_queue, cpu=1) for name in ("a", "b", "team-c")]


def started(*outcomes):
    return sorted(key.partition("/")[0] for outcome in outcomes for key in outcome.started)


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("a,team-c", "a team-c"),
        (" a ,  team-c, ", "a team-c"),
        ("a team-c", "a team-c"),
        ("a\r\nteam-c\n", "a team-c"),
        ("a;\u00a0team-c", "a team-c"),
        ('["a", "team-c"]', "a team-c"),
        ("- a\n# - b\n- team-c  # not b", "a team-c"),
        ("*", "a b team-c"),
        ("", ""),
        (" , ", ""),
        ("a, team-*", "a"),
        ("a, team *", "a"),
        ("ab, team, B", ""),
    ],
)
def test_the_list_as_people_type_it(text, allowed):
    assert started(plan(node("n"), only_for(text), jobs())) == allowed.split()


@pytest.mark.parametrize(
    ("text", "listed"),
    [("", "none"), ("a, B*", "'B*' (not a name), a"), ("a c d e f g h", "a, c, d, e, f and 2 more")],
)
def test_the_reason_shows_the_list(text, listed):
    outcome = plan(node("n"), only_for(text), jobs())
    assert outcome.phases["b/j"] == "Pending"
    assert outcome.reasons["b/j"] == (
        f"NamespaceNotAllowed: namespace b may not use queue q, whose lahar.sh/namespaces lists {listed}"
    )


def test_a_parents_list_holds_below_it_and_edits_take_effect_at_once():
    world = World(node("n"), only_for("a", "top"), queue("mid", parent="top"), only_for("a b", parent="mid"), jobs())
    first = world.settle()
    assert started(*first) == ["a"]
    assert "may not use queue top" in first[0].reasons["b/j"]
    world.apply(only_for("a b team-c", "top"))
    assert started(*world.settle()) == ["b"]
    world.apply(only_for("a", "top"), queue("q", parent="mid"))
    assert started(*world.settle()) == []
    world.apply(queue("mid"))
    assert started(*world.settle()) == ["team-c"]


def test_a_job_that_is_shut_out_keeps_its_pods_and_gives_up_what_it_was_owed():
    limit = {"capability": {"cpu": "4"}}
    world = World(node("n"), queue("q", **limit), gang("runs", 1, namespace="b", queue="q", on="n", cpu=1))
    world.apply(group("admitted", namespace="b", queue="q", phase="Inqueue", minResources={"cpu": "3"}))
    world.apply(gang("j", 1, namespace="a", queue="q", cpu=3, group_fields={"minResources": {"cpu": "3"}}))
    assert started(*world.settle()) == []
    world.apply(only_for("a", **limit))
    outcomes = [*world.settle(), world.cycle(after=3600)]
    assert started(*outcomes) == ["a"]
    assert not any(outcome.victims for outcome in outcomes)
