"""The chart's policy that ties a job's user to the requester, on the real API server."""

from testbed import helm
from testbed.builders import group, pod
from testbed.waiting import eventually
from tests.other_gangs import COSCHEDULING, jobset, leader_worker_set, other_group, replicated_job, template
from tests.service.controllers.scenes import workload
from tests.service.tenants import refusal, user

__all__ = ["user"]

USER, OWN = "lahar.sh/user", "system_serviceaccount_default_tenant"


def is_about_users(manifest):
    return "users" in manifest["metadata"]["name"]


def test_it_is_off_by_default():
    assert not any(map(is_about_users, helm.policies()))


def test_a_tenant_can_name_only_itself_and_must_and_a_controller_can_name_anybody(admin, user, crds):
    tenant = user("tenant")
    policies = admin.create(*filter(is_about_users, helm.policies(userPolicy=True)))
    probe = ("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod("probe"))
    try:
        eventually(lambda: refusal(tenant.request, *probe), "the policy to be in force")
        for make in (pod, group):
            assert OWN in refusal(tenant.create, make("forged", labels={USER: "another"}))
            assert OWN in refusal(tenant.create, make("nameless"))
            assert not refusal(tenant.create, make("own", labels={USER: OWN}))
        for value in ("another", None):
            assert refusal(tenant.patch, "Pod", "own", {"metadata": {"labels": {USER: value}}})
        assert not refusal(tenant.create, pod("not-ours", spec={"schedulerName": "default-scheduler"}))

        for name, value in (("forged", "another"), ("own", OWN)):
            replicas = workload("ReplicaSet", name)
            replicas["spec"]["template"]["metadata"]["labels"] = replicas["spec"]["selector"]["matchLabels"] | {
                USER: value
            }
            assert bool(refusal(tenant.create, replicas)) == (value != OWN)
            own, labelled = (template() | {"metadata": {"labels": {USER: each}}} for each in (OWN, value))
            serving = leader_worker_set(1, 2, name=name, leader=labelled)
            serving["spec"]["leaderWorkerTemplate"]["workerTemplate"] = own
            training = jobset(replicated_job("lead", 1, labelled), replicated_job("work", 1, own), name=name)
            for each in (serving, training, other_group(COSCHEDULING, name, 1, labels={USER: value})):
                assert bool(refusal(tenant.create, each)) == (value != OWN)

        # Each template's pods may be a gang of their own, so a label on the last template is not enough.
        for last in (own, template(schedulerName="default-scheduler")):
            partial = jobset(replicated_job("lead", 1), replicated_job("work", 1, last), name="partial")
            assert OWN in refusal(tenant.create, partial)
        other = replicated_job("lead", 1, template(schedulerName="default-scheduler"))
        assert not refusal(tenant.create, jobset(other, replicated_job("work", 1, own), name="partial"))
        switched = {"replicatedJobs": [replicated_job("lead", 1), replicated_job("work", 1, own)]}
        assert refusal(tenant.patch, "JobSet", "partial", {"spec": switched})

        assert not refusal(admin.create, pod("by-controller", labels={USER: "another"}))
        assert not refusal(tenant.patch, "Pod", "by-controller", {"metadata": {"annotations": {"note": "x"}}})
    finally:
        for each in policies:
            admin.delete(each["kind"], each["metadata"]["name"])
        eventually(lambda: not refusal(tenant.request, *probe), "the policy to be lifted")
