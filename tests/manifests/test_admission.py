"""A plan fills in and refuses what the API server does. Each case is put to a real one too."""

import re
from functools import partial
from itertools import count

import pytest

from lahar.manifests import InputError
from lahar.objects import KINDS, Pod, convert
from testbed.admin import RefusedError
from testbed.builders import GPU, PREFERRED, REQUIRED, manifest, namespace, node, pod, priority_class, quota, spread
from testbed.waiting import eventually
from tests.commands import dump, lahar
from tests.manifests.workloads import SUBMITTED, task, template, volcano_job, workload

# The API server remembers for a while which LimitRanges a namespace has, so no two tests may share one.
NAMESPACES = (f"admission-{number}" for number in count())


def container(name="main", **fields):
    return {"name": name, "image": "busybox"} | fields


def sized(requests=None, limits=None, **spec):
    return {"containers": [container(resources={"requests": requests, "limits": limits})]} | spec


def limit_range(kind="Container", **item):
    return manifest("v1", "LimitRange", "bounds", spec={"limits": [{"type": kind} | item]})


def runtime_class(**fields):
    return manifest("node.k8s.io/v1", "RuntimeClass", "kata", handler="kata", **fields)


def claim(size):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return manifest("v1", "PersistentVolumeClaim", "data", spec=spec)


