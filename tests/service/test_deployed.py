"""`lahar run` as the chart starts it: with its arguments, its configuration and its account."""

import base64
import json
import re

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from testbed import builders as b, helm
from testbed.waiting import eventually
from tests.service.harness import LAHAR, WRITES


def secret_of(release, name):
    assert release["Secret"]["metadata"]["name"] == name
    return {key: base64.b64decode(value).decode() for key, value in release["Secret"]["data"].items()}


def files_of(volume, release):
    if "secret" in volume:
        return secret_of(release, volume["secret"]["secretName"])
    return release["ConfigMap"]["data"] if "configMap" in volume else {}


@pytest.fixture
def deploy(account, control_plane, proxy, spawn, tmp_path):
    """Stands in for the kubelet, and returns the process once both its probes pass."""

    def deploy(**values):
        release = helm.render(**values)
        pod = release["Deployment"]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        folders = {mount["name"]: tmp_path / mount["mountPath"].lstrip("/") for mount in container["volumeMounts"]}
        for volume in pod["volumes"]:
            folders[volume["name"]].mkdir(parents=True)
            for name, text in files_of(volume, release).items():
                (folders[volume["name"]] / name).write_text(text)
        kubeconfig = control_plane.write_kubeconfig(
            tmp_path / "kubeconfig", user={"token": account(**values)}, cluster={"server": proxy.url}
        )
        line = " ".join(container["args"]).replace("=/etc/", f"={tmp_path}/etc/")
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


def test_it_leads_places_a_plain_pod_and_serves_only_the_monitor_what_the_alerts_read(deploy, admin, view):
    admin.create(b.node("a"), b.pod("plain", cpu=1), *b.gang("large", 1, cpu=1000))
    process = deploy(monitoring={"enabled": True})
    view.wait_bound("plain")
    view.wait_status("Queue", "root", state="Open")
    assert admin.get("Lease", "volcano", helm.NAMESPACE)["spec"]["holderIdentity"]

    release = helm.render(monitoring={"enabled": True})
    [endpoint] = release["ServiceMonitor"]["spec"]["endpoints"]
    credentials = endpoint["authorization"]["credentials"]
    token = secret_of(release, credentials["name"])[credentials["key"]]
    eventually(lambda: '"large"' in process.page(token), "the waiting job's series")
    assert "large" not in process.page()

    rules = str(release["PrometheusRule"])
    families = text_string_to_metric_families(process.page(token))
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
