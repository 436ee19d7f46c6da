"""Resource claims under `lahar run`, with Kubernetes' own claim controller."""

import json
from collections import Counter

import pytest

from testbed import devices as d
from testbed.builders import GPU, HOSTNAME, gang, group, manifest, namespace, node, pod, priority_class, queue
from testbed.proxy import ALWAYS, Answer, Drop, Gate, LoseAnswer
from testbed.waiting import eventually
from tests.service.harness import WRITES

FINALIZERS = ["resource.kubernetes.io/delete-protection"]
ONE = d.claiming(templates=["one"])
BY_CLASS = {"deviceclass.resource.kubernetes.io/gpu": 1}
STATUS_WRITES = "^PATCH .*/resourceclaims/{}[^/]*/status"


@pytest.fixture(scope="module", autouse=True)
def claim_controller(shared_control_plane):
    with shared_control_plane.claim_controller():
        yield


@pytest.fixture(scope="module")
def kube_scheduler(shared_control_plane):
    with shared_control_plane.component("kube-scheduler"):
        yield


@pytest.fixture
def machines(admin):
    """Creates a class and a template, and returns a function that adds nodes with these devices."""
    admin.create(d.device_class(), d.claim_template("one"))

    def machines(names, devices, **spec):
        admin.create(*(each for name in names for each in (node(name), d.resource_slice(name, devices, **spec))))

    return machines


def claims(admin, prefix=""):
    return [each for each in admin.list("ResourceClaim") if each["metadata"]["name"].startswith(prefix)]


def allocation(claim):
    return claim["status"].get("allocation")


def results(claim):
    return allocation(claim)["devices"]["results"] if allocation(claim) else []


def consumers(claim):
    return sorted(each["name"] for each in claim["status"].get("reservedFor", ()))


def is_untouched(claim):
    return not claim["status"] and not claim["metadata"].get("finalizers")


def wait_untouched(admin, prefix):
    eventually(lambda: all(map(is_untouched, claims(admin, prefix))), f"the claims of {prefix} to be undone")


def wait_allocated(admin, prefix, count):
    eventually(lambda: sum(map(bool, map(allocation, claims(admin, prefix)))) == count, f"{count} claims of {prefix}")


def check_bound_pods_have_their_devices(admin):
    """Checks that each bound pod's claims are reserved for it on its node, and that no whole device is in two."""
    by_name = {each["metadata"]["name"]: each for each in claims(admin)}
    for each in (each for each in admin.list("Pod") if "nodeName" in each["spec"]):
        for entry in each["spec"].get("resourceClaims", []) + each["status"].get("resourceClaimStatuses", []):
            if name := entry.get("resourceClaimName"):
                assert each["metadata"]["name"] in consumers(by_name[name])
                assert by_name[name]["metadata"]["finalizers"] == FINALIZERS
                assert {result["pool"] for result in results(by_name[name])} <= {each["spec"]["nodeName"], "fabric"}
    whole = (
        each for claim in by_name.values() for each in results(claim) if not {"shareID", "adminAccess"} & set(each)
    )
    assert set(Counter((each["pool"], each["device"]) for each in whole).values()) == {1}


def opaque(word, **fields):
    return {"opaque": {"driver": d.DRIVER, "parameters": {"word": word}}} | fields


