"""One bad object harms only itself, and a pod that cannot be checked is never bound blind."""

import pytest

from lahar import objects
from testbed.builders import gang, group, node, pod, queue
from tests.scheduler.harness import World, plan

HEALTHY = (node("n1", gpu=8), gang("healthy", 1, gpu=1))
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
RACK = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (pod("p", "g", gpu=1), "NoPodGroup: PodGroup g does not exist"),
        (gang("g", 1, queue="gone", gpu=1), "NoQueue: Queue gone does not exist"),
        (
            gang("g", 2, spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}),
            "ClaimNotReady: pod g-0: its resource claim gpu does not exist (and 1 other pod cannot be tried)",
        ),
        (
            gang("g", 1, spec={"volumes": [CLAIM]}),
            "ClaimNotReady: pod g-0: its claim data does not exist",
        ),
        (
            gang("g", 1, **{"volcano.sh/gpu-memory": 1}),
            "Unsupported: pod g-0: needs a share of one device (volcano.sh/gpu-memory), which Lahar cannot check",
        ),
        (
            gang("g", 1, group_fields=RACK),
            "Unsupported: needs a limit on its network topology,"
            " which is checked only with the plugin network-topology-aware in the configuration",
        ),
        (
            gang("g", 1, spec={"schedulingGates": [{"name": "example.com/quota"}]}),
            "SchedulingGated: pod g-0: held by 1 scheduling gate: example.com/quota",
        ),
    ],
)
def test_an_odd_job_waits_with_its_reason_and_others_start(odd, reason):
    outcome = plan(HEALTHY, odd)
    assert (outcome.started, outcome.reasons) == (["healthy"], {"g": reason})


def test_a_pod_that_names_no_group_is_told_so():
    [(waiting, why)] = plan(HEALTHY, pod("lost", gpu=1)).jobs["default/"].waiting
    assert (waiting.name, why.code, str(why)) == ("lost", "NoPodGroup", "it names no PodGroup")


@pytest.mark.parametrize(("kind", "namespace"), [(objects.Queue, ""), (objects.PodGroup, "default")])
def test_an_unreadable_object_stops_only_its_own_job_and_only_until_it_is_mended(kind, namespace):
    world = World(HEALTHY, queue("g"), gang("g", 1, queue="g", gpu=1))
    world.cluster.apply(objects.Unreadable(kind, objects.Metadata("g", namespace), "cpu: -1 is negative"))
    outcome = world.cycle()
    assert outcome.started == ["healthy"]
    assert outcome.reasons == {"g": f"Invalid: {kind.api.kind} g cannot be used: cpu: -1 is negative"}
    world.apply(queue("g"), group("g", queue="g"))
    assert world.cycle().started == ["g"]


def test_a_gang_starts_when_its_last_gate_is_lifted():
    gated = pod("b", "g", cpu=1, spec={"schedulingGates": [{"name": "example.com/quota"}]})
    world = World(node("n1"), group("g", 2), pod("a", "g", cpu=1), gated)
    assert world.cycle().binds == {}
    world.apply(pod("b", "g", cpu=1))
    assert world.cycle().binds == {"a": "n1", "b": "n1"}


def test_other_schedulers_pods_take_room_once_they_are_bound():
    foreign = {"schedulerName": "default-scheduler"}
    pods = pod("bound", on="n1", gpu=8, spec=foreign), pod("unbound", gpu=8, spec=foreign)
    outcome = plan(node("n1", gpu=8), node("n2", gpu=8), pods, gang("g", 1, gpu=8))
    assert (outcome.binds, outcome.reasons) == ({"g-0": "n2"}, {})


def test_a_pod_seen_before_its_node_still_holds_it():
    world = World(pod("early", on="n1", gpu=8), gang("g", 1, gpu=8))
    world.cycle()
    world.apply(node("n1", gpu=8))
    assert world.cycle().binds == {}


def test_amounts_beyond_int64_neither_overflow_nor_fit():
    nodes = [node(f"n{i}", memory="8Ei") for i in range(3)]
    hogs = [pod(f"hog-{i}", on="n0", memory="7Ei") for i in range(300)]
    outcome = plan(nodes, hogs, gang("absurd", 1, memory="1e40"), gang("modest", 2, memory="1Pi"))
    assert outcome.binds == {"modest-0": "n1", "modest-1": "n2"}


def test_oversubscription_annotations_add_to_a_node():
    lent = {"volcano.sh/oversubscription-cpu": "2000", "volcano.sh/oversubscription-memory": "lots"}
    assert plan(node("n1", cpu=2, annotations=lent), gang("g", 1, cpu=4)).started == ["g"]
