"""Workloads and Commands as manifests, and the PodGroups that come of them."""

from testbed.builders import SCHEDULING, manifest, pod, queue
from testbed.waiting import eventually

GROUP = "scheduling.k8s.io/group-name"
QUEUE = "scheduling.volcano.sh/queue-name"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
GUARD = "volcano.sh/preemptable"
DIGESTS = "lahar.sh/workload-digests"
MARK = "volcano.sh/closed-by-parent"


def workload(kind, name, size=1, annotations=None, each=None):
    """`each` holds the arguments of `pod` for its template."""
    model = pod(name, **{"cpu": 1} | (each or {}))
    labels = model["metadata"]["labels"] | {"app": name}
    template = {"metadata": {"labels": labels, "annotations": model["metadata"]["annotations"]}, "spec": model["spec"]}
    spec = {"template": template, "selector": {"matchLabels": {"app": name}}}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        return manifest("batch/v1", kind, name, None, annotations, spec={"template": template, "parallelism": size})
    if kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"
    return manifest("apps/v1", kind, name, None, annotations, spec=spec | {"replicas": size})


def command(name, action, target, api_version=SCHEDULING, kind="Queue"):
    reference = {"apiVersion": api_version, "kind": kind, "name": target, "uid": "any"}
    return manifest("bus.volcano.sh/v1alpha1", "Command", name, action=action, target=reference)


def pods_of(admin, app):
    found = (each for each in admin.list("Pod") if each["metadata"].get("labels", {}).get("app") == app)
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


def groups_of(admin, owner):
    """Of the workload or pod of this name. A Deployment has one for each ReplicaSet."""

    def is_owned(group):
        return any(each["name"].partition("-")[0] == owner for each in group["metadata"].get("ownerReferences", ()))

    return list(filter(is_owned, admin.list("PodGroup")))


def wait_group(admin, owner, **spec):
    """Returns the owner's group, once it is the only one and has these fields."""

    def only():
        found = groups_of(admin, owner)
        return len(found) == 1 and spec.items() <= found[0]["spec"].items() and found[0]

    return eventually(only, f"{owner} to have one group, with {spec}")


def wait_running(admin, app, count):
    def running():
        return [each["status"]["phase"] for each in pods_of(admin, app)] == ["Running"] * count

    eventually(running, f"{count} pods of {app} to run")


def new_queue(name, **spec):
    return queue(name, **spec) | {"status": {}}


def wait_states(admin, **wanted):
    """A state that ends in `*` has the mark of having been closed by its parent."""

    def shown(name):
        found = admin.get("Queue", name) or {"metadata": {}}
        is_marked = found["metadata"].get("annotations", {}).get(MARK) == "true"
        return found.get("status", {}).get("state", "") + "*" * is_marked

    eventually(lambda: {name: shown(name) for name in wanted} == wanted, f"the states {wanted}")
