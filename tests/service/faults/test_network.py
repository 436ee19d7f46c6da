"""The way to the API server drops, delays and refuses."""

from testbed.builders import gang, node, pod, priority_class
from testbed.proxy import ALWAYS, Answer, Delay, Drop, LoseAnswer
from testbed.waiting import eventually
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import preempting


def test_every_kind_of_request_meets_every_fault_and_nothing_is_lost(
    lahar, admin, view, proxy, kubelet, audit, tmp_path
):
    admin.create(priority_class("high", 1000), *occupied("a", 4, min_member=1), *occupied("b", 2))
    proxy.inject(Answer(429), "GET /api/v1/pods", times=2)
    for request in ("watch=true", "/binding$", "dryRun", "PATCH .*/pods/", "PATCH .*/podgroups/", "DELETE", "/events"):
        for fault in (Answer(429), LoseAnswer(), Answer(500), Drop(), Delay(0.3)):
            proxy.inject(fault, request)
    lahar(preempting(tmp_path)).wait_for("scheduling")
    for name, manifests in (("big", urgent("big", 2, only="b", gpu=4)), ("small", urgent("small", 2, gpu=2))):
        proxy.drop_watches()
        admin.create(*manifests)
        view.wait_status("PodGroup", name, phase="Running")
    audit.check()
    assert sorted(victim[:-2] for victim in audit.victims) == ["on-a", "on-a", "on-b", "on-b"]


def test_nothing_is_decided_until_every_kind_has_been_listed(lahar, admin, view, proxy, audit):
    admin.create(node("a", gpu=8), node("b", gpu=8), *gang("g", 1, gpu=8))
    admin.create(*gang("full", 1, on="a", gpu=8))
    proxy.inject(Delay(1), r"priorityclasses\?limit")
    process = lahar()
    view.wait_bound("g-0")
    assert view.nodes()["g-0"] == "b"
    assert process.log.index("read the cluster") < process.log.index("starting default/g")
    audit.check()


def test_a_bind_whose_answer_is_lost_is_a_success(lahar, admin, view, proxy, audit):
    admin.create(node("a"), *gang("g", 2, cpu=1))
    proxy.inject(LoseAnswer(), "/g-0/binding")
    process = lahar()
    view.wait_event("g-0", "Scheduled")
    assert proxy.count("/g-0/binding") == 2
    assert "cannot bind" not in process.log
    audit.check()


def test_a_bind_in_doubt_keeps_its_room_until_it_is_settled(lahar, admin, view, proxy, audit):
    admin.create(node("a", gpu=8), *gang("g", 1, gpu=8))
    proxy.inject(Answer(409), "/g-0/binding", times=ALWAYS)
    proxy.inject(Answer(403), "GET .*/pods/g-0$", times=ALWAYS)
    lahar().wait_for("cannot write the binding of default/g-0")
    admin.create(*gang("rival", 1, gpu=8))
    view.wait_event("rival", "Unschedulable")
    proxy.heal()
    view.wait_bound("g-0")
    assert list(view.nodes()) == ["g-0"]
    audit.check()


def test_a_refused_bind_frees_its_room_says_why_and_is_tried_again(lahar, admin, view, proxy, audit):
    admin.create(node("a", gpu=8), *gang("g", 1, gpu=8))
    proxy.inject(Answer(422), "/g-0/binding", times=ALWAYS)
    lahar()
    assert "injected by the proxy" in view.wait_reason("Pod", "g-0", "SchedulerError")["message"]
    admin.create(*gang("rival", 1, gpu=8))
    view.wait_bound("rival-0")
    proxy.heal()
    admin.create(node("b", gpu=8))
    view.wait_bound("g-0")
    assert view.nodes() == {"rival-0": "a", "g-0": "b"}
    audit.check()


def test_a_pod_replaced_under_its_bind_is_judged_afresh_and_the_room_goes_to_another(lahar, admin, view, proxy, audit):
    admin.create(node("a", gpu=8), *gang("g", 1, gpu=8))
    proxy.inject(Answer(504), "/g-0/binding", times=ALWAYS)
    process = lahar()
    eventually(lambda: proxy.count("/g-0/binding"))
    admin.delete("Pod", "g-0")
    admin.create(pod("g-0", "g", gpu=16), *gang("rival", 1, gpu=8))
    proxy.heal()
    process.wait_for("did not bind default/g-0")
    view.wait_bound("rival-0")
    assert list(view.nodes()) == ["rival-0"]
    audit.check()
