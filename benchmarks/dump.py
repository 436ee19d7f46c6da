"""A running cluster as `kubectl get -o json` shows it, with all that the API server and the kubelet add to a pod."""

import uuid
from collections.abc import Iterator

from benchmarks.workloads import machines
from testbed.builders import group, queue

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_IMAGE = "example.com/research/trainer:2.4"
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"


def dumped_cluster(pods: int) -> Iterator[dict]:
    """Gangs of 8, with 30 pods on each node."""
    nodes = pods // 30
    yield from (queue(), *machines(nodes))
    yield from (group(f"job-{i}", 8, phase="Running", meta=_stored(pods + i)) for i in range(pods // 8))
    yield from (running_pod(i, nodes) for i in range(pods))


def running_pod(number: int, nodes: int) -> dict:
    job, stored = f"job-{number // 8}", _stored(number)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": str(uuid.UUID(int=2**64 + number // 8))}
    metadata = {
        "annotations": {"scheduling.k8s.io/group-name": job},
        "generateName": f"{job}-",
        "labels": {"batch.kubernetes.io/controller-uid": owner["uid"], "batch.kubernetes.io/job-name": job},
        "name": f"{job}-{number % 8}",
        "namespace": "default",
        "ownerReferences": [owner | {"blockOwnerDeletion": True, "controller": True}],
    }
    mount = {"mountPath": _TOKEN_PATH, "name": f"kube-api-access-{number:05x}", "readOnly": True}
    resources = {"requests": {"cpu": "1", "memory": f"{1024 + number // 8 % 200}Mi"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | stored,
        "spec": _spec(f"node-{number % nodes:05}", resources, mount),
        "status": _status(number, stored["creationTimestamp"], resources, mount),
    }


def _stored(number: int) -> dict:
    created = f"2026-01-01T{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}Z"
    return {"creationTimestamp": created, "resourceVersion": str(10**6 + number), "uid": str(uuid.UUID(int=number))}


def _spec(node: str, resources: dict, mount: dict) -> dict:
    container = {"command": ["python", "train.py"], "image": _IMAGE, "imagePullPolicy": "IfNotPresent", "name": "main"}
    container |= {"resources": resources, "terminationMessagePath": "/dev/termination-log"}
    container |= {"terminationMessagePolicy": "File", "volumeMounts": [mount]}
    namespace = {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}, "path": "namespace"}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [namespace]}},
    ]
    return {
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "nodeName": node,
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "restartPolicy": "Never",
        "schedulerName": "volcano",
        "securityContext": {},
        "serviceAccount": "default",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            {"effect": "NoExecute", "key": f"node.kubernetes.io/{key}", "operator": "Exists", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": mount["name"], "projected": {"defaultMode": 420, "sources": sources}}],
    }


def _status(number: int, at: str, resources: dict, mount: dict) -> dict:
    container = {"allocatedResources": resources["requests"], "containerID": f"containerd://{number:064x}"}
    container |= {"image": _IMAGE, "imageID": f"{_IMAGE}@sha256:{'5e' * 32}", "lastState": {}, "name": "main"}
    container |= {"ready": True, "resources": resources, "restartCount": 0, "started": True}
    container |= {"state": {"running": {"startedAt": at}}, "volumeMounts": [mount | {"recursiveReadOnly": "Disabled"}]}
    host, own = "192.0.2.1", f"2001:db8::{number // 2**16:x}:{number % 2**16:x}"
    return {
        "conditions": [
            {"lastProbeTime": None, "lastTransitionTime": at, "status": "True", "type": kind} for kind in _CONDITIONS
        ],
        "containerStatuses": [container],
        "hostIP": host,
        "hostIPs": [{"ip": host}],
        "phase": "Running",
        "podIP": own,
        "podIPs": [{"ip": own}],
        "qosClass": "Burstable",
        "startTime": at,
    }
