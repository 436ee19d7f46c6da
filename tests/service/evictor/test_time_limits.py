"""Time limits on a real API server."""

from testbed import helm
from testbed.builders import CONTROLLED, gang, node, queue
from testbed.proxy import Answer
from testbed.waiting import eventually

LIMIT, HOLD = "lahar.sh/max-runtime", "lahar.sh/hold"


def is_held(admin, name):
    return HOLD in admin.get("PodGroup", name)["metadata"].get("annotations", ())


def owned(name):
    return gang(name, 1, gpu=1, group_fields={"meta": CONTROLLED}, spec={"terminationGracePeriodSeconds": 77})


def test_a_job_is_warned_ended_and_held_across_a_restart_and_an_earlier_one_is_left(start, admin, view, clock):
    admin.create(node("a", gpu=8), queue(), *owned("earlier"))
    first = start(clock=clock)
    view.wait_bound("earlier-0")
    admin.patch("Queue", "default", {"metadata": {"annotations": {LIMIT: "1h"}}})
    eventually(lambda: admin.get("ConfigMap", "lahar-history-volcano", helm.NAMESPACE), "the limit to be stored")
    admin.create(*owned("later"))
    view.wait_bound("later-0")
    first.kill()

    clock.skip(3300)
    start(clock=clock)
    assert "it will be ended at" in view.wait_event("later", "TimeLimit")
    view.wait_event("later-0", "TimeLimit")
    assert not view.terminating()
    clock.skip(600)  # The warning came late, so the end is put off.
    view.wait_caught_up()
    view.wait_terminating("later-0")
    assert is_held(admin, "later")
    assert admin.get("Pod", "later-0")["metadata"]["deletionGracePeriodSeconds"] == 77
    assert view.staying() == {"earlier-0"}

    # Its controller restarts it, with a new group.
    admin.delete("Pod", "later-0", force=True)
    admin.delete("PodGroup", "later")
    admin.create(*owned("later"))
    assert "reached its time limit of 1h" in view.wait_reason("PodGroup", "later", "Held")["message"]
    eventually(lambda: is_held(admin, "later"), "the hold to be written again")
    view.wait_caught_up()
    assert view.staying() == {"earlier-0"}
    admin.patch("PodGroup", "later", {"metadata": {"annotations": {HOLD: None}}})
    view.wait_bound("later-0")


def test_a_group_that_refuses_its_hold_does_not_save_the_job(start, admin, view, proxy, kubelet):
    admin.create(node("a", gpu=8), queue(annotations={LIMIT: "2s"}), *gang("job", 1, gpu=1))
    process = start()
    view.wait_bound("job-0")
    proxy.inject(Answer(422), "^PATCH .*/podgroups/job$", times=float("inf"))
    eventually(lambda: not view.nodes(), "the end of the job")
    admin.create(gang("job", 1, gpu=1)[1])
    view.wait_message("Pod", "job-0", "it is held")
    assert "cannot write the hold" in process.log


def test_a_pod_that_its_owner_deletes_with_weeks_of_grace_is_still_ended_at_its_limit(start, admin, view, clock):
    admin.create(node("a", gpu=8), queue(annotations={LIMIT: "1h"}), *owned("job"))
    start(clock=clock)
    view.wait_bound("job-0")
    admin.request("DELETE", "/api/v1/namespaces/default/pods/job-0", {"gracePeriodSeconds": 2_000_000})
    view.wait_caught_up()
    assert admin.get("Pod", "job-0")["metadata"]["deletionGracePeriodSeconds"] == 2_000_000
    clock.skip(3700)
    view.wait_caught_up()
    eventually(lambda: admin.get("Pod", "job-0")["metadata"]["deletionGracePeriodSeconds"] <= 77, "a shorter grace")
    assert not is_held(admin, "job")
