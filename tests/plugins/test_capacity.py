from collections import Counter

import pytest

from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from testbed import builders
from testbed.builders import gang, group, node, quantities
from tests.scheduler.harness import config
from tests.scheduler.stage import Stage, elastic, grounds

ACTIONS = "enqueue, allocate, reclaim"
FLAT = config(["gang"], ["predicates", "capacity"], actions=ACTIONS)


def tree(level=0, actions="enqueue, allocate"):
    capacity = {"name": "capacity", "enableHierarchy": True, "arguments": {"ancestorReclaimLevel": level}}
    return config(["gang"], ["predicates", capacity], actions=actions)


def queue(name, parent="", *, priority=0, **gpus):
    spec = {field: quantities(gpu=amount) for field, amount in gpus.items()}
    if "guarantee" in spec:
        spec["guarantee"] = {"resource": spec["guarantee"]}
    return builders.queue(name, parent=parent, priority=priority, **spec)


def wanting(**gpus):
    return [elastic(name, size, queue=name) for name, size in gpus.items()]


def holding(**gpus):
    return [elastic(name, size, queue=name, on="n1") for name, size in gpus.items()]


def cycle(*manifests, config=FLAT):
    return Stage(node("n1", gpu=8), *manifests, config=config).cycle()


def by_job(names):
    return Counter(name.rpartition("-")[0] for name in names)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        pytest.param({"deserved": 6}, {"deserved": 2}, {"a": 6, "b": 2}, id="by what each deserves"),
        pytest.param({"deserved": 1}, {"deserved": 3}, {"a": 2, "b": 6}, id="and beyond it in proportion"),
        pytest.param({}, {"deserved": 8}, {"b": 8}, id="a queue that deserves nothing goes last"),
        pytest.param({"guarantee": 3}, {"deserved": 8}, {"a": 3, "b": 5}, id="a guarantee is deserved"),
        pytest.param({"deserved": 8, "capability": 1}, {}, {"a": 1, "b": 7}, id="capability cuts what is deserved"),
        pytest.param({"deserved": 8}, {"priority": 1}, {"b": 8}, id="priority comes before shares"),
    ],
)
def test_idle_room_is_divided(a, b, expected):
    allocating = FLAT | {"actions": "enqueue, allocate"}
    assert by_job(cycle(queue("a", **a), queue("b", **b), wanting(a=8, b=8), config=allocating).binds) == expected


def test_a_queue_borrows_all_but_the_guarantee_of_another():
    assert len(cycle(queue("a", deserved=1), queue("b", guarantee=3), wanting(a=8)).binds) == 5


@pytest.mark.parametrize(
    ("a", "b", "victims"),
    [
        pytest.param({"deserved": 3}, {"deserved": 5}, 3, id="up to what it deserves"),
        pytest.param({"deserved": 2}, {"deserved": 5}, 0, id="not beyond what it deserves"),
        pytest.param({"deserved": 3}, {"deserved": 8}, 0, id="not from a queue within its share"),
        pytest.param({"deserved": 3}, {}, 3, id="from a queue that deserves nothing"),
        pytest.param({"deserved": 3}, {"guarantee": 6}, 0, id="not into a guarantee"),
        pytest.param({}, {}, 0, id="not if it deserves nothing"),
    ],
)
def test_a_gang_of_three_reclaims(a, b, victims):
    outcome = cycle(queue("a", **a), queue("b", **b), holding(b=8), gang("a", 3, queue="a", gpu=1))
    assert len(outcome.victims) == victims


def test_a_victim_is_told_what_its_queue_holds():
    outcome = cycle(queue("a", deserved=4), queue("b", deserved=4), holding(b=8), wanting(a=1))
    assert list(grounds(outcome).values()) == ["queue b holds 8 nvidia.com/gpu, and its share is 4"]


def test_an_ancestor_level_without_a_tree_is_warned_of():
    flat = config([{"name": "capacity", "arguments": {"ancestorReclaimLevel": 1}}])
    assert load_configuration(flat, BUILT_IN).warnings == [
        "tiers[0].plugins[0].arguments: ancestorReclaimLevel has no effect without enableHierarchy"
    ]
    assert load_configuration(tree(1), BUILT_IN).warnings == []


def chain(limited):
    parents = {"root": "", "org": "root", "team": "org", "a": "team"}
    return [queue(name, parent, **{"capability": 3} if name == limited else {}) for name, parent in parents.items()]


@pytest.mark.parametrize("limited", ["root", "org", "team", "a"])
@pytest.mark.parametrize(
    "job",
    [gang("g", 4, queue="a", gpu=1), group("g", queue="a", minResources=quantities(gpu=4))],
    ids=["placement", "admission"],
)
def test_a_capability_holds_at_any_level_and_is_named_where_it_is_set(limited, job):
    assert cycle(chain(limited), job, config=tree()).reasons == {
        "g": f"QueueLimit: queue {limited}: needs 4 nvidia.com/gpu, 3 left of its capability 3"
    }


def test_siblings_share_the_capability_of_their_parent_less_each_others_guarantees():
    queues = queue("org", capability=6), queue("a", "org"), queue("b", "org", guarantee=2)
    assert by_job(cycle(queues, wanting(a=8, b=1), config=tree()).binds) == {"a": 4, "b": 1}


