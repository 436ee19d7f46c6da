"""The API server's priority and fairness gives the scheduler few seats, and rejects whatever finds none."""

import re

from testbed.builders import gang, manifest, node, priority_class
from testbed.waiting import eventually
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import preempting

_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"
GANGS, SIZE = 60, 8


def counted(admin, metric):
    """Returns the API server's own figure for the tight priority level."""
    lines = re.findall(rf'^apiserver_flowcontrol_{metric}{{.*"tight".*}} (\d+)', admin.request("GET", "/metrics"), re.M)
    return sum(map(int, lines))


def throttle_service_accounts(admin):
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    rule = {"subjects": [{"kind": "Group", "group": {"name": "system:serviceaccounts"}}], "resourceRules": [everything]}
    schema = {"priorityLevelConfiguration": {"name": "tight"}, "matchingPrecedence": 500, "rules": [rule]}
    admin.create(
        manifest(_FLOW_CONTROL, "PriorityLevelConfiguration", "tight", spec={"type": "Limited", "limited": limited}),
        manifest(_FLOW_CONTROL, "FlowSchema", "tight", spec=schema),
    )
    eventually(lambda: counted(admin, "current_limit_seats"), "the priority level to be in force")


def test_few_requests_are_rejected_and_the_lease_is_kept(lahar, admin, view, kubelet, audit, control_plane, tmp_path):
    backlog = [each for number in range(GANGS) for each in gang(f"g{number}", SIZE, cpu="1m")]
    admin.create_many([priority_class("high", 1000), node("wide", pods=500), *occupied("a"), *backlog])
    admin.create(*urgent("urgent"))
    throttle_service_accounts(admin)
    try:
        before = counted(admin, "rejected_requests_total")
        process = lahar(preempting(tmp_path), f"--master={control_plane.url}", "--leader-elect=true")
        view.wait_bound("urgent-0", *(f"g{number}-{index}" for number in range(GANGS) for index in range(SIZE)))
        assert 0 < counted(admin, "rejected_requests_total") - before < GANGS * SIZE / 3
        assert process.stop() == 0
        assert "cannot renew" not in process.log
    finally:
        admin.delete("FlowSchema", "tight")
        admin.delete("PriorityLevelConfiguration", "tight")
    audit.check()
