from collections import Counter

import pytest
from hypothesis import given, strategies as st

from lahar.plugins.proportion import Bid, divide
from testbed.builders import GPU, apart, gang, near, node, pod, pod_term, priority_class, quantities, queue, spread
from tests.scheduler.harness import World, config, plan


def elastic(name, size=20, **fields):
    return gang(name, size, min_member=1, queue=name, gpu=1, **fields)


def pods_by_job(outcome):
    return Counter(name.rpartition("-")[0] for name in outcome.binds)


def test_weights_divide_contested_room():
    outcome = plan(node("n1", gpu=12), queue("a", weight=3), queue("b"), elastic("a"), elastic("b"))
    assert pods_by_job(outcome) == {"a": 9, "b": 3}


def test_what_one_queue_does_not_ask_for_goes_to_the_others():
    outcome = plan(node("n1", gpu=12), queue("a", weight=9), queue("b"), elastic("a", 2), elastic("b"))
    assert pods_by_job(outcome) == {"a": 2, "b": 10}


def test_a_held_job_adds_nothing_to_its_queues_share_until_it_is_released():
    running = gang("running", 8, min_member=1, queue="a", gpu=1, on="n1")
    held = {"annotations": {"lahar.sh/hold": "true"}}
    waiting = [elastic("b"), queue("c", weight=6), elastic("c", group_fields=held)]
    reclaiming = config(["gang"], ["proportion"], actions="allocate, reclaim")
    world = World(node("n1", gpu=8), queue("a"), queue("b"), running, waiting, config=reclaiming)

    def shares():
        world.cycle()
        return [world.scheduler.share_of(world.cluster.queues[name]).deserved[GPU] for name in "abc"]

    assert shares() == [4, 4, 0]
    world.apply(elastic("c")[0])
    assert shares() == [1, 1, 6]


def test_a_queue_of_higher_priority_is_served_first():
    jobs = gang("a", 1, queue="a", gpu=8), gang("b", 1, queue="b", gpu=8)
    assert plan(node("n1", gpu=8), queue("a"), queue("b", priority=5), jobs).started == ["b"]


def test_jobs_go_by_priority_class_with_the_global_default_between():
    classes = priority_class("high", 100), priority_class("usual", 50, globalDefault=True), priority_class("low", 10)
    jobs = [
        gang(name, 1, gpu=1, group_fields={"priorityClassName": of})
        for name, of in (("a", "low"), ("b", ""), ("c", "high"))
    ]
    assert plan(node("n1", gpu=8), classes, jobs).started == ["c", "b", "a"]


def test_capability_is_hard_however_much_is_idle():
    outcome = plan(node("n1", gpu=12), queue("a", capability=quantities(gpu=4)), gang("a", 3, queue="a", gpu=2))
    assert outcome.reasons == {"a": "QueueLimit: queue a: needs 6 nvidia.com/gpu, 4 left of its capability 4"}


@pytest.mark.parametrize(
    ("capability", "bound"), [({"cpu": "0"}, 1), ({"nvidia.com/gpu": "0"}, 0), ({"memory": "99Ei"}, 1)]
)
def test_a_zero_capability_forbids_only_devices_and_a_huge_one_is_none(capability, bound):
    assert (
        len(plan(node("n1", gpu=1), queue(capability=capability), gang("g", 1, cpu=1, memory=1, gpu=1)).binds) == bound
    )


def test_two_borrowers_together_cannot_take_an_unused_guarantee():
    queues = queue("a"), queue("b"), queue("vip", guarantee={"resource": quantities(gpu=8)})
    outcome = plan(node("n1", gpu=10), queues, elastic("a"), elastic("b"))
    assert pods_by_job(outcome) == {"a": 1, "b": 1}
    assert outcome.reasons["a"] == (
        "QueueLimit: queue a: needs 1 nvidia.com/gpu, 0 left of the 1 that others neither hold nor are guaranteed"
    )


def test_room_that_daemon_sets_hold_is_not_counted_towards_a_guarantee():
    queues = queue("a"), queue("vip", guarantee={"resource": quantities(gpu=4)})
    assert pods_by_job(plan(node("n1", gpu=10), pod("daemon", on="n1", gpu=2), queues, elastic("a"))) == {"a": 4}


def test_a_guarantee_larger_than_the_cluster_withholds_only_what_is_asked_for_and_says_so():
    queues = queue("a"), queue("vip", guarantee={"resource": quantities(gpu=64)})
    outcome = plan(node("n1", gpu=10), queues, elastic("a"), elastic("vip", 3))
    assert pods_by_job(outcome) == {"a": 7, "vip": 3}
    assert outcome.warnings == [
        "queue vip: its guarantee of 64 nvidia.com/gpu is more than the 10 there are,"
        " so only what its jobs ask for is withheld from other queues"
    ]