def test_what_a_sibling_was_admitted_for_counts_against_the_parent():
    queues = queue("org", capability=6), queue("a", "org"), queue("b", "org")
    jobs = [group(name, queue=name, minResources=quantities(gpu=4)) for name in "ab"]
    assert cycle(queues, jobs, config=tree()).phases == {"a": "Inqueue", "b": "Pending"}


def test_branches_are_compared_where_they_part():
    left = queue("left", deserved=4), queue("a", "left", deserved=4), queue("b", "left", deserved=4)
    right = queue("right", deserved=4), queue("c", "right", deserved=1)
    outcome = cycle(left, right, wanting(a=8, b=8, c=8), config=tree())
    assert by_job(outcome.binds) == {"a": 2, "b": 2, "c": 4}


def test_the_closest_relative_pays_first():
    queues = queue("org"), queue("a", "org", deserved=2), queue("near", "org", deserved=2), queue("far", deserved=1)
    assert by_job(cycle(queues, holding(near=3, far=5), wanting(a=1), config=tree(0, ACTIONS)).victims) == {"near": 1}


@pytest.mark.parametrize(
    ("level", "ours", "theirs", "victims"),
    [
        pytest.param(0, {"a": 0, "left": 4}, {"deserved": 4}, 0, id="a parent's share is no claim at level 0"),
        pytest.param(1, {"a": 0, "left": 4}, {"deserved": 4}, 1, id="a parent's share is a claim at level 1"),
        pytest.param(0, {"a": 4, "left": 4}, {"deserved": 8}, 1, id="a parent's share is no shelter at level 0"),
        pytest.param(1, {"a": 4, "left": 4}, {"deserved": 8}, 0, id="a parent's share is a shelter at level 1"),
        pytest.param(0, {"a": 4, "left": 4}, {"guarantee": 8}, 0, id="a parent's guarantee is always a shelter"),
    ],
)
def test_ancestors_count_in_reclaim(level, ours, theirs, victims):
    left = queue("left", deserved=ours["left"]), queue("a", "left", deserved=ours["a"])
    right = queue("right", **theirs), queue("b", "right", deserved=2)
    assert len(cycle(left, right, holding(b=8), wanting(a=1), config=tree(level, ACTIONS)).victims) == victims


@pytest.mark.parametrize(("parents", "own", "victims"), [(4, 4, 4), (5, 0, 0), (0, 5, 0)])
def test_no_gang_is_taken_if_that_would_break_a_guarantee_at_any_level(parents, own, victims):
    queues = queue("a", deserved=1), queue("right", guarantee=parents), queue("b", "right", deserved=2, guarantee=own)
    gangs = [gang(name, 4, queue="b", on="n1", gpu=1) for name in ("one", "two")]
    assert len(cycle(queues, gangs, wanting(a=1), config=tree(0, ACTIONS)).victims) == victims


@pytest.mark.parametrize(
    ("queues", "problem"),
    [
        ([queue("bad", "gone")], "is under gone, which does not exist"),
        ([queue("bad", "x"), queue("x", "gone")], "is under gone, which does not exist"),
        ([queue("bad", "bad")], "is under a loop of parents"),
        ([queue("bad", "x"), queue("x", "bad")], "is under a loop of parents"),
        ([queue("bad", "x"), queue("x", "x")], "is under a loop of parents"),
        ([queue("bad"), queue("x", "bad")], "has child queues, and only a queue without any runs jobs"),
    ],
)
def test_a_misplaced_queue_harms_only_its_own_jobs(queues, problem):
    outcome = cycle(queues, queue("good"), wanting(bad=1, good=1), config=tree())
    assert (outcome.started, outcome.reasons) == (["good"], {"bad": f"QueueTree: queue bad {problem}"})


def test_a_job_starts_once_the_missing_parent_is_made():
    stage = Stage(node("n1", gpu=8), queue("a", "org"), wanting(a=1), config=tree())
    assert stage.cycle().started == []
    stage.apply(queue("org"))
    assert stage.cycle().started == ["a"]


def test_a_pod_that_asks_for_nothing_its_queue_deserves_can_be_reclaimed_whenever_it_came():
    queues = [builders.queue("devices", deserved=quantities(gpu=4)), builders.queue(deserved=quantities(cpu=4))]
    held = gang("held", 1, on="n1", queue="devices", cpu=2, gpu=1)
    layout = config([{"name": "gang", "enableReclaimable": False}], ["capacity"], actions="enqueue, allocate, reclaim")
    world = Stage(node("n1", cpu=4, gpu=4), queues, held, gang("preemptor", 2, cpu=2), config=layout)
    assert world.cycle().victims == []
    world.apply(node("n2", cpu=2), gang("plain", 1, on="n2", queue="devices", cpu=2))
    assert world.cycle().victims == ["plain-0"]


@pytest.mark.parametrize(
    "guaranteed",
    [[queue("a", "root", guarantee=5)], [queue("top", "root"), queue("a", "top", guarantee=5)]],
    ids=["at the top", "under a parent that states none"],
)
def test_a_tree_keeps_a_guarantee_although_its_root_has_no_capability(guaranteed):
    outcome = cycle(queue("root"), guaranteed, queue("b", "root"), wanting(b=8), config=tree())
    assert by_job(outcome.binds) == {"b": 3}
