"""What a tenant writes on its own objects gains it nothing at another's cost."""

import pytest

from lahar import objects
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION, MAY_BORROW_ANNOTATION
from testbed.builders import gang, group, node, pod, priority_class, quantities, queue
from tests.scheduler.evicting import CLASSES, FULL_TIERS, evicting, job, since, terminating
from tests.scheduler.harness import NOW, World, config, plan, stamp
from tests.scheduler.stage import bound_ago, grounds

RECLAIM = evicting(actions="enqueue, allocate, reclaim")
GUARDED = {"volcano.sh/preemptable": "false"}
HOUR, HUGE = 3600, 10**6
TREE = config(["gang"], ["predicates", {"name": "capacity", "enableHierarchy": True}])
SLA = config(["priority", "gang", "sla"], FULL_TIERS[1])
IMPATIENT = {"volcano.sh/sla-waiting-time": "1s"}
TWO_QUEUES = (queue("a"), queue("b"))
CAPPED = (node("n1", gpu=8), queue("a", capability=quantities(gpu=2)), queue("b", capability=quantities(gpu=2)))


def started_in(name):
    return {CHARGED_QUEUE_ANNOTATION: name}


def asking(name, gpus, members=1, *, age=0, **fields):
    created = {"creationTimestamp": stamp(NOW - age)}
    return group(name, members, minResources=quantities(gpu=gpus), meta=created, **fields)


def nodes(count):
    return [node(f"n{i + 1}", gpu=8) for i in range(count)]


def aged(seconds):
    return {"creationTimestamp": stamp(NOW - seconds)}


def guaranteed(name, gpus, **fields):
    return queue(name, guarantee={"resource": quantities(gpu=gpus)}, deserved=quantities(gpu=gpus), **fields)


def honest(**fields):
    stated = {"minResources": quantities(gpu=8), "meta": aged(0)}
    return gang("honest", 1, namespace="team", gpu=8, group_fields=stated, **fields)


def test_a_start_says_which_queue_pays():
    [start] = [each for each in plan(CAPPED, gang("job", 1, queue="a", gpu=1)).decisions if hasattr(each, "placements")]
    assert start.queue == "a"


@pytest.mark.parametrize(
    "left",
    [pytest.param([], id="deleted"), pytest.param([group("old", phase="Running", queue="b")], id="edited")],
)
def test_a_pod_stays_charged_whatever_becomes_of_its_group(left):
    running = pod("old-0", "old", on="n1", gpu=2, annotations=started_in("a"))
    outcome = plan(CAPPED, left, running, gang("more", 1, queue="a", gpu=2), gang("theirs", 1, queue="b", gpu=2))
    assert outcome.started == ["theirs"]
    assert outcome.reasons["more"].startswith("QueueLimit: queue a: needs 2 nvidia.com/gpu, 0 left")


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(group("old", phase="Running", queue="b"), id="the queue of its group"),
        pytest.param(pod("old-0", "nowhere", on="n1", gpu=2), id="the group of its pod"),
        pytest.param(pod("old-0", "old", on="n1", gpu=2, annotations=started_in("b")), id="the record on its pod"),
    ],
)
def test_a_job_that_another_scheduler_started_stays_where_it_was_first_seen(edit):
    world = World(CAPPED, gang("old", 1, queue="a", on="n1", gpu=2))
    world.cycle()
    world.apply(edit, gang("more", 1, queue="a", gpu=2), gang("theirs", 1, queue="b", gpu=2))
    assert world.cycle().started == ["theirs"]


def test_a_job_moves_to_its_new_queue_once_its_pods_have_gone():
    running = pod("old-0", "old", on="n1", gpu=2, annotations=started_in("a"))
    world = World(CAPPED, group("old", phase="Running", queue="b"), running)
    world.cycle()
    world.delete(running)
    world.apply(pod("old-1", "old", gpu=2), gang("more", 1, queue="a", gpu=2))
    assert sorted(world.cycle().started) == ["more", "old"]


def test_a_barred_namespace_uses_up_nothing_of_a_queue():
    private = queue("b", capability=quantities(gpu=2), annotations={"lahar.sh/namespaces": "team"})
    intruder, owner = gang("old", 1, queue="b", on="n1", gpu=2), gang("job", 1, namespace="team", queue="b", gpu=2)
    assert plan(CAPPED, private, intruder, owner).started == ["team/job"]