def on_nodes(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def expression(operator, *values, key="zone"):
    return [{"key": key, "operator": operator, "values": list(values)}]


def apart_from(**term):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"} | term]}}}


def spread_with(**fields):
    return {"topologySpreadConstraints": [spread("zone")["topologySpreadConstraints"][0] | fields]}


def with_ports(*ports, **spec):
    return {"containers": [container(ports=[{"containerPort": 80} | each for each in ports])]} | spec


@pytest.fixture
def housed(admin):
    """Moves manifests into a new namespace. A dict without a kind is the spec of a pod."""
    [name] = [each["metadata"]["name"] for each in admin.create(namespace(next(NAMESPACES)))]

    def housed(written):
        manifests = [each if "kind" in each else pod("p", spec=each) for each in written]
        outside = ("Node", "RuntimeClass", "PriorityClass")
        return [
            each if each["kind"] in outside else each | {"metadata": each["metadata"] | {"namespace": name}}
            for each in manifests
        ]

    return housed


KATA = {"runtimeClassName": "kata"}
SANDBOXES = {"nodeSelector": {"runtime": "kata"}, "tolerations": [{"key": "sandboxed", "operator": "Exists"}]}
ADMITTED = {
    "default requests and limits": [limit_range(default={"cpu": 4}, defaultRequest={"cpu": 2, "memory": "1Gi"}), {}],
    "the default limit as the request": [limit_range(default={"cpu": 4, GPU: 1}), {}],
    "the maximum as the limit, and the minimum as the request": [limit_range(max={"cpu": 8}, min={"memory": 64}), {}],
    "a stated limit before the default request": [limit_range(defaultRequest={"cpu": 1}), sized(limits={"cpu": 3})],
    "init containers too": [limit_range(default={"cpu": 4}), sized({"cpu": 1}, initContainers=[container("init")])],
    "a ratio that is just kept": [
        limit_range(maxLimitRequestRatio={"memory": "1.5"}),
        sized({"memory": "2Gi"}, {"memory": "3Gi"}),
    ],
    "a maximum that is not of the overhead": [
        limit_range("Pod", max={"cpu": 2}),
        runtime_class(overhead={"podFixed": {"cpu": 1}}),
        sized(limits={"cpu": 2}, **KATA),
    ],
    "overhead, nodes and tolerations": [
        runtime_class(overhead={"podFixed": {"cpu": "250m"}}, scheduling=SANDBOXES),
        KATA | {"nodeSelector": {"zone": "a"}},
    ],
    "whole devices in any notation": [sized({GPU: "2000m", "memory": "0.5"}, {GPU: 2.0})],
}


@pytest.mark.parametrize("case", ADMITTED)
def test_a_pod_is_stored_as_the_api_server_stores_it(completed, admin, housed, case):
    written = housed(ADMITTED[case])
    stored, result = convert(admin.create(*written)[-1], Pod).spec, completed(*written)
    planned = result.pods["p"].spec
    for field in ("containers", "init_containers", "overhead", "node_selector"):
        assert getattr(planned, field) == getattr(stored, field)
    assert (set(planned.tolerations), result.warnings) == (set(stored.tolerations), [])


REFUSED = {
    f"spec.containers[0].resources.limits: {GPU}: a whole number is needed, not 0.5": [sized(limits={GPU: 0.5})],
    "requests: example.com/fpga: a whole number is needed, not 1500m": [
        sized({"example.com/fpga": "1500m"}, {"example.com/fpga": "1500m"})
    ],
    f"status.capacity: {GPU}: a whole number": [node("n1", status={"capacity": {GPU: "7.5"}})],
    "cpu: 2 is more than its limit, 1": [sized({"cpu": 2}, {"cpu": 1})],
    f"{GPU}: 1 must equal its limit, 2": [sized({GPU: 1}, {GPU: 2})],
    "hugepages-2Mi: 2Mi must equal its limit": [sized({"hugepages-2Mi": "2Mi", "cpu": 1}, {"hugepages-2Mi": "4Mi"})],
    "gpu: is no resource of a container": [sized(limits={"gpu": 1})],
    f"{GPU}: only a container can ask for this": [{"resources": {"limits": {GPU: 1}}}],
    "the containers request 2, which is more than": [sized({"cpu": 2}, resources={"requests": {"cpu": 1}})],
    "more than the limit of the whole pod": [sized({"cpu": 1}, {"cpu": 3}, resources={"limits": {"cpu": 2}})],
    "two are called main": [{"initContainers": [container()]}],
    "hostPort: 70000 is more than": [with_ports({"hostPort": 70_000})],
    "protocol: TCP, UDP or SCTP is needed": [with_ports({"protocol": "tcp"})],
    "the hostPort 80 is used twice": [with_ports({"hostPort": 80}, {"containerPort": 81, "hostPort": 80})],
    "must equal its containerPort": [with_ports({"hostPort": 81}, hostNetwork=True)],
    "nodeName: cannot be set": [{"nodeName": "n1", "schedulingGates": [{"name": "later"}]}],
    "tolerations[0].operator: Equal, Exists": [{"tolerations": [{"key": "a", "operator": "exists"}]}],
    "tolerations[0].operator: must be Exists": [{"tolerations": [{"effect": "NoSchedule"}]}],
    "tolerations[0].value: must be empty": [{"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}],
    "nodeSelectorTerms: at least one": [on_nodes()],
    "the operator NotIn needs at least one": [on_nodes({"matchExpressions": expression("NotIn")})],
    "the operator Exists takes none": [on_nodes({"matchExpressions": expression("Exists", "a")})],
    "the operator Gt needs exactly one": [on_nodes({"matchExpressions": expression("Gt", "1", "2")})],
    "matchFields: each needs": [on_nodes({"matchFields": expression("In", "a", "b", key="metadata.name")})],
    "weight: a number from 1 to 100": [
        {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 101, "preference": {}}]}}}
    ],
    "topologyKey: must not be empty": [apart_from(topologyKey="")],
    "Gt and Lt are only for node affinity": [apart_from(labelSelector={"matchExpressions": expression("Gt", "1")})],
    "maxSkew: must be at least 1": [spread_with(maxSkew=0)],
    "minDomains: is only for": [spread_with(minDomains=2, whenUnsatisfiable="ScheduleAnyway")],
    "two have the topologyKey zone": [{"topologySpreadConstraints": spread_with()["topologySpreadConstraints"] * 2}],
    "taints: two have the key a": [node("n1", spec={"taints": [{"key": "a", "effect": "NoSchedule"}] * 2})],
    "only the system's classes": [priority_class("mine", 2_000_000_000)],
    "only Container can have a default": [limit_range("Pod", default={"cpu": 1})],
    "the type must be Container": [limit_range("container")],
    "min: cpu: 2 is more than the max, 1": [limit_range(min={"cpu": 2}, max={"cpu": 1})],
    "/bounds, containers[0].resources.requests: cpu: 2 is more": [limit_range(default={"cpu": 1}), sized({"cpu": 2})],
    "each Container must have at most 4 cpu, not 8": [limit_range(max={"cpu": 4}), sized(limits={"cpu": 8})],
    "each Container must have at least 1 cpu, not 500m": [limit_range(min={"cpu": 1}), sized({"cpu": "500m"})],
    "each Pod must have at most 4 cpu, so a limit is needed": [limit_range("Pod", max={"cpu": 4}), sized({"cpu": 1})],
    "each Pod must have at most 4 cpu, not 6": [
        limit_range("Pod", max={"cpu": 4}),
        {"containers": [container(name, resources={"limits": {"cpu": 3}}) for name in "ab"]},
    ],
    "a limit of at most 1.5 times that": [
        limit_range(maxLimitRequestRatio={"memory": "1.5"}),
        sized({"memory": "2Gi"}, {"memory": "4Gi"}),
    ],
    "at most 1Gi storage, not 2Gi": [limit_range("PersistentVolumeClaim", max={"storage": "1Gi"}), claim("2Gi")],
    "the pod states an overhead": [runtime_class(overhead={"podFixed": {"cpu": 1}}), KATA | {"overhead": {"cpu": 2}}],
    "the pod those with runtime=runc": [
        runtime_class(scheduling=SANDBOXES),
        KATA | {"nodeSelector": {"runtime": "runc"}},
    ],
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_the_api_server_refuses_is_refused(completed, admin, housed, words):
    *before, last = housed(REFUSED[words])
    admin.create(*before)
    with pytest.raises(RefusedError, match=r"Invalid|Forbidden"):
        admin.create(last)
    with pytest.raises(InputError, match=rf"in\.yaml:\d+: {last['kind']} .*{re.escape(words)}"):
        completed(*before, last)


