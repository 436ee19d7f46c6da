"""What an eviction writes in a namespace names no job or pod of another."""

from testbed.builders import HOSTNAME, gang, namespace, node
from testbed.proxy import ALWAYS, Answer


def test_victims_and_claimants_know_each_other_only_by_queue(start, admin, view, proxy, configuration, audit):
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
    assert view.wait_event("spared-0", "EvictFailed").endswith("but: cannot nominate its claimant")
    written = [admin.list(kind, "default") for kind in ("v1/Event", "Pod", "PodGroup")]
    assert "secret" not in str(written)
    audit.check()
