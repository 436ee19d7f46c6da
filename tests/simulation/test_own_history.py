"""What an operator needs to replay a real cluster: its columns, taints, racks, checkpoints, dump and queues."""

import csv
import json

import pytest

from lahar.report.simulation import jobs_as_csv
from testbed.builders import gang, node, pod, queue
from tests.commands import dump, lahar
from tests.scheduler.harness import config
from tests.simulation.replays import job, replay, waits

PREEMPTING = config(["priority"], ["gang", "predicates"], actions="allocate, preempt")


def simulate(*flags, given):
    return lahar("simulate", "-", "--format=csv", *flags, given=given)


def rows_of(text, *columns):
    return [tuple(row[each] for each in columns) for row in csv.DictReader(text.splitlines())]


def test_columns_can_have_other_names():
    given = "JobID;Submit;Run Time (s, wall);GPUs;duration\nx;5;90;2;1\n"
    flags = ("--column=name=jobid,arrival=Submit", "--column=duration=Run Time (s, wall)", "--column=user=JobID")
    done = simulate(*flags, "--nodes=1", "-o", "csv", given=given)
    assert (rows_of(done.stdout, "job", "user", "size", "end_seconds"), done.stderr) == (
        [("default/x", "x", "2", "90")],
        "",
    )


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("gpus=card", "--column gpus: there is no column 'card'; the nearest is cards"),
        ("cards=gpus", "--column: a trace has no 'cards'"),
        ("gpus=cards", "column cards: 'many': a whole number"),
        ("gpus", "write it like duration=run_time"),
        ("gpus=a,gpus=b", "write it like duration=run_time"),
    ],
)
def test_a_wrong_column_is_named(flag, message):
    done = simulate(f"--column={flag}", "--nodes=1", given="arrival,duration,cards\n0,1,many")
    assert (done.returncode, message in " ".join(done.stderr.replace("│", "").split())) == (2, True), done.stderr


def tainted(name, *keys, **room):
    return node(name, spec={"taints": [{"key": key, "value": "x", "effect": "NoSchedule"} for key in keys]}, **room)


def test_jobs_tolerate_the_taints_of_gpu_nodes_that_are_in_service():
    nodes = [
        tainted("good", "nvidia.com/gpu", "dedicated", gpu=8),
        tainted("database", "storage"),
        node("small", cpu=4),
    ]
    keys = ("node.kubernetes.io/unreachable", "ToBeDeletedByClusterAutoscaler", "lahar.sh/memory-pressure")
    nodes += [tainted(f"bad-{number}", "nvidia.com/gpu", key, gpu=8) for number, key in enumerate(keys)]
    jobs = [job(name, 0, 10, gpus=8) for name in ("a", "b")] + [job(name, 0, 10, cpu=4) for name in ("c", "d")]
    jobs += [job(name, 100, 10, cpu=64) for name in ("e", "f")] + [job("g", 200, 10, cpu=4, pods=2)]
    assert waits(replay(nodes, jobs)) == {"a": 0, "b": 10, "c": 0, "d": 10, "e": 0, "f": 10, "g": 0}


def test_a_job_that_needs_a_rack_waits_for_one():
    given = "name,arrival,duration,pods,gpus,rack\na,0,100,2,8,hard\nb,0,200,2,8,yes\nc,1,10,2,8,{}\n"
    for rack, wait in (("hard", "99"), ("soft", "0"), ("", "0")):
        done = simulate("--nodes=6", "--rack-size=3", "-o", "csv", given=given.format(rack))
        assert rows_of(done.stdout, "wait_seconds") == [("0",), ("0",), (wait,)]
        assert done.stderr == "note: default: network-topology-aware is added, as the trace's jobs ask for racks\n"
    assert "warning: default: there are no racks" in simulate("--nodes=6", given=given.format("")).stderr


def test_racks_can_come_from_labels(tmp_path):
    plugin = {"name": "network-topology-aware", "arguments": {"hypernode.labels": ["rack"]}}
    (layout := tmp_path / "config.json").write_text(json.dumps(config(["gang", plugin])))
    (nodes := tmp_path / "nodes.json").write_text(dump([node(name, gpu=8, labels={"rack": name}) for name in "ab"]))
    given = "arrival,duration,pods,gpus,rack\n0,1,2,8,hard\n0,1,2,4,hard"
    done = simulate(nodes, f"--config={layout}", "-o", "csv", given=given)
    assert (rows_of(done.stdout, "state"), done.stderr) == ([("Unfinished",), ("Finished",)], "")
    assert "no node has the label rack" in simulate("--nodes=2", f"--config={layout}", given=given).stderr


