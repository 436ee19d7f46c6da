"""Manifests as plain dicts, so that a test mentions only what matters to it.

Resources are keyword arguments: `cpu`, `memory`, `pods`, and `gpu` for `nvidia.com/gpu`.
"""

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SCHEDULING = "scheduling.volcano.sh/v1beta1"


def quantities(**amounts):
    return {GPU if name == "gpu" else name: str(amount) for name, amount in amounts.items()}


def manifest(api_version, kind, name, labels=None, annotations=None, meta=None, **fields):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}} | (meta or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields


def node(name, *, labels=None, annotations=None, ready=True, spec=None, status=None, **room):
    allocatable = quantities(**{"cpu": 64, "memory": "512Gi", "pods": 110} | room)
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"allocatable": allocatable, "capacity": allocatable, "conditions": conditions} | (status or {})
    return manifest("v1", "Node", name, {HOSTNAME: name} | (labels or {}), annotations, spec=spec or {}, status=status)


def namespace(name, **labels):
    return manifest("v1", "Namespace", name, labels)


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def queue(name="default", *, state="Open", annotations=None, meta=None, **spec):
    return manifest(SCHEDULING, "Queue", name, None, annotations, meta, spec=spec, status={"state": state})


def unreadable_queue(name):
    """The CRD lets a negative amount into the status alone."""
    return queue(name) | {"status": {"allocated": {"cpu": "-1"}}}


def group(name, min_member=1, *, namespace="default", phase="Pending", annotations=None, meta=None, **spec):
    meta = {"namespace": namespace} | (meta or {})
    spec = {"minMember": min_member, "queue": "default"} | spec
    return manifest(SCHEDULING, "PodGroup", name, None, annotations, meta, spec=spec, status={"phase": phase})


def pod(
    name,
    group=None,
    *,
    namespace="default",
    on=None,
    role=None,
    labels=None,
    annotations=None,
    meta=None,
    spec=None,
    status=None,
    **request,
):
    """A pending pod, or one that runs `on` a node."""
    links = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": role}
    annotations = {key: value for key, value in links.items() if value} | (annotations or {})
    # The API server wants a limit beside a request for devices.
    requests = quantities(**request)
    resources = {"requests": requests, "limits": {name: amount for name, amount in requests.items() if "/" in name}}
    containers = [{"name": "main", "image": "busybox", "resources": resources}]
    spec = {"schedulerName": "volcano", "containers": containers} | ({"nodeName": on} if on else {}) | (spec or {})
    status = {"phase": "Running" if on else "Pending"} | (status or {})
    meta = {"namespace": namespace} | (meta or {})
    return manifest("v1", "Pod", name, labels, annotations, meta, spec=spec, status=status)


def gang(name, size, *, min_member=None, on=None, namespace="default", queue="default", group_fields=None, **each):
    """A PodGroup and its equal pods `name-0`, `name-1`, ... They run if `on` is a node, or a list of one for each."""
    nodes = on if isinstance(on, list) else [on] * size
    fields = {"namespace": namespace, "queue": queue, "phase": "Running" if on else "Pending"} | (group_fields or {})
    pods = [pod(f"{name}-{i}", name, namespace=namespace, on=nodes[i], **each) for i in range(size)]
    return [group(name, size if min_member is None else min_member, **fields), *pods]


def pod_term(topology_key=HOSTNAME, **labels):
    return {"topologyKey": topology_key, "labelSelector": {"matchLabels": labels}}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def spread(topology_key, max_skew=1, when="DoNotSchedule", **labels):
    constraint = pod_term(topology_key, **labels) | {"maxSkew": max_skew, "whenUnsatisfiable": when}
    return {"topologySpreadConstraints": [constraint]}
