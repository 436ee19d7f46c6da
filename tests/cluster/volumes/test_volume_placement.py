"""Where pods with claims go, and which volumes they are given."""

import pytest

from lahar import objects
from lahar.cluster.events import ClaimsFailed
from lahar.objects.storage import PersistentVolumeClaim
from testbed.builders import HOSTNAME, gang, group, node, pod
from testbed.storage import (
    DRIVER,
    MANY,
    ONE_POD,
    ZONE,
    attachment,
    bound,
    capacity,
    claim,
    csi_driver,
    csi_node,
    ephemeral,
    gang_with_claims,
    local_class,
    storage_class,
    using,
    volume,
)
from tests.cluster.volumes.cases import CASES, EVERY, LOCAL, NODES, Case
from tests.scheduler.harness import World, config, plan

MADE = storage_class("made")
GONE = {"deletionTimestamp": "2026-01-01T11:59:59Z"}


def open_nodes(case, **options):
    def fits(name):
        spec = using(*case.claims) | {"nodeSelector": {HOSTNAME: name}}
        return plan(NODES, case.objects, gang("g", 1, cpu=1, spec=spec), **options).binds

    return " ".join(filter(fits, EVERY.split()))


def given(outcome):
    return {key.removeprefix("default/"): (each.node, each.target) for key, each in outcome.claims.items()}


def zoned(**gpus):
    return [node(name, gpu=count, labels={ZONE: name[0]}) for name, count in gpus.items()]


@pytest.mark.parametrize("rule", CASES)
def test_where_a_pod_may_go(rule):
    assert open_nodes(CASES[rule]) == CASES[rule].nodes


@pytest.mark.parametrize(
    ("switch", "rule", "nodes"),
    [
        ("VolumeBindingEnable", "a bound volume's node affinity holds", EVERY),
        ("VolumeBindingEnable", "a missing claim waits", EVERY),
        ("VolumeBindingEnable", "a region label holds", "a1 a2 bare"),
        ("VolumeZoneEnable", "a region label holds", EVERY),
        ("VolumeZoneEnable", "a bound volume's node affinity holds", "a1 a2"),
        ("NodeVolumeLimitsEnable", "a node at its attach limit takes no more", "a1 a2"),
    ],
)
def test_each_switch_turns_off_its_own_rule(switch, rule, nodes):
    layout = config(["gang", {"name": "predicates", "arguments": {f"predicate.{switch}": False}}])
    assert open_nodes(CASES[rule], config=layout) == nodes


@pytest.mark.parametrize(
    ("storage", "problem"),
    [
        ([], "does not exist"),
        ([claim("c", volumeName="v", phase="Lost")], "has lost its volume v"),
        ([LOCAL, volume("v"), claim("c", meta=GONE)], "is being deleted"),
        ([claim("c", volumeName="v", phase="Bound")], "is bound to the volume v, which does not exist"),
        ([LOCAL, volume("v"), claim("c", volumeName="v")], "is not yet bound to the volume v that it names"),
        ([claim("c", of="")], "is not bound, and has no storage class"),
        ([claim("c", of="gone")], "is not bound, and its storage class gone does not exist"),
        (
            [storage_class("now", mode="Immediate"), claim("c", of="now")],
            "is not bound yet, and its class now binds at once",
        ),
    ],
)
def test_a_claim_that_is_not_ready_is_named_and_the_pod_starts_once_it_is(storage, problem):
    world = World(NODES, storage, gang("g", 1, cpu=1, spec=using("c")))
    assert world.settle()[0].reasons == {"g": f"ClaimNotReady: pod g-0: its claim c {problem}"}
    world.apply(bound("c", on="b1"))
    assert world.cycle().binds == {"g-0": "b1"}


def test_a_claim_that_cannot_be_read_harms_only_its_pods():
    world = World(NODES, bound("c"), gang("g", 1, cpu=1, spec=using("c")), gang("other", 1, cpu=1))
    world.cluster.apply(objects.Unreadable(PersistentVolumeClaim, objects.Metadata("c", "default"), "odd"))
    outcome = world.cycle()
    assert (outcome.started, outcome.reasons) == (
        ["other"],
        {"g": "ClaimNotReady: pod g-0: its claim c cannot be read: odd"},
    )