class TestLending:
    def test_idle_room_is_lent_beyond_a_share(self):
        jobs = gang("a", 3, queue="a", gpu=2), gang("b", 3, queue="b", gpu=2)
        assert plan(node("n1", gpu=8), queue("a"), queue("b"), jobs).started == ["a"]

    def test_but_not_where_a_job_within_its_share_waits_for_it(self):
        jobs = gang("held", 4, on=["n1", "n1", "n2", "n2"], queue="a", gpu=2), gang("more", 5, queue="a", gpu=1)
        outcome = plan(
            node("n1", gpu=8), node("n2", gpu=8), queue("a"), queue("b"), jobs, gang("whole", 1, queue="b", gpu=8)
        )
        assert outcome.binds == {}
        assert outcome.reasons["more"] == (
            "QueueShare: queue a: needs 5 nvidia.com/gpu, 0 left of its share 8;"
            " idle room is not lent while default/whole waits for it"
        )

    def test_nodes_that_the_waiting_job_could_not_use_are_lent(self):
        nodes = node("n1", gpu=8), node("small", gpu=4), node("tiny", gpu=4)
        jobs = gang("held", 2, on=["n1", "tiny"], queue="a", gpu=4), gang("more", 1, queue="a", gpu=4)
        assert plan(nodes, queue("a"), queue("b"), jobs, gang("whole", 1, queue="b", gpu=8)).binds == {
            "more-0": "small"
        }

    @pytest.mark.parametrize("rule", [apart(pod_term(app="b")), near(pod_term(app="nobody"))])
    def test_nothing_is_kept_for_a_job_whose_affinity_no_room_could_satisfy(self, rule):
        waiter = gang("b", 3, queue="b", gpu=1, labels={"app": "b"}, spec=rule)
        outcome = plan(node("n1", gpu=4), node("n2", gpu=4), queue("a"), queue("b"), elastic("a"), waiter)
        assert pods_by_job(outcome) == {"a": 8}

    def test_nothing_is_kept_for_a_job_that_a_daemon_set_will_always_keep_out(self):
        owner = {"ownerReferences": [{"kind": "DaemonSet", "name": "agent", "controller": True}]}
        daemons = [pod(f"agent-{name}", on=name, cpu=1, meta=owner) for name in ("n1", "n2")]
        jobs = gang("a", 3, queue="a", cpu=3), gang("b", 1, queue="b", cpu=8)
        assert plan(node("n1", cpu=8), node("n2", cpu=8), daemons, queue("a"), queue("b"), jobs).started == ["a"]


@pytest.mark.parametrize("closed", [{"ready": False}, {"spec": {"unschedulable": True}}])
def test_a_closed_node_adds_to_shares_only_what_runs_on_it(closed):
    jobs = gang("held", 1, on="dead", queue="a", gpu=4), elastic("a"), elastic("b")
    outcome = plan(node("n1", gpu=8), node("dead", gpu=100, **closed), queue("a"), queue("b"), jobs)
    assert pods_by_job(outcome) == {"a": 2, "b": 6}


def test_a_queue_reports_what_it_and_its_descendants_hold_even_beside_a_loop():
    queues = queue("root"), queue("lab"), queue("a", parent="lab"), queue("x", parent="y"), queue("y", parent="x")
    outcome = plan(node("n1", gpu=8), queues, elastic("a", 2), elastic("x", 1))
    held = {each.name: each.allocated["nvidia.com/gpu"] for each in outcome.queues}
    assert held == {"root": 2, "lab": 2, "a": 2, "x": 1, "y": 1, "default": 0}


bids = st.builds(
    lambda w, least, more: Bid(w, least, least + more), st.integers(1, 9), st.integers(0, 20), st.integers(0, 50)
)


@given(st.integers(0, 150), st.lists(bids, max_size=5))
def test_shares_are_fair_by_weight_and_spend_the_total(total, bids):
    shares = list(divide(total, dict(enumerate(bids))).values())
    pairs = list(zip(shares, bids, strict=True))
    assert all(bid.least <= share <= bid.most for share, bid in pairs)
    spendable = max(min(total, sum(bid.most for bid in bids)), sum(bid.least for bid in bids))
    assert spendable - len(bids) <= sum(shares) <= spendable
    for short, of_short in (pair for pair in pairs if pair[0] < pair[1].most):
        assert all(share / bid.weight < (short + 1) / of_short.weight for share, bid in pairs if share > bid.least)


ONE_PORT = {
    "containers": [
        {
            "name": "main",
            "image": "x",
            "ports": [{"containerPort": 80, "hostPort": 80}],
            "resources": {"requests": {"nvidia.com/gpu": "1"}},
        }
    ]
}
FIVE_ZONES = {
    "topologySpreadConstraints": [spread("zone", job="never")["topologySpreadConstraints"][0] | {"minDomains": 5}]
}


@pytest.mark.parametrize(
    ("size", "fields"),
    [
        pytest.param(4, {"gpu": 8, "spec": near(pod_term(job="never"))}, id="too much for one host"),
        pytest.param(3, {"gpu": 8, "spec": near(pod_term("zone", job="never"))}, id="too much for one zone"),
        pytest.param(9, {"spec": ONE_PORT}, id="too few nodes for its host port"),
        pytest.param(5, {"gpu": 1, "spec": FIVE_ZONES}, id="too few zones"),
    ],
)
def test_no_room_is_kept_for_a_job_that_an_empty_cluster_could_not_start(size, fields):
    nodes = [node(f"n{i}", gpu=8, labels={"zone": str(i // 2)}) for i in range(8)]
    never = gang("never", size, queue="a", labels={"job": "never"}, **fields)
    borrowers = [gang(f"b{i}", 1, queue="b", gpu=8) for i in range(8)]
    assert len(plan(nodes, queue("a"), queue("b"), never, borrowers).started) == 8


@pytest.mark.parametrize(("capability", "calls_for_nodes"), [({}, True), ({"gpu": 20}, False)])
def test_only_a_capability_hides_a_job_from_the_autoscaler(capability, calls_for_nodes):
    queues = queue("a", guarantee={"resource": quantities(gpu=1)}), queue("b", capability=quantities(**capability))
    [(_, reason)] = plan(node("n1", gpu=16), queues, gang("job", 4, queue="b", gpu=8)).waiting
    assert (reason.code, reason.calls_for_nodes) == ("QueueLimit", calls_for_nodes)
