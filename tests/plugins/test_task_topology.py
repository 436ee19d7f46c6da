from collections import Counter

import pytest

from testbed.builders import gang, group, node, pod
from tests.scheduler.harness import World, config, plan

LAYOUT = config(["task-topology", "gang"], ["predicates", "nodeorder"])


def job(name="j", min_member=None, *, running=(), rules, **roles):
    """`running` holds a node and a role for each pod that runs."""
    annotations = {f"volcano.sh/task-topology-{key}": value for key, value in rules.items()}
    pods = [pod(f"{name}-{role}-{i}", name, role=role, cpu=1) for role, count in roles.items() for i in range(count)]
    pods += [pod(f"{name}-old-{i}", name, role=role, on=on, cpu=1) for i, (on, role) in enumerate(running)]
    return [group(name, min_member or len(pods), annotations=annotations, phase="Inqueue"), *pods]


def seating(outcome):
    """Each node's roles, by their first letters."""
    seated = {}
    for name, place in sorted(outcome.binds.items()):
        seated[place] = seated.get(place, "") + name.split("-")[1][0]
    return seated


@pytest.mark.parametrize("min_member", [1, 6])
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"affinity": "ps,worker", "anti-affinity": "ps"}, ["pww", "pww"]),
        ({"affinity": " ps , worker; ", "anti-affinity": "ps", "task-order": "ps,worker"}, ["pww", "pww"]),
        ({"affinity": "ps,worker"}, ["ppwwww"]),
        ({"affinity": "ps;worker", "anti-affinity": "ps,worker"}, ["pp", "wwww"]),
        ({"affinity": "worker,worker"}, ["p", "p", "w", "w", "w", "w"]),
        ({"affinity": "ps,worker", "task-order": "chief"}, ["p", "p", "w", "w", "w", "w"]),
    ],
)
def test_roles_gather_and_part_where_other_scores_would_spread_them(rules, expected, min_member):
    outcome = plan([node(name) for name in "abcdef"], job("j", min_member, rules=rules, ps=2, worker=4), config=LAYOUT)
    assert sorted(seating(outcome).values()) == expected


def test_a_bucket_goes_where_most_of_it_fits():
    nodes = [node("a", cpu=2), node("b", cpu=3), node("c", cpu=1)]
    layout = config(["task-topology", "gang"])
    assert seating(plan(nodes, job(rules={"affinity": "w"}, w=5), config=layout)) == {"b": "www", "a": "ww"}


def test_pods_that_already_run_attract_and_repel():
    nodes, layout = [node(name) for name in "abc"], config(["task-topology", "gang"])
    together = job(rules={"affinity": "ps,worker"}, worker=2, running=[("c", "ps")])
    assert seating(plan(nodes, together, config=layout)) == {"c": "ww"}
    apart = job(rules={"anti-affinity": "ps"}, ps=1, running=[("a", "ps"), ("b", "ps")])
    assert seating(plan(nodes, apart, config=layout)) == {"c": "p"}


def test_a_gang_that_was_tried_and_undone_leaves_no_trace_and_new_rules_are_followed():
    world = World(node("a", cpu=2), job(rules={"anti-affinity": "w"}, w=3), config=config(["task-topology", "gang"]))
    assert not world.cycle().binds
    world.apply(node("b", cpu=3), job(rules={"affinity": "w"}, w=3))
    assert seating(world.cycle()) == {"b": "www"}


def test_its_jobs_share_their_kept_scores_with_all_others():
    jobs = [job(f"j{i}", rules={"anti-affinity": "w"}, w=4) for i in range(20)]
    world = World([node(f"n{i}") for i in range(100)], jobs, gang("plain", 4, cpu=1), config=LAYOUT)
    assert max(Counter(world.cycle().binds.values()).values()) == 1
    assert world.scheduler.work.full_scorings == 1
