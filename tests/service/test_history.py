"""The history on a real API server: through restarts, failover and crashes, and as the commands read it."""

import base64
import csv
import json
from datetime import UTC, datetime

import pytest

from lahar.objects import convert
from lahar.objects.history import DATA_KEY, LABEL, HistoryMap, Stored
from testbed import helm
from testbed.builders import gang, manifest, node, queue
from testbed.proxy import Answer, Gate
from testbed.waiting import eventually
from tests.commands import lahar as run_command, printed

CURRENT = "lahar-history-volcano"
HOUR, DAY = 3600, 86_400
METRICS = ("--enable-metrics", "--listen-address=127.0.0.1:0")
NODE = node("a", gpu=8, labels={"nvidia.com/gpu.product": "H100"})


def of(user, name, **fields):
    return gang(name, 1, group_fields={"labels": {"lahar.sh/user": user}}, **{"gpu": 8, "cpu": 2} | fields)


def stored(admin, name=CURRENT):
    found = admin.get("ConfigMap", name, helm.NAMESPACE)
    return found and convert(found, HistoryMap).content()


def config_map(name, content, namespace=helm.NAMESPACE):
    data = {DATA_KEY: base64.b64encode(content).decode()}
    return manifest("v1", "ConfigMap", name, {LABEL: "volcano"}, meta={"namespace": namespace}, binaryData=data)


def end(admin, name):
    admin.delete("Pod", f"{name}-0", force=True)
    admin.delete("PodGroup", name)


def in_hours(hours):
    return f"--now={datetime.fromtimestamp(datetime.now(UTC).timestamp() + hours * HOUR, UTC).isoformat()}"


@pytest.fixture
def usage(control_plane):
    def usage(*flags):
        last_month = f"--since={datetime.fromtimestamp(datetime.now(UTC).timestamp() - DAY, UTC):%Y-%m}"
        return printed("usage", f"--kubeconfig={control_plane.kubeconfig}", last_month, *flags)

    return usage


@pytest.fixture
def fair(tmp_path):
    path = tmp_path / "fair.json"
    path.write_text(
        json.dumps({"actions": "allocate", "tiers": [{"plugins": [{"name": "gang"}, {"name": "fairshare"}]}]})
    )
    return path


def test_usage_outlives_its_pods_and_the_process_and_decides_who_goes_next(
    lahar, admin, view, clock, usage, fair, control_plane
):
    admin.create(NODE, queue(), *of("u1", "past"))
    first = lahar(f"--scheduler-conf={fair}", *METRICS, clock=clock)
    view.wait_bound("past-0")
    view.wait_caught_up()
    clock.skip(2 * HOUR)
    end(admin, "past")
    view.wait_caught_up()
    assert first.metric("lahar_user_decayed_usage", user="u1", resource="nvidia.com/gpu") == pytest.approx(
        2.34, abs=0.1
    )
    assert first.stop() == 0

    [row] = json.loads(usage("-ojson", in_hours(3)))["users"]
    assert (row["queue"], row["name"], row["decayedUsage"]) == ("default", "u1", 1)
    assert (row["gpuHours"], row["gpuHoursByModel"]["H100"], row["cpuHours"]) == pytest.approx((16, 16, 4), abs=0.2)
    [line] = csv.DictReader(usage("-ocsv", in_hours(3)).splitlines())
    assert (line["user"], float(line["gpu_hours:H100"])) == ("u1", row["gpuHours"])

    # A tenant's own ConfigMap of that name counts for nothing.
    admin.create(*of("u1", "a1"), *of("u2", "b1"), config_map(CURRENT, Stored(1, 0, {}).packed(), "default"))
    flags = ("--cluster", f"--kubeconfig={control_plane.kubeconfig}", f"--config={fair}", "-ojson", in_hours(3))
    assert [each["pod"] for each in json.loads(printed("plan", *flags))["binds"]] == ["default/b1-0"]
    lahar(f"--scheduler-conf={fair}", clock=clock)
    view.wait_bound("b1-0")


