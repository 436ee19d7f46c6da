"""`lahar maintenance` on a real API server, and windows and selectors in the commands that read files."""

import csv
import json
import time
from math import inf

import pytest

from lahar import kube
from lahar.manifests import InputError
from lahar.report.maintenance import NodeOutlook
from testbed.builders import CONTROLLED, gang, manifest, node
from tests.commands import dump, lahar, printed
from tests.scheduler.harness import NOW, World, stamp
from tests.scheduler.reservations.scenes import job
from tests.scheduler.test_maintenance import DAEMON, MAINTENANCE, due
from tests.service.harness import RUN

RBAC = "rbac.authorization.k8s.io"
AT_NOON = f"--now={stamp(NOW)}"


def test_explain_gives_the_run_time_that_would_do_and_a_start_after_a_long_window():
    given = dump(due("n", 6, 240), job("long", 1, "8h"))
    answer = json.loads(printed("explain", "long", "-", AT_NOON, "-o", "json", given=given))
    assert "2026-01-01 18:00 to 2026-01-11 12:00 UTC" in answer["message"]
    assert (
        "maintenance keeps it off 1 node (n): it states 8h, and a job must end within 6h to start there"
        in answer["notes"]
    )
    assert answer["ever"]["fits"]
    assert "2026-01-11T12:00:00Z" in answer["estimate"].values()


def test_a_simulation_starts_the_long_job_when_a_long_window_ends(tmp_path):
    (tmp_path / "nodes.json").write_text(dump(due("n", -6, 180)))  # A trace begins at midnight.
    trace = "name,arrival,duration,estimate,gpus\nlong,0,8h,8h,4\nshort,0,2h,2h,4\n"
    rows = printed("simulate", "-", tmp_path / "nodes.json", "--format=csv", "--output=csv", given=trace)
    starts = {row["job"]: float(row["start_seconds"]) / 3600 for row in csv.DictReader(rows.splitlines())}
    assert starts == {"default/long": 192, "default/short": 0}


def test_a_plan_warns_of_an_annotation_that_cannot_be_read():
    done = lahar("plan", "-", given=dump(node("n", annotations={MAINTENANCE: "friday"}), gang("j", 1, cpu=1)))
    assert done.returncode == 0
    assert f"no job starts there: {MAINTENANCE}: two times are needed" in done.stderr


@pytest.mark.parametrize(
    ("running", "in_the_way"),
    [
        (job("j", 1, "10s", on="n", ran=60), ["default/j"]),
        (gang("j", 1, on="n", gpu=8, meta=DAEMON), ["default/j"]),
        (gang("j", 1, on="n", cpu=1, meta=DAEMON), []),
    ],
    ids=["outlived its run time", "disguised as a DaemonSet's", "a DaemonSet's"],
)
def test_a_tenant_cannot_make_a_node_look_empty(running, in_the_way):
    world = World(due("n"), running)
    world.cycle()
    [outlook] = NodeOutlook.of(world.cluster, {"n": world.cluster.nodes.named("n").facts.maintenance}, NOW)
    assert (outlook.in_the_way, outlook.empty_at) == (in_the_way, inf if in_the_way else NOW)


RACKS = [node("a", labels={"rack": "r1", "x.io/spot": ""}), node("b", labels={"rack": "r2"}), node("c")]


@pytest.mark.parametrize(
    ("value", "drained"),
    [
        ("rack=r1", "a"),
        ("rack != r1", "bc"),
        ("rack in (r1, r2),!x.io/spot", "b"),
        ("rack notin (r2),rack", "a"),
        ("x.io/spot", "a"),
        ("node/a,node/c", "ac"),
    ],
)
def test_without_node_takes_a_selector(value, drained):
    plan = json.loads(printed("plan", "-", f"--without-node={value}", "-o", "json", given=dump(RACKS)))
    assert plan["drain"]["nodes"] == list(drained)


