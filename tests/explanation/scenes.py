"""Nodes, configurations and builders that several test modules share."""

from testbed.builders import (
    gang,
    hypernode,
    manifest,
    node,
)
from tests.explanation.runner import ago
from tests.scheduler.harness import config

TREE = config(["gang"], ["predicates", {"name": "capacity", "enableHierarchy": True}])
NETWORK = config(["gang"], ["predicates", "network-topology-aware"])
NODES = [node(name, gpu=8) for name in "ab"]
RACKS = [
    [node(f"{rack}{i}", gpu=8) for rack in "ab" for i in (1, 2)],
    [hypernode(f"rack-{rack}", 1, pattern=f"^{rack}", tierName="rack") for rack in "ab"],
    hypernode("row", 2, children=["rack-a", "rack-b"], tierName="row"),
]
CONTAINERS = [{"name": "main", "resources": {"requests": {"cpu": "40"}}}]


def running(name, on, *, hours=None, since=1, **each):
    fields = {"annotations": {"lahar.sh/runtime": f"{hours}h"}} if hours else {}
    return gang(name, len(on), on=list(on), status={"startTime": ago(since)}, group_fields=fields, **{"gpu": 8} | each)


def created(hours, **fields):
    return {"group_fields": {"meta": {"creationTimestamp": ago(hours)}} | fields}


def offered(answer):
    return [[step["message"] for step in offer["steps"]] for offer in answer["changes"]]


def workload(api_version, kind, name, *, scheduler="volcano", annotations=None, **spec):
    template = {"spec": {"schedulerName": scheduler, "containers": CONTAINERS}}
    spec = (
        {"tasks": [{"name": "w", "template": template} | spec]}
        if "volcano" in api_version
        else {"template": template} | spec
    )
    return manifest(
        api_version,
        kind,
        name,
        None,
        annotations,
        {"namespace": "ml", "uid": f"{kind}-{name}"[:3].lower() + name},
        spec=spec,
    )
