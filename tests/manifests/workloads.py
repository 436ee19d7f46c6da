"""Workload manifests as plain dicts."""

from testbed.builders import manifest, quantities

SUBMITTED = {"resourceVersion": "7", "uid": "u1", "creationTimestamp": "2026-01-01T00:00:00Z"}


def template(*, scheduler="volcano", labels=None, annotations=None, spec=None, **request):
    containers = [{"name": "main", "resources": {"requests": quantities(**request)}}]
    spec = {"schedulerName": scheduler, "containers": containers} | (spec or {})
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def workload(kind, name="web", *, annotations=None, meta=None, status=None, **spec):
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    spec = {"template": template(cpu=1)} | spec
    return manifest(api_version, kind, name, None, annotations, meta, spec=spec, status=status)


def task(name, replicas, pods=None, **fields):
    return {"name": name, "replicas": replicas, "template": pods or template(scheduler=None, cpu=1)} | fields


def volcano_job(*tasks, name="train", labels=None, annotations=None, meta=None, status=None, **spec):
    spec = {"tasks": list(tasks)} | spec
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, labels, annotations, meta, spec=spec, status=status)


def owned_by(api_version, kind, name, uid="u1"):
    return {
        "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}]
    }
