import json
import re
import tomllib

import pytest
import yaml

from lahar.crds import crd_text
from lahar.service.permissions import Feature, rights_for
from testbed import builders
from testbed.control_plane import control_plane
from testbed.helm import CHART, NAMESPACE, HelmError, helm, render

pytestmark = pytest.mark.usefixtures("binaries")

ROOT = CHART.parents[1]
READING = {Feature.ALWAYS, Feature.NODE_LOAD}


def granted(role):
    rules = role["rules"] if role else ()
    return {(*each["apiGroups"], name, verb) for each in rules for name in each["resources"] for verb in each["verbs"]}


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
    assert granted(release.get("Role")) == (needed(Feature.ELECTION) if features else set())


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


def test_it_installs_under_the_strictest_pod_policy_and_touches_no_crd_that_exists(tmp_path):
    ours = {crd["metadata"]["name"]: crd for crd in yaml.safe_load_all(crd_text())}
    theirs = json.loads(json.dumps(ours["queues.scheduling.volcano.sh"]))
    theirs["spec"]["names"]["shortNames"] = ["theirs"]
    with control_plane(tmp_path, [theirs]) as plane:
        admin, cluster = plane.admin, f"--kubeconfig={plane.kubeconfig}"
        admin.create(builders.namespace(NAMESPACE, **{"pod-security.kubernetes.io/enforce": "restricted"}))
        helm("install", "lahar", CHART, cluster, "--set=dryRun=true")
        helm("upgrade", "lahar", CHART, cluster, "--set=dryRun=false")
        deployment = admin.get("Deployment", "lahar", NAMESPACE)["spec"]
        assert deployment["replicas"] == 2
        pod = builders.manifest(
            "v1", "Pod", "lahar", meta={"namespace": NAMESPACE}, spec=deployment["template"]["spec"]
        )
        admin.create(pod)
        helm("uninstall", "lahar", cluster)
        assert admin.get("ClusterRole", "lahar") is None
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
