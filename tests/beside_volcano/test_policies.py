"""The chart's admission policies, met by Volcano's controller manager under the role of Volcano's own chart."""

import yaml

from testbed import helm
from testbed.builders import SCHEDULING, manifest, node
from testbed.waiting import eventually
from tests.beside_volcano.scenes import finish, volcano_job, wait_phase
from tests.service.controllers.conftest import workloads
from tests.service.controllers.scenes import GUARD, command, pods_of, wait_group, wait_running, wait_states, workload
from tests.service.tenants import CHARGED, tenant, user

__all__ = ["tenant", "user", "workloads"]


def test_volcanos_controllers_are_not_hindered_and_forge_nothing_for_a_tenant(
    volcano, control_plane, programs, tenant, lahar_run, workloads, kubelet, admin, view, audit, tmp_path
):
    rendered = helm.helm("template", "volcano", volcano.chart, "--show-only=templates/controllers.yaml")
    admin.create(*(each for each in yaml.safe_load_all(rendered) if each and each["kind"] in helm.ACCESS_KINDS))
    account = {"token": admin.token_of("volcano-controllers", helm.NAMESPACE)}
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "volcano.kubeconfig", user=account)
    # Volcano's controller cannot change a state that someone else has written, so the queue is created without one.
    admin.create(node("a", gpu=8), manifest(SCHEDULING, "Queue", "own", spec={"weight": 1}))
    lahar_run()
    eventually(lambda: admin.get("Queue", "root") and admin.get("Queue", "default"), "the first two queues")
    manager = programs.enter_context(volcano.controller_manager(control_plane, f"--kubeconfig={kubeconfig}"))
    wait_states(admin, own="Open")

    tenant.create(volcano_job("training", 2, gpu=4), workload("StatefulSet", "db"), command("c", "CloseQueue", "own"))
    wait_phase(view, "training", "Running")
    wait_running(admin, "db", 1)
    view.wait_status("PodGroup", wait_group(admin, "db")["metadata"]["name"], phase="Running")
    tenant.patch("StatefulSet", "db", {"spec": {"template": {"metadata": {"annotations": {GUARD: "false"}}}}})
    eventually(lambda: any(GUARD in each["metadata"].get("annotations", ()) for each in pods_of(admin, "db")))
    wait_running(admin, "db", 1)
    finish(admin, "training", 2)
    wait_phase(view, "training", "Completed")
    wait_states(admin, own="Closed")
    assert "ValidatingAdmissionPolicy" not in manager.log

    forged = volcano_job("forged", 1, gpu=1)
    forged["spec"]["tasks"][0]["template"]["metadata"] = {"annotations": {CHARGED: "own"}}
    tenant.create(forged)
    manager.wait_for(f"only the scheduler may write or remove {CHARGED}")
    assert admin.get("Pod", "forged-worker-0") is None
    audit.check()
