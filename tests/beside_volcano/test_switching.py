"""One scheduler takes over from the other, with a preemption half done."""

import pytest

from testbed.builders import gang, node, pod, queue
from testbed.proxy import ALWAYS, DELETES, Answer, Delay
from testbed.waiting import eventually
from tests.beside_volcano.scenes import names
from tests.service.evictor.scenes import occupied, urgent
from tests.service.harness import WRITES

ELECTING = (
    "--leader-elect=true",
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=200ms",
)


@pytest.fixture(autouse=True)
def _open_queue(admin):
    """Volcano serves no queue until its controller manager has opened it."""
    admin.create(queue())


def allow_one_delete(proxy):
    proxy.inject(Delay(0), DELETES)
    proxy.inject(Answer(503), DELETES, times=ALWAYS)


def test_lahar_evicts_nobody_more_and_keeps_the_room_that_volcano_was_freeing(
    vc_scheduler, lahar_run, admin, view, kubelet, begin_audit
):
    kubelet.finishes_deletions = False
    for name in "abc":
        admin.create(*occupied(name, 2, min_member=1))
    admin.create(*urgent("preemptor", 2, gpu=2))
    volcano = vc_scheduler()
    eventually(lambda: view.terminating() and view.nominations(), "Volcano's preemption")
    volcano.stop()
    # Volcano nominates only a pod that had a victim of its own.
    [freed], audit = view.nominations().values(), begin_audit()

    admin.create(*gang("small", 1, gpu=1))
    lahar_run()
    view.wait_event("small", "Unschedulable")
    kubelet.finishes_deletions = True
    view.wait_bound(*names("preemptor", 2))
    assert {view.nodes()[each] for each in names("preemptor", 2)} == {freed}
    audit.check()
    assert audit.victims == []


def test_lahar_takes_the_rest_of_the_gang_that_volcano_had_begun_on(
    vc_scheduler, lahar_run, control_plane, admin, view, kubelet, begin_audit, tmp_path
):
    kubelet.finishes_deletions = False
    admin.create(*occupied("a", 2), *occupied("b", 2), *occupied("c", 2), *urgent("preemptor"))
    # Volcano is cut short after the first pod of whichever job it chooses.
    anything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "create", "update", "patch"]}
    first_pods = anything | {"verbs": ["delete"], "resourceNames": ["on-a-0", "on-b-0", "on-c-0"]}
    user = {"token": admin.service_account_token("volcano", [anything, first_pods])}
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "volcano.kubeconfig", user=user)
    volcano = vc_scheduler(f"--kubeconfig={kubeconfig}", "--schedule-period=1h")
    volcano.wait_for("Failed to evict")
    eventually(lambda: view.terminating() and view.nominations(), "half a preemption")
    volcano.stop()
    [freed], audit = view.nominations().values(), begin_audit()

    lahar_run()
    view.wait_terminating(*names(f"on-{freed}", 2))
    kubelet.finishes_deletions = True
    view.wait_bound("preemptor-0")
    audit.check()
    assert audit.victims == [f"on-{freed}-1"]


def test_volcano_binds_the_preemptor_where_lahar_had_made_room(vc_scheduler, lahar_run, admin, view, kubelet, audit):
    kubelet.finishes_deletions = False
    admin.create(*occupied("a", 2), *occupied("b", 2), *occupied("c", 2), *urgent("preemptor", 2, gpu=4))
    process = lahar_run()
    eventually(lambda: len(view.terminating()) == 2, "Lahar's preemption")
    assert process.stop() == 0
    victims, held = view.terminating(), view.nominations()

    vc_scheduler().wait_cycles(3)
    kubelet.finishes_deletions = True
    view.wait_bound(*held)
    assert held.items() <= view.nodes().items()
    audit.check()
    assert sorted(audit.victims) == sorted(victims)


def test_volcano_leaves_a_job_half_evicted_and_lahar_finishes_it_on_its_return(
    vc_scheduler, lahar_run, admin, view, kubelet, audit, proxy
):
    kubelet.finishes_deletions = False
    admin.create(*occupied("a", 2), *urgent("preemptor", gpu=4))
    allow_one_delete(proxy)
    process = lahar_run()
    eventually(view.terminating, "the first of the job to go")
    assert process.stop() == 0

    volcano = vc_scheduler()
    kubelet.finishes_deletions = True
    view.wait_bound("preemptor-0")
    volcano.wait_cycles(3)
    volcano.stop()
    assert (audit.findings(), view.is_marked("on-a")) == (["default/on-a is partly bound: it lacks 1"], True)

    proxy.heal()
    lahar_run()
    audit.check()
    assert sorted(audit.victims) == names("on-a", 2)


def test_a_job_that_became_whole_again_under_volcano_is_not_evicted_for_its_old_mark(
    vc_scheduler, lahar_run, admin, view, kubelet, audit, proxy
):
    admin.create(*occupied("a", 2), *urgent("preemptor", gpu=4))
    allow_one_delete(proxy)
    process = lahar_run()
    view.wait_bound("preemptor-0")
    process.kill()
    [victim] = audit.victims

    admin.create(node("b", gpu=8), pod("replacement", "on-a", gpu=4))
    volcano = vc_scheduler()
    view.wait_bound("replacement")
    volcano.stop()
    assert view.is_marked("on-a")

    proxy.heal()
    lahar_run()
    eventually(lambda: not view.is_marked("on-a"), "the mark to go")
    audit.check()
    assert audit.victims == [victim]


def test_the_lease_passes_from_volcano_to_lahar_and_back(
    vc_scheduler, lahar_run, admin, view, kubelet, begin_audit, proxy
):
    kubelet.finishes_deletions = False
    admin.create(*occupied("a", 2), *occupied("b", 2))
    volcano = vc_scheduler(*ELECTING)
    volcano.wait_cycles()
    process = lahar_run(*ELECTING)
    process.wait_for("standing by")
    admin.create(*urgent("first"))
    eventually(lambda: len(view.terminating()) == 2 and view.nominations(), "Volcano's preemption")
    assert proxy.count(WRITES) == 0

    volcano.stop()
    audit = begin_audit()
    process.wait_for("leading")
    volcano = vc_scheduler(*ELECTING)
    kubelet.finishes_deletions = True
    view.wait_bound("first-0")
    kubelet.finishes_deletions = False
    admin.create(*urgent("second"))
    eventually(lambda: len(audit.victims) == 2, "Lahar's preemption")
    assert "Start scheduling" not in volcano.log
    assert process.metric("lahar_foreign_binds_total") == 0

    assert process.stop() == 0
    process.wait_for("gave up the Lease")
    kubelet.finishes_deletions = True
    view.wait_bound("second-0")
    audit.check()
    assert (len(audit.victims), proxy.count("/binding$")) == (2, 1)
