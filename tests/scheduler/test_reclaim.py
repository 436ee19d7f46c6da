import pytest

from testbed.builders import gang, group, node, quantities, queue
from tests.scheduler.evicting import CLASSES, evicting, job
from tests.scheduler.harness import World, plan

RECLAIM = "enqueue, allocate, reclaim"
CAPACITY = evicting(["priority", "gang"], ["predicates", "capacity"], actions=RECLAIM)


def reclaim(*manifests, config=None):
    return plan(CLASSES, *manifests, config=config or evicting(actions=RECLAIM))


def elastic(name, size, **fields):
    return gang(name, size, min_member=1, queue=name, **{"gpu": 1} | fields)


def deserving(name, **amounts):
    return queue(name, deserved=quantities(**amounts))


def test_a_queue_takes_back_its_share_and_no_more():
    waiting = [gang(f"b{i}", 1, queue="b", gpu=1) for i in range(8)]
    outcome = reclaim(node("n1", gpu=8), queue("a"), queue("b"), elastic("a", 8, on="n1"), waiting)
    assert (len(outcome.victims), sorted(outcome.nominated)) == (4, [f"b{i}-0" for i in range(4)])
    assert outcome.evictions[0].victims[0].ground == "queue a holds 8 nvidia.com/gpu, and its share is 4"
    assert outcome.reasons["b7"].endswith("; reclaim: queue b would hold 5 nvidia.com/gpu, over its share of 4")


def test_preemptors_of_two_queues_take_turns():
    waiting = [gang(f"{name}{i}", 1, queue=name, gpu=1) for name in "bc" for i in range(2)]
    outcome = reclaim(node("n1", gpu=6), [queue(name) for name in "abc"], elastic("a", 6, on="n1"), waiting)
    assert [each.preemptor for each in outcome.evictions] == [f"default/{name}" for name in ("b0", "c0", "b1", "c1")]


def test_priority_does_not_shield_from_reclaim_but_the_lowest_goes_first():
    held = job("vip", "high", queue="a", on="n1", gpu=4), job("usual", "mid", queue="a", on="n1", gpu=4)
    assert reclaim(node("n1", gpu=8), queue("a"), queue("b"), held, job("new", "low", queue="b", gpu=4)).victims == [
        "usual-0"
    ]


def test_the_queue_furthest_over_pays_before_any_priority_counts():
    queues = deserving("far", gpu=1), deserving("near", gpu=3), deserving("b", gpu=4)
    held = (
        job("far", "high", 4, min_member=1, queue="far", on="n1", gpu=1),
        job("near", "low", 4, min_member=1, queue="near", on="n1", gpu=1),
    )
    assert reclaim(node("n1", gpu=8), queues, held, gang("new", 1, queue="b", gpu=1), config=CAPACITY).victims == [
        "far-0"
    ]


def test_a_queue_that_is_not_reclaimable_keeps_its_pods_and_the_reason_says_so():
    outcome = reclaim(
        node("n1", gpu=8), queue("a", reclaimable=False), queue("b"), elastic("a", 8, on="n1"), elastic("b", 1)
    )
    assert outcome.victims == []
    assert outcome.reasons["b"].endswith("reclaim: may not evict default/a-0 and 7 more (its queue is not reclaimable)")


def test_a_gang_is_not_taken_if_that_would_break_its_queues_guarantee():
    queues = queue("a", guarantee={"resource": quantities(gpu=2)}), queue("b")
    outcome = reclaim(node("n1", gpu=8), queues, gang("a", 2, queue="a", on="n1", gpu=4), elastic("b", 1))
    assert outcome.victims == []
    assert "queue a would fall below its guarantee of 2 nvidia.com/gpu" in outcome.reasons["b"]


@pytest.mark.parametrize(("their_cpu_share", "victims"), [(4, 1), (8, 0)])
def test_a_share_of_a_second_short_resource_is_passed_only_against_a_queue_that_is_over_in_it(their_cpu_share, victims):
    queues = deserving("a", gpu=1, cpu=their_cpu_share), deserving("b", gpu=1, cpu=1)
    jobs = elastic("a", 2, on="n1", cpu=4), elastic("b", 1, cpu=4)
    assert len(reclaim(node("n1", gpu=2, cpu=8), queues, jobs, config=CAPACITY).victims) == victims


