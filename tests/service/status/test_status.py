from testbed.builders import gang, group, node, pod, quantities, queue, unreadable_queue
from testbed.proxy import ALWAYS, Answer, Delay
from testbed.waiting import eventually
from tests.service.harness import WRITES


def test_only_a_pod_that_lacks_a_node_asks_the_autoscaler_for_one(lahar, admin, view):
    admin.create(node("a", gpu=8), queue("small", capability=quantities(gpu=1)))
    admin.create(*gang("picky", 1, cpu=1, spec={"nodeSelector": {"zone": "moon"}}))
    admin.create(*gang("capped", 1, queue="small", gpu=2), pod("stray", "absent"), group("few", 2), pod("few-0", "few"))
    admin.create(*gang("gated", 1, spec={"schedulingGates": [{"name": "example.com/later"}]}))
    vast = {"gpu": 16, "group_fields": {"minResources": quantities(gpu=16)}}
    admin.create(*gang("vast", 1, **vast), *gang("both", 1, queue="small", **vast))
    gated = admin.get("Pod", "gated-0")
    lahar()
    reasons = {"picky-0": "Unschedulable", "capped-0": "QueueLimit", "stray": "NoPodGroup", "few-0": "NotEnoughPods"}
    reasons |= {"vast-0": "Unschedulable", "both-0": "QueueLimit"}
    for name, reason in reasons.items():
        assert view.wait_reason("Pod", name, reason)["status"] == "False"
    view.wait_reason("PodGroup", "gated", "SchedulingGated")
    assert admin.get("Pod", "gated-0") == gated


def test_an_unused_guarantee_hides_no_pod_from_the_autoscaler(lahar, admin, view, audit):
    idle = queue("idle", guarantee={"resource": quantities(gpu=1)}, deserved=quantities(gpu=1))
    admin.create(node("a", gpu=8), idle, *gang("g", 2, gpu=8))
    lahar()
    view.wait_reason("PodGroup", "g", "QueueLimit")
    assert "guaranteed" in view.wait_reason("Pod", "g-0", "Unschedulable")["message"]
    audit.check()


def test_what_others_wrote_survives_and_what_they_overwrite_is_put_right(lahar, admin, view):
    theirs = {"type": "example.com/Checked", "status": "True", "transitionID": "7"}
    stale = {"type": "Scheduled", "status": "True", "reason": "tasks in gang are ready to be scheduled"}
    on_pod = {"type": "example.com/Checked", "status": "True"}
    admin.create(node("a", cpu=4), queue(dequeueStrategy="fifo"), *gang("small", 1, cpu=1))
    admin.create(*gang("g", 1, cpu=8, status={"conditions": [on_pod]}, group_fields={"annotations": {"a": "b"}}))
    before = admin.patch("PodGroup", "g", {"status": {"conditions": [theirs, stale]}})
    admin.patch("Queue", "default", {"status": {"running": 3, "allocated": {"example.com/gone": "1"}}}, status=True)
    lahar()

    def wait_until_right():
        view.wait_reason("PodGroup", "g", "NoNodeFits")
        view.wait_reason("Pod", "g-0", "Unschedulable")
        view.wait_status("PodGroup", "small", phase="Running")
        view.wait_status("Queue", "default", allocated=quantities(cpu=1, pods=1), running=3, state="Open")

    wait_until_right()
    after = admin.get("PodGroup", "g")
    assert (after["spec"], after["metadata"]["annotations"]) == (before["spec"], {"a": "b"})
    assert [each for each in after["status"]["conditions"] if each["type"] != "Unschedulable"] == [theirs]
    assert view.conditions("Pod", "g-0")["example.com/Checked"]["status"] == "True"

    admin.patch("PodGroup", "g", {"status": {"conditions": None}})
    admin.patch("PodGroup", "small", {"status": {"phase": "Pending"}})
    admin.patch("Pod", "g-0", {"status": {"conditions": None}}, status=True)
    admin.patch("Queue", "default", {"status": {"allocated": {"cpu": "99"}}}, status=True)
    wait_until_right()


