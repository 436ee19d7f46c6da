"""What the controllers would add: the status of a disruption budget, and the run time of a group."""

import pytest

from lahar.manifests import InputError
from lahar.objects.volcano import RUNTIME_ANNOTATION
from testbed.builders import group, manifest, namespace, pod
from testbed.waiting import eventually
from tests.manifests.workloads import SUBMITTED, owned_by, task, template, volcano_job, workload

WEB = {"app": "web"}
SELECTOR = {"matchLabels": WEB}
STATEFUL = owned_by("apps/v1", "StatefulSet", "web")


def budget(name="web", *, selector=SELECTOR, meta=None, status=None, **limit):
    spec = {"selector": selector} | limit
    return manifest("policy/v1", "PodDisruptionBudget", name, meta=meta, spec=spec, status=status or {})


def web_pods(ready, unready=0, *, meta=None, labels=WEB, namespace="default"):
    conditions = [{"conditions": [{"type": "Ready", "status": str(n < ready)}]} for n in range(ready + unready)]
    each = {"on": "n1", "labels": labels, "meta": meta, "namespace": namespace}
    return [pod(f"{labels['app']}-{n}", status=status, **each) for n, status in enumerate(conditions)]


def standing(result, name="web"):
    status = result.budgets[name].status
    return status.disruptions_allowed, status.current_healthy


def test_the_status_is_the_one_that_the_real_controller_gives(completed, control_plane, admin):
    servers, runners = (pod("p", labels=WEB, spec={"restartPolicy": policy}) for policy in ("Always", "Never"))
    owners = [
        workload("StatefulSet", replicas=7, selector=SELECTOR, template=servers, status={}),
        workload("Job", template=runners, status={}),
    ]
    stateful, job = (
        owned_by(each["apiVersion"], each["kind"], "web", each["metadata"]["uid"]) for each in admin.create(*owners)
    )
    pods = [
        *web_pods(5, unready=1, meta=stateful),
        *web_pods(3, meta=job, labels={"app": "job"}),
        *web_pods(2, labels={"app": "bare"}),
        *web_pods(4, namespace="other"),
    ]
    selectors = [None, {}, *({"matchLabels": {"app": app}} for app in ("web", "job", "bare", "none"))]
    selectors.append({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["job"]}]})
    limits = [{field: n} for field in ("minAvailable", "maxUnavailable") for n in (0, 1, 4, 9, "0%", "30%", "100%")]
    cases = [(selector, limit) for selector in selectors for limit in [*limits, {}]]
    budgets = {f"b{n}": budget(f"b{n}", selector=selector, **limit) for n, (selector, limit) in enumerate(cases)}
    admin.create_many([namespace("other"), *pods, *budgets.values()])

    def judged():
        statuses = {each["metadata"]["name"]: each["status"] for each in admin.list("PodDisruptionBudget")}
        return all("conditions" in status for status in statuses.values()) and statuses

    with control_plane.component("kube-controller-manager", "--controllers=disruption", "--kube-api-qps=1000"):
        theirs = eventually(judged, "the disruption controller")
    ours = completed(*owners, *pods, *budgets.values())
    for name, status in theirs.items():
        allowed, healthy = standing(ours, name)
        assert allowed == status["disruptionsAllowed"], budgets[name]["spec"]
        if status["conditions"][0]["reason"] != "SyncFailed":
            assert healthy == status["currentHealthy"], budgets[name]["spec"]


