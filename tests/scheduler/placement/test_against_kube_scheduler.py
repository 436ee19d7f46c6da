"""The real kube-scheduler and `lahar plan` agree on whether, and where, a pod can be placed."""

import json
from copy import deepcopy

import pytest

from testbed.builders import HOSTNAME, PREFERRED, apart, node, pod, pod_term
from testbed.waiting import eventually
from tests.commands import lahar
from tests.scheduler.placement.dice import NAMESPACES, Dice
from tests.scheduler.placement.reference.matching import NOT_READY
from tests.scheduler.placement.reference.state import name, namespace
from tests.scheduler.placement.verdicts import placement_config

KUBE_SCHEDULER = "default-scheduler"
PODS_TRIED = 80
NODE_NAMES = [f"n{number}" for number in range(7)]
WHOLE_CLUSTER = {"cluster": "this"}


@pytest.mark.parametrize("seed", range(4))
def test_a_pod_can_be_placed_exactly_when_kube_scheduler_places_it(seed, control_plane, admin, plan):
    dice = Dice(seed)
    cluster = create_cluster(dice, admin)
    # kube-scheduler 1.34.3 lets an incoming pod's NotIn or DoesNotExist select every namespace, by mistake.
    dice.namespace_operators = ("In", "Exists")
    kubes_choices, lahars_choices = {}, {}

    with control_plane.component("kube-scheduler", "--kube-api-qps=1000"):
        for number in range(PODS_TRIED):
            tried = pod(f"tried{number}", **dice.template(NODE_NAMES, fussiness=0.3))
            tried["metadata"]["labels"]["trial"] = name(tried)
            tried["spec"]["schedulerName"] = KUBE_SCHEDULER
            # In kube-scheduler 1.34.3 an empty selector counts no pod. Later releases count all, as Lahar does.
            for constraint in tried["spec"].get("topologySpreadConstraints", ()):
                if not any(constraint.get("labelSelector", {}).values()):
                    constraint["labelSelector"] = {"matchLabels": {"trial": name(tried)}}
            [stored] = admin.create(tried)
            chosen = kubes_choices[name(tried)] = try_alone(admin, stored)
            lahars_choices[name(tried)] = plan(*cluster, drawn_to(chosen, stored))

    assert lahars_choices == kubes_choices
    assert PODS_TRIED / 4 <= sum(map(bool, kubes_choices.values())) <= PODS_TRIED * 3 / 4


@pytest.fixture
def plan(tmp_path):
    """The node that `lahar plan` gives to the one pending pod. Node affinity outweighs every other score."""
    config, dump = tmp_path / "config.json", tmp_path / "dump.json"
    config.write_text(json.dumps(placement_config({"nodeaffinity.weight": 1000})))

    def run(*objects):
        dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        options = [f"--config={config}", f"--scheduler-name={KUBE_SCHEDULER}", "--output=json"]
        result = lahar("plan", str(dump), *options)
        assert result.returncode == 0, result.stderr
        return next((bind["node"] for bind in json.loads(result.stdout)["binds"]), None)

    return run


def create_cluster(dice, admin):
    """Returns its objects as the API server lists them."""
    nodes = [dice.node(each) for each in NODE_NAMES]
    for each in nodes:
        each["metadata"]["labels"] |= WHOLE_CLUSTER
        if each["status"]["conditions"][0]["status"] != "True":
            each["spec"]["taints"].append(NOT_READY)  # As the node controller would.
    pods = [
        pod(f"running{number}", on=dice.choice(NODE_NAMES), **dice.template(NODE_NAMES, fussiness=0.1))
        for number in range(18)
    ]
    siding = node("siding", labels=WHOLE_CLUSTER | {"siding": ""}, cpu=0, memory=0, pods=1000)
    siding["metadata"]["labels"].pop(HOSTNAME)
    admin.create_many([*map(dice.namespace, NAMESPACES[1:]), *nodes, siding, *pods])
    for terminating in pods[:3]:
        admin.delete("Pod", name(terminating), namespace(terminating))
    return [
        {"apiVersion": "v1", "kind": kind} | each for kind in ("Namespace", "Node", "Pod") for each in admin.list(kind)
    ]


def try_alone(admin, tried):
    """The node to which kube-scheduler binds the pod, if any. On return it has forgotten the pod."""

    def decided():
        found = admin.get("Pod", name(tried), namespace(tried))
        is_refused = any(each.get("reason") == "Unschedulable" for each in found["status"].get("conditions", ()))
        return (is_refused or "nodeName" in found["spec"]) and found

    chosen = eventually(decided, f"a decision on {name(tried)}")["spec"].get("nodeName")
    admin.delete("Pod", name(tried), namespace(tried), force=True)
    if chosen:
        wait_until_forgotten(admin, tried)
    return chosen


def wait_until_forgotten(admin, deleted):
    """kube-scheduler's cache lags a deletion. A pod that must avoid the deleted one is bound once it has caught up.

    That pod stays on a node which is in no domain that the tried pods know, and so bears on none of them.
    """
    rules = apart(pod_term(*WHOLE_CLUSTER, trial=name(deleted)) | {"namespaceSelector": {}})
    spec = rules | {"schedulerName": KUBE_SCHEDULER, "nodeSelector": {"siding": ""}}
    admin.create(witness := pod(f"after-{name(deleted)}", namespace="kube-public", spec=spec))
    eventually(lambda: admin.get("Pod", name(witness), namespace(witness))["spec"].get("nodeName"), "the cache")


def drawn_to(chosen, tried):
    """The pod with a preference for that node, so that it goes there if and only if it can."""
    tried = deepcopy(tried)
    if chosen:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [chosen]}]}
        tried["spec"]["affinity"]["nodeAffinity"][PREFERRED] = [{"weight": 1, "preference": term}]
    return tried
