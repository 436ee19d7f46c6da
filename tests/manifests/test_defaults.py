import pytest

from lahar.objects.placement import Taint
from testbed.builders import GPU, HOSTNAME, group, manifest, node, pod, priority_class, queue
from tests.manifests.workloads import SUBMITTED


def containers(*resources):
    return {"containers": [{"resources": each} for each in resources]}


def test_a_limit_stands_in_for_a_missing_request(completed):
    resources = {"requests": {"cpu": 1, "memory": 0}, "limits": {"cpu": 2, "memory": 5, GPU: 1}}
    spec = (
        completed(pod("p", spec=containers(resources) | {"initContainers": [{"resources": resources}]})).pods["p"].spec
    )
    for container in spec.containers + spec.init_containers:
        assert container.resources.requests == {"cpu": 1000, "memory": 0, GPU: 1}


@pytest.mark.parametrize(
    ("own", "each", "wanted"),
    [
        pytest.param({}, {}, 8000, id="the pod's limit, if no container asks"),
        pytest.param({}, {"requests": {"cpu": 1}}, 2000, id="the containers' total"),
        pytest.param({}, {"limits": {"cpu": 2}}, 4000, id="the total of their defaulted requests"),
        pytest.param({"cpu": 5}, {"requests": {"cpu": 1}}, 5000, id="its own, if stated"),
    ],
)
def test_the_pod_level_request_is(completed, own, each, wanted):
    spec = containers(each, each) | {"resources": {"requests": own, "limits": {"cpu": 8}}}
    assert completed(pod("p", spec=spec)).pods["p"].spec.resources.requests == {"cpu": wanted}


@pytest.mark.parametrize(("host_network", "host_port"), [(True, 80), (False, 0)])
def test_on_the_hosts_network_a_container_port_is_a_host_port(completed, host_network, host_port):
    spec = {"hostNetwork": host_network, "containers": [{"ports": [{"containerPort": 80}]}]}
    assert completed(pod("p", spec=spec)).pods["p"].spec.containers[0].ports[0].host_port == host_port


CLASSES = [
    priority_class("high", 100, preemptionPolicy="Never"),
    priority_class("usual", 5, globalDefault=True),
    priority_class("also-usual", 9, globalDefault=True),
]
PREEMPTS = "PreemptLowerPriority"


@pytest.mark.parametrize(
    ("classes", "spec", "wanted"),
    [
        pytest.param([], {}, ("", 0, PREEMPTS), id="zero without any class"),
        pytest.param(CLASSES, {"priorityClassName": "high"}, ("high", 100, "Never"), id="its class's"),
        pytest.param(CLASSES, {}, ("usual", 5, PREEMPTS), id="the lowest global default's"),
        pytest.param([], {"priority": 7}, ("", 7, PREEMPTS), id="its own, if stated"),
        pytest.param(
            [],
            {"priorityClassName": "system-node-critical"},
            ("system-node-critical", 2_000_001_000, PREEMPTS),
            id="a built-in class's",
        ),
    ],
)
def test_a_pods_priority_is(completed, classes, spec, wanted):
    result = completed(*classes, pod("p", spec=spec))
    found = result.pods["p"].spec
    assert (found.priority_class_name, found.priority, found.preemption_policy) == wanted
    assert result.warnings == []


def test_an_unknown_class_gives_one_warning_and_the_default_priority(completed):
    named = {"priorityClassName": "gold"}
    result = completed(*CLASSES, group("g", **named), pod("p", "g", spec=named))
    assert result.pods["p"].spec.priority == 5
    assert result.warnings == [
        "Pod default/p and PodGroup default/g: PriorityClass gold is not in the input, so the default priority is used"
    ]


@pytest.mark.parametrize(
    ("stated", "count"),
    [([], 2), ([{"operator": "Exists"}], 1), ([{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}], 2)],
)
def test_a_pod_tolerates_a_lost_node_at_first(completed, stated, count):
    tolerations = completed(pod("p", spec={"tolerations": stated})).pods["p"].spec.tolerations
    assert len(tolerations) == count
    for state in ("not-ready", "unreachable"):
        assert any(each.tolerates(Taint(f"node.kubernetes.io/{state}", "NoExecute")) for each in tolerations)


def test_a_pod_that_a_server_has_seen_is_left_as_it_is(completed):
    spec = completed(*CLASSES, pod("p", "g", meta=SUBMITTED)).pods["p"].spec
    assert (spec.priority, spec.tolerations) == (None, ())


@pytest.mark.parametrize(
    ("status", "allocatable"),
    [
        ({"capacity": {"cpu": 4}}, {"cpu": 4000, "pods": 110}),
        ({"capacity": {"cpu": 4}, "allocatable": {"cpu": 3, "pods": 0}}, {"cpu": 3000, "pods": 0}),
    ],
)
def test_a_hand_written_node_gets_what_its_kubelet_would_report(completed, status, allocatable):
    found = completed(manifest("v1", "Node", "n1", status=status)).nodes["n1"]
    assert (found.status.allocatable, found.metadata.labels) == (allocatable, {HOSTNAME: "n1"})


def test_the_default_queue_is_assumed_and_a_queue_without_a_state_is_open(completed):
    queues = completed(queue("new", state=None), queue("old", state="Closed"), default_queue="main").queues
    assert {name: each.status.state for name, each in queues.items()} == {
        "main": "Open",
        "new": "Open",
        "old": "Closed",
    }


def test_a_stated_default_queue_is_kept(completed):
    assert completed(queue(weight=3)).queues["default"].spec.weight == 3


def test_a_pod_that_needs_a_label_which_the_kubelet_would_set_is_warned_of(completed):
    def arch(operator):
        terms = [{"matchExpressions": [{"key": "kubernetes.io/arch", "operator": operator, "values": ["arm64"]}]}]
        return {
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
            }
        }

    linux = {"kubernetes.io/os": "linux"}
    pods = [pod("os", spec={"nodeSelector": linux}), pod("bound", on="bare", spec={"nodeSelector": linux})]
    pods += [pod("arm", spec=arch("In")), pod("not-arm", spec=arch("NotIn"))]
    cause = "which a kubelet would set; it is missing from Node bare"
    assert completed(node("bare"), node("linux", labels=linux), *pods).warnings == [
        f"Pod default/os: nodes are chosen by the label kubernetes.io/os, {cause}",
        f"Pod default/arm: nodes are chosen by the label kubernetes.io/arch, {cause} and Node linux",
    ]