HALF = template(spec=sized(limits={GPU: "0.5"}))


@pytest.mark.parametrize("owner", [workload("Job", template=HALF), volcano_job(task("worker", 1, HALF))])
def test_a_template_is_checked_as_a_pod_is(completed, owner):
    with pytest.raises(InputError, match=r"template\.spec\.containers\[0\]\.resources\.limits: .* not 0\.5"):
        completed(owner)


def test_a_workload_is_blamed_for_its_pods_and_claims(completed):
    with pytest.raises(InputError, match="Job default/web: the API server would refuse pods of it: LimitRange"):
        completed(limit_range(min={"cpu": 2}), workload("Job"))
    small = limit_range("PersistentVolumeClaim", max={"storage": "1Gi"})
    with pytest.raises(InputError, match="StatefulSet default/web: the API server would refuse claims of it"):
        completed(small, workload("StatefulSet", volumeClaimTemplates=[claim("2Gi")]))


def test_a_dump_is_never_refused_and_its_refused_pods_are_not_planned(completed):
    result = completed(
        limit_range(min={"cpu": 2}),
        pod("older", "g", cpu=1, meta=SUBMITTED),
        workload("Deployment", meta=SUBMITTED, replicas=3),
        volcano_job(task("worker", 1, HALF), meta=SUBMITTED),
    )
    assert [each.resources.requests for each in result.pods.pop("older").spec.containers] == [{"cpu": 1000}]
    assert not result.pods
    assert [each.split(": ")[1] for each in result.warnings] == [
        "the API server would refuse pods of it",
        "cannot be read",
    ]


def test_a_limit_range_is_only_for_its_own_namespace(completed):
    pods = completed(limit_range(default={"cpu": 4}), pod("here"), pod("there", namespace="other")).pods
    assert [pods[name].spec.containers[0].resources.requests for name in ("here", "there")] == [{"cpu": 4000}, {}]


def test_what_a_sketch_leaves_out_is_only_warned_of(completed):
    assert completed(pod("p", spec=sized({GPU: 1}, **KATA))).warnings == [
        f"Pod default/p: planned, but the API server refuses a request for {GPU} without an equal limit",
        "Pod default/p: RuntimeClass kata is not in the input, so it is taken to add nothing",
    ]


