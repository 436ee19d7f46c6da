import json
import re
import stat
from types import SimpleNamespace

import msgspec
import pytest
import yaml

from lahar import kube, manifests
from lahar.kube.listing import read_object
from lahar.objects import KINDS, Metadata, NodeMetrics, Pod, Unreadable, convert, vgpu
from lahar.objects.node_load import Load
from lahar.plugins import BUILT_IN
from lahar.report.configuration import describe_configuration
from lahar.scheduler import load_configuration
from lahar.service import dump
from lahar.service.redaction import ANNOTATIONS_READ, redacted_object
from testbed import builders as b, devices as d, storage
from tests.commands import lahar_as_process as command
from tests.scheduler.churn import Churn
from tests.scheduler.harness import NOW, as_object, config
from tests.scheduler.placement.dice import NAMESPACES, Dice
from tests.service.harness import ROOT

SECRET = "hunter2"
CONFIGURATION = f"""
# The password is {SECRET}.
actions: enqueue, allocate, preempt, backfill
configurations: [{{name: preempt, arguments: {{token: {SECRET}}}}}]
tiers:
  - plugins: [{{name: priority}}, {{name: gang, enablePreemptable: false, note: {SECRET}}}]
  - plugins:
      - {{name: extender, arguments: {{extender.urlPrefix: "http://me:{SECRET}@extender.invalid"}}}}
      - {{name: predicates}}
      - {{name: deviceshare, arguments: {{deviceshare.VGPUEnable: true}}}}
      - {{name: binpack, arguments: {{binpack.resources: a.io/b, binpack.resources.a.io/b: 3, key: {SECRET}}}}}
metrics: {{address: "http://me:{SECRET}@prometheus.invalid", elasticsearch.password: {SECRET}}}
evictions: {{reclaim: off, hourlyBudget: 7}}
"""


@pytest.fixture
def dumped(monkeypatch, tmp_path):
    """Dumps these objects, as if the cluster held them, at the time `NOW`."""
    monkeypatch.setattr(dump, "time", SimpleNamespace(time=lambda: NOW))

    async def dumped(objects=(), configuration=None, **options):
        async def snapshot(_client):
            return list(objects)

        monkeypatch.setattr(kube, "snapshot", snapshot)
        return await dump.dump_state(None, tmp_path, configuration, **options)

    return dumped


def read_back(file):
    read = manifests.read([str(file)])
    assert read.warnings == []
    return [each.object for each in read.objects.values()]