def test_claims_are_written_as_kube_scheduler_writes_them(admin, view, lahar, machines, kube_scheduler):
    """Each scheduler gets a copy of one claim, and a node of its own."""
    taint = {"key": "hot", "effect": "NoSchedule"}
    shared = d.device("nic", {"kind": "nic"}, {"memory": "8Gi"}, allowMultipleAllocations=True)
    machines(["ours", "theirs"], [shared, d.device("gpu-0", {"kind": "gpu"}, taints=[taint])])
    admin.create(*(d.device_class(kind, f"{d.attribute('kind')} == '{kind}'") for kind in ("nic", "none")))
    admin.create(d.device_class("tuned", f"{d.attribute('kind')} == 'gpu'", config=[opaque("class")]))
    second = d.exactly(of="tuned", tolerations=[{"key": "hot", "operator": "Exists"}])
    requests = [
        d.first_available("main", first=d.exactly(of="none"), second=second),
        d.request("link", of="nic", capacity={"requests": {"memory": "2Gi"}}),
    ]
    config = [opaque("all"), *(opaque(name, requests=[name]) for name in ("main", "main/first", "main/second"))]
    for name, scheduler in (("ours", "volcano"), ("theirs", "default-scheduler")):
        spec = d.claiming(name) | {"schedulerName": scheduler, "nodeSelector": {HOSTNAME: name}}
        admin.create(d.resource_claim(name, *requests, config=config), *gang(name, 1, spec=spec))
    process = lahar("--log-format=json", "--enable-metrics", "--listen-address=127.0.0.1:0")
    view.wait_bound("ours-0", "theirs-0")

    def written(name):
        found = allocation(admin.get("ResourceClaim", name))
        assert found.pop("allocationTimestamp")
        assert found["devices"]["results"][1].pop("shareID")
        return json.loads(json.dumps(found).replace(name, "NODE"))

    ours = written("ours")
    # kube-scheduler 1.34 forgets these, so that its pod would be evicted for a taint that it tolerates.
    assert ours["devices"]["results"][0].pop("tolerations") == second["tolerations"]
    assert ours == written("theirs")
    check_bound_pods_have_their_devices(admin)
    assert f'"{d.DRIVER}/ours/gpu-0"' in process.log
    process.wait_metric("lahar_devices_used", 2, resource="deviceclass/tuned")
    assert process.metric("lahar_devices_capacity", resource="deviceclass/tuned") == 2
    assert process.metric("lahar_device_clashes_total") == 0


def test_each_kind_of_claim_is_written_and_a_dry_run_writes_none(admin, view, lahar, proxy, machines):
    machines(["a", "b"], d.gpus(4))
    rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a", "b"]}]}]}
    admin.create(d.resource_slice(None, [d.device("link")], pool="fabric", driver="net.example.com", nodeSelector=rack))
    admin.create(d.device_class("net", driver="net.example.com"), d.resource_claim("link", d.request(of="net")))
    admin.create(*gang("train", 3, min_member=1, spec=d.claiming("link", templates=["one"])))

    admin.create(node("c"), d.resource_slice("c", d.gpus(4), driver="plain.example.com"))
    admin.create(d.device_class("plain", driver="plain.example.com", extendedResourceName=GPU))
    job, plain = gang("plain", 1, gpu=2)
    limits = {"resources": {"limits": {GPU: 2}}, "image": "image"}
    plain["spec"]["containers"].append({"name": "second"} | limits)
    plain["spec"]["initContainers"] = [{"name": "warm-up"} | limits]
    admin.create(queue(), job, plain, namespace("ops", **d.ADMIN_ACCESS))
    admin.create(d.resource_claim("watch", d.request(count="All", adminAccess=True), namespace="ops"))
    admin.create(*gang("watch", 1, namespace="ops", spec=d.claiming("watch")))
    rule = {"taint": {"key": "broken", "effect": "NoSchedule"}, "deviceSelector": {"pool": "a"}}
    admin.create(manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "broken", spec=rule))

    shadow = lahar("--dry-run")
    shadow.wait_for("would start default/train")
    shadow.kill()
    assert not proxy.count(WRITES)

    proxy.inject(LoseAnswer(), "^(PATCH|POST) .*/resourceclaims", times=4)
    process = lahar()
    view.wait_bound("train-0", "train-1", "train-2", "plain-0", "watch-0")
    check_bound_pods_have_their_devices(admin)
    assert "took" not in process.log
    assert {view.nodes()[f"train-{i}"] for i in range(3)} == {"b"}
    assert allocation(admin.get("ResourceClaim", "link"))["nodeSelector"] == rack
    assert [each["adminAccess"] for each in results(admin.get("ResourceClaim", "watch", "ops"))] == [True] * 4

    [made], status = claims(admin, "plain-0"), view.status("Pod", "plain-0")["extendedResourceClaimStatus"]
    assert (status["resourceClaimName"], consumers(made)) == (made["metadata"]["name"], ["plain-0"])
    first, second, warm_up = (
        {each["device"] for each in results(made) if each["request"] == mapping["requestName"]}
        for name in (plain["spec"]["containers"][0]["name"], "second", "warm-up")
        for mapping in status["requestMappings"]
        if mapping["containerName"] == name
    )
    assert (len(first), len(first | second), warm_up) == (2, 4, first)


