import pytest
import yaml

from lahar.crds import crd_text, policy_text
from testbed import builders
from testbed.admin import RefusedError
from testbed.builders import GPU
from testbed.waiting import eventually

AMOUNTS = {"cpu": "1500m", "memory": "1.5Gi", "pods": 10, "nvidia.com/gpu": "1e3"}
TOPOLOGY = {"mode": "soft", "highestTierAllowed": 2}
BOTH_TIERS = TOPOLOGY | {"highestTierName": "spine"}
NODE_GROUPS = {builders.REQUIRED: ["a"], builders.PREFERRED: ["b"]}

FULL_GROUP = {
    "spec": {
        "minMember": 4,
        "minTaskMember": {"worker": 3},
        "minResources": AMOUNTS,
        "queue": "team/vision",
        "topologyAffinity": {"podGroupAntiAffinity": {"required": [{"topologyTierName": "rack"}]}},
        "priorityClassName": "high",
        "networkTopology": TOPOLOGY,
        "subGroupPolicy": [
            {
                "name": "replica",
                "subGroupSize": 2,
                "minSubGroups": 1,
                "labelSelector": {
                    "matchLabels": {"role": "worker"},
                    "matchExpressions": [{"key": "tier", "operator": "In", "values": ["a"]}],
                },
                "matchLabelKeys": ["replica"],
                "networkTopology": {"mode": "hard", "highestTierName": "spine"},
            }
        ],
    },
    "status": {
        "phase": "Running",
        "running": 3,
        "succeeded": 2,
        "failed": 1,
        "conditions": [
            {
                "type": "Scheduled",
                "status": "True",
                "reason": "Ready",
                "message": "all bound",
                "transitionID": "1",
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            }
        ],
    },
}

FULL_QUEUE = {
    "spec": {
        "weight": 3,
        "capability": AMOUNTS,
        "deserved": AMOUNTS,
        "guarantee": {"resource": AMOUNTS},
        "reclaimable": False,
        "priority": 5,
        "parent": "research",
        "affinity": {"nodeGroupAffinity": NODE_GROUPS, "nodeGroupAntiAffinity": NODE_GROUPS},
        "dequeueStrategy": "fifo",
        "type": "kube",
        "extendClusters": [{"name": "east", "weight": 1, "capacity": AMOUNTS}],
    },
    "status": {
        "state": "Closing",
        "allocated": AMOUNTS,
        "reservation": {"nodes": ["n"], "resource": AMOUNTS},
        **dict.fromkeys(("pending", "inqueue", "running", "unknown", "completed"), 1),
    },
}


def create(admin, kind, **fields):
    return admin.create(builders.manifest(builders.SCHEDULING, kind, "x", **fields))[0]


@pytest.mark.parametrize(("kind", "fields"), [("PodGroup", FULL_GROUP), ("Queue", FULL_QUEUE)])
def test_every_field_of_volcanos_objects_is_kept(admin, kind, fields):
    stored = create(admin, kind, **fields)
    assert {"spec": stored["spec"], "status": stored["status"]} == fields


def test_the_defaults_are_volcanos(admin):
    assert create(admin, "Queue")["spec"] == {"weight": 1, "reclaimable": True, "dequeueStrategy": "traverse"}
    assert create(admin, "PodGroup", spec={"networkTopology": {}, "subGroupPolicy": [{}]})["spec"] == {
        "queue": "default",
        "networkTopology": {"mode": "hard"},
        "subGroupPolicy": [{"subGroupSize": 1, "minSubGroups": 0}],
    }


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("PodGroup", "minMember", -1),
        ("PodGroup", "minResources", {"memory": "16GB"}),
        ("PodGroup", "queue", "Not a name"),
        ("PodGroup", "queue", "a/b/c"),
        ("Queue", "weight", 0),
        ("Queue", "capability", {"cpu": "many"}),
    ],
)
def test_nonsense_is_refused_by_field(admin, kind, field, value):
    with pytest.raises(RefusedError, match=f"spec.{field}"):
        create(admin, kind, spec={field: value})


def refusal(admin, manifest):
    """The messages with which it is refused. Nothing is stored."""
    plural = {"Queue": "queues", "PodGroup": "namespaces/default/podgroups", "HyperNode": "hypernodes"}[
        manifest["kind"]
    ]
    try:
        admin.request("POST", f"/apis/{manifest['apiVersion']}/{plural}?dryRun=All", manifest)
    except RefusedError as error:
        return str(error)
    return ""


def with_member(kind, **selector):
    return builders.hypernode("h", 1, members=[{"type": kind, "selector": selector}])


def shares(guarantee=None, deserved=None, capability=None):
    return builders.queue("q", guarantee={"resource": guarantee}, deserved=deserved, capability=capability)


