"""`lahar plan` on files that hold volumes and claims."""

import json

import pytest

from lahar.manifests import complete, read
from lahar.service.redaction import redacted_object
from testbed.builders import gang, node, pod
from testbed.storage import MANY, ZONE, bound, claim, claim_spec, ephemeral, local_class, storage_class, using, volume
from tests.cluster.volumes.cases import CASES
from tests.commands import lahar
from tests.manifests.workloads import task, volcano_job, workload
from tests.scheduler.harness import as_object

NODES = [node("n1"), node("n2")]
FREE = [local_class(), volume("v1", on="n1", phase=None), volume("v2", on="n2", phase=None)]


@pytest.fixture
def write(tmp_path):
    def write(*manifests):
        (path := tmp_path / "in.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
        return str(path)

    return write


@pytest.fixture
def plan(write):
    def plan(*manifests, output="json"):
        result = lahar("plan", write(*NODES, *manifests), f"--output={output}")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if output == "json" else result.stdout

    return plan


def test_a_stateful_set_gets_the_claims_that_it_lacks(plan):
    templates = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
    stateful = workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=templates)
    planned = plan(*FREE, *bound("data-db-0", on="n2"), stateful)
    assert planned["binds"] == [
        {"pod": "default/db-0", "node": "n2", "devices": []},
        {"pod": "default/db-1", "node": "n1", "devices": []},
    ]
    assert planned["claims"] == [{"claim": "default/data-db-1", "node": "n1", "volume": "v1"}]


def test_a_volcano_jobs_pods_share_its_claim_of_the_default_class(plan):
    default = storage_class("made", annotations={"storageclass.kubernetes.io/is-default-class": "true"})
    job = volcano_job(task("a", 2), volumes=[{"mountPath": "/data", "volumeClaim": claim_spec(of=None, modes=[MANY])}])
    planned = plan(default, job)
    assert len(planned["binds"]) == 2
    assert [each["volume"] for each in planned["claims"]] == [None]


def test_an_ephemeral_volume_gets_its_claim_and_the_table_shows_it(plan):
    table = plan(*FREE, pod("p", cpu=1, spec=ephemeral("tmp")), output="table")
    assert ["default/p-tmp", "v1", "n1"] in map(str.split, table.splitlines())


def test_a_written_claim_is_bound_to_the_volume_that_it_names(plan):
    named = claim("c", volumeName="v2", phase=None)
    planned = plan(*FREE, named, claim("d"), *gang("g", 1, cpu=1, spec=using("c")), pod("p", cpu=1, spec=using("d")))
    assert {each["pod"]: each["node"] for each in planned["binds"]} == {"default/g-0": "n2", "default/p": "n1"}


def test_a_manifest_over_a_live_claim_or_volume_keeps_its_binding(write):
    live = [as_object(each) for each in bound("c", on="n2")]
    given = read([write(claim("c", phase=None), volume("pv-c", phase=None))])
    completed = complete(given, live, scheduler_names=["volcano"], default_queue="default")
    assert all(each in completed for each in live)


def test_a_dump_keeps_all_that_is_read_of_storage_and_no_secret():
    secrets = [
        storage_class("made") | {"parameters": {"password": "hunter2"}},
        volume("v", csi={"driver": "d", "volumeHandle": "hunter2", "volumeAttributes": {"key": "hunter2"}}),
        pod("p", spec=ephemeral("tmp", 3)),
    ]
    for item in map(as_object, [*secrets, *(each for case in CASES.values() for each in case.objects)]):
        dumped = json.dumps(redacted_object(item))
        assert as_object(json.loads(dumped)) == item
        assert "hunter2" not in dumped


def waits_and_nodes(planned):
    return [each["reason"] for each in planned["pending"]], [each["node"] for each in planned["binds"]]


def test_a_new_claim_of_an_immediate_class_is_provisioned_where_the_class_allows(plan):
    zonal = node("n3", labels={ZONE: "b"}), storage_class("now", mode="Immediate", zones=["b"])
    stateful = workload("StatefulSet", replicas=2, volumeClaimTemplates=[claim("data", of="now", phase=None)])
    assert waits_and_nodes(plan(*zonal, stateful)) == ([], ["n3", "n3"])


@pytest.mark.parametrize(
    ("count", "outcome"), [(1, ([], ["n2"])), (2, ([], ["n2", "n1"])), (3, (["ClaimNotReady"], ["n2", "n1"]))]
)
def test_new_claims_without_a_class_take_the_smallest_volumes_that_will_do(plan, count, outcome):
    volumes = [volume(f"v{size}", size, of="", on=on) for size, on in ((1, "n1"), (2, "n2"), (3, "n1"))]
    claims = [claim(f"c{i}", 2, of="", phase=None) for i in range(count)]
    pods = [pod(f"p{i}", cpu=1, spec=using(f"c{i}")) for i in range(count)]
    assert waits_and_nodes(plan(*volumes, *claims, *pods)) == outcome


def test_a_claim_that_is_seen_to_be_pending_stays_so(plan):
    stuck = storage_class("now", mode="Immediate"), claim("c", of="now"), pod("p", cpu=1, spec=using("c"))
    assert waits_and_nodes(plan(*stuck)) == (["ClaimNotReady"], [])
