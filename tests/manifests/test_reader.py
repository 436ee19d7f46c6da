"""Reading files, folders and pipes: what is taken, what is skipped and what is refused."""

import codecs
import io
import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from lahar.manifests import InputError, read, reader
from lahar.objects import Queue, Unreadable
from lahar.objects.node_load import Load
from testbed.builders import SCHEDULING, gang, group, manifest, node, pod, queue
from tests.commands import lahar
from tests.manifests.workloads import SUBMITTED, task, template, volcano_job, workload

CLEAN = """\
apiVersion: v1
kind: Pod
metadata:
  name: p
  creationTimestamp: "2026-01-01T00:00:00Z"
  labels: {app: web}
spec:
  priority: 1000
  containers:
  - resources:
      requests: {cpu: "0.5", memory: "1000"}
"""
POD = yaml.safe_load(CLEAN)
AS_JSON = json.dumps(POD, indent=4)
KINDLESS = {key: POD[key] for key in ("metadata", "spec")}


def objects_in(*names):
    return [manifest.object for manifest in read(names).objects.values()]


def keys_in(*names):
    return [each.metadata.key for each in objects_in(*names)]


SPELLINGS = {
    "clean YAML": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16, as PowerShell writes it": CLEAN.encode("utf-16"),
    "empty documents and comments": f"---\n# nothing\n---\n{CLEAN}# end\n---\n",
    "unquoted numbers and times": CLEAN.replace('"', ""),
    "a whole number with an exponent": CLEAN.replace("priority: 1000", "priority: 1e3"),
    "null fields": CLEAN + "    ports:\n  tolerations: null\nstatus: ~\n",
    "a merge key": "x: &base {app: web}\n" + CLEAN.replace("labels: {app: web}", "labels: {<<: *base}"),
    "a YAML list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [POD]}),
    "JSON": AS_JSON,
    "JSON with a byte-order mark": codecs.BOM_UTF8 + AS_JSON.encode(),
    "JSON in UTF-16": AS_JSON.encode("utf-16"),
    "JSON with its keys in another order": json.dumps(dict(reversed(POD.items()))),
    "JSON with null fields": json.dumps(POD | {"status": {"conditions": None}}),
    "JSON between YAML's separators": f"{AS_JSON}\n---\n",
    "a JSON list": json.dumps({"apiVersion": "v1", "items": [POD], "kind": "List"}),
    "a PodList, whose items have no kind": json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [KINDLESS]}),
    "a list in a list": json.dumps({"kind": "List", "items": [{"apiVersion": "v1", "kind": "List", "items": [POD]}]}),
    "JSON values in a row": '{"kind": "List", "items": null}' + AS_JSON + '\n{"apiVersion": "v1", "kind": "Secret"}',
    "the same object twice": f"{CLEAN}---\n{CLEAN}",
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_pod(write, content):
    [found] = objects_in(write(content))
    assert (found.metadata.key, found.metadata.labels) == ("default/p", {"app": "web"})
    assert found.metadata.creation_timestamp == datetime(2026, 1, 1, tzinfo=UTC)
    assert found.spec.priority == 1000
    assert found.spec.containers[0].resources.requests == {"cpu": 500, "memory": 1000}
    assert read(["in.yaml"]).warnings == []


def test_a_folder_is_read_in_order_without_hidden_entries_or_other_files(write):
    for name in ("d/b.yml", "d/a/z.yaml", "d/..data/x.yaml", "d/.hidden.yaml", "d/notes.txt"):
        write([node(Path(name).stem)], name)
    write(json.dumps(node("c")), "d/c.json")
    Path("d/loop").symlink_to(".")
    Path("d/linked.yaml").symlink_to("..data/x.yaml")
    assert keys_in("d") == ["z", "b", "c", "x"]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert keys_in("-") == ["default/p"]


