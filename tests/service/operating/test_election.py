import re
import signal

import pytest

from testbed.audit import auditor
from testbed.builders import gang, manifest, node
from testbed.proxy import ALWAYS, Answer, Delay, Drop, LoseAnswer, proxy as another_proxy
from testbed.waiting import eventually
from tests.service.harness import RUN, WRITES
from tests.service.operating.probes import HEALTH, METRICS, probe

QUICK = ("--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=100ms")
PATIENT = ("--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m", "--leader-elect-retry-period=100ms")


@pytest.fixture
def contender(lahar):
    return lambda *arguments: lahar("--leader-elect=true", *arguments)


def lease(admin):
    return admin.get("Lease", "volcano", "volcano-system")["spec"]


def test_a_standby_is_ready_writes_nothing_and_takes_over_on_sigterm_without_listing_again(
    contender, admin, view, control_plane
):
    admin.create(node("a", gpu=8), node("b", gpu=8))
    leader = contender(*PATIENT)
    leader.wait_for("scheduling")
    with another_proxy(control_plane) as front, auditor(control_plane) as audit:
        standby = contender(*PATIENT, *HEALTH, *METRICS, f"--master={front.url}")
        standby.wait_for(f"standing by: {lease(admin)['holderIdentity']} holds")
        assert (probe(standby, "/readyz"), standby.metric("lahar_leader")) == ((200, "ok"), 0)

        # It misses the leader's last bind, and must not act on what it knows.
        front.silence_watches("pods")
        admin.create(*gang("first", 1, gpu=8))
        view.wait_bound("first-0")
        assert front.count(WRITES) == 0
        assert leader.stop() == 0
        standby.wait_for("leading")
        eventually(lambda: front.count(r"/pods\?watch.*timeoutSeconds=1$"))
        admin.create(*gang("second", 1, gpu=8))
        front.wait_until_answered("timeoutSeconds=1$")
        assert "scheduling" not in standby.log
        front.drop_watches("pods")
        view.wait_bound("second-0")
        audit.check()
        assert front.count(r"/pods\?limit") == 1
        assert (standby.metric("lahar_leader"), standby.metric("lahar_foreign_binds_total")) == (1, 0)
    assert lease(admin)["leaseTransitions"] == 1


def test_a_leader_that_was_frozen_writes_nothing_when_it_wakes(contender, admin, view, proxy, control_plane):
    admin.create(node("a", gpu=8), node("b", gpu=8))
    with auditor(control_plane) as audit:
        frozen = contender(*QUICK)
        frozen.wait_for("scheduling")
        standby = contender(*QUICK, f"--master={control_plane.url}")
        standby.wait_for("standing by")
        proxy.inject(Answer(504), "/g-1/binding", times=ALWAYS)
        admin.create(*gang("g", 2, gpu=4))
        view.wait_bound("g-0")
        frozen.send(signal.SIGSTOP)
        admin.create(*gang("late", 1, gpu=8))
        view.wait_bound("g-1")
        proxy.heal()
        asked = len(proxy.requests)
        frozen.send(signal.SIGCONT)
        assert frozen.exit_status() == 1
        assert "no longer leading" in frozen.log
        # A renewal may have been under way. It names the version that it read, so it can do no harm.
        assert [each for each in proxy.requests[asked:] if re.search(WRITES, each) and "/leases/" not in each] == []
        audit.check()


@pytest.mark.parametrize("fault", [Drop(), Delay(60)], ids=["refused", "silent"])
def test_a_leader_that_cannot_renew_has_stopped_by_the_time_another_leads(contender, proxy, control_plane, fault):
    leader = contender(*QUICK)
    leader.wait_for("scheduling")
    standby = contender(*QUICK, f"--master={control_plane.url}")
    standby.wait_for("standing by")
    proxy.inject(fault, "/leases", times=ALWAYS)
    standby.wait_for("took the Lease")
    assert leader.exit_status() == 1

    def time_of(text, process):
        return next(line.split()[0] for line in process.log.splitlines() if text in line)

    assert time_of("no longer leading", leader) < time_of("took the Lease", standby)


