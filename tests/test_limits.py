"""Past each limit the refusal is clear and small, and just under it the input is taken."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lahar import limits, manifests
from lahar.manifests import InputError, sources
from lahar.plugins import BUILT_IN
from lahar.scheduler import ConfigurationError, load_configuration
from testbed.builders import apart, gang, group, hypernode, node, pod, pod_term, queue, within
from tests.manifests.workloads import task, template, volcano_job, workload
from tests.scheduler.harness import World, config, plan
from tests.service.harness import LAHAR

MIB = 2**20


def sparse(start, size):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, size)

    return write


def packed(start, filler, mebibytes):
    return lambda path: path.write_bytes(gzip.compress(start) + gzip.compress(filler * MIB) * mebibytes)


def text(content):
    return lambda path: path.write_text(content if isinstance(content, str) else json.dumps(content))


def labelled(count):
    return template(labels={f"label-{n}": "x" for n in range(count)})


CLAIMS = [{"metadata": {"name": f"claim-{n}"}} for n in range(5)]
CAPPED = {
    "a sparse file": ("plan in", sparse(b'{"', 4097 * MIB), "in: is larger than the limit of 4 GiB for JSON"),
    "an endless pipe": ("plan /dev/zero", None, "/dev/zero: is larger than the limit of 512 MiB for YAML"),
    "a gzip bomb": ("config check in", packed(b"", b" ", 1000), "in: unpacks to more than the limit of 16 MiB"),
    "a line of commas": (
        "simulate in --format csv --nodes 1",
        packed(b"arrival,duration\n", b",", 30),
        "in:2: is longer than the limit of 10,000 bytes",
    ),
    "more than the cap, within the limits": (
        "plan in",
        text(workload("Deployment", replicas=4000, template=labelled(5000))),
        "out of memory",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the address space cannot be capped")
@pytest.mark.parametrize(("command", "write", "message"), CAPPED.values(), ids=CAPPED)
def test_under_a_cap_on_memory_the_refusal_is_one_line(tmp_path, command, write, message):
    if write:
        write(tmp_path / "in")
    capped = ["sh", "-c", f'ulimit -v {500 * 1024} && exec "$@"', "sh", *LAHAR, *command.split()]
    result = subprocess.run(capped, cwd=tmp_path, capture_output=True, text=True, check=False)
    [error] = [line for line in result.stderr.splitlines() if not line.endswith("%")]  # The rest is progress.
    assert (result.returncode, result.stdout, error[: len("error: " + message)]) == (2, "", f"error: {message}")


@pytest.fixture
def complete(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def complete(*written):
        Path("in").write_text("\n".join(map(json.dumps, written)))
        return manifests.complete(manifests.read(["in"]), scheduler_names=["volcano"], default_queue="default")

    return complete


REFUSED = {
    "workloads that are each under the limit": (
        [workload("Job", "a", parallelism=250_000), volcano_job(task("b", 250_001))],
        "in, value 2: Job default/train: with its 250,001 replicas .* limit of 500,000 pods and claims",
    ),
    "claims times replicas": (
        [workload("StatefulSet", replicas=100_000, volumeClaimTemplates=CLAIMS)],
        "limit of 500,000 pods and claims",
    ),
    "labels times replicas": (
        [workload("Deployment", replicas=100_000, template=labelled(400))],
        "limit of 512 MiB of pods and claims",
    ),
    "a count": ([group("g", 2**31)], "in: PodGroup default/g: spec.minMember: .* 2147483647"),
    "a name": ([node("n" * 254)], "metadata: a name may have at most 253 characters"),
    "a quantity": ([node("n", cpu="1" * 101)], "cpu: a quantity may have at most 100 characters"),
}


@pytest.mark.parametrize(("written", "message"), REFUSED.values(), ids=REFUSED)
def test_a_manifest_past_a_limit_is_refused_before_any_pod_is_made(complete, written, message):
    with pytest.raises(InputError, match=message):
        complete(*written)


def test_manifests_at_the_limits_are_taken(complete, monkeypatch):
    monkeypatch.setattr(limits, "CREATED_OBJECTS", 12)
    made = complete(
        workload("StatefulSet", replicas=2, volumeClaimTemplates=CLAIMS),
        group("g", limits.COUNT),
        node("n" * limits.NAME_CHARACTERS, cpu="0" * 99 + "1"),
    )
    assert sum(each.api.kind in ("Pod", "PersistentVolumeClaim") for each in made) == 12


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
def test_a_file_may_be_as_large_as_its_limit(tmp_path, pack):
    file, limit = sources.File(str(tmp_path / "in")), sources.SizeLimit(MIB, "for this")
    Path(file.path).write_bytes(pack(bytes(MIB)))
    assert file.read(limit) == bytes(MIB)
    Path(file.path).write_bytes(pack(bytes(MIB + 1)))
    with pytest.raises(InputError, match="than the limit of 1 MiB for this"):
        file.read(limit)


def test_a_long_pipe_comes_back_whole_from_its_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MAPPED_FROM", 100)
    (dump := tmp_path / "in").write_text(json.dumps(node("n")))
    with dump.open() as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        data = sources.File("-").read()
    assert (type(data), data) == (memoryview, dump.read_bytes())


def test_a_pipe_in_a_folder_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.yaml")
    with pytest.raises(InputError, match=r"pipe\.yaml: is a pipe or a device"):
        manifests.read([str(tmp_path)])


def test_a_configuration_is_measured_with_its_aliases_expanded():
    tier, deep = {"plugins": [{"name": "gang"}] * 80}, []
    assert load_configuration({"actions": "allocate", "other": "x" * 99_976}, BUILT_IN).configuration.actions
    with pytest.raises(ConfigurationError, match="more than the limit of 100,000 characters"):
        load_configuration({"actions": "allocate", "tiers": [tier] * 100_000}, BUILT_IN)
    for _ in range(limits.NESTING):
        deep = [deep]
    with pytest.raises(ConfigurationError, match="nested more than the limit of 200 deep"):
        load_configuration({"actions": "allocate", "other": deep}, BUILT_IN)


def names(count):
    return {f"example.com/n{n}": "1" for n in range(count)}


DEMANDING = {
    "resources": lambda count: {"containers": [{"resources": {"requests": names(count)}}]},
    "labels": lambda count: {"nodeSelector": names(count)},
    "ports": lambda count: {"containers": [{"ports": [{"hostPort": n + 1} for n in range(count)]}]},
    "terms": lambda count: apart(*(pod_term(key, app="web") for key in names(count))),
}


@pytest.mark.parametrize("spec", DEMANDING.values(), ids=DEMANDING)
def test_a_pod_that_demands_too_much_harms_only_itself(spec):
    ample = node("n", labels=names(1000), **names(1000))
    outcome = plan(ample, gang("at", 1, spec=spec(1000)), gang("past", 1, spec=spec(1001)))
    assert outcome.started == ["at"]
    assert "more than the limit of 1,000 resources, ports and rules" in outcome.reasons["past"]


def test_so_does_a_group():
    outcome = plan(node("n"), gang("plain", 1, cpu=1), group("past", 1, minResources=names(1001)))
    assert outcome.started == ["plain"]
    assert outcome.reasons["past"].endswith("minResources has more than the limit of 1,000 resources")


@pytest.mark.parametrize("shares", ["proportion", {"name": "capacity", "enableHierarchy": True}], ids=["flat", "tree"])
def test_a_queue_that_is_too_deep_takes_no_jobs_until_it_is_moved(shares):
    line = [queue(f"q{n}", parent=f"q{n - 1}" if n else "") for n in range(66)]
    jobs = [gang("at", 1, cpu=1, queue="leaf"), gang("past", 1, cpu=1, queue="q65")]
    world = World(node("n"), line, queue("leaf", parent="q63"), jobs, config=config([shares]))
    outcome = world.cycle()
    assert outcome.started == ["at"]
    assert outcome.reasons["past"].endswith("it has more than the limit of 64 queues above it")
    world.apply(queue("q64"))
    assert world.cycle().started == ["past"]


def test_hypernodes_past_the_limits_are_left_out():
    tiers = [hypernode(f"h{n}", n, nodes=["a"]) for n in range(1, 64)]
    many_names = "^(" + "|".join(f"{n * 7919:x}" for n in range(350)) + "|b|c)$"
    tiers += [hypernode("at", 64, pattern=many_names), hypernode("past", 65, pattern=".")]
    tiers += [hypernode("vast", 1, pattern=r"\pL{1000}")]
    jobs = [gang(name, size, cpu=1, group_fields=within(65)) for name, size in (("two", 2), ("wide", 3))]
    outcome = plan(
        [node(name, cpu=1) for name in "abcde"], tiers, jobs, config=config(["gang", "network-topology-aware"])
    )
    assert sorted(outcome.binds.values()) == ["b", "c"]
    assert "HyperNode past is above the limit of 64 tiers" in outcome.reasons["wide"]
    assert "it is larger than the limit of 2,000 instructions" in outcome.reasons["wide"]


def test_sums_past_int64_do_not_wrap():
    vast = [node(f"n{n}", cpu="1e30", memory="1e30") for n in range(3)]
    outcome = plan(vast, pod("own", cpu=1, on="n0"), gang("g", 3, cpu="1e12", memory="40Pi"))
    assert sorted(outcome.binds.values()) == ["n0", "n1", "n2"]
