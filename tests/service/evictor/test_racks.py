"""Rack-bound gangs on a real API server, with the rights that the chart grants."""

import yaml

from testbed.builders import gang, priority_class, within
from tests.scheduler.topology.scenes import aware, racks, racks_of


def test_a_rack_bound_gang_lands_in_one_rack_and_another_preempts_within_one(lahar, admin, view, kubelet, tmp_path):
    (configuration := tmp_path / "scheduler.conf").write_text(yaml.safe_dump(aware()))
    guarded = {"labels": {"volcano.sh/preemptable": "false"}}
    admin.create(priority_class("high", 1000), *racks(a=2, b=2, c=2))
    admin.create(*gang("guarded", 1, on="a1", gpu=8, **guarded), *gang("small", 1, on="b1", gpu=8))
    lahar(f"--scheduler-conf={configuration}")

    admin.create(*gang("first", 2, gpu=8, group_fields=within("rack"), **guarded))
    view.wait_bound("first-0", "first-1")
    assert racks_of(view.nodes(), "first") == "cc"

    # Two nodes are idle, but in different racks.
    admin.create(*gang("urgent", 2, gpu=8, group_fields=within(1) | {"priorityClassName": "high"}))
    view.wait_bound("urgent-0", "urgent-1")
    assert racks_of(view.nodes(), "urgent") == "bb"
    assert view.staying() == {"guarded-0", "first-0", "first-1", "urgent-0", "urgent-1"}

    admin.create(*gang("late", 2, gpu=4, group_fields=within("island")))
    assert "no tier of the network is named 'island'" in view.wait_event("late", "Unschedulable")
    admin.patch("HyperNode", "a", {"spec": {"tier": 0, "tierName": "island"}})
    view.wait_bound("late-0", "late-1")
