"""Manifests of volumes, claims and what CSI drivers publish. Sizes are in GiB."""

from testbed.builders import HOSTNAME, group, manifest, pod

ZONE = "topology.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DRIVER = "disk.example.com"
STORAGE = "storage.k8s.io/v1"
ONCE, MANY, ONE_POD = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"


def storage_class(name, provisioner=DRIVER, *, mode="WaitForFirstConsumer", zones=(), annotations=None):
    terms = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": terms}
    return manifest(STORAGE, "StorageClass", name, None, annotations, **fields)


def local_class(name="local"):
    return storage_class(name, "kubernetes.io/no-provisioner")


def volume(name, size=1, *, of="local", on=None, zone=None, modes=(ONCE,), labels=None, phase="Available", **spec):
    """Builds a volume that only the node `on`, or those of a `zone`, can reach."""
    key, value = (HOSTNAME, on) if on else (ZONE, zone)
    if value:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    usual = {"storageClassName": of, "capacity": {"storage": f"{size}Gi"}, "accessModes": list(modes)}
    spec = usual | {"csi": {"driver": DRIVER, "volumeHandle": name}} | spec
    return manifest("v1", "PersistentVolume", name, labels, spec=spec, status={"phase": phase} if phase else {})


def claim_spec(size=1, *, of="local", modes=(ONCE,), **spec):
    return {
        "storageClassName": of,
        "accessModes": list(modes),
        "resources": {"requests": {"storage": f"{size}Gi"}},
    } | spec


def claim(name, size=1, *, selected=None, phase="Pending", meta=None, **spec):
    annotations, meta = {SELECTED_NODE: selected} if selected else {}, {"namespace": "default"} | (meta or {})
    fields = {"spec": claim_spec(size, **spec), "status": {"phase": phase} if phase else {}}
    return manifest("v1", "PersistentVolumeClaim", name, None, annotations, meta, **fields)


def bound(name, *, modes=(ONCE,), of="local", **fields):
    """Builds a claim and its volume `pv-NAME`."""
    held = claim(name, modes=modes, of=of, volumeName=f"pv-{name}", phase="Bound")
    held["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
    reference = {"namespace": "default", "name": name}
    return [volume(f"pv-{name}", modes=modes, of=of, claimRef=reference, phase="Bound", **fields), held]


def csi_node(name, limit=None, *, topology_keys=(ZONE,), of=DRIVER):
    driver = {"name": of, "nodeID": name, "topologyKeys": list(topology_keys)}
    limits = {} if limit is None else {"allocatable": {"count": limit}}
    return manifest(STORAGE, "CSINode", name, spec={"drivers": [driver | limits]})


def attachment(name, on, *, is_stuck=False):
    spec = {"attacher": DRIVER, "nodeName": on, "source": {"persistentVolumeName": name}}
    status = {"attached": True} | ({"detachError": {"message": "the disk is busy"}} if is_stuck else {})
    return manifest(STORAGE, "VolumeAttachment", name, spec=spec, status=status)


def csi_driver(**spec):
    return manifest(STORAGE, "CSIDriver", DRIVER, spec=spec)


def capacity(of, zone, size, **fields):
    fields = {"storageClassName": of, "nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": f"{size}Gi"} | fields
    return manifest(STORAGE, "CSIStorageCapacity", f"{of}-{zone}", meta={"namespace": "default"}, **fields)


def using(*claims):
    """Builds the part of a pod's spec that mounts these claims."""
    return {
        "volumes": [{"name": f"v{i}", "persistentVolumeClaim": {"claimName": name}} for i, name in enumerate(claims)]
    }


def ephemeral(name, size=1, **spec):
    return {"volumes": [{"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(size, **spec)}}}]}


def gang_with_claims(name, size, *, of="local", min_member=None, group_fields=None, **each):
    """Builds a gang whose pods each have an unbound claim, named as the pod is."""
    names = [f"{name}-{i}" for i in range(size)]
    pods = [pod(each_name, name, spec=using(each_name), **each) for each_name in names]
    return [
        *(claim(each_name, of=of) for each_name in names),
        group(name, min_member or size, **(group_fields or {})),
        *pods,
    ]