def test_an_ephemeral_volume_needs_the_pods_own_claim():
    def owned_by(uid):
        owner = {"kind": "Pod", "name": "g-0", "uid": uid, "controller": True}
        return claim("g-0-tmp", of="made", meta={"ownerReferences": [owner]})

    world = World(NODES, MADE, gang("g", 1, cpu=1, meta={"uid": "new"}, spec=ephemeral("tmp")))
    assert "g-0-tmp is yet to be made" in world.cycle().reasons["g"]
    world.apply(owned_by("old"))
    assert "g-0-tmp was not made for this pod" in world.cycle(after=61).reasons["g"]
    world.apply(owned_by("new"))
    assert given(world.cycle()) == {"g-0-tmp": ("a1", "")}


@pytest.mark.parametrize(
    ("rule", "obstacles"),
    [
        ("a bound volume's node affinity holds", "1 out of reach of its volume"),
        ("a selected node stands", "1 away from a2, where its volume is to be made"),
        ("a free volume must be large enough", "1 with no volume of class local for its claim"),
        ("a ReadWriteOncePod claim serves one pod", "1 barred while another pod uses its ReadWriteOncePod claim c"),
    ],
)
def test_the_reason_says_what_the_volumes_rule_out(rule, obstacles):
    outcome = plan(NODES[2], CASES[rule].objects, gang("g", 1, cpu=1, spec=using("c")))
    assert outcome.reasons["g"] == f"NoNodeFits: 1 of 1 node {obstacles.removeprefix('1 ')}"


@pytest.mark.parametrize(
    ("source", "field", "driver"),
    [
        ("awsElasticBlockStore", "volumeID", "ebs.csi.aws.com"),
        ("azureDisk", "diskURI", "disk.csi.azure.com"),
        ("cinder", "volumeID", "cinder.csi.openstack.org"),
        ("gcePersistentDisk", "pdName", "pd.csi.storage.gke.io"),
        ("portworxVolume", "volumeID", "pxd.portworx.com"),
    ],
)
def test_an_inline_disk_takes_one_attach_slot_however_many_pods_name_it(source, field, driver):
    def user(name, disk, **fields):
        return gang(name, 1, cpu=1, spec={"volumes": [{"name": "v", source: {field: disk}}]}, **fields)

    running = [node("n"), csi_node("n", 2, of=driver), user("running", "/x", on="n")]
    outcome = plan(running, user("a", "/x"), user("b", "/y"), user("c", "/z"))
    assert outcome.started == ["a", "b"]
    assert outcome.reasons["c"].endswith(f"1 node at the attach limit of {driver}")


def test_a_volume_that_cannot_be_detached_keeps_its_attach_slot():
    others = [attachment("leaving", "n"), attachment("elsewhere", "gone", is_stuck=True)]
    world = World(node("n"), csi_node("n", 1), others, attachment("old", "n", is_stuck=True))
    world.apply(bound("c"), gang("g", 1, cpu=1, spec=using("c")))
    assert "at the attach limit" in world.cycle().reasons["g"]
    world.delete(attachment("old", "n"))
    assert world.cycle().started == ["g"]


PUBLISHED = (MADE, csi_driver(storageCapacity=True))


@pytest.mark.parametrize(
    ("there", "nodes"),
    [
        ([capacity("made", "a", 9), capacity("made", "b", 10)], "b1"),
        ([capacity("made", "a", 9), volume("v", 5, of="made", on="a2")], "a2"),
        ([capacity("made", "b", 1, capacity=None, maximumVolumeSize="5Gi")], "b1"),
    ],
    ids=["their sum", "less a volume that exists", "unless only the size of one is limited"],
)
def test_published_capacity_must_hold_all_the_new_volumes_of_a_pod(there, nodes):
    claims = [claim(name, 5, of="made") for name in "cd"]
    assert open_nodes(Case([*PUBLISHED, *claims, *there], nodes, claims=("c", "d"))) == nodes


def test_pods_that_are_placed_use_up_the_capacity_that_their_nodes_share():
    pools = [capacity("made", "a", 2), capacity("made", "b", 1)]
    world = World(zoned(a1=8, a2=8, b1=8), PUBLISHED, pools, gang_with_claims("large", 4, of="made", gpu=1))
    assert world.cycle().reasons["large"].endswith("3 of 3 nodes short of capacity in class made; 3 of 4 pods fit")
    world.apply(gang_with_claims("small", 3, of="made", gpu=1))
    assert sorted(each.node[0] for each in world.cycle().claims.values()) == ["a", "a", "b"]


