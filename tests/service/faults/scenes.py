"""What the tests of faults have in common."""

from testbed.admin import RefusedError
from testbed.builders import manifest, pod
from testbed.proxy import ALWAYS, Answer
from testbed.waiting import eventually
from tests.service.evictor.scenes import ConfigurationFile

BINDS = "/binding$"
DRY_RUN_BINDS = r"/binding\?dryRun"
_ADMISSION = "admissionregistration.k8s.io/v1"


def preempting(folder, **evictions):
    """The flag for a configuration under which a fault could cause an eviction."""
    file = ConfigurationFile(folder / "scheduler.conf")
    file.write(**evictions)
    return f"--scheduler-conf={file.path}"


def stall_binds(proxy):
    """They wait in the scheduler, and can still be called off."""
    proxy.inject(Answer(429, retry_after=1), BINDS, times=ALWAYS)


def forbid_binds(admin, *pods):
    """With a ValidatingAdmissionPolicy. Returns once it is in force."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": f"!(object.metadata.name in {[*pods, 'probe']})", "message": "not on these nodes"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    enforced = {"policyName": "binds", "validationActions": ["Deny"]}
    admin.create(
        manifest(_ADMISSION, "ValidatingAdmissionPolicy", "binds", spec=policy),
        manifest(_ADMISSION, "ValidatingAdmissionPolicyBinding", "binds", spec=enforced),
        pod("probe", spec={"schedulerName": "nobody"}),
    )
    eventually(lambda: _is_forbidden(admin), "the policy to be in force")


def allow_binds(admin):
    admin.delete("ValidatingAdmissionPolicyBinding", "binds")
    eventually(lambda: not _is_forbidden(admin), "the policy to be lifted")


def stateful_set(name, replicas, **request):
    """Its pods belong to the PodGroup of the same name."""
    each = pod(name, name, labels={"app": name}, **request)
    template = {"metadata": {key: each["metadata"][key] for key in ("labels", "annotations")}, "spec": each["spec"]}
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}}}
    return manifest("apps/v1", "StatefulSet", name, spec=spec | {"template": template})


def _is_forbidden(admin):
    binding = {"metadata": {"name": "probe"}, "target": {"name": "anywhere"}}
    try:
        admin.request("POST", "/api/v1/namespaces/default/pods/probe/binding?dryRun=All", binding)
    except RefusedError as error:
        return error.status == 422
    return False
