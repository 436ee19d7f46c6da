import json
from collections import defaultdict

import pytest
import yaml

from lahar.cluster.devices.requests import CardSharing
from lahar.manifests import Document
from lahar.objects import convert
from lahar.report.preflight import Report
from lahar.service.preflight.checks import check_configuration
from lahar.service.preflight.workloads import WORKLOAD_KINDS, check_workloads
from testbed import builders as b, devices as d, helm
from testbed.proxy import ALWAYS, Answer
from tests.scheduler.harness import as_object, config
from tests.service.harness import LAHAR, WRITES

CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
DEVICES = [d.device_class(), d.claim_template("gpu", d.request("gpu", 1, "isURL(device.driver)"))]
CLAIM = "its resource claim gpu has a selector that fails"
SHARED = {"containers": [{"name": "main", "image": "x", "resources": {"limits": {"volcano.sh/vgpu-number": "1"}}}]}
SHARE = "needs a share of a card, which takes the plugin deviceshare with deviceshare.VGPUEnable"
TOPOLOGY = (
    "needs a limit on its network topology,"
    " which is checked only with the plugin network-topology-aware in the configuration"
)
GATE = "scheduling.volcano.sh/queue-allocation-gate"
GATED = f"asks for the scheduling gate {GATE}, which only Volcano's scheduler lifts"
VOLCANO = "batch.volcano.sh/v1alpha1"


def template(spec=None, **annotations):
    made = b.pod("", labels={"app": "a"}, annotations=annotations, spec=spec)
    return {"metadata": {key: made["metadata"][key] for key in ("labels", "annotations")}, "spec": made["spec"]}


def replicated(kind, name, spec=None, meta=None, **fields):
    fields |= {"selector": {"matchLabels": {"app": "a"}}, "template": template(spec)}
    return b.manifest("apps/v1", kind, name, meta={"namespace": "default"} | (meta or {}), spec=fields)


def owned_by(api_version, kind, name):
    return {
        "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "uid": "u", "controller": True}]
    }


def volcano(layout, *flags):
    """Its scheduler, as its chart deploys it."""
    container = {"name": "s", "image": "vc-scheduler", "args": ["--scheduler-conf=/etc/own.conf", *flags, "2>&1"]}
    spec = {
        "schedulerName": "default-scheduler",
        "containers": [container],
        "volumes": [{"name": "v", "configMap": {"name": "volcano"}}],
    }
    config_map = b.manifest("v1", "ConfigMap", "volcano", data={"own.conf": yaml.safe_dump(layout)})
    return [replicated("Deployment", "volcano", spec), config_map]


@pytest.fixture
def preflight(control_plane, proxy, spawn, tmp_path):
    """The exit status, and what was printed."""

    def preflight(*arguments, token=None):
        user = {"token": token} if token else None
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", user=user, cluster={"server": proxy.url})
        process = spawn(*LAHAR, "preflight", f"--kubeconfig={kubeconfig}", *arguments)
        return process.exit_status(), process.log

    return preflight


def by_area(printed):
    found = defaultdict(dict)
    for each in json.loads(printed)["findings"]:
        found[each["area"]][each["subject"]] = each["problem"]
    return found


def test_a_cluster_that_can_move_passes_with_notes_and_nothing_is_stored(preflight, admin, proxy, token):
    stock = yaml.safe_load(helm.render()["ConfigMap"]["data"]["volcano-scheduler.conf"])
    admin.create(*volcano(stock, "--leader-elect=false"), *b.gang("g", 2, gpu=1))
    status, printed = preflight(f"--service-account={helm.NAMESPACE}/{helm.RELEASE}")
    assert status == 0
    assert "is running and holds no Lease" in printed
    assert "checked the configuration in ConfigMap default/volcano" in printed
    assert printed.endswith("Nothing would stop working under Lahar.\n")
    assert proxy.count(WRITES) == proxy.count("^POST .*/subjectaccessreviews") > 0