def test_each_claim_takes_the_smallest_volume_that_will_do_before_one_is_made():
    volumes = [volume(name, size, of="made") for name, size in {"huge": 9, "large": 6, "small": 3, "tiny": 1}.items()]
    claims = [claim(name, size, of="made") for name, size in {"c": 3, "d": 2, "e": 10}.items()]
    outcome = plan(node("n"), MADE, volumes, claims, gang("g", 1, cpu=1, spec=using("c", "d", "e")))
    assert given(outcome) == {"c": ("n", "large"), "d": ("n", "small"), "e": ("n", "")}


def test_no_volume_is_given_twice_and_a_gang_that_fails_keeps_none():
    jobs = [gang_with_claims(name, size, cpu=1) for name, size in {"a": 2, "b": 3, "c": 2, "d": 1}.items()]
    world = World(NODES, LOCAL, [volume(f"v{i}", zone="a") for i in range(4)], jobs)
    outcome = world.settle()[0]
    assert {name: each for name, (_, each) in given(outcome).items()} == {
        "a-0": "v0",
        "a-1": "v1",
        "c-0": "v2",
        "c-1": "v3",
    }
    world.apply(volume("late", on="b1"))
    assert given(world.cycle()) == {"d-0": ("b1", "late")}


def test_a_gang_that_is_taken_back_frees_its_volumes_and_slots_and_loses_its_nominations():
    world = World(node("n"), csi_node("n", 1), storage_class("local"), volume("v"))
    world.apply(gang_with_claims("a", 1, cpu=1), gang_with_claims("b", 1, cpu=1))
    first = world.settle()[0]
    assert given(first) == {"a-0": ("n", "v")}
    assert first.reasons["b"].endswith(f"1 node at the attach limit of {DRIVER}")
    world.cluster.apply(ClaimsFailed("default/a-0", "", "it broke", world.now + 5, blames_node=False))
    second = world.cycle()
    assert (given(second), second.cleared) == ({"b-0": ("n", "v")}, ["a-0"])
    assert (
        second.reasons["a"] == "VolumeFailed: pod a-0: gave up waiting for volumes, and will be tried again: it broke"
    )


def test_a_volume_stays_taken_while_the_watch_shows_only_its_claim_as_bound():
    world = World(node("n"), LOCAL, volume("v"), gang_with_claims("a", 1, cpu=1), gang_with_claims("b", 1, cpu=1))
    assert world.settle()[0].started == ["a"]
    world.apply(claim("a-0", volumeName="v", phase="Bound"))
    assert world.cycle().started == []


def test_a_volume_that_does_not_name_its_claim_yet_counts_against_its_own_driver_on_arrival():
    named = claim("c", of="", volumeName="v", phase="Bound")
    world = World(node("n"), csi_node("n", 1), MADE, named, gang("old", 1, on="n", cpu=1, spec=using("c")))
    world.apply(volume("v", of="", phase="Pending"), gang_with_claims("new", 1, of="made", cpu=1))
    assert world.cycle().reasons["new"].endswith(f"1 node at the attach limit of {DRIVER}")
    world.delete(volume("v"))
    assert world.cycle().started == ["new"]


def test_a_gang_spreads_to_keep_within_attach_limits():
    limits = [csi_node("a1", 1), csi_node("a2", 3)]
    outcome = plan(NODES[:2], limits, MADE, gang_with_claims("g", 4, of="made", cpu=1))
    assert sorted(outcome.binds.values()) == ["a1", "a2", "a2", "a2"]
    assert plan(NODES[:2], limits, MADE, gang_with_claims("g", 5, of="made", cpu=1)).binds == {}


def test_the_pod_that_its_volume_pins_is_placed_first():
    pods = [pod("g-0", "g", gpu=1), pod("g-1", "g", gpu=1, spec=using("c"))]
    assert plan(zoned(a1=1, b1=1), bound("c", on="a1"), group("g", 2), pods).binds == {"g-0": "b1", "g-1": "a1"}


