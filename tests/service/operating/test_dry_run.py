from testbed.builders import gang, node
from testbed.waiting import eventually
from tests.service.evictor.scenes import occupied, urgent
from tests.service.harness import WRITES
from tests.service.operating.probes import METRICS, records

READ_ONLY = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "by another"}


def said(process, event):
    return {(record["would"], record["subject"].removeprefix("default/")) for record in records(process, event)}


def bind(admin, pod, node):
    binding = {"metadata": {"name": pod}, "target": {"name": node}}
    admin.request("POST", f"/api/v1/namespaces/default/pods/{pod}/binding", binding)


def test_it_says_what_it_would_do_and_where_the_acting_scheduler_differs(lahar, admin, proxy, preempting):
    admin.create(*occupied("a"), *occupied("b"), node("c", cpu=4), *gang("huge", 2, cpu=100))
    admin.create(*gang("ignored", 2, cpu=1), *urgent("urgent", only="a"))
    token = admin.service_account_token("reader", READ_ONLY)
    flags = ("--dry-run", "--log-format=json", "--leader-elect=true", "--controllers=podgroup,queue", *METRICS)
    admin.create({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "default"}})
    process = lahar(preempting, *flags, token=token)
    eventually(lambda: said(process, "would") >= {("start", "ignored"), ("evict", "on-a-0")})

    bind(admin, "huge-0", "c")
    for victim in ("on-a-0", "on-b-0"):
        admin.patch("Pod", victim, {"status": {"conditions": [PREEMPTED]}}, status=True)
        admin.delete("Pod", victim)
    eventually(lambda: ("start", "ignored") in said(process, "difference"))
    differences = {each for each in said(process, "difference") if each[0] != "admit"}
    assert differences == {("start", "ignored"), ("spare", "on-b-0"), ("hold", "huge")}
    assert process.metric("lahar_dry_run_differences_total", would="spare") == 1
    assert process.metric("volcano_unschedule_job_count") == 0

    assert process.stop() == 0
    assert "started 1, evicted 0, held 1, kept running 1" in records(process, "summary")[0]["message"]
    assert proxy.count(WRITES) == 0


def test_beside_a_lahar_that_acts_it_finds_no_difference(lahar, admin, view, preempting, kubelet):
    admin.create(*occupied("a", 2), *occupied("b"), node("c", cpu=4))
    lahar(preempting).wait_for("scheduling")
    shadow = lahar(preempting, "--dry-run", "--log-format=json")
    shadow.wait_for("read the cluster")
    admin.create(*urgent("urgent", 2), *gang("small", 2, cpu=1))
    view.wait_bound("urgent-0", "urgent-1", "small-0", "small-1")
    admin.create(*gang("witness", 1, cpu=1, spec={"schedulerName": "volcano"}))
    view.wait_event("witness-0", "Scheduled")
    assert shadow.stop() == 0
    assert ("evict", "on-b-0") in said(shadow, "would")
    assert said(shadow, "difference") == set()