def test_a_lost_answer_costs_nothing_and_a_stolen_lease_ends_the_process(contender, admin, proxy):
    leader = contender(*PATIENT)
    leader.wait_for("scheduling")
    proxy.inject(LoseAnswer(), "PUT .*/leases")
    renewals = proxy.count("PUT .*/leases")
    eventually(lambda: proxy.count("PUT .*/leases") > renewals + 4)
    admin.patch("Lease", "volcano", {"spec": {"holderIdentity": "thief"}}, "volcano-system")
    assert leader.exit_status() == 1
    assert "thief now holds the Lease" in leader.log


def test_another_holder_s_own_duration_counts_and_its_clock_does_not(contender, admin, proxy):
    spec = {"holderIdentity": "volcano", "leaseDurationSeconds": 600, "renewTime": "2020-01-01T00:00:00.000000Z"}
    brief = ("--leader-elect-lease-duration=300ms", "--leader-elect-renew-deadline=200ms")
    admin.create(
        manifest("coordination.k8s.io/v1", "Lease", "volcano", meta={"namespace": "volcano-system"}, spec=spec)
    )
    standby = contender(*brief, "--leader-elect-retry-period=100ms")
    eventually(lambda: proxy.count("GET .*/leases") > 15)
    assert lease(admin) == spec

    # Its holder has not heard of this yet, and goes on writing.
    admin.delete("Lease", "volcano", "volcano-system")
    looks = proxy.count("GET .*/leases")
    eventually(lambda: proxy.count("GET .*/leases") > looks + 5)
    assert standby.stop() == 0
    assert proxy.count(WRITES) == 0


def test_it_gives_up_a_lease_that_it_has_not_yet_heard_it_won(contender, admin, proxy):
    proxy.inject(LoseAnswer(), "POST .*/leases")
    process = contender("--leader-elect-retry-period=9s")
    process.wait_for("cannot contend")
    assert process.stop() == 0
    assert lease(admin)["holderIdentity"] == ""


def test_it_elects_by_default_and_makes_the_namespace_if_it_may(spawn, control_plane, admin, lahar):
    elsewhere = "--leader-elect-resource-namespace=elsewhere"
    refused = lahar("--leader-elect=true", elsewhere)
    assert refused.exit_status() == 2
    assert "cannot take the Lease elsewhere/volcano" in refused.log.splitlines()[-1]
    spawn(*RUN, f"--kubeconfig={control_plane.kubeconfig}", elsewhere).wait_for("scheduling")
    assert admin.get("Lease", "volcano", "elsewhere")["spec"]["leaseDurationSeconds"] == 15


def test_binds_by_a_process_that_holds_no_lease_are_reported(lahar, admin, view, proxy):
    admin.create(node("a", gpu=8), *gang("ours", 1, gpu=4), *gang("taken", 2, gpu=4))
    process = lahar(*METRICS)
    view.wait_event("taken", "Unschedulable")
    assert process.metric("lahar_foreign_binds_total") == 0
    binding = {"metadata": {"name": "taken-0"}, "target": {"name": "a"}}
    admin.request("POST", "/api/v1/namespaces/default/pods/taken-0/binding", binding)
    assert "another process bound default/taken-0 to a" in view.wait_event("taken-0", "ForeignBind")
    assert "ERROR another process bound" in process.log
    assert process.metric("lahar_foreign_binds_total") == 1

    # Even to the node that Lahar chose.
    proxy.inject(Delay(2), "/raced-0/binding")
    admin.create(*gang("raced", 1, cpu=1))
    eventually(lambda: proxy.count("/raced-0/binding"))
    admin.request(
        "POST", "/api/v1/namespaces/default/pods/raced-0/binding", binding | {"metadata": {"name": "raced-0"}}
    )
    process.wait_metric("lahar_foreign_binds_total", 2)