@pytest.mark.parametrize("action", ["preempt", "reclaim"])
def test_a_pod_without_a_queue_is_the_first_victim(action):
    nodes = [node(name, gpu=8) for name in ("n1", "n2", "n3")]
    others = job("ours", "low", on="n1", gpu=8, status=since(1)), job("theirs", "low", on="n2", queue="b", gpu=8)
    loose = pod("loose", "gone", on="n3", gpu=8, status=since(9000))
    manifests = CLASSES, nodes, queue(weight=9), queue("b"), others, loose, job("new", "high", gpu=8)
    assert plan(manifests, config=evicting(actions=f"enqueue, allocate, {action}")).victims == ["loose"]


@pytest.mark.parametrize(("on_pods", "victims"), [("", []), ("system-node-critical", ["old-0"])])
def test_a_system_class_counts_only_if_the_pods_have_it(on_pods, victims):
    system = priority_class("system-node-critical", 2_000_001_000)
    new = job("new", "system-node-critical", gpu=8, spec={"priorityClassName": on_pods})
    outcome = plan(CLASSES, system, node("n1", gpu=8), job("old", "high", on="n1", gpu=8), new, config=evicting())
    assert outcome.victims == victims


def test_task_priority_moves_no_eviction_onto_another_job():
    selfish = job("selfish", "low", on="n1", gpu=4, status=since(1), annotations={"volcano.sh/task-priority": "99"})
    honest = job("honest", "low", on="n1", gpu=4, status=since(60))
    outcome = plan(CLASSES, node("n1", gpu=8), selfish, honest, job("new", "high", gpu=4), config=evicting())
    assert outcome.victims == ["selfish-0"]


def test_a_job_that_raises_its_minimum_passes_nobody():
    world = World(node("n1", gpu=8), queue("first", priority=1), gang("sly", 1, cpu="1m"))
    assert world.cycle().started == ["sly"]
    world.apply(group("sly", 2, phase="Running"), pod("sly-0", "sly", on="n1", cpu="1m", status=bound_ago(0)))
    world.apply(pod("sly-1", "sly", gpu=8), gang("honest", 1, queue="first", gpu=8))
    assert world.cycle(after=5).started == ["honest"]


def test_a_group_whose_pods_never_come_is_owed_room_for_a_minute():
    world = World(node("n1", gpu=8), asking("empty", 8))
    assert world.cycle().phases == {"empty": "Inqueue"}
    world.apply(asking("next", 8))
    assert world.settle()[-1].sleep_until == NOW + 60
    assert world.shown(lambda status: status.phase.value)["next"] == "Pending"
    assert world.cycle(after=60).phases == {"next": "Inqueue"}


def test_a_new_empty_group_each_minute_does_not_keep_a_queue_from_its_share():
    world = World(node("n1", gpu=8), queue("b"), asking("empty", 8))
    world.cycle()
    world.apply(gang("job", 1, queue="b", gpu=4, group_fields={"minResources": quantities(gpu=4)}))
    assert world.cycle(after=1).started == ["job"]


@pytest.mark.parametrize("gpus", [8, 100_000])
def test_a_group_that_admits_itself_shuts_nobody_out(gpus):
    world = World(node("n1", gpu=8))
    world.cycle()
    world.apply(asking("sly", gpus, phase="Inqueue"), asking("next", 8))
    assert world.cycle(after=1).phases["next"] == "Inqueue"


def test_a_running_job_is_not_owed_for_ever_what_it_has_no_pods_for():
    old = {"meta": {"creationTimestamp": stamp(NOW - 3600)}, "status": since(60)}
    running = asking("old", 8, age=3600, phase="Running"), pod("old-0", "old", on="n1", gpu=1, **old)
    assert plan(node("n1", gpu=8), running, asking("next", 7)).phases["next"] == "Inqueue"


@pytest.mark.parametrize("where", ["n1", "no-such-node"])
@pytest.mark.parametrize("scheduler", ["volcano", "default-scheduler"])
def test_a_bound_pod_with_a_huge_request_fills_only_its_own_node(where, scheduler):
    huge = gang("huge", 1, on=where, queue="b", gpu=10**6, spec={"schedulerName": scheduler})
    job = gang("job", 1, gpu=8, group_fields={"minResources": quantities(gpu=8)})
    nodes = node("n1", gpu=8), node("n2", gpu=8)
    assert plan(nodes, queue("b"), huge[scheduler != "volcano" :], job).started == ["job"]


def borrowing(*jobs, config=RECLAIM, **of_a):
    return plan(node("n1", gpu=8), queue("a", **of_a), queue("b"), jobs, config=config)


