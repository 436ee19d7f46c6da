"""Users without an administrator's rights, who meet the chart's admission policies."""

import pytest

from testbed import helm
from testbed.admin import Admin, RefusedError
from testbed.builders import group, manifest, pod
from testbed.waiting import eventually
from tests.service.controllers.scenes import (
    command,
)

CHARGED = "lahar.sh/queue"


def refusal(request, *arguments, **options):
    """The policy's message, or nothing if the request passes."""
    try:
        request(*arguments, **options)
    except RefusedError as error:
        if "ValidatingAdmissionPolicy" not in str(error):
            raise
        return str(error)
    return ""


def rule(group, *resources, verbs=("*",), **fields):
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)} | fields


@pytest.fixture
def user(control_plane, admin):
    """Returns a client that has every right in the namespace `default`, and has these rules everywhere."""

    def user(name, *rules):
        client = Admin(control_plane.url, control_plane.certificate, admin.service_account_token(name, rules))
        grant = {
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        admin.create(manifest("rbac.authorization.k8s.io/v1", "RoleBinding", name, **grant))
        eventually(lambda: may_list_pods(client), "the RoleBinding to take effect")
        return client

    return user


def may_list_pods(client):
    try:
        client.list("Pod", "default")
    except RefusedError:
        return False
    return True


@pytest.fixture
def tenant(admin, user):
    """A user who may update only the queue `own`. It is returned once the chart's policies are in force."""
    tenant = user("tenant", rule("scheduling.volcano.sh", "queues", verbs=["update"], resourceNames=["own"]))
    forbidden = {
        "/api/v1/namespaces/default/pods": pod("probe", annotations={CHARGED: "q"}),
        "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups": group("probe", phase="Running"),
        "/apis/bus.volcano.sh/v1alpha1/namespaces/default/commands": command("probe", "CloseQueue", "q"),
    }

    def refused():
        return {bool(refusal(tenant.request, "POST", f"{path}?dryRun=All", each)) for path, each in forbidden.items()}

    policies = admin.create(*helm.policies())
    eventually(lambda: refused() == {True}, "the policies to be in force")
    yield tenant
    for each in policies:
        admin.delete(each["kind"], each["metadata"]["name"])
    eventually(lambda: refused() == {False}, "the policies to be lifted")
