"""What must hold of any cluster after any sequence of events, whichever features are on.

Each decision is judged from the generator's manifests alone. The harness also checks every index and running total
against the records after each cycle.
"""

import copy
import json
import re
from collections import Counter, deque
from datetime import datetime
from functools import partial
from math import inf

import pytest

from lahar.objects import Metadata
from lahar.objects.duration import Duration
from lahar.objects.history import DATA_KEY, HistoryMap, Stored
from lahar.objects.quantity import parse_amount
from lahar.scheduler.model.settings import Evictions
from testbed.builders import GPU, REQUIRED
from tests.scheduler.churn import (
    CHARGED_QUEUE,
    GROUP_LIMITS,
    GUARDED,
    HOLD,
    JOB_PRIORITIES,
    MAINTENANCE,
    MIN_RUNTIME,
    NAMESPACES,
    NODE_GROUP,
    PER_USER,
    USER,
    USERS,
    USERS_CODE,
    Churn,
    group_of,
    holds_node,
    is_live,
    key_of,
    request_of,
    seeds,
)
from tests.scheduler.churn_devices import FPGA, MODEL
from tests.scheduler.evicting import terminating
from tests.scheduler.harness import stamp
from tests.scheduler.topology.trees import limit_of, span
from tests.scheduler.users_code import is_guarded

STEPS = 25


@pytest.fixture(autouse=True)
def _treat_backlogs_as_long(monkeypatch, seed):
    """These clusters are small. On every other seed, the short cuts for long backlogs are taken all the same."""
    if seed % 2 == 0:
        monkeypatch.setattr("lahar.scheduler.screen.FEW_CLASSES", 0)
        monkeypatch.setattr("lahar.scheduler.preemption.search.FEW_VICTIMS", 0)
        monkeypatch.setattr("lahar.scheduler.pending.sizes._FEW_ROWS", 1)
        monkeypatch.setattr("lahar.scheduler.pending.jobs._SHORT_LINE", 0)
        monkeypatch.setattr("lahar.scheduler.actions.loop._TURNS_FOR_A_SEARCH", 100)


def cycle_alike(world, other):
    """Runs one cycle of each, which must decide the same. An audit that starts a job shows a missed wake-up."""
    outcome, check = world.cycle(), other.cycle()
    assert (outcome.starts, outcome.victims, outcome.withdrawn) == (check.starts, check.victims, check.withdrawn)
    assert world.scheduler.work.audit_mismatches == 0
    return outcome


def queued_in(world):
    return {pod.key for pod in world.cluster.evictions.queued}


def reservations_of(world):
    return [(job.key, start) for job, start in world.inspect().reserved_starts().items()]


def pods_of(churn, job):
    return {key_of(pod)[1]: pod for pod in churn.all("Pod") if group_of(pod) == job}


def ready_of(pods, gone=frozenset()):
    return {key for key, pod in pods.items() if (is_live(pod) and key not in gone) or has_succeeded(pod)}


def has_succeeded(pod):
    return pod["status"]["phase"] == "Succeeded"


