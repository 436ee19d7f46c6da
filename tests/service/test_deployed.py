"""`lahar run` as the chart starts it: with its arguments, its configuration and its account."""

import json
import re

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from testbed import builders as b, helm
from testbed.waiting import eventually
from tests.service.harness import LAHAR, WRITES


@pytest.fixture
def deploy(account, control_plane, proxy, spawn, tmp_path):
    """Stands in for the kubelet, and returns the process once both its probes pass."""

    def deploy(**values):
        release = helm.render(**values)
        [container] = release["Deployment"]["spec"]["template"]["spec"]["containers"]
        for name, text in release["ConfigMap"]["data"].items():
            (tmp_path / name).write_text(text)
        kubeconfig = control_plane.write_kubeconfig(
            tmp_path / "kubeconfig", user={"token": account(**values)}, cluster={"server": proxy.url}
        )
        line = " ".join(container["args"]).replace(container["volumeMounts"][0]["mountPath"], str(tmp_path))
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        assert {f"--healthz-address=:{ports['health']}", f"--listen-address=:{ports['metrics']}"} <= set(line.split())
        arguments = re.sub(r"=:\d+", "=127.0.0.1:0", line).split()
        process = spawn(*LAHAR, *arguments, "--page-address=none", KUBECONFIG=str(kubeconfig))

        process.wait_for("/healthz")
        health = re.search(r"serving (\S+)/healthz", process.log)[1]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            url = health + container[probe]["httpGet"]["path"]
            eventually(lambda url=url: urllib3.request("GET", url).status == 200, url)
        return process

    return deploy


def test_it_leads_places_a_plain_pod_and_serves_what_the_alerts_read(deploy, admin, view):
    admin.create(b.node("a"), b.pod("plain", cpu=1), *b.gang("large", 1, cpu=1000))
    process = deploy()
    view.wait_bound("plain")
    view.wait_status("Queue", "root", state="Open")
    assert admin.get("Lease", "volcano", helm.NAMESPACE)["spec"]["holderIdentity"]

    rules = str(helm.render(monitoring={"enabled": True})["PrometheusRule"])
    families = text_string_to_metric_families(process.page())
    served = {each.name + ("_total" if each.type == "counter" else "") for each in families}
    assert {"lahar_leader"} < set(re.findall(r"lahar_\w+", rules)) <= served

    assert process.stop() == 0
    assert not [line for line in process.log.splitlines() if "forbidden" in line or not json.loads(line)]


def test_a_dry_run_follows_the_cluster_with_its_read_only_role(deploy, admin, proxy):
    admin.create(b.node("a"), b.queue(), *b.gang("g", 1, cpu=1))
    process = deploy(dryRun=True)
    process.wait_for("default/g")
    assert process.stop() == 0
    assert proxy.count(WRITES) == 0
    assert "forbidden" not in process.log
