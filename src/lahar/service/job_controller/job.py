"""Reads a job's spec: fills in the defaults that Volcano's webhook would, and finds what no CRD can check."""

import hashlib
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from lahar import limits
from lahar.manifests.decoding import as_submitted
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.objects import Metadata, convert, decode
from lahar.objects.duration import Duration
from lahar.objects.meta import Count, Struct
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.service.job_controller.objects import Replica, StoredJob, owning_job

Document = dict[str, Any]
"""A part of an object, as plain JSON."""

_RETRIES = 3
_IMPLIED_PLUGINS = {"pytorch": ["svc"], "tensorflow": ["svc"], "ray": ["svc"], "mpi": ["svc", "ssh"]}


class Action(StrEnum):
    """What a policy or a Command can have done to a job."""

    RESTART_JOB = "RestartJob"
    RESTART_TASK = "RestartTask"
    RESTART_PARTITION = "RestartPartition"
    RESTART_POD = "RestartPod"
    ABORT = "AbortJob"
    RESUME = "ResumeJob"
    TERMINATE = "TerminateJob"
    COMPLETE = "CompleteJob"


class Policy(Struct, frozen=True):
    """Says which action follows on some events, or on an exit code."""

    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None
    timeout: Duration | None = None


class _DependsOn(Struct, frozen=True):
    name: tuple[str, ...] = ()
    iteration: str = "all"


class TaskRules(Struct, frozen=True):
    """The fields of a task that only the controller reads."""

    name: str
    max_retry: Count
    policies: tuple[Policy, ...] = ()
    depends_on: _DependsOn = _DependsOn()


class Rules(Struct, frozen=True):
    """The fields of a job that only the controller reads."""

    tasks: tuple[TaskRules, ...]
    max_retry: Count
    policies: tuple[Policy, ...] = ()
    plugins: dict[str, tuple[str, ...]] = {}
    min_success: Count | None = None
    ttl_seconds_after_finished: Count | None = None


class Job:
    """A stored job with its spec read. A spec that makes no sense raises a `ValueError` or a `ValidationError`."""

    def __init__(self, stored: StoredJob) -> None:
        self.metadata, self.status, self.name = stored.metadata, stored.status, stored.metadata.name
        written = _without_nulls(decode(stored.spec, Document))
        self.workload = _as_workload(stored.metadata, written)
        if sum(task.replicas for task in self.workload.spec.tasks) > limits.JOB_PODS:
            raise ValueError(f"a job may have at most {limits.JOB_PODS:,} pods")
        self.spec = _with_defaults(written, self.workload)
        """This is the spec as it should be stored."""
        self.lacks_defaults = self.spec != written
        if self.lacks_defaults:
            self.workload = _as_workload(stored.metadata, self.spec)
        self.rules = convert(self.spec, Rules)
        self.tasks = self.workload.spec.roles
        self.rules_of = {task.name: task for task in self.rules.tasks}
        self.templates: dict[str, Document] = {task["name"]: task["template"] for task in self.spec["tasks"]}
        self.minimum = self.workload.spec.minimum
        self.size = sum(task.replicas for task in self.tasks.values())

    def owns(self, child: Metadata) -> bool:
        return owning_job(child) == (self.metadata.key, self.metadata.uid)

    def replicas(self, task: str | None = None) -> Iterator[Replica]:
        for name in [task] if task else self.tasks:
            yield from (Replica(name, number) for number in range(self.tasks[name].replicas))

    def has(self, replica: Replica) -> bool:
        return replica.task in self.tasks and replica.number < self.tasks[replica.task].replicas

    def pod_name(self, replica: Replica) -> str:
        return self.workload.pod_name(*replica)

    def replica_named(self, pod: str) -> Replica | None:
        """Goes by the pod's name, because that is the one thing about it that nobody can edit."""
        task, _, number = pod.removeprefix(f"{self.name}-").rpartition("-")
        replica = Replica(task, int(number)) if number.isdecimal() else None
        return replica if replica and self.has(replica) and self.pod_name(replica) == pod else None

    @cached_property
    def addresses(self) -> dict[str, list[str]]:
        """Returns the names in DNS of each task's pods. A template that sets a `hostname` has only that one."""
        addresses = {}
        for name, template in self.templates.items():
            hostname, subdomain = template["spec"].get("hostname"), template["spec"].get("subdomain") or self.name
            hosts = [hostname or self.pod_name(replica) for replica in self.replicas(name)]
            addresses[name] = [f"{host}.{subdomain}" for host in (hosts[:1] if hostname else hosts)]
        return addresses

    def problems(self) -> Iterator[str]:
        """Yields what keeps the job from getting pods. The policies of one that has some are carried out regardless."""
        for policy in (*self.rules.policies, *(each for task in self.rules.tasks for each in task.policies)):
            if policy.action not in list(Action):
                yield f"a policy has the action {policy.action!r:.60}, which is none of {', '.join(Action)}"
        if (self.rules.min_success or 0) > self.size > 0:
            yield f"minSuccess {self.rules.min_success} is more than the tasks' {self.size} replicas"
        needs = {task.name: task.depends_on.name for task in self.rules.tasks}
        for task, others in needs.items():
            for other in sorted(set(others) - needs.keys()):
                yield f"task {task} depends on {other!r:.70}, and there is no such task"
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            yield f"dependsOn forms a loop: {', '.join(error.args[1])}"


