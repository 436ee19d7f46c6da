import pytest

from lahar.crds import crd_text
from testbed import builders
from testbed.admin import RefusedError

AMOUNTS = {"cpu": "1500m", "memory": "1.5Gi", "pods": 10, "nvidia.com/gpu": "1e3"}
TOPOLOGY = {"mode": "soft", "highestTierAllowed": 2, "highestTierName": "spine"}
NODE_GROUPS = {builders.REQUIRED: ["a"], builders.PREFERRED: ["b"]}

FULL_GROUP = {
    "spec": {
        "minMember": 4,
        "minTaskMember": {"worker": 3},
        "minResources": AMOUNTS,
        "queue": "vision",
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
                "networkTopology": TOPOLOGY,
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
    assert create(admin, "Queue", spec={})["spec"] == {"weight": 1, "dequeueStrategy": "traverse"}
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
        ("Queue", "weight", 0),
        ("Queue", "capability", {"cpu": "many"}),
    ],
)
def test_nonsense_is_refused_by_field(admin, kind, field, value):
    with pytest.raises(RefusedError, match=f"spec.{field}"):
        create(admin, kind, spec={field: value})


def test_a_groups_status_is_written_with_the_object_and_a_queues_apart_from_it(admin):
    admin.create(builders.group("g"), builders.queue("q"))
    assert admin.patch("PodGroup", "g", {"status": {"running": 1}})["status"]["running"] == 1
    assert "running" not in admin.patch("Queue", "q", {"status": {"running": 1}})["status"]
    assert admin.patch("Queue", "q", {"status": {"running": 1}}, status=True)["status"]["running"] == 1


def test_kubectl_accepts_the_text(control_plane):
    applied = control_plane.kubectl("apply", "--server-side", "--dry-run=server", "-f", "-", stdin=crd_text())
    assert applied.count("serverside-applied") == 2


def test_kubectl_knows_the_short_names_and_shows_what_matters(control_plane, admin):
    admin.create(builders.group("g", 8, queue="vision"), builders.queue("vision", weight=3))
    assert control_plane.kubectl("get", "pg", "--no-headers").split()[:4] == ["g", "Pending", "8", "vision"]
    assert control_plane.kubectl("get", "q", "--no-headers").split()[:3] == ["vision", "Open", "3"]