def test_neither_a_quiet_cluster_nor_a_restart_is_written_to(lahar, admin, view, proxy):
    admin.create(node("a", gpu=8), *gang("fits", 2, gpu=1, memory="1500M"), *gang("waits", 2, gpu=7, cpu=1))
    admin.create(group("odd", minResources={"cpu": "-1"}), unreadable_queue("odd"))
    first = lahar()
    for name, reason in [("fits", "Scheduled"), ("waits", "Unschedulable"), ("odd", "Unschedulable")]:
        view.wait_event(name, reason)
    view.wait_caught_up()
    eventually(lambda: admin.get("Queue", "root")["metadata"].get("annotations"), "the history to be stored")

    def written():
        kinds = ("Pod", "PodGroup", "Queue", "v1/Event")
        everything = [each["metadata"] for kind in kinds for each in admin.list(kind)]
        return {each["uid"]: each["resourceVersion"] for each in everything if not each["name"].startswith("marker")}

    settled = written()
    proxy.requests.clear()
    admin.patch("Node", "a", {"metadata": {"annotations": {"heartbeat": "1"}}})
    view.wait_caught_up()
    assert proxy.count(WRITES) == len(["the marker's condition", "its Event"])

    assert first.stop() == 0
    proxy.requests.clear()
    lahar().wait_for("scheduling")
    view.wait_caught_up()
    assert proxy.count("^PATCH ") == proxy.count("^PATCH .*marker") == 1
    assert written() == settled


def test_a_queue_or_group_that_makes_no_sense_says_so_and_harms_only_itself(lahar, admin, view):
    greedy = queue("greedy", guarantee={"resource": {"cpu": 999}}, deserved={"cpu": 999})
    admin.create(node("a"), unreadable_queue("bad"), greedy)
    admin.create(*gang("queued", 1, queue="bad", cpu=1), group("empty", minResources={"cpu": "-2"}))
    admin.create(*gang("odd", 1, cpu=1, group_fields={"minResources": {"cpu": "-3"}}), *gang("good", 1, cpu=1))
    lahar()
    view.wait_bound("good-0")
    assert "-1 is negative" in view.wait_event("bad", "Invalid")
    assert "999" in view.wait_event("greedy", "GuaranteeTooLarge")
    assert "Queue bad cannot be used" in view.wait_reason("PodGroup", "queued", "Invalid")["message"]
    assert "-2 is negative" in view.wait_reason("PodGroup", "empty", "Invalid")["message"]
    assert "-3 is negative" in view.wait_reason("Pod", "odd-0", "Invalid")["message"]
    assert list(view.nodes()) == ["good-0"]

    admin.patch("PodGroup", "odd", {"spec": {"minResources": None}})
    view.wait_event("odd", "Scheduled")
    assert list(view.conditions("PodGroup", "odd")) == ["Scheduled"]


def test_a_late_explanation_does_not_mark_a_bound_pod_as_unscheduled(lahar, admin, view, proxy):
    admin.create(*gang("g", 1, cpu=1))
    proxy.inject(Delay(1), "PATCH .*/pods/g-0/status")
    lahar()
    eventually(lambda: proxy.count("PATCH .*/pods/g-0/status"))
    admin.create(node("a"))
    view.wait_bound("g-0")
    proxy.wait_until_answered("PATCH")
    assert view.conditions("Pod", "g-0")["PodScheduled"]["status"] == "True"


def test_a_status_write_that_fails_is_repeated_and_holds_up_no_other(lahar, admin, view, proxy):
    long = "x" * 253
    admin.create(*gang("refused", 1, cpu=1), group("contested"), group(long, queue="nowhere"))
    admin.create(group("wordy", minResources={"é" * 2000: "-1"}))
    proxy.inject(Answer(403), "PATCH .*/refused$", times=ALWAYS)
    proxy.inject(Answer(409), "PATCH .*/contested$")
    proxy.inject(Answer(500), "POST .*/events$", times=2)
    lahar().wait_for("cannot write the status of PodGroup default/refused")
    view.wait_status("PodGroup", "contested", phase="Inqueue")
    assert "nowhere" in view.wait_event(long, "Unschedulable")
    assert view.wait_event("wordy", "Unschedulable").endswith("é...")
    proxy.heal()
    view.wait_reason("PodGroup", "refused", "NoNodeFits")


def test_new_numbers_in_a_reason_make_no_new_event_even_after_a_restart(lahar, admin, view, clock, audit):
    def wait_for_numbers(text):
        view.wait_caught_up()
        view.wait_message("Pod", "g-1", text)
        view.wait_message("PodGroup", "g", text)
        view.wait_caught_up()

    admin.create(node("n1", gpu=1), *gang("g", 2, gpu=2))
    process = lahar(clock=clock)
    wait_for_numbers("1 of 1 node")
    admin.create(node("n2", gpu=1))
    view.wait_caught_up()
    clock.skip(61)
    wait_for_numbers("2 of 2 nodes")
    process.kill()
    admin.create(node("n3", gpu=1))
    lahar(clock=clock)
    wait_for_numbers("3 of 3 nodes")
    assert [len(view.events(name)) for name in ("g", "g-0", "g-1")] == [1, 1, 1]

    admin.patch("PodGroup", "g", {"spec": {"minMember": 3}})
    view.wait_reason("Pod", "g-1", "NotEnoughPods")
    eventually(lambda: len(view.events("g-1")) == len(view.events("g")) == 2, "an Event for the new reason")
    audit.check()
