"""`lahar usage` on a snapshot, and what `explain` makes of the history in one."""

import base64
import json

import pytest

from lahar.manifests import InputError
from lahar.objects.history import DATA_KEY, LABEL, Stored, StoredAccount, StoredRuns, StoredTotal
from testbed.builders import gang, manifest, node, queue
from tests.commands import dump, lahar, printed
from tests.scheduler.harness import NOW, stamp
from tests.scheduler.stage import bound_ago

AN_HOUR = 3_600_000
H100 = "gpu.lahar.sh/H100"


def config_map(suffix, stored):
    data, meta = {DATA_KEY: base64.b64encode(stored.packed()).decode()}, {"namespace": "lahar"}
    return manifest("v1", "ConfigMap", f"lahar-history-volcano{suffix}", {LABEL: "volcano"}, meta=meta, binaryData=data)


def archive(period, user, hours):
    return config_map(f"-{period}", Stored(1, NOW, {period: [StoredTotal("b", user, {H100: hours * AN_HOUR})]}))


SNAPSHOT = [
    node("n1", gpu=8, labels={"nvidia.com/gpu.product": "L4"}),
    [queue("root"), queue("lab", weight=3), queue("a", parent="lab"), queue("b", parent="lab"), queue()],
    gang("runs", 1, queue="a", on="n1", gpu=8, cpu=1, status=bound_ago(5 * 3600), labels={"lahar.sh/user": "u1"}),
    config_map(
        "",
        Stored(
            1,
            NOW - 3600,
            {"2026-01": [StoredTotal("a", "u1", {"gpu.lahar.sh/L4": 32 * AN_HOUR, "cpu": 4 * AN_HOUR})]},
            accounts=[StoredAccount("a", "u1", {}, {})],
            run_times=[StoredRuns("u1", "", (3 * 3600,))],
        ),
    ),
    archive("2025-12", "=1+1", 100),
    archive("2025-12-31", "=1+1", 7),
]


def usage(*flags):
    return printed("usage", "-", f"--now={stamp(NOW)}", *flags, given=dump(SNAPSHOT))


def hours(*flags):
    return {row["name"]: row["gpuHours"] for row in json.loads(usage("-ojson", *flags))["users"]}


def test_a_period_is_made_of_months_and_days_and_running_pods_count_up_to_now():
    assert hours() == {"u1": 40}
    assert hours("--since=2025-12") == {"u1": 40, "=1+1": 100}
    assert hours("--since=2025-12-31") == {"u1": 40, "=1+1": 7}
    assert hours("--until=2025-12", "--queue=b") == {"=1+1": 100}
    assert hours("--since=2025-12", "--queue=lab", "--user=u1") == {"u1": 40}


def test_a_queue_has_what_is_below_it_and_its_part_of_the_tree():
    rows = json.loads(usage("-ojson", "--since=2025-12"))["queues"]
    assert [(row["name"], row["gpuHours"], row["decayedUsage"], row["share"]) for row in rows] == [
        ("root", 140, 1, 1),
        ("lab", 140, 1, 0.75),
        ("a", 40, 1, 0.375),
        ("b", 100, 0, 0.375),
    ]
    assert rows[1]["gpuHoursByModel"] == {"H100": 100, "L4": 40}


def test_the_table_and_the_csv():
    assert "u1 40.0 40.0 5.0 100.0% 37.5%" in " ".join(usage().split())
    assert usage("-ocsv", "--since=2025-12").splitlines() == [
        "queue,user,gpu_hours,cpu_hours,decayed_usage,share,gpu_hours:H100,gpu_hours:L4",
        "a,u1,40.0,5.0,1.0,0.375,0,40.0",
        "b,'=1+1,100.0,0.0,0.0,0,100.0,0",
    ]


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--since=2025-03-15", "2025-03-15 is no longer kept"),
        ("--since=2020-01", "2020-01 is no longer kept"),
        ("--since=31/01/2026", "write a day such as"),
        ("--since=2027-01", "in the future"),
        ("--until=9999-12", "write a day such as"),
    ],
)
def test_a_period_that_cannot_be_given_is_refused(flag, problem):
    with pytest.raises(InputError, match=problem):
        usage(flag)


def test_without_a_history_it_says_that_it_knows_only_the_pods():
    done = lahar("usage", "-", f"--now={stamp(NOW)}", given=dump(SNAPSHOT[:3]))
    assert ("no stored history" in done.stderr, "40.0" in done.stdout) == (True, True)


def test_explain_gives_a_start_from_a_prediction_and_marks_it():
    given = dump(SNAPSHOT, gang("waits", 1, queue="b", gpu=8))
    estimate = json.loads(printed("explain", "waits", "-", f"--now={stamp(NOW)}", "-ojson", given=given))["estimate"]
    # The prediction of three hours has been outlived, and so doubled.
    assert (estimate["start"], estimate["isPredicted"]) == (stamp(NOW + 3600), True)
    assert "only an estimate" in estimate["message"]