def test_a_pipe_is_read_like_a_file():
    reading, writing = os.pipe()
    os.write(writing, AS_JSON.encode())
    os.close(writing)
    assert keys_in(f"/dev/fd/{reading}") == ["default/p"]
    os.close(reading)


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [("v1", "Service"), ("events.k8s.io/v1", "Event"), ("rbac.authorization.k8s.io/v1", "Role")],
)
def test_kinds_of_no_use_are_skipped_quietly(write, api_version, kind):
    manifests = read([write([manifest(api_version, kind, "x", spec=3)])])
    assert (manifests.objects, manifests.warnings) == ({}, [])


UNREAD = "skipped, with any pods that would come of it, as Lahar does not read {} {}"
MISNAMED = f"skipped, as Lahar reads {SCHEDULING} PodGroup, not {{}} {{}}"


@pytest.mark.parametrize(
    ("api_version", "kind", "why"),
    [
        ("batch/v1", "CronJob", UNREAD),
        ("ray.io/v1", "RayService", UNREAD),
        ("sparkoperator.k8s.io/v1beta2", "ScheduledSparkApplication", UNREAD),
        ("serving.knative.dev/v1", "Service", UNREAD),
        ("apps/v1", "Deploymnet", UNREAD),
        ("example.com/v1", "Queue", MISNAMED.replace("PodGroup", "Queue")),
        (SCHEDULING, "podgroup", MISNAMED),
    ],
)
def test_any_other_kind_is_skipped_with_one_warning(write, api_version, kind, why):
    files = [write([manifest(api_version, kind, name)], f"{name}.yaml") for name in "abc"]
    assert read(files).warnings == [f"{kind} a (a.yaml:1) and 2 more: {why.format(api_version, kind)}"]


def test_a_dump_with_pods_needs_no_warning_of_their_owners(write):
    owner = manifest("ray.io/v1", "RayService", "a", meta=SUBMITTED)
    assert read([write([owner, pod("p", meta=SUBMITTED)])]).warnings == []
    assert len(read([write([owner], "a.yaml"), write([pod("p", meta=SUBMITTED)])]).warnings) == 1


def test_only_namespaced_kinds_keep_a_namespace(write):
    written = [queue("q", meta={"namespace": "a"}), group("g", namespace="a"), pod("p", namespace="")]
    assert keys_in(write(written)) == ["q", "a/g", "default/p"]


def test_generated_names_differ_and_do_not_depend_on_order(write):
    small, large = (pod("", meta={"generateName": "run-"}, cpu=cpu) for cpu in (1, 2))
    forward, backward = objects_in(write([small, small, large])), objects_in(write([large, small, small]))
    assert len(forward) == 3
    assert all(each.metadata.name.startswith("run-") and each in backward for each in forward)


def test_the_later_of_two_different_objects_wins_with_a_warning(write):
    manifests = read([write([queue("q", weight=1)], "a.yaml"), write([queue("q", weight=2)], "b.yaml")])
    assert manifests.objects[Queue, "q"].object.spec.weight == 2
    assert manifests.warnings == ["b.yaml: replaces an earlier, different Queue q (a.yaml:1)"]


@pytest.mark.parametrize(
    ("content", "source", "warning"),
    [
        ("replicas: 3", "d", "d/in.yaml:1: skipped, as it is no Kubernetes object"),
        ("apiVersion: v2\nname: chart", "d", "d/in.yaml:1: skipped, as it is no Kubernetes object"),
        ("# nothing", "d/in.yaml", "d/in.yaml: is empty"),
    ],
)
def test_what_may_be_a_mistake_is_not_dropped_in_silence(write, content, source, warning):
    write(content, "d/in.yaml")
    assert read([source]).warnings == [warning]


def test_large_yaml_comes_with_advice_and_large_json_does_not(write, monkeypatch):
    monkeypatch.setattr(reader, "SLOW_YAML_BYTES", 100)
    assert "-o json" in read([write(CLEAN)]).warnings[0]
    assert read([write(AS_JSON)]).warnings == []