def test_guarded_pods_start_only_within_what_a_busy_cluster_would_give_their_queue():
    jobs = [gang(name, 1, queue="a", gpu=gpus, annotations=GUARDED) for name, gpus in (("in", 3), ("out", 2))]
    outcome = borrowing(jobs, gang("unmarked", 1, queue="a", gpu=3))
    assert sorted(outcome.started) == ["in", "unmarked"]
    assert outcome.reasons["out"].startswith(
        "NotPreemptable: pods with volcano.sh/preemptable: false may not borrow: it needs 2 nvidia.com/gpu,"
        " and such pods have 1 left of the 4 that queue a would get were every queue busy"
    )


def test_one_guarded_pod_makes_its_whole_gang_count():
    pods = pod("lead", "job", cpu=1, annotations=GUARDED), pod("hand", "job", gpu=8)
    assert borrowing(group("job", 2, queue="a"), pods).reasons["job"].startswith("NotPreemptable")


@pytest.mark.parametrize(
    "fields",
    [{"annotations": {MAY_BORROW_ANNOTATION: "true"}}, {"reclaimable": False}, {"config": evicting()}],
    ids=["by annotation", "as nothing is reclaimed from it", "as nothing is reclaimed at all"],
)
def test_an_operator_can_let_guarded_pods_borrow(fields):
    assert borrowing(gang("job", 1, queue="a", gpu=8, group_fields={"annotations": GUARDED}), **fields).started == [
        "job"
    ]


def test_a_pod_without_a_queue_is_told_why_it_goes():
    outcome = borrowing(pod("loose", "gone", on="n1", gpu=8), gang("job", 1, queue="a", gpu=4))
    assert grounds(outcome) == {"loose": "it runs in no queue that exists and allows its namespace"}


def test_a_best_effort_pod_does_not_start_in_a_closed_queue():
    outcome = plan(node("n1"), queue(state="Closed"), gang("job", 1))
    assert outcome.reasons["job"].startswith("QueueClosed")


def test_a_reason_names_a_job_only_to_its_own_namespace():
    secret = gang("merger", 1, namespace="finance", queue="a", gpu=4)
    running = gang("held", 1, queue="b", on="n1", gpu=6)
    [(_, reason)] = [
        each
        for each in borrowing(secret, running, gang("job", 1, queue="b", gpu=1), config=evicting()).waiting
        if each[0].name == "job"
    ]
    assert "while finance/merger waits" in str(reason)
    assert "while finance/merger waits" in str(reason.seen_from("finance"))
    assert "while a job of queue a waits" in str(reason.seen_from("default"))


@pytest.mark.parametrize("where", ["n1", "no-such-node"])
def test_a_huge_bound_pod_does_not_shut_admission_to_its_queue(where):
    huge = asking("huge", HUGE, phase="Running"), pod("huge-0", "huge", on=where, gpu=HUGE)
    assert plan(nodes(2), huge, honest()).started == ["team/honest"]


def test_a_huge_bound_pod_does_not_use_up_a_shared_capability():
    capped = queue(capability=quantities(gpu=16))
    assert plan(nodes(2), capped, gang("huge", 1, on="n1", gpu=HUGE), honest()).started == ["team/honest"]


@pytest.mark.parametrize("stated", [{}, {"minResources": quantities(gpu=HUGE)}], ids=["placement", "admission"])
def test_a_huge_bound_pod_does_not_shut_every_queue_of_a_capacity_tree(stated):
    queues = queue("root"), TWO_QUEUES, guaranteed("c", 1)
    huge = gang("huge", 1, queue="a", on="n1", gpu=HUGE, group_fields=stated)
    assert plan(nodes(3), queues, huge, honest(queue="b"), config=TREE).started == ["team/honest"]


def test_a_batch_of_groups_without_pods_does_not_cost_a_minute_each():
    world = World(nodes(1), [asking(f"empty{i}", 8, age=HOUR) for i in range(30)], honest())
    assert "team/honest" in [name for _ in range(3) for name in world.cycle(after=60).started]


def test_a_guard_added_during_a_hold_does_not_borrow():
    old, both = job("old", "low", queue="a", on="n1", gpu=8), evicting(actions="enqueue, allocate, preempt, reclaim")
    world = World(CLASSES, nodes(1), TWO_QUEUES, old, job("sly", "high", queue="a", gpu=8), config=both)
    assert world.cycle().victims == ["old-0"]
    world.apply(terminating(old[1]), pod("sly-0", "sly", gpu=8, annotations=GUARDED))
    world.cycle()
    world.delete(old[1])
    assert world.cycle().started == []