@pytest.mark.parametrize(("value", "error"), [("rack=r9", "no node matches"), ("rack=r1,", "is not a label selector")])
def test_a_selector_that_is_wrong_or_matches_nothing_is_refused(value, error):
    with pytest.raises(InputError, match=error):
        printed("plan", "-", f"--without-node={value}", given=dump(RACKS))


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--start=now --end=1h", "name the nodes"),
        ("a --start=now", "needs both"),
        ("a --start=2030-01-01T10:00:00 --end=1h", "is not a time with its zone"),
        ("a --start=2020-01-01T10:00:00Z --end=1h", "must not have passed"),
        ("a --start=2999-01-01T10:00:00Z --end=1000d", "is not in the years"),
        ("a --start=now --end=1h --cancel", "takes no --start"),
    ],
)
def test_a_wrong_window_is_refused_before_the_cluster_is_asked(flags, error, tmp_path):
    with pytest.raises(InputError, match=error):
        printed("maintenance", *flags.split(), f"--kubeconfig={tmp_path / 'none'}")


def test_announcing_showing_and_cancelling(control_plane, admin, view, spawn, tmp_path):
    def maintenance(*flags):
        return printed("maintenance", f"--kubeconfig={control_plane.kubeconfig}", *flags)

    def stating(name, runtime, **fields):
        return gang(name, 1, cpu=1, group_fields={"annotations": {"lahar.sh/runtime": runtime}}, **fields)

    admin.create(*RACKS[:2], node("c", annotations={MAINTENANCE: "friday"}))
    admin.create(
        *stating("brief", "1h", on="a"), *stating("slow", "30h", on="a"), *gang("endless", 1, on="b", meta=CONTROLLED)
    )
    for flags in (["--selector="], ["a", "nowhere"]):
        with pytest.raises(InputError):
            maintenance(*flags, "--start=6h", "--end=4h")
    assert [each["name"] for each in json.loads(maintenance("--output=json"))["nodes"]] == ["c"]

    a, b = json.loads(maintenance("-l", "rack", "--start=6h", "--end=4h", "--output=json"))["nodes"]
    assert admin.get("Node", "b")["metadata"]["annotations"][MAINTENANCE] == f"{b['start']}/{b['end']}"
    assert (a["pods"], a["inTheWay"], b["emptyAt"], b["inTheWay"]) == (2, ["default/slow"], None, ["default/endless"])
    assert stamp(time.time() + 29 * 3600) < a["emptyAt"] < stamp(time.time() + 31 * 3600)
    assert "two times are needed" in maintenance()

    spawn(*RUN, f"--kubeconfig={control_plane.kubeconfig}", "--leader-elect=false")
    admin.create(*stating("long", "8h"), *stating("short", "2h"))
    view.wait_bound("short-0")
    view.wait_message("PodGroup", "long", "due for maintenance")
    assert "two times are needed" in view.wait_event("c", "Invalid")
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "reader"}
    subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}]
    admin.create(
        manifest("v1", "ServiceAccount", "reader", meta={"namespace": "default"}),
        manifest(f"{RBAC}/v1", "ClusterRole", "reader", rules=[rule]),
        manifest(f"{RBAC}/v1", "ClusterRoleBinding", "reader", roleRef=role, subjects=subjects),
    )
    reader = control_plane.write_kubeconfig(tmp_path / "reader", user={"token": admin.token_of("reader", "default")})
    with pytest.raises(InputError, match=r"2 of 2 nodes may not have been changed \(a, b\): .*forbidden"):
        printed("maintenance", f"--kubeconfig={reader}", "a,b", "--cancel")
    maintenance("b", "--cancel")
    view.wait_bound("long-0")
    assert view.nodes()["long-0"] == "b"


def test_a_job_that_starts_just_before_the_window_is_written_is_in_the_way(control_plane, admin, monkeypatch):
    async def patch_after_a_start(*arguments, patch=kube.patch):
        admin.create(*gang("quick", 1, on="a", cpu=1))
        return await patch(*arguments)

    admin.create(node("a"))
    monkeypatch.setattr(kube, "patch", patch_after_a_start)
    flags = (f"--kubeconfig={control_plane.kubeconfig}", "--start=now", "--end=1h", "--output=json")
    assert json.loads(printed("maintenance", "a", *flags))["nodes"][0]["inTheWay"] == ["default/quick"]