def test_it_lists_each_workload_plugin_and_missing_permission(preflight, admin, account):
    account(controllers=["podgroup"])
    named = {"schedulerName": "batch"}
    replica = {"labels": {"pod-template-hash": "x"}, "meta": owned_by("apps/v1", "ReplicaSet", "web-x")}
    flags = ("--scheduler-name", "batch", "--priority_class=false", "--scheduler-sharding-mode=hard", "--leader-elect")
    job = {"template": template(named | SHARED | {"restartPolicy": "Never"})}
    admin.create(
        *volcano(config(["gang", "numa-aware"]), *flags),
        *DEVICES,
        d.vgpu_node("large", **{"volcano.sh/vgpu-memory": 0}),
        *(b.pod(f"web-x-{i}", on="a", spec=named | CLAIMS, **replica) for i in range(3)),
        replicated("Deployment", "web", named | CLAIMS, replicas=3),
        replicated("StatefulSet", "idle", named | SHARED, replicas=0),
        replicated("DaemonSet", "agent", named | CLAIMS),
        replicated("Deployment", "not-ours", CLAIMS),
        b.manifest("batch/v1", "CronJob", "nightly", spec={"schedule": "0 0 * * *", "jobTemplate": {"spec": job}}),
        b.group("odd", minResources={"cpu": "-1"}),
    )
    status, printed = preflight(
        f"--service-account={helm.NAMESPACE}/{helm.RELEASE}", "--lease=default/l", "--output=json"
    )
    found = by_area(printed)
    assert status == 1
    assert found.keys() == {"configuration", "workload", "node", "unreadable", "permission"}
    assert "raise its gpuMemoryFactor" in found["node"]["Node large"]
    assert "not support the plugin 'numa-aware'" in found["configuration"]["ConfigMap default/volcano"]
    assert {subject: problem.partition(":")[0] for subject, problem in found["workload"].items()} == {
        "CronJob default/nightly": SHARE,
        "DaemonSet default/agent": CLAIM,
        "Deployment default/web": CLAIM,
        "StatefulSet default/idle": SHARE,
    }
    assert "-1 is negative" in found["unreadable"]["PodGroup default/odd"]
    assert found["permission"].keys() == {
        "commands.bus.volcano.sh",
        "configmaps",
        "leases.coordination.k8s.io",
        "queues.scheduling.volcano.sh",
    }
    assert "may not get, create, update default/l," in found["permission"]["leases.coordination.k8s.io"]
    assert "has flags that Lahar needs too: --scheduler-name=batch --priority-class=false" in printed
    assert "and elects a leader" in printed
    assert "reads no NodeShards" in found["configuration"]["Deployment default/volcano"]


def test_it_lists_a_webhook_of_volcanos_that_nothing_serves(preflight, admin):
    def configuration(name, service, **fields):
        target = {"service": {"namespace": "default", "name": service}}
        hook = {"name": name, "clientConfig": target, "sideEffects": "None", "admissionReviewVersions": ["v1"]}
        kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
        return b.manifest(*kind, name, webhooks=[hook | fields])

    endpoints = {"addressType": "IPv4", "endpoints": [{"addresses": ["10.0.0.9"]}]}
    labels = {"labels": {"kubernetes.io/service-name": "alive"}}
    admin.create(
        configuration("left.volcano.sh", "gone"),
        configuration("served.volcano.sh", "alive"),
        configuration("harmless.volcano.sh", "gone", failurePolicy="Ignore"),
        configuration("other.example.com", "gone"),
        b.manifest("discovery.k8s.io/v1", "EndpointSlice", "alive", meta=labels, **endpoints),
    )
    status, printed = preflight("--output=json")
    assert (status, list(by_area(printed)["webhook"])) == (1, ["ValidatingWebhookConfiguration left.volcano.sh"])