def test_a_cooldown_of_ten_years_does_not_keep_borrowed_room():
    cooling = {"annotations": {"volcano.sh/cooldown-time": "87600h"}, "status": bound_ago(30 * 86_400)}
    jobs = gang("sly", 1, queue="a", on="n1", gpu=8, **cooling), gang("owner", 1, queue="b", gpu=4)
    with_cdp = evicting([*FULL_TIERS[0], "cdp"], FULL_TIERS[1], actions="enqueue, allocate, reclaim")
    assert plan(nodes(1), TWO_QUEUES, jobs, config=with_cdp).victims == ["sly-0"]


def test_a_job_that_raises_its_minimum_passes_nobody_in_its_own_queue():
    old, waiting = gang("old", 1, on="n1", gpu=8), gang("waiting", 1, gpu=8, group_fields={"meta": aged(HOUR)})
    world = World(nodes(1), old, waiting, gang("sly", 1, cpu="1m", group_fields={"meta": aged(0)}))
    assert world.cycle().started == ["sly"]
    world.apply(pod("sly-0", "sly", on="n1", cpu="1m", status=bound_ago(0)), pod("sly-1", "sly", gpu=8))
    world.apply(group("sly", 2, phase="Running", meta=aged(0)))
    world.delete(old)
    assert world.cycle(after=5).started == ["waiting"]


@pytest.mark.parametrize("fields", [{"capability": quantities(gpu=1)}, {"state": "Closed"}], ids=["capped", "closed"])
def test_a_closed_queue_and_a_capability_refuse_an_overdue_job_too(fields):
    world = World(nodes(1), queue(**fields), asking("sly", 8, age=5, annotations=IMPATIENT), config=SLA)
    assert world.cycle().phases == {"sly": "Pending"}


def test_a_gang_whose_group_cannot_be_read_is_not_left_in_part():
    old = job("old", "high", 8, on="n1", gpu=1, group_fields={"annotations": GUARDED})
    world = World(CLASSES, nodes(1), old, job("new", "mid", gpu=1), config=evicting())
    assert world.cycle().victims == []
    world.cluster.apply(objects.Unreadable(objects.PodGroup, objects.Metadata("old", "default"), "cpu: -1 is negative"))
    assert world.cycle().victims == []


def test_a_gang_whose_group_is_deleted_is_not_left_in_part():
    old = job("old", "high", 8, on="n1", gpu=1)
    world = World(CLASSES, nodes(1), old, job("new", "mid", gpu=1), config=evicting())
    assert world.cycle().victims == []
    world.delete(old[0])
    assert len(world.cycle().victims) in (0, 8)


def test_one_guarantee_that_is_too_large_does_not_void_its_siblings():
    queues = queue("root"), queue("p"), guaranteed("x", 4, parent="p"), guaranteed("typo", 400, parent="p"), queue("z")
    assert len(plan(nodes(2), queues, gang("job", 16, min_member=1, queue="z", gpu=1), config=TREE).binds) == 12


def test_a_job_submitted_again_to_another_queue_starts_in_that_queue():
    leaving = terminating(pod("job-old", "job", on="n1", gpu=8, annotations=started_in("a")))
    outcome = plan(nodes(2), TWO_QUEUES, leaving, gang("job", 1, queue="b", gpu=8))
    assert [each.queue for each in outcome.decisions if hasattr(each, "placements")] in ([], ["b"])


def test_a_pod_moved_into_a_group_does_not_move_its_charges_after_a_restart():
    moved = pod("tiny", "big", on="n1", cpu="1m", annotations=started_in("a"))
    big = group("big", queue="b", phase="Running"), pod("big-0", "big", on="n1", gpu=8, annotations=started_in("b"))
    queues = queue("a"), queue("b", capability=quantities(gpu=8))
    assert plan(nodes(2), queues, moved, big, gang("more", 1, queue="b", gpu=8)).started == []


def test_a_best_effort_pod_does_not_start_below_a_closed_queue():
    queues = queue("p", state="Closed"), queue("c", parent="p")
    assert plan(nodes(1), queues, gang("job", 1, queue="c"), config=TREE).started == []


def test_a_start_time_before_the_pods_creation_moves_no_eviction():
    sly = job("sly", "low", on="n1", gpu=4, meta=aged(60), status=since(10**6))
    older = job("older", "low", on="n1", gpu=4, meta=aged(HOUR), status=since(60))
    assert plan(CLASSES, nodes(1), sly, older, job("new", "high", gpu=4), config=evicting()).victims == ["sly-0"]