@pytest.mark.parametrize(
    ("checkpoint", "default", "lost"),
    [("", 0, 250 + 120), (100, 0, 50 + 20), ("", 100, 70), (50, 100, 20), (0.1, 0, 0)],
)
def test_an_evicted_job_goes_on_from_its_last_checkpoint(checkpoint, default, lost):
    """It works from 0 to 250 and from 290 to 410, as each urgent job waits 30 s for it to end, and runs for 10 s."""
    urgent = [job(f"urgent-{at}", at, 10, gpus=8, priority=9) for at in (250, 410)]
    long = job("long", 0, 1000, gpus=8, checkpoint=checkpoint)
    run = replay(long, urgent, nodes=1, config=PREEMPTING, default_checkpoint=default)
    row = rows_of(jobs_as_csv([run]).decode(), "end_seconds", "wait_seconds", "evictions", "work_lost_seconds")[0]
    assert row == (str(1080 + lost), "80", "2", str(8 * lost))


def test_a_running_job_of_a_dump_can_have_checkpoints():
    stated = {"lahar.sh/duration": "1000", "lahar.sh/checkpoint": "100"}
    cluster = node("n", gpu=8), gang("old", 1, on="n", gpu=8, annotations=stated)
    run = replay(cluster, job("first", 0, 0), job("urgent", 250, 10, gpus=8, priority=9), config=PREEMPTING)
    assert run.work_lost == 8 * 50


def test_a_dump_takes_a_default_duration():
    def dumped(name, at, **fields):
        made = pod(name, cpu=1, meta={"creationTimestamp": f"2026-06-01T{at}:00Z"}, **fields)
        return made | {"status": made["status"] | {"startTime": made["metadata"]["creationTimestamp"]}}

    running = dumped("recent", "11:45", on="n"), dumped("overdue", "01:00", on="n")
    running += (dumped("stated", "12:00", on="n", annotations={"lahar.sh/duration": "9h"}),)
    running += (dumped("overrun", "02:00", on="n", annotations={"lahar.sh/duration": "9h"}),)
    given = dump(node("n", cpu=4), running, [dumped(name, "11:50") for name in "abcd"])
    done = lahar("simulate", "-", "--default-duration=01:00:00", "-o", "csv", given=given)
    assert rows_of(done.stdout, "start_seconds", "end_seconds") == [
        ("2700", "6300"),
        ("3600", "7200"),
        ("3600", "7200"),
        ("6300", "9900"),
    ]
    assert "or with --default-duration" in lahar("simulate", "-", given=given).stderr


def test_two_sets_of_queues_are_compared(tmp_path):
    today, proposed = tmp_path / "today.json", tmp_path / "proposed.json"
    today.write_text(dump(node("n", gpu=16), queue("a", capability={"nvidia.com/gpu": 8}), queue("b")))
    proposed.write_text(dump(queue("a", capability={"nvidia.com/gpus": 16})))
    given = "name,arrival,duration,gpus,queue\n=x,0,10,8,a\ny,0,10,8,a\nz,50,1,99,b\n"
    done = simulate(today, f"--queues={today}", f"--queues={proposed}", "-o", "csv", given=given)
    assert rows_of(done.stdout, "config", "queue_set", "job", "state", "wait_seconds") == [
        ("default", str(file), f"default/{name}", state, wait)
        for file, second in ((today, "10"), (proposed, "0"))
        for name, state, wait in (("=x", "Finished", "0"), ("y", "Finished", second), ("z", "Unfinished", ""))
    ]
    assert f"warning: {proposed}: Queue a: it has a quota for nvidia.com/gpus, but no node has" in done.stderr


def test_a_set_without_queues_is_refused(tmp_path):
    (nodes := tmp_path / "nodes.json").write_text(dump(node("n")))
    assert "holds no Queue" in simulate(nodes, f"--queues={nodes}", given="arrival,duration\n0,1").stderr


def test_an_exported_name_is_no_formula_and_moves_no_cursor():
    done = simulate("--nodes=1", "-o", "csv", given="arrival,duration,user,queue\n0,1,=1+1,a\x1b[2J")
    assert rows_of(done.stdout, "user", "queue") == [("'=1+1", "a\\x1b[2J")]


def test_a_trace_may_use_queues_that_list_namespaces(tmp_path):
    kept = queue("vision", annotations={"lahar.sh/namespaces": "vision"})
    assert waits(replay(job("a", 0, 60, queue="vision"), kept, nodes=1)) == {"a": 0}
    (file := tmp_path / "queues.json").write_text(dump(kept))
    done = simulate("--nodes=1", f"--queues={file}", "-ocsv", given="arrival,duration,queue\n0,60,vision\n")
    assert rows_of(done.stdout, "state") == [("Finished",)]