@pytest.mark.parametrize(
    ("storage", "nodes", "made"),
    [
        ([MADE, claim("c", of="made")], ["c1", "c1"], ""),
        ([MADE, claim("c", of="made", modes=[MANY])], ["a1", "b1"], ""),
        ([MADE, claim("c", of="made", modes=[MANY]), *map(csi_node, ("a1", "b1", "b2", "c1"))], ["b1", "b2"], ""),
        ([MADE, claim("c", of="made", modes=[MANY], selected="b2"), *map(csi_node, ("b1", "b2"))], ["b1", "b2"], ""),
        ([LOCAL, claim("c"), volume("va", zone="a"), volume("vb", zone="b")], ["b1", "b2"], "vb"),
    ],
    ids=["one node", "anywhere", "one storage topology", "around the selected node", "around one free volume"],
)
def test_pods_that_share_an_unbound_claim_gather_where_one_volume_can_serve_all(storage, nodes, made):
    roomy = node("c1", gpu=2, cpu=2, labels={ZONE: "c"})
    outcome = plan(zoned(a1=1, b1=1, b2=1), roomy, storage, gang("g", 2, gpu=1, cpu=1, spec=using("c")))
    assert sorted(outcome.binds.values()) == nodes
    assert given(outcome)["c"] in [(each, made) for each in nodes]


def test_a_second_job_follows_the_choice_made_for_a_shared_claim():
    jobs = [gang(name, 1, cpu=1, spec=using("c")) for name in "ab"]
    assert plan(NODES, MADE, claim("c", of="made"), jobs).binds == {"a-0": "a1", "b-0": "a1"}


def test_a_read_write_once_pod_claim_passes_on_only_when_its_pod_has_gone():
    first, second = (gang(name, 1, cpu=1, spec=using("c")) for name in "ab")
    world = World(NODES, bound("c", modes=[ONE_POD]), first, second)
    assert world.cycle().started == ["a"]
    world.apply(pod("a-0", "a", on="a1", cpu=1, spec=using("c"), meta=GONE))
    assert list(world.cycle().nominated) == ["b-0"]
    world.delete(first)
    assert world.cycle().started == ["b"]


@pytest.mark.parametrize(("min_member", "flags"), [(1, [False, False, False]), (2, [True, False])])
def test_only_a_gangs_minimum_holds_its_later_pods_back(min_member, flags):
    outcome = plan(NODES, MADE, gang_with_claims("g", 3, of="made", min_member=min_member, cpu=1))
    assert [each.claims.is_minimum for each in outcome.decisions if getattr(each, "claims", None)] == flags


@pytest.mark.parametrize("of", ["made", "local"])
def test_pods_with_claims_of_their_own_cost_no_more_scoring_than_pods_without(of):
    nodes = [node(f"n{i:03}", gpu=1) for i in range(300)]
    volumes = [volume(f"v{i}", on=f"n{i:03}") for i in range(300)]
    plain = World(nodes, gang("g", 256, gpu=1))
    claiming = World(nodes, MADE, local_class(), volumes, gang_with_claims("g", 256, of=of, gpu=1))
    assert claiming.cycle().binds == plain.cycle().binds != {}
    assert claiming.scheduler.work.full_scorings == 1
    assert len({claiming.cluster.shape_of(each) for each in claiming.cluster.pods.values()}) == 1


def test_storage_events_wake_nobody_while_no_pod_with_claims_waits():
    world = World(node("n", gpu=1), gang("large", 1, gpu=2), bound("c"), gang("g", 1, on="n", spec=using("c")))
    world.settle()
    version = world.cluster.version
    world.apply(MADE, volume("v"), bound("c", on="n"), csi_node("n", 3))
    assert world.cluster.version == version


def test_other_pods_claims_and_their_volumes_wake_no_waiting_pod():
    world = World(node("n"), LOCAL, gang_with_claims("g", 1, cpu=1))
    world.settle()
    version = world.cluster.version
    world.apply(claim("other"), bound("other"))
    assert world.cluster.version == version


def test_unlike_pods_that_share_a_new_volume_find_the_one_node_that_holds_both():
    tight = [node(f"n{i}", gpu=1) for i in range(9)]
    pods = [pod(f"g-{i}", "g", gpu=1, cpu=1 + i, spec=using("c")) for i in range(2)]
    outcome = plan(
        tight, node("z", gpu=2), MADE, claim("c", of="made"), group("g", 2), pods, config=config(["gang", "predicates"])
    )
    assert outcome.binds == {"g-0": "z", "g-1": "z"}
