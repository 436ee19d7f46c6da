import json
import re
import tomllib

import pytest
import yaml

from lahar.crds import crd_text
from lahar.service.permissions import Feature, rights_for
from testbed import builders
from testbed.admin import RefusedError
from testbed.control_plane import control_plane
from testbed.helm import CHART, NAMESPACE, HelmError, granted, helm, policies, render
from testbed.waiting import eventually

pytestmark = pytest.mark.usefixtures("binaries")

ROOT = CHART.parents[1]
POD_POLICY = "pod-security.kubernetes.io/enforce"
READING = {Feature.ALWAYS, Feature.NODE_LOAD}


def needed(*features):
    return {(right.group, right.resource, verb) for right in rights_for(features) for verb in right.verbs}


def pod_of(release):
    return release["Deployment"]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("values", "features"),
    [
        ({}, {Feature.ACTING, Feature.PODGROUP, Feature.QUEUE}),
        ({"controllers": ["podgroup"]}, {Feature.ACTING, Feature.PODGROUP}),
        ({"controllers": ["queue"]}, {Feature.ACTING, Feature.QUEUE}),
        ({"controllers": []}, {Feature.ACTING}),
        ({"dryRun": True}, set()),
    ],
)
def test_the_roles_grant_what_is_needed_and_no_more(values, features):
    release = render(**values)
    assert granted(release["ClusterRole"]) == needed(*READING, *features)
    assert granted(release.get("Role")) == (needed(Feature.ELECTION, Feature.HISTORY) if features else set())


def test_a_dry_run_is_one_replica_that_can_only_read():
    release = render(dryRun=True)
    assert {verb for _, _, verb in granted(release["ClusterRole"])} == {"list", "watch"}
    assert release["Deployment"]["spec"]["replicas"] == 1


def test_plugins_are_mounted_where_the_flag_looks():
    pod = pod_of(render(pluginsConfigMap="mine"))
    [container], volume = pod["containers"], pod["volumes"][-1]
    [folder] = (mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == volume["name"])
    assert (volume["configMap"], f"--plugins-dir={folder}" in container["args"]) == ({"name": "mine"}, True)


def test_it_can_share_the_lease_and_the_config_map_of_another():
    release = render(lease={"name": "l", "namespace": "other"}, existingConfigMap={"name": "theirs", "key": "a.conf"})
    assert "ConfigMap" not in release
    mounted = {"name": "theirs", "items": [{"key": "a.conf", "path": "volcano-scheduler.conf"}]}
    assert pod_of(release)["volumes"][0]["configMap"] == mounted
    flags = {"--leader-elect=true", "--leader-elect-resource-name=l", "--leader-elect-resource-namespace=other"}
    assert flags <= set(pod_of(release)["containers"][0]["args"])
    assert [release[kind]["metadata"]["namespace"] for kind in ("Role", "RoleBinding")] == ["other", "other"]
    assert release["Role"]["rules"][1]["resourceNames"] == ["l"]


@pytest.mark.parametrize(
    ("metrics", "secret", "is_created"),
    [
        ({}, "lahar-metrics", True),
        (None, "lahar-metrics", True),  # As after `helm upgrade --reuse-values` from a chart without this value.
        ({"existingSecret": "mine"}, "mine", False),
        ({"requireToken": False}, None, False),
    ],
)
def test_the_metrics_need_a_token_unless_the_values_say_otherwise(metrics, secret, is_created):
    release = render(metrics=metrics)
    pod = pod_of(release)
    assert [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each] == ([secret] if secret else [])
    assert any(each.startswith("--metrics-token-file=") for each in pod["containers"][0]["args"]) == bool(secret)
    assert ("Secret" in release) == is_created
    # A Prometheus that follows this annotation sends no token, and would report the target as down.
    assert ("prometheus.io/scrape" in release["Service"]["metadata"].get("annotations", ())) == (not secret)


def test_the_admission_policies_are_on_unless_switched_off_or_in_a_dry_run():
    assert len(policies()) == len(policies(admissionPolicies=None)) == 6
    assert policies(admissionPolicies=False) == policies(dryRun=True) == []


def test_values_stay_text():
    text = "  # {{ .Release.Name }}\n---\nkind: Secret\n"
    release = render(configuration=text, extraArgs=[text], podAnnotations={"note": text})
    assert release["ConfigMap"]["data"] == {"volcano-scheduler.conf": text}
    assert pod_of(release)["containers"][0]["args"][-1] == text
    assert release["Deployment"]["spec"]["template"]["metadata"]["annotations"] == {"note": text}