async def test_plan_decides_from_the_dump_as_from_the_cluster_and_sees_no_secret(control_plane, admin, tmp_path):
    leaky = {
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "volcano.sh/token": SECRET},
        "status": {"message": SECRET, "conditions": [{"type": "Ready", "status": "False", "message": SECRET}]},
    }
    victims = b.gang("low", 2, on="a", gpu=2, **leaky)
    victims[1]["spec"]["containers"][0] |= {"env": [{"name": "PASSWORD", "value": SECRET}], "args": [SECRET]}
    high = {"priorityClassName": "high", "minResources": {"requests.cpu": "1500m"}}
    admin.create(b.priority_class("high", 100), b.queue(), b.node("a", gpu=4, annotations={"note": SECRET}), *victims)
    admin.create(*b.gang("high", 1, gpu=4, group_fields=high), *b.gang("small", 2, cpu="250m", memory="1.5Gi"))
    admin.create(*b.gang("odd", 1, group_fields={"minResources": {"cpu": "-1"}}))
    disk = storage.volume("disk", on="a", csi={"driver": "d", "volumeHandle": "h", "volumeAttributes": {"key": SECRET}})
    admin.create(storage.local_class() | {"parameters": {"key": SECRET}}, disk, *storage.gang_with_claims("data", 1))
    opaque = [{"opaque": {"driver": d.DRIVER, "parameters": {"key": SECRET}}}]
    shared = d.gpus(2, {"model": "h100"}, {"memory": "80Gi"}, allowMultipleAllocations=True)
    admin.create(d.device_class(config=opaque), d.resource_slice("a", shared), d.claim_template("any", config=opaque))
    share = {"shareID": "4c6b0c5e-0000-4000-8000-000000000000", "consumedCapacity": {"memory": "60Gi"}}
    half = d.request("half", 1, f"{d.attribute('model')} == 'h100'", capacity={"requests": {"memory": "40Gi"}})
    admin.create(d.allocated_claim("held", "a", ["gpu-0"], result=share), d.resource_claim("half", half, config=opaque))
    admin.create(*b.gang("claiming", 1, spec=d.claiming("half")), d.vgpu_node("cards", 2, memory=8000))
    admin.create(d.vgpu_pod("sharer", on="cards", cards=[1], memory=6000), *b.gang("slim", 1, **d.vgpu(memory=4000)))
    (configuration := tmp_path / "scheduler.conf").write_text(CONFIGURATION)

    async with kube.connect(control_plane.kubeconfig) as client:
        file = await dump.dump_state(client, tmp_path, yaml.safe_load(CONFIGURATION))

    live = ("--cluster", f"--kubeconfig={control_plane.kubeconfig}", f"--config={configuration}")
    expected, found = (json.loads(command("plan", *given, "-o", "json").stdout) for given in (live, [file]))
    assert found | {"seconds": 0} == expected | {"seconds": 0}
    assert [len(found[part]) for part in ("binds", "evictions", "nominations")] == [5, 2, 1]
    assert "cpu: -1 is negative" in str(found["pending"])
    assert SECRET not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_varied_objects_come_back_as_they_were(dumped):
    dice = Dice(0)
    written = [*map(dice.namespace, NAMESPACES), *(dice.node(f"node-{i}") for i in range(30))]
    written += [b.pod(f"pod-{i}", "g", **dice.template(["node-0"], 0.5)) for i in range(200)]
    churn = Churn(0)
    for _ in range(100):
        churn.stir()
    extremes = {"requests.cpu": "1m", "limits.cpu": "1e30", "memory": "1025", "hugepages-2Mi": "0", "count/pods": "3"}
    # The generator may give a node to a pod with gates, which no API server would store.
    written += [
        each for each in churn.store.values() if not {"nodeName", "schedulingGates"} <= set(each.get("spec", ()))
    ]
    written += [b.group("extremes", minResources=extremes), b.group("none", minResources={})]
    written += [storage.storage_class("fast", zones=["east"]), storage.csi_driver(storageCapacity=True)]
    written += [storage.csi_node("node-0", 0), storage.capacity("fast", "east", 5), storage.claim("any", of="")]
    written += [*storage.bound("data", on="node-0"), b.pod("scratch", spec=storage.ephemeral("tmp", 3))]
    written += [b.manifest("policy/v1", "PodDisruptionBudget", "all", meta={"namespace": "red"}, spec={"selector": {}})]
    written += [b.hypernode("all", 0, nodes=["node-0"], children=["rack"], pattern="^n", labels={}, tierName="top")]
    written += [b.group("parts", subGroupPolicy=[{"matchLabelKeys": ["part"], "subGroupSize": 2} | b.within(0)])]
    inline = {"volumes": [{"name": "v", "awsElasticBlockStore": {"volumeID": "vol-1"}}]}
    written += [storage.attachment("data", "node-0", is_stuck=True), b.pod("inline", spec=inline)]
    written += [b.quota({"requests.cpu": "1500m", "count/pods": 3}, {"count/pods": 1}, name="counted")]
    written += [b.pod("pinned", on="node-0", meta={"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]})]
    policy = {"value": "1.5", "requestPolicy": {"default": "500m", "validValues": ["500m", "1"]}}
    counted = {"consumesCounters": [{"counterSet": "all", "counters": d.values(memory="1Gi")}]}
    counted |= {"allowMultipleAllocations": True}
    offered = [d.device("gpu", {"id": 0, "is": False, "at": {"version": "1.2.3"}}, {"cores": policy}, **counted)]
    written += [
        d.device_class("any"),
        d.resource_slice("node-0", offered),
        d.claim_template("all", d.request(count="All")),
    ]
    written += [d.allocated_claim("held", "node-0", ["gpu"]), b.pod("claiming", spec=d.claiming("a", templates=["b"]))]
    rule = {"taint": {"key": "hot", "effect": "NoSchedule"}, "deviceSelector": {}}
    written += [b.manifest(d.RESOURCE, "DeviceTaintRule", "all", spec=rule), d.vgpu_node("cards")]
    objects = list(map(as_object, written))
    assert set(map(type, objects)) == set(KINDS)
    objects += [
        Unreadable(kind, Metadata("odd", "default" if kind.api.namespaced else "", resource_version="1"), "no sense")
        for kind in KINDS
    ]
    assert read_back(await dumped(objects)) == objects


async def test_a_bound_pod_that_cannot_be_read_still_takes_room(dumped):
    odd = read_object(msgspec.json.encode(b.pod("odd", on="a", cpu="-1")), Pod)
    file = await dumped([odd, *map(as_object, [b.node("a"), *b.gang("g", 1, cpu=1)])])
    [waiting] = json.loads(command("plan", file, "-o", "json").stdout)["pending"]
    assert "short of pods" in waiting["message"]


async def test_the_configuration_does_the_same_without_its_secrets(dumped):
    file = await dumped(configuration=yaml.safe_load(CONFIGURATION))
    kept = load_configuration(manifests.read([str(file)]).configuration().content, BUILT_IN)
    original = load_configuration(yaml.safe_load(CONFIGURATION), BUILT_IN)
    assert list(describe_configuration(kept.configuration)) == list(describe_configuration(original.configuration))
    assert vars(kept.configuration.evictions) == {"reclaim": "off", "hourly_budget": 7}
    assert kept.warnings == []
    assert SECRET not in file.read_text()


async def test_a_configuration_with_empty_entries_is_dumped(dumped):
    sparse = config(["gang"]) | {"configurations": [None], "tiers": [None, {}, {"plugins": [None, {"name": "gang"}]}]}
    file = await dumped(configuration=sparse)
    tiers = load_configuration(manifests.read([str(file)]).configuration().content, BUILT_IN).configuration.tiers
    assert [[entry.kind.name for entry in tier] for tier in tiers] == [[], [], ["gang"]]


async def test_node_load_is_kept_from_either_source(dumped):
    nodes = [as_object(b.node(name, cpu=10, memory="10Gi")) for name in "abc"]
    reading = {"metadata": {"name": "b"}, "timestamp": "2026-01-01T12:00:00Z", "usage": {"cpu": "5", "memory": "1Gi"}}
    loads = {"a": Load(12.5, 75, NOW), "b": convert(reading, NodeMetrics), "gone": Load(1, 1, NOW)}
    kept = [each for each in read_back(await dumped(nodes, loads=loads)) if isinstance(each, NodeMetrics)]
    assert [each.load(nodes[0].status.allocatable) for each in kept] == [(12.5, 75, NOW), (50, 10, NOW)]


async def test_a_name_that_is_taken_is_neither_followed_nor_overwritten(dumped, tmp_path):
    name = tmp_path / f"snapshot-{int(NOW)}.json"
    name.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileExistsError):
        await dumped()
    assert list(tmp_path.iterdir()) == [name]
    name.unlink()
    name.write_text("mine")
    with pytest.raises(FileExistsError):
        await dumped()
    assert name.read_text() == "mine"


async def test_a_dump_that_fails_half_way_leaves_nothing(tmp_path):
    def items():
        yield from [redacted_object(as_object(b.node("a")))] * 1000
        assert not (tmp_path / "dump.json").exists()
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        await dump.write_list(tmp_path / "dump.json", items())
    assert list(tmp_path.iterdir()) == []


def test_every_annotation_that_the_core_names_is_kept():
    core = [ROOT / "src/lahar" / package for package in ("objects", "cluster", "scheduler", "plugins")]
    source = "".join(file.read_text() for package in core for file in package.rglob("*.py"))
    named = set(re.findall(r'"((?:[a-z.]*volcano\.sh|lahar\.sh|[a-z.]*k8s\.io)/[a-zA-Z-]*[a-zA-Z])"', source))
    assert {"volcano.sh/task-priority", "lahar.sh/evicting-pods-created-by"} <= named
    labels, the_agents = {"volcano.sh/nodegroup-name", "lahar.sh/user", "lahar.sh/history"}, "volcano.sh/task-index"
    only_written = {vgpu.REMAINING_ANNOTATION, vgpu.NODE_ANNOTATION, vgpu.PHASE_ANNOTATION}
    only_written |= {vgpu.TIME_ANNOTATION, vgpu.BIND_TIME_ANNOTATION, "lahar.sh/last-eviction"}
    labels |= {"volcano.sh/job-name", "volcano.sh/job-namespace"}
    assert named - labels - {the_agents} - only_written - vgpu.RESOURCES <= ANNOTATIONS_READ
