"""Lahar while Volcano schedules: as a dry run, and by mistake as a second scheduler."""

import time

import pytest

from lahar.objects.volcano import NAMESPACES_ANNOTATION
from lahar.service.shadow.comparison import HEAD_START
from testbed.builders import HOSTNAME, PREFERRED, gang, group, node, pod, priority_class, queue
from testbed.waiting import eventually
from tests.beside_volcano.scenes import names
from tests.service.evictor.scenes import occupied, urgent
from tests.service.harness import WRITES
from tests.service.operating.probes import records


@pytest.fixture
def dry_run(lahar_run, vc_scheduler, account, admin):
    """Starts it beside a Volcano that comes round once a second, as by default."""

    def start():
        admin.create(queue())
        process = lahar_run("--dry-run", "--log-format=json", token=account(dryRun=True))
        process.wait_for("read the cluster")
        vc_scheduler("--schedule-period=1s").wait_cycles()
        return process

    return start


def differences(process):
    return {(each["would"], each["subject"].removeprefix("default/")) for each in records(process, "difference")}


def test_a_dry_run_reports_a_job_left_waiting_and_pods_evicted_needlessly(dry_run, admin, view, kubelet, proxy):
    # Volcano tries a gang in one order, and the small pod takes the only node that the large one fits.
    admin.create(node("large", cpu=8, labels={"pool": "x"}), node("small", cpu=2, labels={"pool": "x"}))
    in_pool = {"nodeSelector": {"pool": "x"}}
    is_large = {"key": HOSTNAME, "operator": "In", "values": ["large"]}
    prefers_large = {"weight": 100, "preference": {"matchExpressions": [is_large]}}
    leaning = {"affinity": {"nodeAffinity": {PREFERRED: [prefers_large]}}}
    first = pod("uneven-0", "uneven", cpu=2, spec=in_pool | leaning, annotations={"volcano.sh/task-priority": "9"})
    uneven = [first, pod("uneven-1", "uneven", cpu=8, spec=in_pool)]
    # Volcano evicts from the lowest priority upwards until the preemptor fits, whatever the victims hold.
    bystanders = gang("bystander", 2, min_member=1, on="gpus", cpu=1)
    holder = gang("holder", 1, on="gpus", gpu=8, group_fields={"priorityClassName": "middle"})
    admin.create(priority_class("middle", 10), node("gpus", gpu=8), *bystanders, *holder)
    process = dry_run()

    admin.create(*uneven, group("uneven", 2), *urgent("preemptor"))
    view.wait_bound("preemptor-0")
    eventually(lambda: ("start", "uneven") in differences(process), "the report")
    assert differences(process) == {("start", "uneven"), ("spare", "bystander-0"), ("spare", "bystander-1")}
    assert (view.staying(), view.nodes()["preemptor-0"]) == ({"preemptor-0"}, "gpus")
    assert process.stop() == 0
    assert proxy.count(WRITES) == 0


def test_a_dry_run_reports_nothing_where_the_two_agree_but_for_ties(dry_run, admin, view, kubelet, audit):
    for name in "abcd":
        admin.create(*occupied(name, 4, min_member=1))
    admin.create(*gang("too-large", 2, cpu=100), group("growing", 1))
    process = dry_run()

    # One job is never without a new pod, for longer than Volcano may take over any.
    until, size = time.monotonic() + HEAD_START + 2, 0
    admin.create(*urgent("preemptor", 3, gpu=2), *gang("small", 3, cpu=1), *gang("best-effort", 2))
    while time.monotonic() < until:
        admin.create(pod(f"growing-{size}", "growing", cpu="10m"))
        size += 1
        time.sleep(0.05)
    view.wait_bound(*names("preemptor", 3), *names("small", 3), *names("best-effort", 2), *names("growing", size))
    assert process.stop() == 0
    assert len(audit.victims) == 3
    assert {each["would"] for each in records(process, "would")} >= {"start", "evict"}
    assert differences(process) == set()


def test_lahar_reports_the_binds_of_a_volcano_that_was_left_running(lahar_run, vc_scheduler, admin, view):
    admin.create(queue(), node("a"), queue("private", annotations={NAMESPACES_ANNOTATION: "elsewhere"}))
    process = lahar_run()
    admin.create(*gang("ours", 2, cpu=1))
    view.wait_bound(*names("ours", 2))
    # Lahar would win any race, so this is a job that only Volcano is willing to start.
    admin.create(*gang("theirs", 2, queue="private", cpu=1))
    view.wait_event("theirs", "Unschedulable")
    assert process.metric("lahar_foreign_binds_total") == 0

    vc_scheduler()
    process.wait_metric("lahar_foreign_binds_total", 2)
    process.wait_for("ERROR another process bound default/theirs-")
    eventually(lambda: "ForeignBind" in {each["reason"] for each in admin.list("v1/Event")}, "the Event")