def test_a_gang_is_undone_wholly_if_a_write_or_a_bind_is_refused_or_a_write_hangs(admin, view, lahar, proxy, machines):
    machines(["a"], d.gpus(8))
    process = lahar("--enable-metrics", "--listen-address=127.0.0.1:0")
    proxy.inject(Answer(403), STATUS_WRITES.format("barred-1"), times=ALWAYS)
    admin.create(*gang("barred", 2, spec=ONE))
    assert "could not be written: injected" in view.wait_event("barred-0", "DeviceFailed")
    admin.patch("PodGroup", "barred", {"spec": {"minMember": 3}})
    wait_untouched(admin, "barred")
    assert process.metric("lahar_undone_claims_total") >= 1

    # A write hangs. Others go on meanwhile, and when it lands at last its gang has lost a pod.
    proxy.inject(gate := Gate(), STATUS_WRITES.format("hung-1"))
    admin.create(*gang("hung", 3, spec=ONE))
    wait_allocated(admin, "hung", 2)
    admin.create(*gang("quick", 1, spec=ONE))
    view.wait_bound("quick-0")
    admin.delete("Pod", "hung-2")
    wait_allocated(admin, "hung", 0)
    gate.open()
    view.wait_event("hung-1", "DeviceFailed")
    wait_untouched(admin, "hung")

    # One bind is refused. The pod that is bound keeps its claim, and the claim that Lahar made is deleted.
    proxy.inject(Answer(429), "/half-1/binding")
    proxy.inject(Answer(403), "/half-1/binding")
    admin.create(group("half", 2), pod("half-0", "half", spec=ONE), pod("half-1", "half", spec=ONE, **BY_CLASS))
    process.wait_for("cannot bind default/half-1")
    admin.patch("Node", "a", {"spec": {"unschedulable": True}})
    assert list(map(is_untouched, claims(admin, "half-1"))) == [True]
    assert "extendedResourceClaimStatus" not in view.status("Pod", "half-1")
    assert proxy.count("^DELETE .*/half-1-extended-resources-") == 1
    assert view.nodes().keys() == {"quick-0", "half-0"}
    check_bound_pods_have_their_devices(admin)


def test_leftovers_of_a_crash_are_completed_or_cleared(admin, view, lahar, proxy, machines, clock):
    machines(["a"], d.gpus(10))
    proxy.inject(
        Drop(), STATUS_WRITES.format("(resumed|dropped)-1") + "|/(partly-1|unsure-.|extended-0)/binding", times=ALWAYS
    )
    for name in ("resumed", "dropped", "partly", "unsure"):
        admin.create(*gang(name, 2, spec=ONE | {"nodeSelector": {name: "yes"}}))
        admin.patch("Node", "a", {"metadata": {"labels": {name: "yes"}}})
    admin.create(*gang("extended", 1, **BY_CLASS))
    theirs = admin.create(pod("theirs", spec=d.claiming("theirs") | {"schedulerName": "other"}))
    admin.create(d.allocated_claim("theirs", "a", ["gpu-0"], consumers=theirs, meta={"finalizers": FINALIZERS}))
    eventually(lambda: len(claims(admin)) == 9, "the claims")
    first = lahar()
    view.wait_bound("partly-0")
    wait_allocated(admin, "", 8)
    [made] = claims(admin, "extended")
    first.kill()
    proxy.heal()

    admin.patch("Node", "a", {"metadata": {"labels": {"dropped": None, "unsure": None}}})
    lahar(clock=clock)
    view.wait_bound("resumed-0", "resumed-1", "partly-1", "extended-0")
    assert claims(admin, "extended") == [made]
    wait_untouched(admin, "dropped")
    # All the claims of this gang were written, so the first process may have sent binds that can still land.
    assert all(map(allocation, claims(admin, "unsure")))
    clock.skip(40)
    admin.create(node("news"))
    wait_untouched(admin, "unsure")
    assert consumers(admin.get("ResourceClaim", "theirs")) == ["theirs"]
    check_bound_pods_have_their_devices(admin)