def claim_name(job: Metadata, position: int) -> str:
    """The name is the same each time that it is worked out, so a crash before it is stored leaks no claim."""
    return f"{job.name}-pvc-{hashlib.blake2b(f'{job.uid}/{position}'.encode(), digest_size=6).hexdigest()}"


def _without_nulls(spec: Document) -> Document:
    """Leaves out each field that is null, as `env:` with nothing after it is. A plugin written so has no arguments."""
    if isinstance(plugins := spec.get("plugins"), dict):
        spec["plugins"] = {name: [] if flags is None else flags for name, flags in plugins.items()}
    return convert(as_submitted(spec), Document)


def _as_workload(metadata: Metadata, spec: Document) -> VolcanoJobWorkload:
    workload = convert({"metadata": {}, "spec": spec}, VolcanoJobWorkload)
    return VolcanoJobWorkload(metadata, workload.spec)


def _with_defaults(spec: Document, workload: VolcanoJobWorkload) -> Document:
    """Returns the spec with all that Volcano's webhook would have added.

    That is stored, for two reasons. More replicas later must leave the minimums as they are. And Volcano's controller
    can then take the job back.
    """
    spec = spec | {
        "queue": spec.get("queue") or DEFAULT_QUEUE,
        "schedulerName": spec.get("schedulerName") or SCHEDULER_NAME,
        "maxRetry": spec.get("maxRetry") or _RETRIES,
        "tasks": [
            task | {"name": name, "minAvailable": read.minimum, "maxRetry": task.get("maxRetry") or _RETRIES}
            for task, (name, read) in zip(spec["tasks"], workload.spec.roles.items(), strict=True)
        ],
    }
    if workload.spec.minimum:
        spec["minAvailable"] = workload.spec.minimum
    for task in spec["tasks"]:
        if (pod := task["template"]["spec"]).get("hostNetwork") and not pod.get("dnsPolicy"):
            task["template"] = task["template"] | {"spec": pod | {"dnsPolicy": "ClusterFirstWithHostNet"}}
    if plugins := spec.get("plugins"):
        spec["plugins"] = {other: [] for name in plugins for other in _IMPLIED_PLUGINS.get(name, ())} | plugins
    if volumes := spec.get("volumes"):
        spec["volumes"] = [
            volume | {"volumeClaimName": volume.get("volumeClaimName") or claim_name(workload.metadata, position)}
            for position, volume in enumerate(volumes)
        ]
    return spec
