from testbed.builders import gang, group, namespace, node, pod, queue, unreadable_queue
from testbed.proxy import ALWAYS, Answer, Delay, Drop, LoseAnswer
from testbed.waiting import eventually
from tests.service.controllers.scenes import command, new_queue, wait_states
from tests.service.harness import WRITES


def test_queues_close_and_open_down_the_tree(standalone, admin, view, proxy):
    admin.create(node("a"), new_queue("top"), new_queue("mid", parent="top"), new_queue("leaf", parent="mid"))
    admin.create(queue("shut", parent="top", state="Closed"), unreadable_queue("odd"), group("g", queue="leaf"))
    standalone("--default-queue=main")
    wait_states(admin, root="Open", main="Open", top="Open", mid="Open", leaf="Open", shut="Closed")
    eventually(lambda: all(admin.get("Queue", name)["spec"].get("parent") == "root" for name in ("top", "main")))
    assert admin.get("Queue", "root")["spec"] == {"weight": 1, "reclaimable": False, "dequeueStrategy": "traverse"}
    # Volcano's controller could not change a state that had another manager.
    managers = admin.get("Queue", "top")["metadata"]["managedFields"]
    [holder] = [each for each in managers if "f:state" in each["fieldsV1"].get("f:status", ())]
    assert (holder["manager"], holder["operation"]) == ("queue-controller", "Apply")

    admin.create(command("close", "CloseQueue", "top"))
    wait_states(admin, top="Closed", mid="Closed*", leaf="Closing*", shut="Closed")
    admin.create(new_queue("late", parent="top"), *gang("waits", 1, queue="leaf", cpu=1))
    view.wait_reason("Pod", "waits-0", "QueueClosed")
    admin.delete("PodGroup", "g")
    admin.patch("PodGroup", "waits", {"spec": {"queue": "mid"}})
    wait_states(admin, late="Closed*", mid="Closed*", leaf="Closed*")

    admin.create(command("open-child", "OpenQueue", "mid"), command("close-root", "CloseQueue", "root"))
    admin.create(command("typo", "Close", "main"), command("lost", "OpenQueue", "nowhere"))
    admin.create(command("unreadable", "CloseQueue", "odd"))
    admin.create(command("for-a-job", "AbortJob", "top", "batch.volcano.sh/v1alpha1", "Job"))
    said = {"mid": "parent top first", "root": "cannot be closed", "main": "takes OpenQueue", "nowhere": "no such"}
    for name, words in (said | {"odd": "cannot be read"}).items():
        assert words in view.wait_event(name, "FailedCommand")

    admin.patch("Queue", "late", {"spec": {"parent": "root"}})
    wait_states(admin, late="Open", mid="Closed*")
    admin.patch("PodGroup", "waits", {"spec": {"queue": "leaf"}})
    admin.create(command("open", "OpenQueue", "top"))
    wait_states(admin, root="Open", top="Open", mid="Open", leaf="Open", shut="Closed")
    view.wait_bound("waits-0")
    eventually(lambda: [each["metadata"]["name"] for each in admin.list("Command")] == ["for-a-job"])

    admin.delete("Queue", "main")
    wait_states(admin, main="Open")
    eventually(lambda: admin.get("Queue", "main")["spec"].get("parent"))
    view.wait_caught_up()
    proxy.requests.clear()
    view.wait_caught_up()
    assert proxy.count(WRITES) == len(["the marker's condition", "its Event"])


def test_commands_run_once_and_in_order_through_faults(standalone, admin, view, proxy):
    admin.create(queue("q", parent="root"), queue("r", parent="root"), queue("s", parent="root"))
    admin.create(command("c", "OpenQueue", "q"), command("b", "CloseQueue", "q"), command("a", "CloseQueue", "r"))
    admin.create(command("taken", "CloseQueue", "s"), command("last", "OpenQueue", "default"))
    proxy.inject(Answer(404), r"GET .*/commands\?", times=2)  # As without the CRD.
    proxy.inject(LoseAnswer(), "DELETE .*/commands/b")
    proxy.inject(Answer(404), "DELETE .*/commands/taken")
    for fault in (Answer(409), Answer(500), LoseAnswer()):
        proxy.inject(fault, "PATCH .*/queues/r/status")
    standalone().wait_for("cannot watch commands")
    wait_states(admin, root="Open", default="Open")

    view.wait_event("default", "OpenQueue")
    wait_states(admin, q="Closed", r="Closed", s="Open")
    eventually(lambda: [reason for reason, _ in view.events("q")] == ["OpenQueue", "CloseQueue"])


def test_a_command_outlives_a_crash_before_or_after_it_is_carried_out(standalone, admin, view, proxy, audit):
    def pending():
        return [each["metadata"]["name"] for each in admin.list("Command")]

    admin.create(node("a"), queue("q", parent="root"))
    admin.create(command("a-close", "CloseQueue", "q"), command("b-open", "OpenQueue", "q"))
    proxy.inject(Drop(), "PATCH .*/queues/q/status", times=ALWAYS)
    process = standalone()
    process.wait_for("Command default/a-close")
    process.kill()
    assert pending() == ["a-close", "b-open"]

    # Two dry runs pass, and the real deletion does not. The next Command must not overtake this one.
    proxy.heal()
    proxy.inject(Delay(0), "DELETE .*/commands/a-close", times=2)
    proxy.inject(Answer(403), "DELETE .*/commands/a-close", times=ALWAYS)
    process = standalone()
    eventually(lambda: process.log.count("cannot delete Command default/a-close") > 1, "a second attempt")
    process.kill()
    assert (pending(), view.status("Queue", "q")["state"]) == (["a-close", "b-open"], "Closed")

    proxy.heal()
    admin.create(*gang("g", 2, queue="q", cpu=1))
    standalone()
    view.wait_bound("g-0", "g-1")
    eventually(lambda: not pending(), "the Commands to be deleted")
    wait_states(admin, q="Open")
    audit.check()


def test_a_command_that_cannot_be_deleted_is_refused_and_holds_up_no_other(standalone, admin, view, proxy):
    admin.create(queue("q", parent="root"), queue("r", parent="root"))
    admin.create(command("a-kept", "CloseQueue", "q"), command("b-next", "CloseQueue", "r"))
    proxy.inject(Answer(403), "DELETE .*/commands/a-kept", times=ALWAYS)
    standalone()
    assert "cannot be deleted" in view.wait_event("q", "FailedCommand")
    wait_states(admin, q="Open", r="Closed")


def test_switched_off_they_make_only_root_and_the_default_queue(lahar, admin, view, proxy):
    admin.create(node("a"), pod("bare"), *gang("g", 1), command("close", "CloseQueue", "default"))
    lahar()
    view.wait_bound("g-0")
    view.wait_caught_up()
    parents = {each["metadata"]["name"]: each["spec"].get("parent") for each in admin.list("Queue")}
    assert parents == {"default": None, "root": None}
    assert not proxy.count("commands|replicasets|^POST .*/podgroups")


def test_a_namespace_waits_until_the_queue_names_it(lahar, admin, view):
    admin.create(node("a"), namespace("team"), queue("q", annotations={"lahar.sh/namespaces": "team"}))
    admin.create(*gang("guest", 1, queue="q", namespace="team"), *gang("stranger", 1, queue="q"))
    lahar()
    view.wait_bound("guest-0")
    assert "may not use queue q" in view.wait_reason("PodGroup", "stranger", "NamespaceNotAllowed")["message"]
    admin.patch("Queue", "q", {"metadata": {"annotations": {"lahar.sh/namespaces": "default"}}})
    view.wait_bound("stranger-0")
    assert not view.terminating()