def assert_bind_is_sound(churn, pod, name):
    """The node is not overfilled, its queue may use it, and the pod's volumes are there."""
    node, there = churn.store["Node", name], [each for each in churn.all("Pod") if each["spec"].get("nodeName") == name]
    held = sum(map(request_of, filter(holds_node, there)), Counter())
    for other in churn.all("Pod"):
        if other["status"].get("nominatedNodeName") == name:
            held += request_of(other)
    room = node["status"]["allocatable"]
    assert all(held[each] <= parse_amount(each, room[each]) for each in request_of(pod) if each != FPGA)

    queue = churn.store["Queue", pod["metadata"]["annotations"][CHARGED_QUEUE]]
    assert queue["metadata"]["annotations"].get(NAMESPACES) in (None, pod["metadata"]["namespace"])
    if "ports" in pod["spec"]["containers"][0]:
        assert sum("ports" in each["spec"]["containers"][0] for each in filter(holds_node, there)) == 1
    if rules := queue["spec"].get("affinity"):
        assert node["metadata"]["labels"][NODE_GROUP] in rules["nodeGroupAffinity"][REQUIRED]
    if churn.devices:
        churn.devices.assert_bind_is_sound(pod, name)
    for mounted in pod["spec"].get("volumes", ()):
        key = f"{pod['metadata']['namespace']}/{mounted['persistentVolumeClaim']['claimName']}"
        volume = churn.store["PersistentVolume", churn.store["PersistentVolumeClaim", key]["spec"]["volumeName"]]
        [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
        is_shared_by_zone = volume["spec"]["storageClassName"] == "made" and "Many" in volume["spec"]["accessModes"][0]
        assert is_shared_by_zone or term["matchExpressions"][0]["values"] == [name]


def assert_within_quotas_by_node(churn, pod, name, gone):
    """Its job's plain GPUs on that model of node, and in that node group, are within its queue's limits there."""
    queue, labels = (
        churn.store["Queue", pod["metadata"]["annotations"][CHARGED_QUEUE]],
        churn.store["Node", name]["metadata"]["labels"],
    )
    in_groups = json.loads(queue["metadata"]["annotations"].get(GROUP_LIMITS, "{}"))
    limits = {NODE_GROUP: in_groups.get(labels[NODE_GROUP], {}).get(GPU)}
    if re.search("'(proportion|capacity)'", str(churn.config)):
        limits[MODEL] = queue["spec"].get("capability", {}).get(f"gpu.lahar.sh/{labels.get(MODEL)}")
    for label, limit in limits.items():
        if limit is not None and request_of(pod)[GPU]:
            nodes = {
                each["metadata"]["name"]: each
                for each in churn.all("Node")
                if each["metadata"]["labels"].get(label) == labels[label]
            }
            held = [
                min(request_of(each)[GPU], int(nodes[each["spec"]["nodeName"]]["status"]["allocatable"][GPU]))
                for each in churn.all("Pod")
                if is_live(each) and key_of(each)[1] not in gone and each["spec"]["nodeName"] in nodes
                if group_of(each) == group_of(pod)
            ]
            assert sum(held) <= int(limit)


def assert_ends_before_maintenance(churn, job, placements):
    """No pod goes where its job's stated run time reaches a window. Any other job counts for at least a minute."""
    stated = churn.store["PodGroup", job]["metadata"]["annotations"].get("lahar.sh/runtime")
    conditions = [pod["status"].get("conditions") for pod in pods_of(churn, job).values() if "nodeName" in pod["spec"]]
    began = [datetime.fromisoformat(each[0]["lastTransitionTime"]).timestamp() for each in conditions if each]
    ends = max(min([churn.now, *began]) + Duration.parse(stated), churn.now) if stated else churn.now + 60
    for _, node in placements:
        if window := churn.store["Node", node]["metadata"]["annotations"].get(MAINTENANCE):
            start, end = (datetime.fromisoformat(each).timestamp() for each in window.split("/"))
            assert end <= churn.now or (ends <= start and churn.now < start)


def user_of(churn, job):
    stated = [churn.store["PodGroup", job]["metadata"]["labels"].get(USER)]
    stated += sorted(filter(None, (pod["metadata"]["labels"].get(USER) for pod in pods_of(churn, job).values())))
    return next(filter(None, stated), job.partition("/")[0])


def assert_within_user_limit(churn, job, queue, placements, gone):
    """The job is not held, and the GPUs that this scheduler has bound for its user are within the queue's limit."""
    assert HOLD not in churn.store["PodGroup", job]["metadata"]["annotations"] or gone & pods_of(churn, job).keys()
    limit = churn.store["Queue", queue]["metadata"]["annotations"].get(PER_USER, "")
    if limit.startswith(GPU) and any(request_of(churn.store["Pod", each.pod.key])[GPU] for each in placements):
        nodes = {key_of(node)[1]: int(node["status"]["allocatable"].get(GPU, 0)) for node in churn.all("Node")}
        held = [
            request_of(pod)[GPU]
            for pod in churn.all("Pod")
            if is_live(pod) and key_of(pod)[1] not in gone and ("PodGroup", group_of(pod)) in churn.store
            if pod["metadata"]["annotations"].get(CHARGED_QUEUE) == queue == queue_of(churn, group_of(pod))
            if user_of(churn, group_of(pod)) == user_of(churn, job) and has_room_for_all(churn, pod, nodes)
        ]
        assert sum(held) <= int(limit.partition("=")[2])


def queue_of(churn, job):
    return churn.store["PodGroup", job]["spec"].get("queue")


def has_room_for_all(churn, pod, gpus):
    """A node that has shrunk under its pods charges them less than they ask for."""
    name = pod["spec"]["nodeName"]
    there = [each for each in churn.all("Pod") if holds_node(each) and each["spec"]["nodeName"] == name]
    return sum(request_of(each)[GPU] for each in there) <= gpus.get(name, 0)


def assert_gang_is_whole(churn, job, gone, coming=frozenset()):
    spec, pods = churn.store["PodGroup", job]["spec"], pods_of(churn, job)
    ready = ready_of(pods, gone) | coming
    assert len(ready) >= spec["minMember"]
    if sum(spec.get("minTaskMember", {}).values()) <= spec["minMember"]:
        roles = Counter(pods[key]["metadata"]["annotations"]["volcano.sh/task-spec"] for key in ready)
        assert roles >= Counter(spec.get("minTaskMember", {}))


def assert_laid_out(churn, job, changed, gone):
    """Checks the topology and subgroups of a job whose `changed` pods have just been bound, or are `gone`."""
    spec, pods = churn.store["PodGroup", job]["spec"], pods_of(churn, job)
    live = {key: pod["spec"]["nodeName"] for key, pod in pods.items() if is_live(pod) and key not in gone}
    ready = ready_of(pods, gone)

    def assert_close(keys, holder):
        nodes = [live[key] for key in keys & live.keys() if ("Node", live[key]) in churn.store]
        assert changed <= gone or span(churn.tree, nodes) <= limit_of(holder)

    assert_close(pods.keys(), spec)
    for policy in spec.get("subGroupPolicy", ()):
        parts = [{key for key, pod in pods.items() if pod["metadata"]["labels"]["part"] == part} for part in "01"]
        assert not live or sum(len(part & ready) >= policy["subGroupSize"] for part in parts) >= policy.get(
            "minSubGroups", 0
        )
        for part in (part for part in parts if part & changed):
            assert not part & live.keys() or len(part & ready) >= policy["subGroupSize"]
            assert_close(part, policy)


def priority_of(churn, job):
    classes = {each["metadata"]["name"]: each for each in churn.all("PriorityClass")}
    default = next((each for each in classes.values() if each.get("globalDefault")), {"value": 0})
    group, root = churn.store["PodGroup", job], churn.store.get(("Queue", "root"))
    given = json.loads(root["metadata"]["annotations"].get(JOB_PRIORITIES, "{}")).get("jobs", {}) if root else {}
    if job in given and given[job]["uid"] in (group["metadata"]["uid"], job.rpartition("-")[2]):
        return classes[given[job]["priorityClass"]]["value"]
    return classes.get(group["spec"].get("priorityClassName"), default)["value"]


def assert_has_ground(churn, eviction, victim):
    """The ground is one that this action may have, and what the manifests can confirm of it is true."""
    annotations = churn.store["Pod", victim.pod.key]["metadata"]["annotations"]
    ground, is_reclaim = victim.ground, eviction.action.endswith("reclaim")
    # A reclaim may take victims of the preemptor's own queue too, but only if `preempt` could have.
    may_preempt = not is_reclaim or ("preempt" in churn.config["actions"] and len(eviction.victims) > 1)
    if found := re.fullmatch(r"its (\w+) priority (\S+) is below (\S+)", ground):
        assert may_preempt
        assert int(found[2]) < int(found[3])
        if found[1] != "job":
            assert victim.job == eviction.preemptor
        elif ("PodGroup", victim.job) in churn.store:
            assert priority_of(churn, victim.job) < priority_of(churn, eviction.preemptor)
    elif found := re.fullmatch(r"queue (\w+) holds .+, and its share is .+", ground):
        assert is_reclaim
        assert victim.job != eviction.preemptor
        assert churn.store["Queue", found[1]]["spec"].get("reclaimable", True)
    elif found := re.fullmatch(r"its \w+ keeps a share of (\S+)%, and the preemptor's comes to (\S+)%", ground):
        assert may_preempt
        assert float(found[1]) >= float(found[2])
    elif found := re.fullmatch(r"queue \w+ has borrowed its room, and its job priority (\S+) is below (\S+)", ground):
        assert is_reclaim
        assert "reclaimBorrowedByPriority" in str(churn.config)
        assert int(found[1]) < int(found[2])
    elif eviction.action == "consolidate":
        assert ("Node", ground.removeprefix("it is moved, and room is kept for its replacement on ")) in churn.store
        assert "ownerReferences" in churn.store["Pod", victim.pod.key]["metadata"]
        assert priority_of(churn, victim.job) <= priority_of(churn, eviction.preemptor)
    elif ground == "it is preemptable, and the preemptor is not":
        assert annotations["volcano.sh/preemptable"] == "true"
    elif ground.startswith("the shares come to"):
        assert is_reclaim
        assert "queue tree" in churn.features
    else:
        assert ground == "it runs in no queue that exists and allows its namespace"


def assert_preemptor_gets_its_minimum(churn, eviction, gone):
    """Its whole minimum is nominated with the eviction. If the victims are slow, it has at least been found nodes."""
    coming = {each.pod.key for each in eviction.nominations or eviction.expected}
    assert coming
    assert coming <= pods_of(churn, eviction.preemptor).keys()
    assert not all(churn.store["Pod", key]["spec"].get("preemptionPolicy") == "Never" for key in coming)
    # A job that preempts early in a cycle can be a victim later in it.
    own_victims = {each.pod.key for each in eviction.victims}
    assert_gang_is_whole(churn, eviction.preemptor, gone & own_victims, coming)


def assert_victim_is_sound(churn, eviction, victim, gone):
    """There is a ground for evicting the pod, nothing guards it, and its gang goes on or goes whole."""
    pod, group = churn.store["Pod", victim.pod.key], churn.store.get(("PodGroup", victim.job))
    if eviction.action == "timelimit":  # No guard holds against it.
        assert USERS in churn.features
        assert victim.ground.partition(" at ")[2] <= stamp(churn.now).replace("T", " ").replace("Z", " UTC")
        return
    if eviction.preemptor and (queue := churn.store.get(("Queue", pod["metadata"]["annotations"].get(CHARGED_QUEUE)))):
        world = churn.worlds[0]
        if MIN_RUNTIME in queue["metadata"]["annotations"] and (job := world.cluster.jobs[victim.job]).run:
            assert job.queue.name != queue["metadata"]["name"] or churn.now >= job.run.began + 120
    assert all(GUARDED.items().isdisjoint(each["metadata"]["annotations"].items()) for each in (pod, group) if each)
    assert not (USERS_CODE in churn.features and is_guarded(victim.pod.key))
    assert victim.ground
    if eviction.preemptor:
        assert_has_ground(churn, eviction, victim)
    assert eviction.action != "release" or "ownerReferences" in pod["metadata"]
    if group and any(is_live(each) and key not in gone for key, each in pods_of(churn, victim.job).items()):
        assert_gang_is_whole(churn, victim.job, gone)
        assert_laid_out(churn, victim.job, {victim.pod.key}, gone)


def assert_decisions_are_sound(churn, outcome, gone):
    for job, placements in outcome.starts.items():
        for pod, node in placements:
            assert_bind_is_sound(churn, churn.store["Pod", pod.key], node)
            assert_within_quotas_by_node(churn, churn.store["Pod", pod.key], node, gone)
        queue = churn.store["Pod", placements[0].pod.key]["metadata"]["annotations"][CHARGED_QUEUE]
        assert_within_user_limit(churn, job, queue, placements, gone)
        assert_ends_before_maintenance(churn, job, placements)
        # A job that starts early in a cycle can be a victim later in it.
        if not any(key in gone for key in pods_of(churn, job)):
            assert_gang_is_whole(churn, job, gone)
        assert_laid_out(churn, job, {each.pod.key for each in placements}, gone)
    for eviction in outcome.evictions:
        if eviction.preemptor:
            assert_preemptor_gets_its_minimum(churn, eviction, gone)
            assert_ends_before_maintenance(churn, eviction.preemptor, eviction.nominations or eviction.expected)
        for victim in eviction.victims:
            if victim.pod.key in gone:
                assert_victim_is_sound(churn, eviction, victim, gone)


@seeds
def test_every_bind_and_eviction_is_sound_and_no_short_cut_changes_a_decision(seed):
    churn = Churn(seed)
    quick, plain = churn.watch(), churn.watch(short_cuts=False)
    for _ in range(STEPS * 2):
        outcome = cycle_alike(quick, plain)
        assert quick.shown(lambda job: (job.phase, job.nominations)) == plain.shown(
            lambda job: (job.phase, job.nominations)
        )
        assert [key for key, _ in reservations_of(quick)] == [key for key, _ in reservations_of(plain)]
        churn.carry_out(outcome, partial(assert_decisions_are_sound, churn, outcome, queued_in(quick)))
        churn.evict(queued_in(quick))
        churn.stir()


@seeds
def test_cycles_in_a_hurry_are_sound_and_leave_nothing_undone(seed, monkeypatch):
    monkeypatch.setattr("lahar.scheduler.model.rounds._FEWEST_STEPS", 40)
    churn = Churn(seed, needs=["preemption"], without=["refusals", "shuffle"])
    world = churn.watch()
    for _ in range(4):
        for _ in range(3):
            churn.stir()
        for _ in range(100):
            outcome = world.cycle(in_a_hurry=True)
            churn.carry_out(outcome, partial(assert_decisions_are_sound, churn, outcome, queued_in(world)))
            if outcome.sleep_until > world.now and not (outcome.starts or outcome.victims):
                break
        else:
            pytest.fail("the scheduler does not come to rest")
        world.cluster.wake_waiting_jobs()
        calm = world.cycle()
        assert (calm.starts, calm.victims) == ({}, [])
        churn.carry_out(calm)
        churn.evict(queued_in(world))


@seeds
def test_the_order_of_the_input_does_not_change_the_plan(seed):
    churn = Churn(seed, without=["refusals"])
    for _ in range(STEPS // 4):
        shuffled = churn.random.sample(list(churn.store.values()), len(churn.store))
        outcome = churn.world().cycle()
        assert churn.world(shuffled).cycle() == outcome
        churn.carry_out(outcome)
        for _ in range(4):
            churn.stir()


def state_of(cluster):
    return {
        "pods": {key: (pod.state, pod.node_name) for key, pod in cluster.pods.items()},
        "jobs": {
            key: (job.stored.is_inferred or job.phase, job.source and job.priority, job.allocated, job.demand)
            for key, job in cluster.jobs.items()
        },
        "queues": {name: (queue.spec, queue.allocated, queue.demand) for name, queue in cluster.queues.items()},
        "nodes": [(node.facts, sorted(pod.key for pod in node.pods)) for node in cluster.nodes.ordered],
        "totals": (cluster.nodes.total, cluster.nodes.used, cluster.nodes.leaving),
        "selectors": (cluster.neighbours.users, cluster.neighbours.symmetric_terms),
    }


def share_history(kept, restarted):
    """Evens out what only the process that was there can know, such as when it last served a job."""
    for key, job in restarted.cluster.jobs.items():
        known = kept.cluster.jobs[key]
        known.vacated = ()
        job.served_at, job.granted, job.run = known.served_at, known.granted, copy.copy(known.run)
        if job.stored.is_inferred:  # Such a job's admission is stored nowhere.
            job.stored, job.decided_phase = known.stored, known.decided_phase
    # The rest goes by way of its stored form, as it does between two processes.
    stored = Stored(1, 0, {})
    deque(kept.cluster.history.copy_into(stored, kept.now), maxlen=0)
    stored = HistoryMap(Metadata(), {DATA_KEY: stored.packed()}).content()
    restarted.cluster.history.restore(stored, kept.now)


@seeds
def test_the_state_kept_through_events_equals_one_read_afresh_and_starts_the_same_jobs(seed):
    """The features that are left out keep a history on purpose: queued victims, pauses, and buckets that were dealt."""
    churn = Churn(seed, without=["preemption", "consolidation", "shuffle", "refusals", "scores"])
    churn.config["evictions"] = {"release": "off", "timelimit": "off"}
    if "reservations" in churn.features:  # Admission goes by the jobs that the last cycle held back.
        churn.config["actions"] = "allocate, backfill"
    kept = churn.watch()
    for _ in range(STEPS // 2):
        if churn.devices:  # Only the process that saw a pod end can know that its claim is about to be freed.
            churn.devices.free_claims()
        restarted = churn.world()
        for world in (kept, restarted):
            world.inspect()  # The plugins tell the cluster what it is to count.
            world.cluster.advance(churn.now, Evictions.stuck_after)
        assert state_of(kept.cluster) == state_of(restarted.cluster)
        if kept.cluster.history.is_read:  # Run times are known only once a cycle has seen the jobs end.
            deque(kept.scheduler.survey(kept.cluster, churn.now), maxlen=0)
        share_history(kept, restarted)
        # Only the process that saw a deleted group knows its user, and it goes on charging that user for the pods.
        orphans = [job for job in kept.cluster.jobs.values() if job.source is None]
        is_comparable = all(job.user == restarted.cluster.jobs[job.key].user for job in orphans)
        churn.carry_out(cycle_alike(kept, restarted) if is_comparable else kept.cycle())
        churn.stir()
        churn.stir()


@seeds
def test_the_scheduler_comes_to_rest_with_a_reason_for_every_pod_that_waits(seed):
    churn = Churn(seed, without=["refusals"])
    world = churn.watch()
    for _ in range(STEPS):
        churn.stir()
        for outcome in world.settle():
            churn.carry_out(outcome)
        told = {pod.key: why.code for waiting in world.shown(lambda job: job.waiting).values() for pod, why in waiting}
        ours = [pod for pod in churn.all("Pod") if pod["spec"]["schedulerName"] == "volcano"]
        assert told.keys() == {key_of(pod)[1] for pod in ours if "nodeName" not in pod["spec"]}
        assert "NotTried" not in told.values()
        # The first reservation waits for some pod to leave, or for room that is kept for another job.
        inspection = world.inspect()
        for node, kept in inspection.reserved_idle_room().items():
            assert not kept.beyond(node.facts.allocatable)
        first, start = next(iter(inspection.reserved_starts().items()), (None, inf))
        if start == -inf and not world.cluster.nodes.leaving:
            assert "QueueShare" in world.scheduler.reason_of(first).why.code or inspection.is_kept_from_a_lost_node(
                first
            )
        churn.evict(queued_in(world))


@seeds
def test_with_its_victims_resubmitted_an_unchanging_workload_stops_evicting(seed):
    churn = Churn(seed, needs=["preemption"], without=["shuffle", "refusals"])
    churn.config["evictions"]["timelimit"] = "off"  # A time limit ends a job however quiet the cluster is.
    world, evicted = churn.watch(), []
    for _ in range(8):
        churn.carry_out(world.cycle())
        churn.stir()
        churn.submit()
    for _ in range(30):
        for pod in churn.all("Pod"):
            if "deletionTimestamp" in pod["metadata"]:
                churn.delete(pod)
                churn.resubmit(pod)
        churn.volcano_jobs.run()
        churn.run_pods()
        outcome = world.cycle()
        churn.carry_out(outcome)
        churn.put(*(terminating(churn.store["Pod", key], churn.now + 30) for key in sorted(queued_in(world))))
        evicted.append(len(outcome.victims))
        churn.wait(15)
    assert evicted[-10:] == [0] * 10