QUOTE = "text is needed, but this reads as a {}: put it in quotes"
REFUSALS = {
    "a number for a label": (
        CLEAN.replace("app: web", "app: web, rack: 7"),
        "in.yaml:1: Pod default/p: metadata.labels[rack]: " + QUOTE.format("number"),
    ),
    "a boolean for a name": (CLEAN.replace("name: p", "name: no"), "Pod: metadata.name: " + QUOTE.format("boolean")),
    "a boolean in a selector": (CLEAN + "  nodeSelector: {gpu: yes}", "spec.nodeSelector: gpu: a label's value must"),
    "a bad quantity in a JSON list": (
        json.dumps({"kind": "List", "items": [node("n1"), pod("p", memory="1GB")]}),
        "in.yaml, item 2: Pod default/p: spec.containers[0].resources.requests: memory: '1GB' is not a quantity",
    ),
    "a bad count under a key": (
        [group("g", minTaskMember={"a": 1, "b": -1})],
        "PodGroup default/g: spec.minTaskMember[b]: Expected a whole number >= 0",
    ),
    "text for a number": ([group("g", "2")], "spec.minMember: a whole number is needed, not text"),
    "a pod without a spec": ([manifest("v1", "Pod", "p")], "Pod default/p: lacks the field `spec`"),
    "a pod without containers": ([pod("p", spec={"containers": []})], "spec.containers: at least one is needed"),
    "a template without containers": (
        [workload("Job", template=template(spec={"containers": None}))],
        "Job default/web: spec.template.spec: at least one container is needed",
    ),
    "a dumped pod on an unknown node": ([pod("p", meta=SUBMITTED, on=7)], "spec.nodeName: text is needed"),
    "a dumped pod of unknown size": ([pod("p", meta=SUBMITTED, on="a", spec={"containers": []})], "at least one"),
    "a job's minimum above its replicas": ([volcano_job(task("a", 2), minAvailable=3)], "spec: minAvailable 3 is more"),
    "a task's minimum above its replicas": ([volcano_job(task("a", 2, minAvailable=3))], "spec.tasks[0]: a minimum"),
    "two tasks of one name": ([volcano_job(task("a", 1), task("a", 1))], "two tasks have the same name"),
    "a job's volume without a claim": ([volcano_job(task("a", 1), volumes=[{}])], "spec.volumes[0]: volumeClaim or"),
    "no name": ([node("")], "Node: metadata: name or generateName is needed"),
    "no apiVersion": (CLEAN.replace("apiVersion: v1", ""), "in.yaml:2: this Pod has no apiVersion"),
    "no kind": (CLEAN.replace("kind: Pod", ""), "in.yaml:1: this object needs a kind"),
    "a named file that is no manifest": (f"{CLEAN}---\nreplicas: 3", "in.yaml:13: is no Kubernetes object"),
    "JSON that was cut short": (AS_JSON[:-20], "in.yaml: bad JSON: Input data was truncated"),
    "JSON without a comma": (AS_JSON.replace('"Pod",', '"Pod"'), "in.yaml:4: bad JSON"),
    "JSON in another encoding": (AS_JSON.replace("web", "caf\xe9").encode("latin-1"), "UTF-8"),
    "JSON nested too deeply": ('{"kind":"List","items":[' * 1500 + "]}" * 1500, "is nested more than the limit"),
    "JSON just too deep": ('{"a":' + "[" * 200 + "]" * 200 + "}", "in.yaml: is nested more than the limit of 200 deep"),
    "JSON under a comment": (f"// exported today\n{AS_JSON}", "in.yaml:1: neither JSON nor YAML has comments that"),
}


@pytest.mark.parametrize(("content", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_the_place_and_the_cause(write, content, message):
    with pytest.raises(InputError) as refusal:
        read([write(content)])
    assert str(refusal.value).startswith("in.yaml")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.yaml", "gone.yaml: No such file"),
        ("d", "d: holds no .yaml"),
        ("", "'' is not a file name"),
    ],
)
def test_a_source_that_cannot_be_read_is_refused(write, source, message):
    write(CLEAN, "d/notes.txt")
    with pytest.raises(InputError, match=message):
        read([source])


