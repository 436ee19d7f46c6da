"""A webhook protects one pod of a gang that would be a victim."""

from testbed.builders import priority_class
from testbed.proxy import DELETES
from testbed.webhook import DELETION, denying
from tests.service.evictor.scenes import occupied, urgent
from tests.service.faults.scenes import preempting


def test_gangs_that_cannot_go_whole_lose_no_pod_and_one_that_can_is_taken(
    lahar, admin, view, proxy, kubelet, audit, control_plane, tmp_path
):
    admin.create(priority_class("high", 1000), *occupied("a", 8), *occupied("b", 8), *urgent("preemptor"))
    with denying(control_plane, DELETION, "on-a-5", "on-b-5"):
        lahar(preempting(tmp_path))
        for protected in ("on-a-5", "on-b-5"):
            assert "denied the request" in view.wait_event(protected, "EvictFailed")
        view.wait_caught_up()
        audit.check()
        assert (len(view.staying()), proxy.count(DELETES), proxy.count("^PATCH .*/on-.-./status$")) == (16, 0, 0)

        admin.create(*reversed(occupied("c", 8)))  # The node last, so that it is never idle.
        view.wait_bound("preemptor-0")
    audit.check()
    assert sorted(audit.victims) == [f"on-c-{i}" for i in range(8)]