def test_what_volcanos_webhooks_refuse_is_refused_in_words(admin):
    under, over = "must name each resource of the guarantee", "must not be more than the capability"
    refused = [
        (shares(capability={"cpu": "-1m"}), "must not be negative"),
        (shares(deserved={"memory": -1}), "must not be negative"),
        (shares({"cpu": "-1"}, {"cpu": 1}), "must not be negative"),
        (shares(capability={GPU: "500m"}), "whole numbers"),
        (shares(deserved={"pods": "1.5"}), "whole numbers"),
        (shares(capability={"cpu": "1e1.5"}), "should match"),
        (shares(*[{GPU: "1e999999999"}] * 3), "should match"),
        (shares(*[{GPU: "1e-999999999"}] * 3), "should match"),
        (shares({"cpu": 1}), under),
        (shares({"cpu": 1, GPU: 1}, {"cpu": 1}), under),
        (shares({"cpu": 2}, {"cpu": "1999m"}), under),
        (shares({"memory": "1Gi"}, {"memory": "1G"}), under),
        (shares(None, {"cpu": "2001m"}, {"cpu": 2}), over),
        (shares(None, {GPU: 1}, {GPU: 0}), over),
        (builders.queue("q", parent="q"), "cannot be its own parent"),
        (builders.group("g", networkTopology=BOTH_TIERS), "not both"),
        (builders.group("g", subGroupPolicy=[{}, {"networkTopology": BOTH_TIERS}]), "not both"),
        (builders.hypernode("h", 1), "at least 1 items"),
        (builders.hypernode("h", -1, nodes=["a"]), "greater than or equal to 0"),
        (with_member("Node", exactMatch={"name": "a"}, regexMatch={"pattern": "a"}), "at most 1"),
        (with_member("Node"), "at least 1 properties"),
        (with_member("HyperNode", regexMatch={"pattern": "a"}), "exactMatch only"),
    ]
    for manifest, words in refused:
        assert words in refusal(admin, manifest), manifest["spec"]


def test_what_they_accept_is_accepted(admin):
    many = {f"example.com/device-{i}": str(i) for i in range(256)}
    accepted = [
        shares({"cpu": "2000m"}, {"cpu": 2}, {"cpu": "2"}),
        shares({"memory": "1G"}, {"memory": "1Gi", "cpu": "0.5"}, {"memory": "1e10", GPU: 0}),
        shares(capability={GPU: "9000m", "pods": "1.0", "kubernetes.io/batch-cpu": "1m", "example.com/a": "1e100"}),
        shares(capability={"cpu": "-0.0e1"}),
        shares(*[{"gpu.lahar.sh/NVIDIA-L4": "0.5"}] * 3),
        shares(many, many, many),
        builders.queue("root", parent="root"),
        builders.hypernode("h", 2, nodes=["a"], children=["rack"], pattern="^a", labels={"rack": "a"}, tierName="row"),
        builders.group("g", networkTopology=TOPOLOGY | {"highestTierName": ""}),
    ]
    for manifest in accepted:
        assert not refusal(admin, manifest)


def test_the_amounts_of_root_are_frozen(admin):
    admin.create(builders.queue("root", deserved={"cpu": "8"}), builders.queue("other", deserved={"cpu": "8"}))
    for change in ({"capability": {"cpu": 9}}, {"deserved": None}, {"guarantee": {"resource": {"cpu": 1}}}):
        with pytest.raises(RefusedError, match="of root cannot be changed"):
            admin.patch("Queue", "root", {"spec": change})
    assert admin.patch("Queue", "root", {"spec": {"weight": 2, "guarantee": {}}})["spec"]["weight"] == 2
    assert admin.patch("Queue", "other", {"spec": {"deserved": {"cpu": "9"}}})["spec"]["deserved"] == {"cpu": "9"}


def test_the_policy_judges_annotations_and_deletions(admin):
    def placed(path, weights):
        stated = {"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights}
        return builders.queue("q", annotations={key: value for key, value in stated.items() if value})

    admin.create(placed("root/a", "1"), builders.queue("default"))
    policy = admin.create(*yaml.safe_load_all(policy_text()))
    try:
        eventually(lambda: "one weight for each step" in refusal(admin, placed("root/a", "1")))
        for weights in ("1/0", "1/-2", "1/many", "1/"):
            assert "a number above 0" in refusal(admin, placed("root/a", weights))
        assert "a number above 0" in refusal(admin, placed("root", None))
        with pytest.raises(RefusedError, match="cannot be deleted"):
            admin.delete("Queue", "default")
        admin.patch("Queue", "q", {"metadata": {"annotations": {"note": "an old fault does not stop other edits"}}})
        admin.patch("Queue", "q", {"metadata": placed("root/a", "1/0.5")["metadata"]})
        admin.delete("Queue", "q")
        admin.create(placed(None, None))
    finally:
        for each in policy:
            admin.delete(each["kind"], each["metadata"]["name"])
        eventually(lambda: "one weight" not in refusal(admin, placed("root/a", "1")))


def test_a_groups_status_is_written_with_the_object_and_a_queues_apart_from_it(admin):
    admin.create(builders.group("g"), builders.queue("q"))
    assert admin.patch("PodGroup", "g", {"status": {"running": 1}})["status"]["running"] == 1
    assert "running" not in admin.patch("Queue", "q", {"status": {"running": 1}})["status"]
    assert admin.patch("Queue", "q", {"status": {"running": 1}}, status=True)["status"]["running"] == 1


def test_kubectl_accepts_the_text(control_plane):
    applied = control_plane.kubectl("apply", "--server-side", "--dry-run=server", "-f", "-", stdin=crd_text())
    assert applied.count("serverside-applied") == 5


def test_kubectl_knows_the_short_names_and_shows_what_matters(control_plane, admin):
    admin.create(builders.group("g", 8, queue="vision"), builders.queue("vision", weight=3))
    assert control_plane.kubectl("get", "pg", "--no-headers").split()[:4] == ["g", "Pending", "8", "vision"]
    assert control_plane.kubectl("get", "q", "--no-headers").split()[:3] == ["vision", "Open", "3"]