def test_a_json_key_set_twice_is_warned_of_by_its_place_unless_the_values_agree(write):
    twice = AS_JSON.replace('"cpu"', '"cpu": "8", "memory": "1000", "cpu"')
    manifests = read([write(f'{twice[:-1]}, "deepest": {"[" * 199}{"]" * 199}}}')])
    place = "spec.containers[0].resources.requests.cpu"
    assert manifests.warnings == [f"in.yaml: {place!r} is set a second time, which discards its first value"]
    assert [each.object for each in manifests.objects.values()] == objects_in(write(CLEAN))


def test_a_bad_queue_that_a_server_accepted_harms_only_itself(write):
    bad, good = objects_in(write([queue("bad", meta=SUBMITTED, capability={"cpu": "-1"}), queue("good")]))
    assert isinstance(bad, Unreadable)
    assert (bad.kind, bad.metadata.name, bad.problem) == (Queue, "bad", "spec.capability: cpu: -1 is negative")
    assert isinstance(good, Queue)


def test_a_hypernode_without_a_spec_which_volcanos_crd_accepts_harms_only_itself(write):
    [bad] = objects_in(write([manifest("topology.volcano.sh/v1alpha1", "HyperNode", "rack", meta=SUBMITTED)]))
    assert bad.problem == "lacks the field `spec`"


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps], ids=["YAML", "JSON"])
@pytest.mark.parametrize(
    ("fault", "started"),
    [({"cpu": 2, "spec": {"preemptionPolicy": "Novel"}}, ["default/small-0"]), ({"cpu": -1}, [])],
    ids=["its size is known", "its size is not"],
)
def test_a_bad_pod_harms_only_itself_and_its_room_stays_taken(write, dump, fault, started):
    odd = [pod("odd", on="a", **fault), node("b", cpu=-2), workload("Deployment", replicas=-1)]
    for each in odd:
        each["metadata"] |= SUBMITTED
    items = [node("a", cpu=3), *odd, *gang("large", 1, cpu=2), *gang("small", 1, cpu=1)]
    result = lahar("plan", write(dump({"kind": "List", "items": items})), "-o", "json")
    assert [each["pod"] for each in json.loads(result.stdout)["binds"]] == started
    assert result.stderr.count("cannot be read: ") == len(odd)
    assert re.search(r"Pod default/odd \(in.yaml.*, item 2\): cannot be read: spec\.", result.stderr)


def test_reading_files_imports_nothing_heavy():
    check = "import sys, lahar.manifests; sys.exit(bool({'kubernetes', 'aiohttp', 'numpy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("prefix", ["", "\ufeff", "# YAML\n"])
def test_a_file_that_is_large_enough_to_be_mapped_reads_the_same(tmp_path, monkeypatch, prefix):
    monkeypatch.setattr("lahar.manifests.sources._MAPPED_FROM", 1)
    text = prefix + '{"apiVersion": "v1",\n"kind": "Node", "metadata": {"name": "a"}}'
    (file := tmp_path / "dump").write_text(text, encoding="utf-8")
    assert [name for _, name in read([str(file)]).objects] == ["a"]
    (broken := tmp_path / "broken").write_text(text.replace('"Node",', '"Node"]'), encoding="utf-8")
    with pytest.raises(InputError, match=r"broken:[23]: bad"):
        read([str(broken)])


METRICS_VERSION = "metrics.k8s.io/v1beta1"
METRICS_KIND = {"apiVersion": METRICS_VERSION, "kind": "NodeMetrics"}
READING = {
    "metadata": {"name": "n1"},
    "timestamp": "2026-01-01T00:00:00Z",
    "window": "20.04s",
    "usage": {"cpu": "1999999999n", "memory": "1048576Ki"},
}


@pytest.mark.parametrize(
    "document",
    [
        METRICS_KIND | READING,
        {"apiVersion": "v1", "kind": "List", "items": [METRICS_KIND | READING]},
        {"apiVersion": METRICS_VERSION, "kind": "NodeMetricsList", "items": [READING]},
    ],
)
def test_a_nodes_metrics_are_passed_on_after_its_node(completed, document):
    result = completed(document, node("n1", cpu=8, memory="2Gi"))
    assert result.objects[-1].load(result.nodes["n1"].status.allocatable) == Load(25, 50, 1767225600)
