import json
import os
import re
from pathlib import Path

import pytest
import yaml

from testbed.builders import gang, manifest, node, quota
from tests.commands import dump, lahar, lahar_as_process
from tests.scheduler.harness import config

EXAMPLE = Path(__file__).parents[2] / "examples" / "two-teams"


def test_the_example_has_a_gang_that_fits_and_one_that_waits():
    done = lahar("plan", EXAMPLE, "-o", "json")
    plan = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert plan["binds"] == [
        {"pod": f"vision/detector-worker-{i}", "node": f"gpu-{i + 1}", "devices": []} for i in range(2)
    ]
    assert plan["podGroups"] == [
        {"name": name, "phase": "Inqueue"} for name in ("speech/transcriber", "vision/detector")
    ]
    assert [(each["podGroup"], each["reason"]) for each in plan["pending"]] == [("speech/transcriber", "NoNodeFits")]
    assert (plan["evictions"], plan["nominations"], set(plan["seconds"])) == ([], [], {"load", "cycle"})


def test_a_job_without_nodes_comes_with_advice():
    assert "there are no nodes: name a file of Node manifests too" in lahar("plan", EXAMPLE / "jobs.yaml").stderr


def test_a_quota_in_a_file_holds_a_workload_by_the_keys_that_its_controller_would_write(tmp_path):
    (file := tmp_path / "scheduler.conf").write_text(yaml.safe_dump(config(["gang", "resourcequota"])))
    limit = dump(quota({"requests.nvidia.com/gpu": 1}, namespace="vision"))
    plan = json.loads(lahar("plan", EXAMPLE, "-", "--config", file, "-o", "json", given=limit).stdout)
    assert {each["podGroup"]: each["reason"] for each in plan["pending"]}["vision/detector"] == "QuotaExceeded"


def test_the_table_stays_short_however_many_jobs_there_are():
    jobs = [gang(f"job{i}", 2, gpu=1 + i) for i in range(200)]
    lines = lahar("plan", "-", given=dump([node(f"n{i}", gpu=40) for i in range(40)], jobs)).stdout.splitlines()
    assert len(lines) < 60
    assert sum("more jobs" in line for line in lines) == 2


def test_names_in_the_table_are_only_text():
    shown = lahar("plan", "-", given=dump(node("[red]n\x1b[2J\n"), gang("g", 1, cpu=1))).stdout
    assert r"[red]n\x1b[2J\n" in shown


def test_a_configuration_among_the_inputs_is_used():
    documents = [node("n1", gpu=1), *gang("g", 2, gpu=1), config(["predicates"])]
    assert len(json.loads(lahar("plan", "-", "-o", "json", given=yaml.safe_dump_all(documents)).stdout)["binds"]) == 1


def test_another_schedulers_configuration_is_named_and_splits_no_gang():
    theirs = manifest("v1", "ConfigMap", "placer", data={"placer.conf": yaml.safe_dump(config(["predicates"]))})
    done = lahar("plan", "-", "-o", "json", given=dump(node("n1", gpu=1), gang("g", 2, gpu=1), theirs))
    assert json.loads(done.stdout)["binds"] == []
    assert "ConfigMap placer, placer.conf: not taken for the configuration" in done.stderr


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [({"name": "drf"}, "there is no gang plugin"), ({"name": "gang", "enableJobReady": False}, "enableJobReady is")],
)
def test_config_check_says_when_gangs_are_not_kept_whole(plugin, cause):
    given = yaml.safe_dump({"actions": "allocate", "tiers": [{"plugins": [plugin]}]})
    shown = lahar("config", "check", "-", given=given).stdout
    assert f"Gangs are not kept whole, as {cause}" in shown
    assert "at once" not in shown
    assert "not kept whole" not in lahar("config", "check", "default").stdout


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        (["plan"], "", "name a file"),
        (["plan", "no-such-file.yaml"], "", "no-such-file.yaml"),
        (["plan", "-"], dump(node("n1", cpu="lots")), "'lots' is not a quantity"),
        (["plan", EXAMPLE, "--now", "2026-01-01T12:00"], "", "2026-01-01T12:00"),
        (["queues", EXAMPLE, "--now", "0001-01-01T00:00+05:00"], "", "1970"),
        (["plan", EXAMPLE, "--config", "-"], "actions: alocate", "unknown action 'alocate'"),
        (["plan", "--cluster", "--kubeconfig", "no-such-file"], "", "no-such-file"),
        (["plan", EXAMPLE, "--kubeconfig", "staging"], "", "that --cluster reads: give that too"),
        (["queues", "--kubeconfig", "staging"], "", "that --cluster reads: give that too"),
        (["explain", EXAMPLE], "", "is taken for the job's name"),
        (["simulate", "jobs.csv", "--nodes", "1", "--node-size", "cpu=8,gpus=8"], "", "'gpus' is no resource"),
        (["config", "check", "-"], "tiers: [", "line"),
        (["plna"], "", "no such command 'plna'. Did you mean 'plan'? (see `lahar --help`)"),
        (
            ["queues", EXAMPLE, "-o", "html"],
            "",
            "-o': 'html' is not one of 'table', 'json' (see `lahar queues --help`)",
        ),
        (["explain"], "", "missing argument 'NAME'"),
        (["queues", EXAMPLE, "--config", "default", "--config", "default"], "", "at most 1, not 2"),
        (["plan", EXAMPLE, "--config", ""], "", "'' is not a file name"),
        (["plan", "-", "--config", "-"], "", "only once"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_no_result(arguments, given, message):
    done = lahar(*arguments, given=given)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(f"error: .*{re.escape(message)}.*\n", done.stderr)


@pytest.mark.parametrize(("plugin", "status"), [("gang", 0), ("gnag", 1)])
def test_config_check_exits_0_only_without_warnings(plugin, status):
    done = lahar("config", "check", "-", given=yaml.safe_dump(config(["drf", plugin])))
    assert (done.returncode, bool(done.stderr)) == (status, bool(status))
    assert "no job can displace another" in done.stdout


def test_crds_prints_each_kind_and_on_request_the_policies():
    crds, with_policy = (list(yaml.safe_load_all(lahar("crds", *flag).stdout)) for flag in ((), ("--policy",)))
    assert [each["spec"]["names"]["kind"] for each in crds] == ["PodGroup", "Queue", "Command", "HyperNode", "Job"]
    added = [each["kind"] for each in with_policy if each not in crds]
    assert added == ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] * 4


@pytest.mark.parametrize(
    ("arguments", "needed", "unneeded"),
    [
        pytest.param(["plan", EXAMPLE], "numpy", {"kubernetes", "aiohttp", "jinja2"}, id="plan"),
        pytest.param(["--help"], "lahar.simulation", {"numpy", "kubernetes", "aiohttp", "rich"}, id="help"),
    ],
)
def test_what_is_slow_to_import_waits_until_it_is_needed(arguments, needed, unneeded):
    done = lahar_as_process(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {needed, *unneeded} == {needed}
