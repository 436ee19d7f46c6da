"""Shares of vGPU cards under `lahar run`, with a device plugin that guesses as the real one does."""

import json

import pytest

from testbed.builders import gang, group, pod
from testbed.devices import vgpu, vgpu_node
from testbed.proxy import ALWAYS, Answer
from testbed.vgpu_plugin import VgpuPlugin
from testbed.waiting import eventually


@pytest.fixture
def sharing(lahar, tmp_path):
    arguments = {"deviceshare.VGPUEnable": True, "deviceshare.NodeLockEnable": True}
    plugins = [{"name": "gang"}, {"name": "predicates"}, {"name": "deviceshare", "arguments": arguments}]
    (path := tmp_path / "scheduler.conf").write_text(
        json.dumps({"actions": "enqueue, allocate", "tiers": [{"plugins": plugins}]})
    )
    return lambda **options: lahar(f"--scheduler-conf={path}", **options)


def stale(name, time):
    """Builds a pod that will never be bound, with the annotations of one that awaits its card on the node `a`."""
    left = {"vgpu-node": "a", "vgpu-time": time, "devices-to-allocate": "GPU-a-1,NVIDIA,16000,100:"}
    annotations = {f"volcano.sh/{key}": value for key, value in (left | {"bind-phase": "allocating"}).items()}
    return pod(name, annotations=annotations, spec={"schedulerName": "nobody"})


def shares_of(admin, name):
    return admin.get("Pod", name)["metadata"]["annotations"]["volcano.sh/vgpu-ids-new"]


def next_bound(view, known):
    """Waits for a further pod to be bound, and checks that no other follows it. Events wait until no bind is due."""
    view.wait_event(min(eventually(lambda: view.nodes().keys() - known, "the next bind")), "Scheduled")
    [name] = view.nodes().keys() - known
    known.add(name)
    return name


def test_each_pod_gets_its_own_cards_across_a_restart_and_beside_stale_annotations(admin, view, sharing):
    members = [pod(f"train-{i}", "train", **vgpu(memory=1000 * (i + 1), cores=10)) for i in range(3)]
    for each in members:
        each["spec"]["containers"][0]["name"] = "work"
        each["spec"]["containers"] = [
            {"name": "a", "image": "a"},
            *each["spec"]["containers"],
            {"name": "z", "image": "z"},
        ]
    members[1]["metadata"]["annotations"] |= {"volcano.sh/bind-phase": "success", "volcano.sh/vgpu-ids-new": "mine"}
    admin.create(vgpu_node("a"), stale("old", "1700000000"), stale("zero", "0"), group("train", 3), *members)
    plugin, known, process = VgpuPlugin(admin), set(), sharing()
    for turn in range(3):
        name = next_bound(view, known)
        if turn == 1:
            process.kill()
            sharing().wait_for("starting default/train")
            view.wait_caught_up()
            assert view.nodes().keys() == known
        before, cards, after = shares_of(admin, name).split(";")
        assert (before, cards.partition(",")[2], after) == ("", f"NVIDIA,{1000 * (int(name[-1]) + 1)},10:", "")
        assert plugin.admit(name) == {f"{name}/work": cards}


def test_a_plugin_that_fails_or_stays_silent_or_a_refused_bind_does_not_stop_the_node(
    admin, view, sharing, proxy, clock
):
    admin.create(
        vgpu_node("a"), *gang("refused", 1, **vgpu(memory=1000)), *gang("work", 3, min_member=1, **vgpu(memory=1000))
    )
    proxy.inject(Answer(403), "/refused-0/binding", times=ALWAYS)
    plugin, known = VgpuPlugin(admin), set()
    sharing(clock=clock).wait_for("cannot bind default/refused-0")
    plugin.admit(failed := next_bound(view, known), fails=True)
    assert "could not be given its cards" in view.wait_event(failed, "VGPUFailed")

    # The kubelet has admitted this one, so the plugin will never be asked for it again.
    silent = next_bound(view, known)
    admin.patch("Pod", silent, {"status": {"startTime": "2026-01-01T00:00:00Z"}}, status=True)
    clock.skip(61)
    admin.patch("Node", "a", {"metadata": {"annotations": {"news": "any"}}})
    last = next_bound(view, known)
    view.wait_event(silent, "VGPUTimeout")
    assert plugin.admit(last) == {f"{last}/main": shares_of(admin, last)}