def test_a_gang_gives_way_to_what_kube_scheduler_wrote_first(admin, view, lahar, proxy, machines, kube_scheduler):
    machines(["a"], d.gpus(2))
    proxy.inject(gate := Gate(), STATUS_WRITES.format("train-0"))
    admin.create(*gang("train", 2, spec=ONE))
    process = lahar("--enable-metrics", "--listen-address=127.0.0.1:0")
    wait_allocated(admin, "train", 1)
    theirs = d.claiming("secret") | {"schedulerName": "default-scheduler"}
    admin.create(namespace("other"), d.resource_claim("secret", namespace="other"))
    admin.create(pod("rival", namespace="other", spec=theirs))
    view.wait_bound("rival")
    gate.open()
    assert "another claim has been given too" in view.wait_event("train-1", "DeviceFailed")
    assert "secret" not in view.wait_event("train-0", "DeviceClash")
    assert "other/secret" in process.log
    assert process.metric("lahar_device_clashes_total") == 1
    assert view.nodes().keys() == {"rival"}
    wait_untouched(admin, "train")

    # Somebody else allocates the very claim that Lahar is about to. The pod then takes it as it is.
    admin.delete("Pod", "train-0")
    machines(["b"], d.gpus(2))
    proxy.inject(gate := Gate(), "^PATCH .*/resourceclaims/raced$")
    admin.create(
        d.resource_claim("raced"), *gang("raced", 1, spec=d.claiming("raced") | {"nodeSelector": {HOSTNAME: "b"}})
    )
    eventually(lambda: proxy.count("/resourceclaims/raced$"), "the write")
    status = d.allocated_claim("raced", "b", ["gpu-0", "gpu-1"])["status"]
    admin.patch("ResourceClaim", "raced", {"metadata": {"finalizers": FINALIZERS}})
    admin.patch("ResourceClaim", "raced", {"status": status}, status=True)
    gate.open()
    view.wait_bound("raced-0")
    assert allocation(admin.get("ResourceClaim", "raced")) == status["allocation"]
    check_bound_pods_have_their_devices(admin)


def test_a_gang_waits_for_binding_conditions(admin, view, lahar, machines):
    machines(["a", "b"], d.gpus(2, bindingConditions=["Attached"], bindingFailureConditions=["Broken"]))
    admin.create(*gang("train", 2, spec=ONE))
    process = lahar()

    def report(name, condition):
        [claim] = eventually(lambda: list(filter(allocation, claims(admin, name))), f"the claim of {name}")
        device = {key: results(claim)[0][key] for key in ("driver", "pool", "device")}
        true = {"type": condition, "status": "True", "reason": "Said", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        changes = {"status": {"devices": [device | {"conditions": [true]}]}}
        admin.patch("ResourceClaim", claim["metadata"]["name"], changes, status=True)

    assert view.wait_event("train-0", "WaitingForDevices").endswith("is Attached")
    report("train-0", "Attached")
    report("train-1", "Broken")
    assert "the driver reports Broken" in view.wait_event("train-0", "DeviceFailed")
    report("train-1", "Attached")
    eventually(lambda: process.log.count("waits for its devices") == 2, "the second wait")
    assert view.nodes() == {}
    report("train-0", "Attached")
    view.wait_bound("train-0", "train-1")


def test_a_device_is_freed_by_preemption(admin, view, lahar, machines, kubelet, tmp_path):
    tiers = [{"plugins": [{"name": name} for name in ("priority", "gang", "predicates")]}]
    (path := tmp_path / "scheduler.conf").write_text(
        json.dumps({"actions": "enqueue, allocate, preempt", "tiers": tiers})
    )
    machines(["a"], d.gpus(3))
    admin.create(priority_class("high", 100), *gang("low", 3, min_member=1, spec=ONE))
    process = lahar(f"--scheduler-conf={path}")
    view.wait_bound("low-0", "low-1", "low-2")
    admin.create(*gang("high", 2, spec=ONE, group_fields={"priorityClassName": "high"}))
    view.wait_bound("high-0", "high-1")
    assert len(view.staying()) == 3
    assert "clash" not in process.log
    check_bound_pods_have_their_devices(admin)


@pytest.mark.parametrize(
    ("status", "hidden", "why"),
    [
        (403, "resourceclaims", "Lahar may not list and watch resourceclaims"),
        (404, "", "the cluster does not serve resource.k8s.io/v1"),
    ],
)
def test_nothing_is_allocated_if_claims_cannot_be_seen(admin, view, lahar, proxy, machines, status, hidden, why):
    machines(["a"], d.gpus(2))
    proxy.inject(Answer(status), rf"^GET /apis/resource.k8s.io/\w+/{hidden}", times=ALWAYS)
    admin.create(*gang("claiming", 1, spec=ONE), *gang("plain", 1, cpu=1))
    admin.create(*gang("extended", 1, **BY_CLASS))
    process = lahar()
    view.wait_bound("plain-0")
    view.wait_message("PodGroup", "claiming", why)
    assert view.nodes().keys() == {"plain-0"}
    assert [line.partition("will wait: ")[2] for line in process.log.splitlines() if "resource" in line] == [why]
    assert not proxy.count("^(PATCH|POST) .*/resourceclaims")
