"""Asks the real kube-scheduler what it makes of the pods on a control plane."""

from testbed.waiting import eventually


def first_outcomes(control_plane, *flags):
    """Runs kube-scheduler until it has tried every pod, and returns the outcomes by pod name.

    An outcome is `Bound`, `Unschedulable` or `SchedulerError`.
    """

    def outcomes():
        assert scheduler.poll() is None, f"kube-scheduler has exited: see the logs in {control_plane.folder}"
        found = {each["metadata"]["name"]: _outcome(each) for each in control_plane.admin.list("Pod")}
        return found if all(found.values()) else None

    with control_plane.component("kube-scheduler", "--kube-api-qps=1000", "--kube-api-burst=1000", *flags) as scheduler:
        return eventually(outcomes, "an outcome for every pod", timeout=120)


def _outcome(pod):
    if "nodeName" in pod["spec"]:
        return "Bound"
    return next((each.get("reason") for each in pod["status"].get("conditions", ())), None)
