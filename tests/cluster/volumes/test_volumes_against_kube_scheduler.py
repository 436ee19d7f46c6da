"""The real kube-scheduler gives the verdicts of `cases.py` too."""

import re

from testbed.builders import HOSTNAME, pod
from testbed.storage import using
from testbed.waiting import eventually
from tests.cluster.volumes.cases import CASES, NODES

_NAMES = ("name", "claimName", "volumeName", "storageClassName", "nodeName", "driver", "provisioner", "volumeHandle")
_NOMINATING = "--feature-gates=NominatedNodeNameForExpectation=true"
_HOSTS = [each["metadata"]["name"] for each in NODES]


def test_kube_scheduler_opens_the_same_nodes(control_plane, admin):
    """Every pair of a case and a node gets objects of its own, so that all are decided side by side."""
    trials = {(rule, host): f"t{i}-{host}" for i, rule in enumerate(CASES) for host in _HOSTS}
    scenery, tried = [], []
    for (rule, host), prefix in trials.items():
        spec = using(*CASES[rule].claims) | {"schedulerName": "default-scheduler", "nodeSelector": {HOSTNAME: host}}
        hosts = {host, *(each.get("spec", {}).get("nodeName") for each in CASES[rule].objects)}
        nodes = [each for each in NODES if each["metadata"]["name"] in hosts]
        scenery += [renamed(each, prefix) for each in (*nodes, *CASES[rule].objects)]
        tried.append(renamed(pod("tried", spec=spec), prefix))
    admin.create_many(scenery)
    admin.create_many(tried)

    with control_plane.component("kube-scheduler", "--kube-api-qps=1000", _NOMINATING):
        verdicts = eventually(lambda: verdicts_on(admin, len(tried)), "a verdict on every pod", timeout=120)
    opened = {rule: " ".join(host for host in _HOSTS if verdicts[trials[rule, host]]) for rule in CASES}
    assert opened == {rule: case.nodes for rule, case in CASES.items()}


def verdicts_on(admin, count):
    """Whether each trial's pod was given its node, once that is known of all. One that waits is nominated."""
    verdicts = {}
    for each in admin.list("Pod"):
        if name := re.fullmatch("(.*)-tried", each["metadata"]["name"]):
            is_placed = "nodeName" in each["spec"] or "nominatedNodeName" in each["status"]
            if is_placed or any(said.get("reason") == "Unschedulable" for said in each["status"].get("conditions", ())):
                verdicts[name[1]] = is_placed
    return verdicts if len(verdicts) == count else None


def renamed(manifest, prefix):
    def walk(value, key=""):
        if isinstance(value, dict):
            if value.get("key") == HOSTNAME:
                return value | {"values": [f"{prefix}-{each}" for each in value["values"]]}
            return {name: walk(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [walk(each) for each in value]
        is_name = key in _NAMES or key == HOSTNAME or key.endswith("/selected-node")
        return f"{prefix}-{value}" if is_name and not value.startswith("kubernetes.io/") else value

    return walk(manifest)