def test_it_lists_the_hard_rules_of_a_newer_volcano(preflight, admin):
    apart = {"podGroupAntiAffinity": {"required": [{"podGroupSelector": {}, "topologyTier": 1}]}}
    admin.create(
        *volcano(config(["gang", "nodegroup"])),
        *b.gang("apart", 1, cpu=1, group_fields={"topologyAffinity": apart}),
        *b.gang("own", 1, cpu=1, queue="default/mine"),
    )
    status, printed = preflight("--output=json")
    found = by_area(printed)["workload"]
    assert (status, len(found)) == (1, 2)
    assert "topologyAffinity" in found["PodGroup default/apart"]
    assert "NamespaceQueue default/mine" in found["PodGroup default/own"]


def test_it_lists_the_quotas_that_cannot_work(preflight, admin):
    limits = "volcano.sh/nodegroup-resource-limits"
    admin.create(
        *volcano(config(["gang", "capacity", "nodegroup"])),
        b.node("l4", labels={"nvidia.com/gpu.product": "NVIDIA-L4", "volcano.sh/nodegroup-name": "a"}),
        b.queue("limited", annotations={limits: '{"a": {"cpu": "1"}}'}),
        b.queue("unreadable", annotations={limits: "a: 1"}),
        b.queue("misspelt", capability={"gpu.lahar.sh/L4": "0.5"}),
    )
    status, printed = preflight("--output=json")
    found = by_area(printed)["queue"]
    assert (status, found.keys()) == (1, {"Queue unreadable", "Queue misspelt"})
    assert "the nearest is gpu.lahar.sh/NVIDIA-L4" in found["Queue misspelt"]


def test_what_it_may_not_read_is_a_finding_and_so_is_a_missing_crd(preflight, admin, proxy, account):
    proxy.inject(Answer(404), "^GET .*/queues", times=ALWAYS)
    status, printed = preflight("--dry-run", "--output=json", token=account(dryRun=True))
    found = by_area(printed)
    assert status == 1
    assert found.keys() == {"crd", "unchecked"}
    assert "lahar crds" in found["crd"]["queues.scheduling.volcano.sh"]
    assert {"configmaps", "deployments.apps", "jobs.batch"} <= found["unchecked"].keys()


def test_without_volcano_it_finds_a_config_map_and_checks_the_callers_own_rights(preflight, admin):
    admin.create(b.manifest("v1", "ConfigMap", "left", data={"volcano-scheduler.conf": "actions: [\x1b"}))
    reader = admin.service_account_token("reader", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}])
    status, printed = preflight(token=reader)
    assert status == 1
    assert "ConfigMap default/left  `lahar run` would refuse it" in printed
    assert "you may not create, which Lahar needs to bind pods" in printed
    assert "\x1b" not in printed


def test_a_bad_set_up_is_one_line(preflight):
    for status, printed in (
        preflight(token="expired"),
        preflight("--service-account=lahar"),
        preflight("--controllers=job"),
    ):
        assert (status, printed.count("\n"), printed[:7]) == (2, 1, "error: ")


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [
        (config(["gang"], actions="allocate, elect"), "would refuse it: actions: unknown action 'elect'"),
        (config(["gnag", "drf"]), "would refuse it: tiers[0].plugins[0]: unknown plugin 'gnag'"),
        (config(["gang", "our-own"]), "unknown plugin 'our-own'"),
        (config(["gang"], metrics={"type": "elasticsearch"}), "node load is unknown"),
        (config([{"name": "predicates", "arguments": {"predicate.CacheEnable": True}}]), None),
    ],
)
def test_a_configuration_is_a_finding_if_it_is_refused_or_a_whole_part_is_lost(layout, complaint):
    check_configuration(Document("file", layout), report := Report())
    assert [complaint in each.problem for each in report.findings] == ([True] if complaint else [])
    assert complaint or "predicate.CacheEnable: has no effect" in report.notes[-1]


def volcano_job(name, spec=None, phase="Pending", **fields):
    tasks = [{"name": "a", "replicas": 10**9, "template": template()}]
    tasks += [{"name": "b", "replicas": 1, "template": template(spec), "dependsOn": {"name": ["a"]}}]
    fields = {"spec": {"tasks": tasks} | fields, "status": {"state": {"phase": phase}}}
    return b.manifest(VOLCANO, "Job", name, meta={"namespace": "default"}, **fields)