@pytest.mark.parametrize(
    "values", [{"dryrun": True}, {"dryRun": "true"}, {"controllers": ["job"]}, {"extraArgs": ["--leader-elect=false"]}]
)
def test_a_slip_in_the_values_is_refused(values):
    with pytest.raises(HelmError, match=f"(?s)schema.*{next(iter(values))}"):
        render(**values)


@pytest.mark.parametrize("key", ["dryRun", "configuration", "agent.dryRun", "image.repository", "lease.name"])
def test_a_key_that_is_left_empty_is_refused_if_that_would_do_harm(key):
    """Helm drops such a key, so an empty `agent.dryRun` would let the agents evict."""
    *section, name = key.split(".")
    with pytest.raises(HelmError, match=f"missing property '{name}'"):
        render(**{section[0]: {name: None}} if section else {name: None})


def test_the_configuration_may_be_empty_beside_a_config_map():
    assert "ConfigMap" not in render(configuration=None, existingConfigMap={"name": "theirs"})


def gkes_admission_flag(folder):
    """GKE admits a pod of a system priority class only to a namespace that has a quota for the class."""
    classes = ["system-node-critical", "system-cluster-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limits = {"kind": "ResourceQuotaConfiguration", "limitedResources": [{"resource": "pods", "matchScopes": [scope]}]}
    plugin = {"name": "ResourceQuota", "configuration": version | limits}
    (file := folder / "admission.json").write_text(
        json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": [plugin]})
    )
    return f"--admission-control-config-file={file}"


def is_admitted(admin, namespace, name, spec):
    try:
        admin.create(builders.manifest("v1", "Pod", name, meta={"namespace": namespace}, spec=spec))
    except RefusedError as error:
        if not re.search("quota|PodSecurity", str(error)):  # The server learns of both a moment late.
            raise
        return False
    return True


def test_it_installs_under_gkes_quota_and_the_strictest_pod_policy_and_touches_no_crd_that_exists(tmp_path):
    ours = {crd["metadata"]["name"]: crd for crd in yaml.safe_load_all(crd_text())}
    theirs = json.loads(json.dumps(ours["queues.scheduling.volcano.sh"]))
    theirs["spec"]["names"]["shortNames"] = ["theirs"]
    with control_plane(tmp_path, [theirs], [gkes_admission_flag(tmp_path)]) as plane:
        admin, cluster = plane.admin, f"--kubeconfig={plane.kubeconfig}"
        admin.create(builders.namespace(NAMESPACE, **{POD_POLICY: "restricted"}))
        helm("install", "lahar", CHART, cluster, "--set=dryRun=true")
        token = admin.get("Secret", "lahar-metrics", NAMESPACE)["data"]
        assert admin.get("CustomResourceDefinition", "jobs.batch.volcano.sh") is None
        helm("upgrade", "lahar", CHART, cluster, "--set=dryRun=false,agent.enabled=true,jobController.enabled=true")
        assert admin.get("Secret", "lahar-metrics", NAMESPACE)["data"] == token
        deployment = admin.get("Deployment", "lahar", NAMESPACE)["spec"]
        assert deployment["replicas"] == 2
        scheduler = deployment["template"]["spec"]
        agent = admin.get("DaemonSet", "lahar-agent", NAMESPACE)["spec"]["template"]["spec"]
        assert not is_admitted(admin, "default", "lahar", scheduler)
        with plane.component("kube-controller-manager", "--controllers=resourcequota"):
            eventually(lambda: is_admitted(admin, NAMESPACE, "lahar", scheduler), "the scheduler's pod")
            controller = admin.get("Deployment", "lahar-controller", NAMESPACE)["spec"]["template"]["spec"]
            assert is_admitted(admin, NAMESPACE, "controller", controller)
            # The agent mounts the node's cgroups, which the strict policy forbids.
            admin.patch("Namespace", NAMESPACE, {"metadata": {"labels": {POD_POLICY: None}}})
            eventually(lambda: is_admitted(admin, NAMESPACE, "agent", agent), "the agent's pod")
        helm("uninstall", "lahar", cluster)
        assert (admin.get("ClusterRole", "lahar"), admin.list("ValidatingAdmissionPolicy")) == (None, [])
        left = {crd["metadata"]["name"]: crd for crd in admin.list("CustomResourceDefinition")}
    assert left.keys() == ours.keys()
    assert all(left[name]["spec"]["versions"] == crd["spec"]["versions"] for name, crd in ours.items())
    assert left[theirs["metadata"]["name"]]["spec"]["names"]["shortNames"] == ["theirs"]
    assert "CustomResourceDefinition" not in render()


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (chart["version"], chart["appVersion"]) == (version, version)


def test_the_image_is_built_from_files_that_docker_is_sent_and_runs_as_no_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (?!--)(.+)", dockerfile, re.M) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)
    assert int(re.search(r"^USER (\d+)", dockerfile, re.M)[1]) > 0