def test_files_are_admitted_by_the_live_clusters_rules(control_plane, admin, housed, tmp_path):
    rules = [limit_range(default={"cpu": 3}), runtime_class(overhead={"podFixed": {"cpu": 2}})]
    *standing, new = housed([node("n1", cpu=4), *rules, KATA])
    admin.create(*standing)

    def plan(kubeconfig):
        return lahar("plan", "--cluster", "--config=default", f"--kubeconfig={kubeconfig}", "-", given=dump(new))

    assert "no room for 5 cpu" in plan(control_plane.kubeconfig).stdout

    listable = sorted({kind.api.plural for kind in KINDS})
    token = admin.service_account_token("viewer", [{"apiGroups": ["*"], "resources": listable, "verbs": ["list"]}])
    viewer = control_plane.write_kubeconfig(tmp_path / "viewer", user={"token": token})
    done = eventually(lambda: (done := plan(viewer)).returncode == 0 and done, "the viewer's rights")
    assert "the cluster's limitranges are not applied" in done.stderr


def scoped(scope, operator="Exists", *values):
    return {"scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": list(values)}]}}


SUBMISSIONS = [
    sized({"cpu": 1}),
    sized(limits={"cpu": 2, GPU: 1}, priorityClassName="system-node-critical"),
    sized(limits={GPU: 1}, activeDeadlineSeconds=60),
    sized({"cpu": 1}, {"cpu": 1}) | apart_from(namespaces=["other"]),
    {},
]
QUOTAS = {
    "requests": ({"cpu": 2}, {}),
    "limits": ({"limits.cpu": 8}, {}),
    "devices": ({f"requests.{GPU}": 1}, {}),
    "a count": ({"count/pods": 2}, {}),
    "best effort": ({"pods": 1}, {"scopes": ["BestEffort"]}),
    "two scopes": ({"pods": 1}, {"scopes": ["NotBestEffort", "NotTerminating"]}),
    "a priority class": ({"pods": 0}, scoped("PriorityClass", "In", "system-node-critical")),
    "all other classes": ({"pods": 0}, scoped("PriorityClass", "NotIn", "system-node-critical")),
    "affinity": ({"pods": 0}, scoped("CrossNamespacePodAffinity")),
}


@pytest.mark.parametrize("case", QUOTAS)
def test_a_quota_lets_the_same_pods_be_created(completed, admin, housed, case):
    hard, scopes = QUOTAS[case]
    unused = quota(hard, dict.fromkeys(hard, 0))
    limit, *pods = housed(
        [unused | {"spec": unused["spec"] | scopes}, *(pod(f"p{i}", spec=each) for i, each in enumerate(SUBMISSIONS))]
    )

    def is_created(each):
        try:
            return [bool(admin.create(each))]
        except RefusedError as error:
            return None if "status unknown for quota" in str(error) else [False]

    # A quota refuses nothing until the server's cache has its status. That is so once a later quota is in force.
    place = {"namespace": limit["metadata"]["namespace"]}
    later = quota({"secrets": 0}, {"secrets": 0}) | {"metadata": place | {"name": "later"}}
    probe = {"apiVersion": "v1", "kind": "Secret", "metadata": place | {"generateName": "probe-"}}
    admin.create(limit, later)
    eventually(lambda: is_created(probe) == [False], "the quotas to be in force")
    created = [each for each in pods if eventually(partial(is_created, each), "the quota's status") == [True]]
    assert 0 < len(created) < len(pods)
    assert list(completed(limit, *pods).pods) == [each["metadata"]["name"] for each in created]


@pytest.mark.parametrize(("used", "left"), [(None, 3), ({"cpu": 3}, 1)])
def test_a_quota_without_a_status_counts_the_pods_that_exist(completed, used, left):
    others = pod("runs", on="n1", cpu=1), pod("ended", on="n1", cpu=1, status={"phase": "Failed"})
    result = completed(quota({"cpu": 4}, used), *others, workload("Deployment", replicas=5))
    assert sum(name.startswith("web") for name in result.pods) == left
    assert result.warnings == [
        "Deployment default/web: the API server would refuse pods of it:"
        " ResourceQuota default/limit allows no more than 4 cpu"
    ]
