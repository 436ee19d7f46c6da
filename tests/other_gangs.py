"""The manifests of gangs that are declared without a Volcano object."""

from testbed.builders import manifest, pod

COSCHEDULING, KUBERNETES = "scheduling.x-k8s.io/v1alpha1", "scheduling.k8s.io/v1beta1"
LABEL = "scheduling.x-k8s.io/pod-group"
SUFFIXES = {COSCHEDULING: ":coscheduling", KUBERNETES: ":kubernetes"}
QUEUE, MIN_MEMBER = "scheduling.volcano.sh/queue-name", "scheduling.volcano.sh/group-min-member"
OPT_OUT = {"lahar.sh/gang": "false"}
STAND_IN = "scheduling.example.com/v1alpha2"
"""A CRD of this version stands in for Kubernetes' own PodGroup on the test API server."""
TRAINER = "trainer.kubeflow.org/v1alpha1"
CRDS = (
    (COSCHEDULING, "PodGroup"),
    (STAND_IN, "PodGroup"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    (TRAINER, "TrainingRuntime"),
)


def other_group(api_version, name, minimum, *, labels=None, annotations=None, **spec):
    size = (
        {"minMember": minimum} if api_version == COSCHEDULING else {"schedulingPolicy": {"gang": {"minCount": minimum}}}
    )
    return manifest(api_version, "PodGroup", name, labels, annotations, {"namespace": "default"}, spec=size | spec)


def join(member, api_version, name):
    """Makes the pod name this group, and returns it."""
    if api_version == COSCHEDULING:
        member["metadata"]["labels"] = member["metadata"]["labels"] | {LABEL: name}
    else:
        member["spec"] = member["spec"] | {"schedulingGroup": {"podGroupName": name}}
    return member


def members(api_version, name, size, prefix=None, **each):
    return [join(pod(f"{prefix or name}-{index}", **each), api_version, name) for index in range(size)]


def other_gang(api_version, name, size, *, group_fields=None, **each):
    return [other_group(api_version, name, size, **group_fields or {}), *members(api_version, name, size, **each)]


def template(gpu=1, annotations=None, **spec):
    containers = [{"name": "node", "image": "busybox", "resources": {"limits": {"nvidia.com/gpu": gpu}}}]
    spec = {"schedulerName": "volcano", "containers": containers} | spec
    return {"metadata": {"annotations": annotations or {}}, "spec": spec}


def replicated_job(name, pods, of=None, job_metadata=None, **fields):
    spec = {"parallelism": pods, "completions": pods, "template": of or template()}
    return {"name": name, "template": {"metadata": job_metadata or {}, "spec": spec}} | fields


def jobset(*jobs, name="set", annotations=None, meta=None, **spec):
    spec = {"replicatedJobs": list(jobs)} | spec
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, None, annotations, meta, spec=spec)


def jobset_pod(name, job, index, group=None, **each):
    """Returns a pod of the first Job of this replicated job."""
    labels = {"jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": job}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": f"{name}-{job}-0", "uid": f"{name}-{job}"}
    meta = {"ownerReferences": [owner | {"controller": True}]}
    return pod(f"{name}-{job}-{index}", group, labels=labels, meta=meta, **each)


def leader_worker_set(replicas, size, *, name="serve", annotations=None, leader=None, **spec):
    templates = {"size": size, "workerTemplate": template()} | ({"leaderTemplate": leader} if leader else {})
    spec = {"replicas": replicas, "leaderWorkerTemplate": templates} | spec
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, None, annotations, spec=spec)


def replica_pod(name, replica, worker, **each):
    own = {"name": name, "group-index": str(replica), "worker-index": str(worker)}
    labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in own.items()}
    return pod(f"{name}-{replica}-{worker}", labels=labels, **each)