@pytest.mark.parametrize(
    ("fields", "healthy"),
    [
        ({"on": "n1"}, 1),
        ({"spec": {"nodeName": "n1"}}, 1),
        ({"spec": {"nodeName": "n1"}, "meta": SUBMITTED}, 0),
        ({}, 0),
        ({"on": "n1", "status": {"phase": "Succeeded"}}, 0),
        ({"on": "n1", "meta": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, 0),
    ],
)
def test_a_pod_without_conditions_is_healthy_if_it_runs(completed, fields, healthy):
    assert standing(completed(budget(minAvailable=0), pod("p", labels=WEB, **fields))) == (healthy, healthy)


def test_an_owner_that_is_not_in_the_input_wants_the_pods_it_has(completed):
    assert standing(completed(budget(maxUnavailable="50%"), *web_pods(4, unready=1, meta=STATEFUL))) == (2, 4)


def test_the_revisions_of_a_deployment_share_its_replicas(completed):
    revisions = {each: owned_by("apps/v1", "ReplicaSet", f"web-{each}") for each in ("old", "new")}
    pods = [pod(each, on="n1", labels=WEB | {"pod-template-hash": each}, meta=meta) for each, meta in revisions.items()]
    assert standing(completed(budget(maxUnavailable=2), workload("Deployment", replicas=3), *pods)) == (1, 2)


@pytest.mark.parametrize("owner", [None, owned_by("batch.volcano.sh/v1alpha1", "Job", "train")])
def test_a_limit_that_needs_replicas_warns_if_there_are_none(completed, owner):
    result = completed(budget(maxUnavailable=1), *web_pods(3, meta=owner))
    assert standing(result) == (0, 3)
    assert result.warnings == [
        "PodDisruptionBudget default/web: allows no disruption of these pods unless minAvailable is a number"
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": {"disruptionsAllowed": 0, "currentHealthy": 9}}, (0, 9)),
        ({"status": {"disruptionsAllowed": 0, "currentHealthy": 0}, "meta": SUBMITTED}, (0, 0)),
        ({"status": {"disruptionsAllowed": 0, "currentHealthy": 0, "expectedPods": 0}}, (2, 3)),
    ],
)
def test_a_stated_status_is_kept_unless_it_is_a_dry_runs(completed, fields, expected):
    assert standing(completed(budget(minAvailable=1, **fields), *web_pods(3))) == expected


def test_restating_a_live_budget_counts_again(completed):
    spent = {"disruptionsAllowed": 0, "currentHealthy": 3}
    live = [*web_pods(3, meta=SUBMITTED), *(budget(n, minAvailable=3, meta=SUBMITTED, status=spent) for n in "ab")]
    result = completed(budget("a", minAvailable=1), live=live)
    assert (standing(result, "a"), standing(result, "b")) == ((2, 3), (0, 3))


@pytest.mark.parametrize(
    ("limit", "problem"),
    [
        *[({"minAvailable": bad}, "spec: minAvailable must be a number") for bad in ("2", "101%", "1.5%", "-5%", "")],
        ({"maxUnavailable": -1}, "spec.maxUnavailable: .* >= 0"),
        ({"minAvailable": 1, "maxUnavailable": 1}, "spec: .* cannot both be set"),
    ],
)
def test_a_limit_that_the_api_server_refuses_is_an_error(completed, limit, problem):
    with pytest.raises(InputError, match=f"PodDisruptionBudget default/web: {problem}"):
        completed(budget(**limit))


STATED = {RUNTIME_ANNOTATION: "5m"}
ITS_GROUP = group("train-u1", meta=owned_by("batch.volcano.sh/v1alpha1", "Job", "train"))
RUN_TIME_SOURCES = {
    "none": ([workload("Job")], None),
    "a Job's deadline": ([workload("Job", activeDeadlineSeconds=90)], "90s"),
    "a workload's annotation": ([workload("Job", annotations=STATED, activeDeadlineSeconds=90)], "5m"),
    "a pod's annotation": ([workload("Deployment", template=template(annotations=STATED))], "5m"),
    "an estimate": ([volcano_job(task("a", 1), runningEstimate="1h")], "1h"),
    "an annotation beside it": ([volcano_job(task("a", 1), annotations=STATED, runningEstimate="1h")], "5m"),
    "an estimate in a dump": ([volcano_job(task("a", 1), meta=SUBMITTED, runningEstimate="1h"), ITS_GROUP], "1h"),
}


@pytest.mark.parametrize(("written", "runtime"), RUN_TIME_SOURCES.values(), ids=RUN_TIME_SOURCES)
def test_a_group_states_the_run_time_of_its_workload(completed, written, runtime):
    result = completed(*written)
    assert [each.metadata.annotations.get(RUNTIME_ANNOTATION) for each in result.groups.values()] == [runtime]
    assert not result.warnings


@pytest.mark.parametrize("text", ["2 days", "3600", "01:00:00", "-1h", "0s", "9" * 30 + "h"])
def test_a_run_time_that_cannot_be_read_is_pointed_out(completed, text):
    [warning] = completed(group("g", annotations={RUNTIME_ANNOTATION: text})).warnings
    assert warning.endswith(f"g: the run time {text!r} is no duration such as 1h30m, and is ignored")
