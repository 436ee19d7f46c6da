"""The audit that ends each test of a fault is itself able to fail."""

import pytest

from testbed.audit import auditor
from testbed.builders import gang, node, queue
from testbed.waiting import eventually


def test_the_audit_finds_each_wrong_and_nothing_else(control_plane, admin):
    def act(pod, verb, document):
        admin.request("POST", f"/api/v1/namespaces/default/pods/{pod}/{verb}", {"metadata": {"name": pod}} | document)

    with auditor(control_plane) as audit:
        admin.create(queue(), *(node(name, gpu=8) for name in "abcd"))
        admin.create(*gang("full", 1, on="a", gpu=8), *gang("crowding", 1, gpu=1), *gang("half", 2, gpu=1))
        admin.create(*gang("idle", 1, gpu=1), *gang("huge", 1, gpu=9), *gang("bystander", 2, on="b", gpu=1))
        admin.create(*gang("payer", 2, on=["c", "d"], gpu=8), *gang("preemptor", 1, gpu=8))
        admin.patch("Pod", "preemptor-0", {"status": {"nominatedNodeName": "d"}}, status=True)
        audit.check(may_wait={"crowding", "half", "idle"})

        act("crowding-0", "binding", {"target": {"name": "a"}})
        act("half-0", "binding", {"target": {"name": "b"}})
        victims = ["bystander-0", "bystander-1", "payer-0", "payer-1"]
        for victim in victims:
            act(victim, "eviction", {"apiVersion": "policy/v1", "kind": "Eviction"})
        eventually(lambda: audit.victims == victims)
        assert audit.findings() == [
            "default/crowding-0 was bound to a, which had no room for it",
            "default/bystander-0 was evicted needlessly",
            "a is overfilled",
            "default/half is partly bound: it lacks 1",
            "default/idle could run, and does not",
        ]
        with pytest.raises(AssertionError, match="needlessly"):
            audit.check()