def test_a_share_is_not_passed_if_the_payer_could_then_claim_straight_back():
    held = elastic("a", 2, on="n1", gpu=4, cpu=8), gang("cores", 1, queue="a", on="n1", cpu=48)
    assert reclaim(node("n1", gpu=8, cpu=64), queue("a"), queue("b"), held, elastic("b", 1, gpu=8, cpu=8)).victims == []


def test_a_queue_that_is_over_only_in_what_is_not_short_keeps_its_pods():
    queues = deserving("a", gpu=2, cpu=1), deserving("b", gpu=2, cpu=8)
    assert (
        reclaim(
            node("n1", gpu=2), queues, elastic("a", 2, on="n1", cpu=4), elastic("b", 1, cpu=1), config=CAPACITY
        ).victims
        == []
    )


@pytest.mark.parametrize(("gpus", "phase"), [(4, "Inqueue"), (6, "Pending")])
def test_a_group_without_pods_is_admitted_if_it_could_reclaim(gpus, phase):
    asking = group("new", queue="b", minResources=quantities(gpu=gpus))
    assert reclaim(node("n1", gpu=8), queue("a"), queue("b"), elastic("a", 8, on="n1"), asking).phases["new"] == phase


def test_preempting_its_own_pods_is_no_way_for_a_queue_to_borrow_room_that_another_waits_for():
    nodes, queues = (node("n1", gpu=8), node("n2", gpu=8)), (queue("a"), queue("b"))
    held = job("old", "low", 2, min_member=0, queue="a", on=["n1", "n2"], gpu=4)
    waiting = job("more", "high", 2, queue="a", gpu=6), gang("whole", 1, queue="b", gpu=8)
    assert plan(CLASSES, nodes, queues, held, waiting, config=evicting()).victims == []


def test_a_queue_within_a_share_that_names_only_gpus_is_not_searched_unless_it_has_pods_without_any():
    def cycle(gpus, *others):
        queues = deserving("ours", gpu=8, cpu=64), deserving("theirs", gpu=8)
        running = gang("gpus", 1, queue="theirs", on="n1", gpu=4, cpu=8)
        preemptor = gang("new", 1, queue="ours", gpu=gpus, cpu=8)
        world = World(node("n1", gpu=8), queues, running, others, preemptor, config=CAPACITY)
        return world.cycle().victims, world.scheduler.work.victims_evaluated

    assert cycle(8) == ([], 0)
    assert cycle(4, gang("cpus", 1, queue="theirs", on="n1", cpu=50))[0] == ["cpus-0"]


def test_a_search_that_fails_prices_each_node_for_one_payer_and_a_later_payer_is_still_found():
    def world(*guarded):
        payers = [f"q{i}" for i in range(6)]
        held = [
            gang(f"{name}-{i}", 1, queue=name, on=f"{name}-{i}", gpu=8, annotations=guard)
            for name in payers
            for guard in [{"volcano.sh/preemptable": "false"} if name in guarded else {}]
            for i in range(3)
        ]
        nodes = [node(f"{name}-{i}", gpu=8) for name in payers for i in range(3)]
        queues = [deserving(name, gpu=8) for name in (*payers, "new")]
        return World(nodes, queues, held, gang("new", 1, queue="new", gpu=8), config=CAPACITY)

    hopeless = world(*(f"q{i}" for i in range(6)))
    assert hopeless.cycle().victims == []
    # Each pod is priced, is found to be guarded, and is priced without it.
    assert hopeless.scheduler.work.victims_evaluated == 3 * 18
    for open_to_claims in range(6):
        [victim] = world(*(f"q{i}" for i in range(6) if i != open_to_claims)).cycle().victims
        assert victim.startswith(f"q{open_to_claims}-")


def test_equal_victims_are_tried_in_the_same_order_whichever_was_read_first():
    """Only one of the two has a ground, and the reason names the other."""
    queues = deserving("rich", gpu=4), deserving("poor", gpu=8)
    running = [gang(name, 1, queue="rich", on="n", gpu=4) for name in "ab"]
    reasons = [
        reclaim(queues, node("n", gpu=8), order, gang("big", 1, queue="poor", gpu=8), config=CAPACITY).reasons["big"]
        for order in (running, running[::-1])
    ]
    assert reasons[0] == reasons[1]
    assert "may not evict" in reasons[0]
