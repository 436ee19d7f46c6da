"""The rows of `lahar jobs` for objects that are odd, and the names that its sister commands take."""

import pytest

from lahar import objects
from lahar.cli.entry import with_command_first
from lahar.explanation.subject import find_jobs, find_subject, namespace_in
from lahar.explanation.written import as_written
from lahar.manifests import InputError
from lahar.objects.devices import ResourceClaim
from lahar.objects.podgroups import CoschedulingGroup
from lahar.report.jobs import job_rows
from lahar.report.jobs_table import jobs_as_table
from lahar.scheduler.model.reasons import Held
from lahar.scheduler.reservations.reasons import start_in
from lahar.service.status.updater import notice_of
from testbed.builders import gang, group, manifest, node, pod
from tests.other_gangs import COSCHEDULING, other_gang
from tests.scheduler.harness import NOW, flatten, plan, stamp
from tests.scheduler.reservations.scenes import job, reserving
from tests.scheduler.reservations.test_room import one_idle_node

KINDS = {(kind.api.api_version, kind.api.kind): kind for kind in (*objects.KINDS, CoschedulingGroup, ResourceClaim)}


def read(*manifests):
    dated = (
        each | {"metadata": {"creationTimestamp": stamp(NOW - 60)} | each["metadata"]} for each in flatten(manifests)
    )
    return [objects.convert(each, KINDS[each["apiVersion"], each["kind"]]) for each in dated]


def rows(*manifests):
    return {row.title.partition("/")[2]: row for row in job_rows(read(*manifests), ["volcano"], NOW)}


def owned(name, api_version, kind, owner, uid="u"):
    reference = {"apiVersion": api_version, "kind": kind, "name": owner, "uid": uid, "controller": True}
    return group(name, meta={"ownerReferences": [reference]})


def test_gpus_are_counted_in_every_form_and_a_shared_claim_once():
    request = {"name": "main", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 3}}
    nic = {"name": "nic", "exactly": {"deviceClassName": "rdma"}}
    meta, devices = {"namespace": "default"}, {"devices": {"requests": [request, nic]}}
    claim = manifest("resource.k8s.io/v1", "ResourceClaim", "c", meta=meta, spec=devices)
    found = rows(
        claim,
        gang("claims", 2, spec={"resourceClaims": [{"name": "x", "resourceClaimName": "c"}]}),
        gang("slices", 2, **{"nvidia.com/mig-1g.5gb": 1}),
        gang("amd", 2, **{"amd.com/gpu": 2}),
        group("unadmitted", 4, minResources={"requests.nvidia.com/gpu": "32"}),
    )
    assert {title: row.gpus for title, row in found.items()} == {
        "claims": 3,
        "slices": 0.28,
        "amd": 4,
        "unadmitted": 32,
    }


def test_pods_without_a_group_are_listed_and_those_of_other_schedulers_are_not():
    theirs = {"spec": {"schedulerName": "other"}}
    found = rows(pod("bare"), pod("orphan", "gone"), pod("x", **theirs), other_gang(COSCHEDULING, "ring", 1, **theirs))
    assert {title: (row.reason, row.waited_seconds) for title, row in found.items()} == {
        "pod/bare": ("NotWritten", 60),
        "gone": ("NotWritten", 60),
    }


def test_a_stale_condition_is_not_shown_and_a_job_that_runs_in_part_says_why_the_rest_waits():
    stale = {"conditions": [{"type": "Unschedulable", "status": "True", "reason": "NoNodeFits", "message": "old"}]}
    full = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "QueueLimit", "message": "full"}]}
    scene = [group("started") | {"status": stale}, pod("s", "started", on="a")]
    scene += [*gang("elastic", 1, on="a"), pod("more", "elastic", status=full)]
    assert {title: (row.state, row.reason) for title, row in rows(scene).items()} == {
        "started": ("running", None),
        "elastic": ("running", "QueueLimit"),
    }
    answer = as_written(find_subject("elastic", None, read(scene), []), read(scene), ["volcano"], NOW)
    assert (answer.reason, answer.obstacle.message) == ("MinimumBound", "full")


