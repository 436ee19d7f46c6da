import json

import pytest

from testbed import builders, helm
from testbed.machine import LAYOUTS, Machine
from tests.agent.bench import Bench
from tests.service.harness import LAHAR


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def bench(machine):
    return Bench(machine)


@pytest.fixture(params=LAYOUTS)
def any_bench(request, tmp_path):
    return Bench(Machine(tmp_path, request.param))


@pytest.fixture
def node(admin):
    admin.create(builders.namespace(helm.NAMESPACE))
    return admin.create(builders.node("n", status={"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}))[0]


@pytest.fixture
def kubeconfig_of(control_plane, proxy, admin, node, tmp_path):
    """Applies an account of the chart's, and returns a kubeconfig for it."""

    def kubeconfig_of(template, *, behind_proxy=True, **values):
        release = helm.render_agent(template, **values)
        name = release["ServiceAccount"]["metadata"]["name"]
        if admin.get("ServiceAccount", name, helm.NAMESPACE) is None:
            admin.create(*(release[kind] for kind in helm.ACCESS_KINDS if kind in release))
        user, cluster = {"token": admin.token_of(name, helm.NAMESPACE)}, {"server": proxy.url} if behind_proxy else {}
        return control_plane.write_kubeconfig(tmp_path / f"{name}.kubeconfig", user=user, cluster=cluster)

    return kubeconfig_of


@pytest.fixture
def agent(kubeconfig_of, machine, tmp_path, spawn):
    """Starts `lahar agent` on the machine's files, under the chart's account, and waits for it to be at work."""

    def agent(*arguments, behind_proxy=True, **configuration):
        kubeconfig = kubeconfig_of("rbac", behind_proxy=behind_proxy, dryRun="--dry-run" in arguments)
        (file := tmp_path / "agent.json").write_text(json.dumps({"period": "50ms"} | configuration))
        usual = ("--node=n", f"--kubeconfig={kubeconfig}", f"--config={file}", "--listen-address=127.0.0.1:0")
        lease = f"--budget-lease={helm.NAMESPACE}/lahar-agent"
        process = spawn(*LAHAR, "agent", *usual, lease, *machine.flags, *arguments)
        process.wait_for("watching over n")
        return process

    return agent