def test_after_a_crash_the_standby_charges_what_vanished_up_to_the_last_renewal_and_an_idle_leader_writes_nothing(
    lahar, admin, view, proxy
):
    election = ("--leader-elect=true", "--leader-elect-retry-period=200ms", "--leader-elect-renew-deadline=2s")
    election += ("--leader-elect-lease-duration=3s",)
    admin.create(NODE, queue(), *of("u1", "job"))
    leader = lahar(*election)
    written = eventually(lambda: stored(admin), "the first write")
    standby = lahar(*election)
    standby.wait_for("standing by")

    def renewed():
        lease = admin.get("Lease", "volcano", helm.NAMESPACE)
        return datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()

    eventually(lambda: renewed() > written.as_of + 2, "some time to pass")
    leader.kill()
    last_seen = renewed()
    assert proxy.count("^(POST|PATCH) .*configmaps") == 1
    end(admin, "job")
    admin.patch("Queue", "default", {"metadata": {"annotations": {"lahar.sh/max-runtime": "1h"}}})
    after = eventually(lambda: (now := stored(admin)).writer != written.writer and now, "the new leader's write")

    def seconds(history):
        months = (rows for name, rows in history.periods.items() if len(name) == len("2026-01"))
        return sum(row.used["gpu.lahar.sh/H100"] for rows in months for row in rows) / 8000

    assert seconds(after) - seconds(written) == pytest.approx(last_seen - written.as_of, abs=0.5)


def test_periods_that_have_ended_are_archived_and_old_ones_deleted(lahar, admin, view, clock, usage):
    other = manifest("v1", "ConfigMap", f"{CURRENT}-2001-01", meta={"namespace": helm.NAMESPACE})
    admin.create(NODE, queue(), *of("u1", "job"), other, config_map(f"{CURRENT}-2001-02", Stored(1, 0, {}).packed()))
    process = lahar(clock=clock)
    view.wait_bound("job-0")
    view.wait_caught_up()
    clock.skip(3 * DAY)
    end(admin, "job")
    view.wait_caught_up()
    assert process.stop() == 0
    names = {each["metadata"]["name"] for each in admin.list("ConfigMap", helm.NAMESPACE)}
    assert (f"{CURRENT}-2001-01" in names, f"{CURRENT}-2001-02" in names) == (True, False)
    assert (sum(len(name) == len(f"{CURRENT}-2026-01-01") for name in names), len(stored(admin).periods)) == (3, 2)
    tomorrow = f"{datetime.fromtimestamp(datetime.now(UTC).timestamp() + DAY, UTC):%Y-%m-%d}"
    for flags, hours in (((), 72), ((f"--since={tomorrow}", f"--until={tomorrow}"), 24)):
        assert json.loads(usage("-ojson", in_hours(73), *flags))["users"][0]["gpuHours"] == pytest.approx(
            8 * hours, abs=1
        )


def test_history_that_cannot_be_read_is_left_alone_and_scheduling_goes_on(lahar, admin, view, control_plane):
    root = queue("root", annotations={"history.lahar.sh/volcano": helm.NAMESPACE})
    [*_, before] = admin.create(NODE, root, queue(), *of("u1", "job"), config_map(CURRENT, b"from a later release"))
    process = lahar(*METRICS)
    view.wait_bound("job-0")
    process.wait_metric("lahar_history_failing", 1)
    assert process.stop() == 0
    assert process.log.count(f"cannot read the ConfigMap {helm.NAMESPACE}/{CURRENT}") == 1
    assert admin.get("ConfigMap", CURRENT, helm.NAMESPACE) == before
    refused = run_command("usage", f"--kubeconfig={control_plane.kubeconfig}")
    assert (refused.returncode, "damaged" in refused.stderr) == (2, True)
    planned = run_command("plan", "--cluster", f"--kubeconfig={control_plane.kubeconfig}")
    assert (planned.returncode, "so it is left out" in planned.stderr) == (0, True)


@pytest.mark.parametrize("fault", [Gate, lambda: Answer(403)], ids=["hung", "refused"])
def test_neither_a_bind_nor_the_end_of_the_process_waits_for_the_history(lahar, admin, view, proxy, fault):
    admin.create(NODE, queue(), *of("u1", "job"))
    proxy.inject(fault(), "configmaps", times=float("inf"))
    process = lahar()
    view.wait_bound("job-0")
    assert process.stop() == 0