def test_what_a_tenant_writes_stays_on_its_own_line():
    odd = "\x1b[2J\n" + "x" * 5000
    condition = {"type": "Unschedulable", "status": "True", "reason": odd, "message": odd}
    scene = [group("odd", queue=odd) | {"status": {"conditions": [condition]}}, group("plain")]
    header, *lines = jobs_as_table(list(rows(scene).values()), NOW, 100, with_namespaces=False)
    assert [(line.isprintable(), len(line) <= 100) for line in (header, *lines)] == [
        (True, True),
        (True, False),
        (True, True),
    ]


def test_the_start_that_is_read_from_a_message_is_the_job_s_own():
    reasons = plan(one_idle_node(), job("long", 1, "3h", gpu=1), config=reserving("proportion")).reasons
    start, is_estimate = start_in(reasons["big"])
    assert (start.timestamp(), is_estimate) == (NOW + 7200, False)
    assert "expected to start by" in reasons["long"]
    assert start_in(reasons["long"]) is start_in(reasons["big"].replace("2026-01", "2026-99")) is None
    assert max(map(len, reasons.values())) < 200


def told(*scene, **options):
    """Returns the table's line and the explanation of the job `big`, from the reason that a cycle gives it."""
    reason, _, message = plan(*scene, **options).reasons["big"].partition(": ")
    condition = {"type": "Unschedulable", "status": "True", "reason": reason, "message": message}
    written = [group("big") | {"status": {"conditions": [condition]}}, pod("big-0", "big")]
    _, line = jobs_as_table(list(rows(written).values()), NOW, 200, with_namespaces=False)
    return line, as_written(find_subject("big", None, read(written), []), read(written), ["volcano"], NOW)


def test_the_table_does_not_say_that_no_gpu_is_free_while_some_are():
    assert "NoNodeFits: only 1 of 2 pods fit, and then 2 of 2 nodes short of" in told(one_idle_node())[0]
    assert "NoNodeFits: 1 of 1 node short of" in told(node("n", gpu=4), job("big", 2))[0]


def test_a_job_with_a_reservation_and_no_time_is_told_why():
    _, answer = told(one_idle_node(None), config=reserving("proportion"))
    assert answer.estimate.message == "it has a reservation, and waits for jobs whose end is unknown"


def test_a_nominated_job_is_due():
    leaving = job("old", on="n", meta={"deletionTimestamp": stamp(NOW + 20)})
    line, answer = told(node("n", gpu=8), leaving, job("big"))
    assert (line.split()[7], answer.estimate.message.startswith("as soon as")) == ("due", True)


def test_what_a_tenant_writes_is_escaped_in_a_condition_or_an_event():
    assert notice_of(Held("\x1b[2J\nnext")).message.startswith(r"it is held, because \x1b[2J\nnext;")


def test_a_set_is_changed_whole_and_explained_by_the_gang_and_a_title_means_its_own_kind():
    scene = read(
        [owned(f"podgroup-u{suffix}", "jobset.x-k8s.io/v1alpha2", "JobSet", "set") for suffix in ("", ".1")],
        owned("same-u", "batch.volcano.sh/v1alpha1", "Job", "same"),
        owned("podgroup-v", "batch/v1", "Job", "same", "v"),
    )
    assert [each.key for each in find_jobs("set", "default", scene)] == ["default/podgroup-u", "default/podgroup-u.1"]
    names = ("jobset/set", "jobset/set.1", "job/same", "vcjob/same")
    found = [find_subject(name, None, scene, []).job.partition("/")[2] for name in names]
    assert found == ["podgroup-u", "podgroup-u.1", "podgroup-v", "same-u"]
    assert [each.key for each in find_jobs("job/same", "default", scene)] == ["default/podgroup-v"]
    with pytest.raises(InputError, match="could mean default/job/same, default/vcjob/same"):
        find_jobs("same", "default", scene)


@pytest.mark.parametrize(
    ("typed", "namespace"),
    [("x", None), ("job/x", None), ("Jobs.batch/x", None), ("ml/x", "ml"), ("vj/ml/x", "ml"), ("ml/jobset/x", "ml")],
)
def test_the_namespace_in_a_name(typed, namespace):
    assert namespace_in(typed) == namespace


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("", "jobs"),
        ("-A -w", "jobs -A -w"),
        ("-n plan", "jobs -n plan"),
        ("-n ml --context=eu explain x -o json", "explain -n ml --context=eu x -o json"),
        ("--user ada", "jobs --user ada"),
        ("--help", "--help"),
    ],
)
def test_kubectl_s_flags_may_come_before_the_command(typed, run):
    assert with_command_first(typed.split()) == run.split()
