"""What the tests beside Volcano have in common."""

from testbed.builders import manifest, pod
from testbed.waiting import eventually

CONFIGURATION = """
actions: enqueue, allocate, preempt, backfill
tiers:
  - plugins: [{name: priority}, {name: gang, enablePreemptable: false}, {name: conformance}]
  - plugins:
      - {name: overcommit}
      - {name: drf, enablePreemptable: false}
      - {name: predicates}
      - {name: proportion}
      - {name: nodeorder}
      - {name: binpack}
"""
"""The plugins of Volcano's chart, with `preempt` among the actions."""


def names(group, size):
    return [f"{group}-{i}" for i in range(size)]


JOB = "batch.volcano.sh/v1alpha1/Job"


def volcano_job(name, size, *, gpu, **spec):
    """With the defaults that Volcano's webhook would fill in."""
    template = {"spec": pod(name, gpu=gpu)["spec"] | {"restartPolicy": "Never"}}
    task = {"name": "worker", "replicas": size, "minAvailable": size, "template": template}
    spec = {"schedulerName": "volcano", "queue": "default", "minAvailable": size, "maxRetry": 3, "tasks": [task]} | spec
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec=spec)


def wait_phase(view, job, phase):
    eventually(lambda: view.status(JOB, job).get("state", {}).get("phase") == phase, f"{job} to be {phase}")


def finish(admin, job, size):
    for each in names(f"{job}-worker", size):
        admin.patch("Pod", each, {"status": {"phase": "Succeeded"}}, status=True)
