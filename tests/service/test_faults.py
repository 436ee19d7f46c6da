from testbed.builders import gang, node, pod
from testbed.proxy import ALWAYS, Answer, Delay, Drop, LoseAnswer
from testbed.waiting import eventually


def test_throttling_and_dropped_watches_lose_nothing(lahar, admin, view, proxy):
    admin.create(node("a"))
    for request in ("GET /api/v1/pods", "watch=true", "/binding", "PATCH"):
        proxy.inject(Answer(429), request, times=2)
    lahar().wait_for("scheduling")
    for name in ("first", "second"):
        proxy.drop_watches()
        admin.create(*gang(name, 2, cpu=1))
        view.wait_bound(f"{name}-0", f"{name}-1")
    view.wait_status("PodGroup", "second", phase="Running")


def test_nothing_is_decided_until_every_kind_has_been_listed(lahar, admin, view, proxy):
    admin.create(node("a", gpu=8), node("b", gpu=8), *gang("g", 1, gpu=8))
    admin.create(*gang("full", 1, on="a", gpu=8))
    proxy.inject(Delay(1), r"priorityclasses\?limit")
    process = lahar()
    view.wait_bound("g-0")
    assert view.nodes()["g-0"] == "b"
    assert process.log.index("read the cluster") < process.log.index("starting default/g")


def test_a_pod_deleted_while_the_server_restarts_frees_its_room(lahar, admin, view, proxy, control_plane):
    admin.create(node("a", gpu=8), pod("old", on="a", gpu=8), *gang("g", 1, gpu=8))
    process = lahar()
    view.wait_event("g", "Unschedulable")
    proxy.inject(Drop(), "watch=true", times=ALWAYS)
    proxy.drop_watches()
    process.wait_for("/api/v1/pods?watch=true")
    admin.delete("Pod", "old", force=True)
    control_plane.restart_api_server()
    proxy.heal()
    view.wait_bound("g-0")
    assert "lost track of pods, and will list them again: too old resource version" in process.log


def test_a_bind_whose_answer_is_lost_is_a_success(lahar, admin, view, proxy):
    admin.create(node("a"), *gang("g", 2, cpu=1))
    proxy.inject(LoseAnswer(), "/g-0/binding")
    process = lahar()
    view.wait_event("g-0", "Scheduled")
    assert proxy.count("/g-0/binding") == 2
    assert "cannot bind" not in process.log


def test_a_bind_in_doubt_keeps_its_room_until_it_is_settled(lahar, admin, view, proxy):
    admin.create(node("a", gpu=8), *gang("g", 1, gpu=8))
    proxy.inject(Answer(409), "/g-0/binding", times=ALWAYS)
    proxy.inject(Answer(403), "GET .*/pods/g-0$", times=ALWAYS)
    lahar().wait_for("cannot write the binding of default/g-0")
    admin.create(*gang("rival", 1, gpu=8))
    view.wait_event("rival", "Unschedulable")
    proxy.heal()
    view.wait_bound("g-0")
    assert list(view.nodes()) == ["g-0"]


def test_a_refused_bind_frees_its_room_says_why_and_is_tried_again(lahar, admin, view, proxy):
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


def test_a_pod_replaced_under_its_bind_is_judged_afresh_and_the_room_goes_to_another(lahar, admin, view, proxy):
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
