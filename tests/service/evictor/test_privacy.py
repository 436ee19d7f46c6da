"""What Lahar writes in a namespace names no job or pod of another."""

from lahar.objects.volcano import NAMESPACES_ANNOTATION
from testbed.builders import HOSTNAME, gang, namespace, node, queue
from testbed.proxy import ALWAYS, Answer
from tests.service.evictor.scenes import urgent


def written_in(admin, name):
    return str([admin.list(kind, name) for kind in ("v1/Event", "Pod", "PodGroup")])


def test_victims_and_preemptors_know_each_other_only_by_queue(start, admin, view, proxy, configuration, audit):
    admin.create(namespace("other"), node("a", gpu=8), node("b", gpu=8))
    admin.create(*gang("own", 1, on="a", gpu=4, namespace="other"), *gang("victim", 1, on="a", gpu=4))
    high = {"namespace": "other", "gpu": 8, "group_fields": {"priorityClassName": "high"}}
    admin.create(*gang("secret", 1, spec={"nodeSelector": {HOSTNAME: "a"}}, **high))
    process = start(preempt="report")
    assert view.wait_event("secret", "WouldEvict").endswith("2 pods: 1 pod of queue default, other/own-0")

    configuration.reload(process)
    assert view.wait_event("victim-0", "Evict").startswith("preempt for a job of queue default: ")
    assert view.wait_event("own-0", "Evict").startswith("preempt for other/secret: ")
    assert view.conditions("Pod", "victim-0")["DisruptionTarget"]["message"] == view.wait_event("victim-0", "Evict")
    assert "evicted default/victim-0 from a: preempt for other/secret" in process.log

    proxy.inject(Answer(403), "PATCH .*/secret-too-0/status", times=ALWAYS)
    admin.create(*gang("spared", 1, on="b", gpu=8))
    admin.create(*gang("secret-too", 1, spec={"nodeSelector": {HOSTNAME: "b"}}, **high))
    assert view.wait_event("spared-0", "EvictFailed").endswith("but: cannot nominate its preemptor")
    assert "secret" not in written_in(admin, "default")
    audit.check()


def test_a_reason_names_no_pod_of_another_namespace_that_is_in_the_way(start, admin, view, audit):
    admin.create(namespace("secret"), queue("finance", annotations={NAMESPACES_ANNOTATION: "secret"}))
    guard = {"volcano.sh/preemptable": "false"}
    admin.create(node("a", gpu=8), *gang("secret-guarded", 1, on="a", gpu=8, namespace="secret", annotations=guard))
    admin.create(node("b", gpu=8), *gang("secret-stuck", 1, on="b", gpu=8, namespace="secret"))
    admin.create(*urgent("preemptor"), *gang("barred", 1, cpu=1, queue="finance"))
    start(stuckAfter="1s", maxGracePeriod="1s")
    view.wait_message("PodGroup", "preemptor", "stuck, and not counted on to leave: a pod of queue default")
    view.wait_message("PodGroup", "barred", "may not use queue finance")
    view.wait_caught_up()
    assert "secret" not in written_in(admin, "default")
    audit.check(may_wait={"barred"})


def test_a_job_that_may_not_borrow_is_told_only_which_queue_waits(lahar, admin, view, audit):
    admin.create(namespace("secret"), queue("finance"), node("a", gpu=8), *gang("own", 1, on="a", gpu=5))
    admin.create(*gang("secret-merger", 1, gpu=4, namespace="secret", queue="finance"), *gang("more", 1, gpu=1))
    lahar()
    view.wait_message("PodGroup", "more", "idle room is not lent while a job of queue finance waits")
    view.wait_event("more-0", "FailedScheduling")
    assert "secret" not in written_in(admin, "default")
    audit.check(may_wait={"more"})
