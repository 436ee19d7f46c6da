"""A bind that the cluster refuses for good."""

from testbed.builders import gang, group, node, priority_class
from testbed.proxy import ALWAYS, Answer
from testbed.waiting import eventually
from testbed.webhook import BINDING, denying
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import BINDS, DRY_RUN_BINDS, allow_binds, forbid_binds, preempting, stateful_set


def test_not_even_the_first_gang_to_meet_a_policy_or_a_webhook_is_bound_in_part(
    lahar, admin, view, proxy, audit, control_plane
):
    admin.create(node("a", gpu=8), *gang("before", 2, gpu=1))
    process = lahar()
    view.wait_bound("before-0", "before-1")
    assert proxy.count(DRY_RUN_BINDS) == 0

    with denying(control_plane, BINDING, "first-2"):
        process.wait_for("ValidatingWebhookConfiguration guard covers binds")
        admin.create(*gang("first", 3, gpu=1))
        assert "not yet" in view.wait_reason("PodGroup", "first", "BindFailed")["message"]
        assert proxy.count(f"/first-.{BINDS}") == 0
    view.wait_bound("first-0", "first-1", "first-2")

    process.kill()  # The next process has met no refusal.
    forbid_binds(admin, "second-2")
    admin.create(*gang("second", 3, gpu=1))
    lahar()
    assert "not on these nodes" in view.wait_reason("PodGroup", "second", "BindFailed")["message"]
    audit.check(may_wait={"second"})
    assert proxy.count(f"/second-.{BINDS}") == 0
    allow_binds(admin)


def test_every_gang_gets_dry_run_binds_if_the_webhooks_cannot_be_seen(lahar, admin, view, proxy):
    proxy.inject(Answer(403), "/mutatingwebhookconfigurations", times=ALWAYS)
    admin.create(node("a"), *gang("g", 2, cpu=1))
    lahar().wait_for("cannot follow mutatingwebhookconfigurations")
    view.wait_bound("g-0", "g-1")
    assert proxy.count(DRY_RUN_BINDS) == 2


def test_after_an_unforeseen_refusal_the_others_are_released_once_and_the_gang_starts_when_it_may(
    lahar, admin, view, proxy, kubelet, audit, control_plane
):
    admin.create(node("a", gpu=8))
    process = lahar()
    proxy.inject(Answer(403), "/g-2/binding", times=ALWAYS)
    admin.create(group("g", 3), stateful_set("g", 3, gpu=1))
    with control_plane.component("kube-controller-manager", "--controllers=statefulset-controller"):
        view.wait_bound("g-0", "g-1")
        assert "injected by the proxy" in view.wait_event("g-0", "Evict")
        eventually(lambda: len(audit.victims) == 2 and not view.nodes().keys() & {"g-0", "g-1"}, "the release")
        admin.delete("Pod", "g-2")  # Now no pod of the gang has a past, or a pause to sit out.
        eventually(lambda: proxy.count(f"/g-0{DRY_RUN_BINDS}"), "a dry-run bind")
        view.wait_caught_up()
        view.wait_reason("PodGroup", "g", "BindFailed")
        audit.check(may_wait={"g"})

        process.kill()
        dry_runs = proxy.count(f"/g-0{DRY_RUN_BINDS}")
        lahar()
        eventually(lambda: proxy.count(f"/g-0{DRY_RUN_BINDS}") > dry_runs, "a dry-run bind by the next process")
        assert proxy.count(f"/g-0{BINDS}") == 1

        proxy.heal()
        view.wait_bound("g-0", "g-1", "g-2")
    audit.check()
    assert sorted(audit.victims) == ["g-0", "g-1"]


def test_nobody_is_evicted_for_a_gang_that_would_be_refused(lahar, admin, view, kubelet, audit, tmp_path):
    forbid_binds(admin, "preemptor-1")
    admin.create(priority_class("high", 1000), *occupied("a"), *urgent("preemptor", 2, gpu=4))
    lahar(preempting(tmp_path))
    assert "not on these nodes" in view.wait_reason("Pod", "preemptor-1", "SchedulerError")["message"]
    audit.check()
    assert audit.victims == []

    allow_binds(admin)
    view.wait_bound("preemptor-0", "preemptor-1")
    audit.check()
    assert audit.victims == ["on-a-0"]


def test_a_pod_that_was_refused_and_has_lost_its_room_claims_it_once_it_may(
    lahar, admin, view, proxy, kubelet, audit, tmp_path
):
    forbid_binds(admin, "preemptor-0")
    admin.create(priority_class("high", 1000), node("a", gpu=8), *urgent("preemptor"))
    lahar(preempting(tmp_path)).wait_for("cannot bind")
    eventually(lambda: proxy.count(DRY_RUN_BINDS), "a dry-run bind")
    admin.create(*gang("meanwhile", 1, gpu=8))
    view.wait_bound("meanwhile-0")
    assert audit.victims == []
    allow_binds(admin)
    view.wait_bound("preemptor-0")
    audit.check()


def test_after_one_refusal_no_gang_is_bound_in_part(lahar, admin, view, proxy, audit):
    forbid_binds(admin, "first-0", "elastic-0", "elastic-1", "elastic-2")
    admin.create(node("a"), *gang("first", 1, cpu=1))
    process = lahar()
    process.wait_for("cannot bind default/first-0")

    # Its last pod is allowed, and must not go alone.
    *elastic_pods, elastic_group = reversed(gang("elastic", 4, min_member=2, cpu=1))
    admin.create(*elastic_pods, elastic_group)
    # As a webhook may, this passes a dry run.
    proxy.inject(Answer(403), f"/two-faced-0{BINDS}", times=ALWAYS)
    admin.create(*gang("two-faced", 2, cpu=1), *gang("allowed", 2, cpu=1))
    process.wait_for("cannot bind default/elastic-2")
    eventually(lambda: proxy.count(f"/two-faced-0{BINDS}") > 1)
    audit.check(may_wait={"first", "elastic", "two-faced"})
    assert view.nodes().keys() == {"allowed-0", "allowed-1"}
    allow_binds(admin)