def test_a_workload_is_named_once_by_its_owner_if_it_can_have_more_pods():
    hard = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    tier = {"volcano.sh/network-topology-highest-tier": "1"}
    here = {"namespace": "default"}
    objects = [
        *DEVICES,
        b.pod("later", spec=d.claiming("missing")),
        *b.gang("gated", 2, spec=CLAIMS | {"schedulingGates": [{"name": "wait"}]}),
        b.pod("bare", annotations=tier),
        b.pod("opted", on="a", annotations={GATE: "true"}),
        b.pod("queued", spec={"schedulingGates": [{"name": GATE}]}),
        b.pod("done", spec=CLAIMS, status={"phase": "Succeeded"}),
        b.pod("run-1", spec=CLAIMS, meta=owned_by("batch/v1", "Job", "run")),
        b.group("ray", queue="missing", meta=owned_by("ray.io/v1", "RayCluster", "ray"), **hard),
        b.group("over", phase="Completed", **hard),
        *b.gang("theirs", 1, group_fields=hard, spec={"schedulerName": "other"}),
    ]
    cron = {"jobTemplate": {"spec": volcano_job("", SHARED)["spec"]}}
    workloads = [
        volcano_job("later", CLAIMS, "Aborted"),
        volcano_job("tight", **hard),
        volcano_job("finished", CLAIMS, "Completed"),
        b.manifest(VOLCANO, "CronJob", "weekly", meta=here, spec=cron),
        b.manifest(
            "batch/v1",
            "Job",
            "run",
            meta=here | owned_by("batch/v1", "CronJob", "hourly"),
            spec={"template": template(CLAIMS)},
        ),
        b.manifest("batch/v1", "Job", "held", meta=here, spec={"template": template(**tier), "suspend": True}),
        replicated("Deployment", "pinned", CLAIMS | {"nodeName": "a"}),
        replicated("ReplicaSet", "old", CLAIMS, owned_by("apps/v1", "Deployment", "web"), replicas=0),
    ]
    kinds = {(kind.api.api_version, kind.api.kind): kind for kind in WORKLOAD_KINDS}
    workloads = [convert(each, kinds[each["apiVersion"], each["kind"]]) for each in workloads]
    check_workloads(list(map(as_object, objects)), workloads, {"volcano"}, report := Report())
    assert [(each.subject, each.problem.partition(":")[0]) for each in report.findings] == [
        ("CronJob default/hourly", CLAIM),
        ("Job default/held", TOPOLOGY),
        ("Pod default/bare", TOPOLOGY),
        ("Pod default/opted", GATED),
        ("Pod default/queued", GATED),
        ("PodGroup default/gated", CLAIM),
        ("RayCluster default/ray", TOPOLOGY),
        ("Volcano CronJob default/weekly", SHARE),
        ("Volcano Job default/later", CLAIM),
        ("Volcano Job default/tight", TOPOLOGY),
    ]
    check_workloads(list(map(as_object, objects)), workloads, {"volcano"}, aware := Report(), knows_network=True)
    assert aware.findings == [each for each in report.findings if each.problem != TOPOLOGY]


def test_cards_are_a_finding_only_if_they_are_in_two_containers_or_of_another_mode():
    twice = {"containers": [SHARED["containers"][0] | {"name": name} for name in "ab"]}
    pods = [b.pod("fine", **d.vgpu()), b.pod("twice", spec=twice)]
    pods += [b.pod("mig", annotations={"volcano.sh/vgpu-mode": "mig"}, **d.vgpu())]
    check_workloads(list(map(as_object, pods)), [], {"volcano"}, report := Report(), sharing=CardSharing())
    assert [each.subject for each in report.findings] == ["Pod default/mig", "Pod default/twice"]
    assert "in several containers" in report.findings[1].problem
