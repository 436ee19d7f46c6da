import pytest

from testbed.builders import HOSTNAME, SCHEDULING, group, manifest, node, pod, priority_class, queue
from tests.manifests.workloads import SUBMITTED

TAINT = {"key": "gpu", "effect": "NoSchedule"}


def test_a_restated_queue_takes_the_new_spec_and_keeps_its_state(completed):
    live = queue("q", state="Closed", meta=SUBMITTED, annotations={"a": "1"}, capability={"cpu": "1"})
    found = completed(manifest(SCHEDULING, "Queue", "q", None, {"b": "2"}, spec={"weight": 4}), live=[live]).queues["q"]
    assert (found.spec.weight, found.spec.capability, found.status.state) == (4, {}, "Closed")
    assert (found.metadata.uid, found.metadata.annotations) == ("u1", {"a": "1", "b": "2"})


def test_a_restated_group_keeps_its_phase_and_age(completed):
    written = manifest(SCHEDULING, "PodGroup", "g", spec={"minMember": 4})
    found = completed(written, live=[group("g", phase="Running", meta=SUBMITTED)]).groups["g"]
    assert (found.spec.min_member, found.status.phase, found.metadata.creation_timestamp.year) == (4, "Running", 2026)


def test_a_restated_pod_stays_on_its_node_and_in_its_group(completed):
    live = pod("p", "g", on="n1", meta=SUBMITTED, spec={"priority": 7})
    result = completed(pod("p", cpu=1) | {"status": None}, live=[live])
    found = result.pods["p"]
    assert (found.spec.node_name, found.status.phase, found.spec.priority) == ("n1", "Running", 7)
    assert result.groups == {}


@pytest.mark.parametrize(
    ("spec", "cordoned", "taints"), [({}, True, 1), ({"unschedulable": False}, False, 1), ({"taints": []}, True, 0)]
)
def test_a_restated_node_changes_only_in_what_the_manifest_names(completed, spec, cordoned, taints):
    live = node("n1", cpu=8, pods=30, ready=False, spec={"unschedulable": True, "taints": [TAINT]})
    found = completed(manifest("v1", "Node", "n1", {"rack": "a"}, spec=spec), live=[live]).nodes["n1"]
    assert (found.spec.unschedulable, len(found.spec.taints)) == (cordoned, taints)
    assert found.metadata.labels == {HOSTNAME: "n1", "rack": "a"}
    assert (found.status.allocatable["cpu"], found.status.allocatable["pods"]) == (8000, 30)
    assert found.status.conditions[0].status == "False"


def test_an_object_from_a_dump_replaces_the_live_one_whole(completed):
    found = completed(queue("q", meta=SUBMITTED), live=[queue("q", state="Closed", annotations={"a": "1"})]).queues["q"]
    assert (found.status.state, found.metadata.annotations) == ("Open", {})


def test_a_manifest_draws_on_live_objects(completed):
    result = completed(pod("p", spec={"priorityClassName": "high"}), live=[priority_class("high", 9), node("n1")])
    assert (result.pods["p"].spec.priority, list(result.nodes)) == (9, ["n1"])
