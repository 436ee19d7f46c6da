"""Without `--config`, `--cluster` plans under the configuration that the cluster's scheduler has."""

import json

from testbed import helm
from testbed.builders import gang, manifest, namespace, node, queue
from testbed.waiting import eventually
from tests.commands import lahar
from tests.scheduler.harness import config


def config_map(where, name, plugins, labels=None):
    data = {"volcano-scheduler.conf": json.dumps(config(plugins))}
    return manifest("v1", "ConfigMap", name, labels, meta={"namespace": where}, data=data)


def test_lahars_goes_before_volcanos_and_a_tenants_does_not_count(control_plane, admin):
    def plan(*flags, given=""):
        done = lahar("plan", "--cluster", f"--kubeconfig={control_plane.kubeconfig}", "-o", "json", *flags, given=given)
        return len(json.loads(done.stdout)["binds"]), done.stderr

    ours = {"app.kubernetes.io/name": "lahar"}
    admin.create(*map(namespace, ("lahar", "volcano-system")), queue(), node("small", cpu=1), *gang("pair", 2, cpu=1))
    admin.create(config_map("default", "lahar", ["predicates"], ours))
    binds, note = plan()
    assert (binds, "assumes Volcano's default configuration" in note) == (0, True)

    admin.create(config_map("volcano-system", "splitting", ["predicates"]))
    assert plan() == (1, "note: the configuration is the one in the cluster's ConfigMap volcano-system/splitting\n")
    assert plan("--config=default") == (0, "")
    among_files = plan("-", given=json.dumps(config(["gang"])))
    assert among_files == (0, "note: the configuration is the one in standard input\n")

    admin.create(config_map("lahar", "whole", ["gang", "predicates"], ours))
    assert plan() == (0, "note: the configuration is the one in the cluster's ConfigMap lahar/whole\n")


def test_the_chart_is_found_in_any_namespace_with_its_key_and_flags_and_a_tenants_copy_is_not(control_plane, admin):
    def plan():
        done = lahar("plan", "--cluster", f"--kubeconfig={control_plane.kubeconfig}", "-o", "json")
        return len(json.loads(done.stdout)["binds"]), done.stderr

    release = helm.render(existingConfigMap={"name": "ours", "key": "own.yaml"}, schedulerNames=["batch"])
    moved = json.loads(json.dumps(release).replace(f'"{helm.NAMESPACE}"', '"platform"'))
    splitting = manifest("v1", "ConfigMap", "ours", data={"own.yaml": json.dumps(config(["predicates"]))})
    splitting["metadata"]["namespace"] = "platform"
    admin.create(namespace("platform"), moved["Deployment"], splitting, queue(), node("small", cpu=1))
    admin.create(*gang("pair", 2, cpu=1, spec={"schedulerName": "batch"}))
    assert "assumes Volcano's default configuration" in plan()[1]

    admin.create(*(moved[kind] for kind in ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")))
    found = (1, "note: the configuration is the one in the cluster's ConfigMap platform/ours\n")
    eventually(lambda: plan() == found, "the account to have a scheduler's rights")
