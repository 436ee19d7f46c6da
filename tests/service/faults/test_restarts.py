"""The scheduler is killed, or the API server is."""

from testbed.builders import CONTROLLED, gang, node, pod, priority_class, quantities, queue
from testbed.proxy import ALWAYS, Drop
from tests.service.faults.scenes import BINDS, preempting


def test_after_kill_9_a_gang_is_completed_first_or_released(lahar, admin, view, proxy, kubelet, audit, tmp_path):
    admin.create(priority_class("high", 1000), queue("other"))
    for name in ("lucky", "unlucky"):
        each = {"spec": {"nodeSelector": {"for": name}}, "group_fields": {"minResources": quantities(gpu=4)}}
        admin.create(node(name, labels={"for": name}, gpu=4), *gang(name, 4, gpu=1, meta=CONTROLLED, **each))
    proxy.inject(Drop(), f"-[23]{BINDS}", times=ALWAYS)
    process = lahar()
    view.wait_bound("lucky-0", "lucky-1", "unlucky-0", "unlucky-1")
    process.kill()
    proxy.wait_until_answered(BINDS)
    proxy.heal()

    admin.create(pod("squatter", on="unlucky", gpu=2, spec={"schedulerName": "default-scheduler"}))
    rival = {"spec": {"nodeSelector": {"for": "lucky"}}, "group_fields": {"priorityClassName": "high"}}
    admin.create(*gang("rival", 2, gpu=1, queue="other", **rival))
    lahar(preempting(tmp_path, releaseBrokenGangsAfter="1s"))
    # Only the default's ground names a cause: the setting has just shortened the wait.
    assert "nvidia.com/gpu" in view.wait_event("unlucky-0", "Evict")
    audit.check()
    assert sorted(audit.victims) == ["unlucky-0", "unlucky-1"]
    assert {name for name, on in view.nodes().items() if on == "lucky"} == {f"lucky-{i}" for i in range(4)}


def test_what_changes_while_the_server_restarts_is_found_and_a_new_token_too(
    lahar, admin, view, proxy, audit, control_plane, tmp_path
):
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    (token := tmp_path / "token").write_text(admin.service_account_token("old", everything))
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "rotated", user={"tokenFile": str(token)})
    admin.create(node("a", gpu=8), pod("old", on="a", gpu=8), *gang("g", 2, gpu=4))
    process = lahar(f"--kubeconfig={kubeconfig}")
    view.wait_event("g", "Unschedulable")
    proxy.inject(Drop(), "watch=true", times=ALWAYS)
    proxy.drop_watches()
    process.wait_for("/api/v1/pods?watch=true")

    admin.delete("Pod", "old", force=True)
    token.write_text(admin.service_account_token("new", everything))
    admin.delete("ServiceAccount", "old")
    control_plane.restart_api_server()  # It also forgets that the old token was good.
    proxy.heal()
    view.wait_bound("g-0", "g-1")
    assert "lost track of pods, and will list them again: too old resource version" in process.log
    assert "rejected our credentials" in process.log
    audit.check()
