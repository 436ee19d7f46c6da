"""An admission webhook does not answer for one namespace."""

from lahar.kube.client import MOST_IN_FLIGHT
from lahar.runtime.eviction_executor import sender
from testbed.builders import HOSTNAME, gang, namespace, node, priority_class
from testbed.waiting import eventually
from testbed.webhook import BINDING, DELETION, hanging
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import preempting


def test_another_namespace_is_served_while_every_bind_of_one_hangs(lahar, admin, view, audit, control_plane):
    admin.create(namespace("hung"), node("a", pods=500))
    singles = (each for number in range(40) for each in gang(f"single{number}", 1, namespace="hung", cpu="1m"))
    admin.create_many([*gang("large", 130, namespace="hung", cpu="1m"), *singles])
    with hanging(control_plane, BINDING, "hung") as kept_waiting:
        process = lahar()
        eventually(lambda: len(kept_waiting) >= MOST_IN_FLIGHT, "the binds to hang")
        admin.create(*gang("well", 2, cpu=1), *gang("too-large", 1, cpu=1000))
        view.wait_event("well", "Scheduled")
        view.wait_event("too-large", "Unschedulable")
        # No hung request has ended, so none of this had to wait for the slot of one.
        assert (view.nodes().keys(), "cannot bind" in process.log) == ({"well-0", "well-1"}, False)
        assert len(kept_waiting) == len(set(kept_waiting))
    audit.check()


def test_a_gang_behind_a_hung_webhook_says_so_and_keeps_no_room(lahar, admin, view, audit, control_plane):
    admin.create(namespace("hung"), node("a", gpu=8), *gang("g", 4, namespace="hung", gpu=2))

    def reason():
        return str(admin.get("PodGroup", "g", "hung")["status"].get("conditions"))

    with hanging(control_plane, BINDING, "hung", timeout=1):
        lahar()
        eventually(lambda: "BindFailed" in reason(), "the reason")
        assert 'failed calling webhook "guard.example.com"' in reason()
        admin.create(*gang("next", 1, gpu=8))
        view.wait_bound("next-0")
    audit.check()
    assert view.nodes().keys() == {"next-0"}


def test_a_preemption_goes_on_while_the_deletes_of_another_namespace_hang(
    lahar, admin, view, kubelet, audit, control_plane, tmp_path
):
    admin.create(namespace("hung"), priority_class("high", 1000), node("a", cpu=40), *occupied("b"))
    admin.create_many(gang("many", 40, on="a", namespace="hung", cpu=1))
    on_a = {"spec": {"nodeSelector": {HOSTNAME: "a"}}, "group_fields": {"priorityClassName": "high"}}
    admin.create(*gang("first", 1, cpu=40, **on_a))
    with hanging(control_plane, DELETION, "hung") as kept_waiting:
        process = lahar(preempting(tmp_path))
        eventually(lambda: len(kept_waiting) >= sender.MOST_IN_FLIGHT, "the deletes to hang")
        admin.create(*urgent("second"))
        view.wait_bound("second-0")
        assert (audit.victims, "cannot evict" in process.log) == (["on-b-0"], False)
    view.wait_bound("first-0")
    audit.check()
