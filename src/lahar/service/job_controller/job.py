"""Reads a job's spec: fills in the defaults that Volcano's webhook would, and finds what no CRD can check."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

import msgspec

from lahar import limits
from lahar.manifests.decoding import as_submitted
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.objects import Metadata, convert, decode
from lahar.objects.duration import Duration
from lahar.objects.meta import Count, Struct
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME
from lahar.service.job_controller.objects import JobStatus, Replica, StoredJob, owning_job

Document = dict[str, Any]
"""A part of an object, as plain JSON."""

DEFAULTS_KEY = "lahar.sh/defaults"

_RETRIES = 3
_LONGEST_LABEL = 63
_FEW = msgspec.Meta(max_length=32)
_PARTS = msgspec.Meta(max_length=limits.JOB_PARTS)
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
    events: Annotated[tuple[str, ...], _FEW] = ()
    exit_code: int | None = None
    timeout: Duration | None = None


class _DependsOn(Struct, frozen=True):
    name: Annotated[tuple[str, ...], _PARTS] = ()
    iteration: str = "all"


class TaskRules(Struct, frozen=True):
    """The fields of a task that only the controller reads."""

    name: str
    max_retry: Count
    policies: Annotated[tuple[Policy, ...], _FEW] = ()
    depends_on: _DependsOn = _DependsOn()


class Rules(Struct, frozen=True):
    """The fields of a job that only the controller reads."""

    tasks: tuple[TaskRules, ...]
    max_retry: Count
    policies: Annotated[tuple[Policy, ...], _FEW] = ()
    plugins: dict[str, tuple[str, ...]] = {}
    min_success: Count | None = None
    ttl_seconds_after_finished: Count | None = None


class Defaults(Struct, frozen=True):
    """The defaults that a job keeps even if its lists are replaced whole, as `kubectl apply` does.

    They are stored as JSON in the job's `status.controlledResources`, under `DEFAULTS_KEY`.
    """

    version: Literal[1]
    minimums: dict[str, Count] = {}
    claims: dict[str, str] = {}
    """This has the name of each claim that was made for the job, by where it is mounted."""

    @classmethod
    def stored_in(cls, status: JobStatus) -> Self:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(status.controlled_resources.get(DEFAULTS_KEY, ""), type=cls)
        return cls(1)


class Job:
    """A stored job with its spec read. A spec that makes no sense raises a `ValueError` or a `ValidationError`."""

    def __init__(self, stored: StoredJob) -> None:
        self.metadata, self.status, self.name = stored.metadata, stored.status, stored.metadata.name
        self._read_from = _what_is_read(stored)
        written = _without_nulls(decode(stored.spec, Document))
        self.workload = _as_workload(stored.metadata, written)
        _check_size(written, self.workload)
        self.spec = _with_defaults(written, self.workload, Defaults.stored_in(stored.status))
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

    def after(self, stored: StoredJob) -> "Job":
        """Returns a later version of the job. Most bring only a new status, and then the spec is not read again."""
        if _what_is_read(stored) != self._read_from:
            return Job(stored)
        job = copy.copy(self)
        job.metadata, job.status = stored.metadata, stored.status
        job.workload = VolcanoJobWorkload(stored.metadata, self.workload.spec)
        return job

    @property
    def defaults(self) -> Defaults:
        made = (volume for volume in self.spec.get("volumes", ()) if "volumeClaim" in volume)
        claims = {str(volume.get("mountPath")): volume["volumeClaimName"] for volume in made}
        return Defaults(1, {name: task.minimum for name, task in self.tasks.items()}, claims)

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
        """Yields what is wrong with its policies and dependencies, and so keeps it from getting its first pods."""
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


def claim_name(job: Metadata, volume: Document) -> str:
    """The name is the same each time that it is worked out, so a crash before it is stored leaks no claim."""
    digest = hashlib.blake2b(f"{job.uid}/{volume.get('mountPath')}".encode(), digest_size=6)
    return f"{job.name}-pvc-{digest.hexdigest()}"


def _what_is_read(stored: StoredJob) -> tuple[str, bytes, str | None]:
    """Returns all that the reading of a job's spec depends on. The bytes are copied out of the watch's buffer."""
    return stored.metadata.uid, bytes(stored.spec), stored.status.controlled_resources.get(DEFAULTS_KEY)


def _check_size(spec: Document, workload: VolcanoJobWorkload) -> None:
    """Refuses a job whose few bytes would be multiplied into more than the controller can make."""
    tasks = workload.spec.tasks
    if sum(task.replicas for task in tasks) > limits.JOB_PODS:
        raise ValueError(f"a job may have at most {limits.JOB_PODS:,} pods")
    if max(len(tasks), len(workload.spec.volumes)) > limits.JOB_PARTS:
        raise ValueError(f"a job may have at most {limits.JOB_PARTS} tasks, and as many volumes")
    for task, written in zip(tasks, spec["tasks"], strict=True):
        if len(task.template.spec.containers + task.template.spec.init_containers) > limits.JOB_CONTAINERS:
            raise ValueError(f"a task may have at most {limits.JOB_CONTAINERS} containers")
        names = (task.name, *(written["template"]["spec"].get(key, "") for key in ("hostname", "subdomain")))
        if not all(isinstance(name, str) and len(name) <= _LONGEST_LABEL for name in names):
            raise ValueError(
                f"a task's name, hostname and subdomain must be text of at most {_LONGEST_LABEL} characters"
            )


def _without_nulls(spec: Document) -> Document:
    """Leaves out each field that is null, as `env:` with nothing after it is. A plugin written so has no arguments."""
    if isinstance(plugins := spec.get("plugins"), dict):
        spec["plugins"] = {name: [] if flags is None else flags for name, flags in plugins.items()}
    return convert(as_submitted(spec), Document)


def _as_workload(metadata: Metadata, spec: Document) -> VolcanoJobWorkload:
    workload = convert({"metadata": {}, "spec": spec}, VolcanoJobWorkload)
    return VolcanoJobWorkload(metadata, workload.spec)


def _with_defaults(spec: Document, workload: VolcanoJobWorkload, earlier: Defaults) -> Document:
    """Returns the spec with all that Volcano's webhook would have added.

    That is stored, for two reasons. More replicas later must leave the minimums as they are. And Volcano's controller
    can then take the job back.
    """
    spec = spec | {
        "queue": spec.get("queue") or DEFAULT_QUEUE,
        "schedulerName": spec.get("schedulerName") or SCHEDULER_NAME,
        "maxRetry": spec.get("maxRetry") or _RETRIES,
        "tasks": [
            {"minAvailable": min(earlier.minimums.get(name, read.minimum), read.replicas)}
            | task
            | {"name": name, "maxRetry": task.get("maxRetry") or _RETRIES}
            for task, (name, read) in zip(spec["tasks"], workload.spec.roles.items(), strict=True)
        ],
    }
    if minimum := workload.spec.min_available or sum(task["minAvailable"] for task in spec["tasks"]):
        spec["minAvailable"] = minimum
    for task in spec["tasks"]:
        if (pod := task["template"]["spec"]).get("hostNetwork") and not pod.get("dnsPolicy"):
            task["template"] = task["template"] | {"spec": pod | {"dnsPolicy": "ClusterFirstWithHostNet"}}
    if plugins := spec.get("plugins"):
        spec["plugins"] = {other: [] for name in plugins for other in _IMPLIED_PLUGINS.get(name, ())} | plugins
    if volumes := spec.get("volumes"):
        names = (
            each.get("volumeClaimName")
            or earlier.claims.get(str(each.get("mountPath")))
            or claim_name(workload.metadata, each)
            for each in volumes
        )
        spec["volumes"] = [each | {"volumeClaimName": name} for each, name in zip(volumes, names, strict=True)]
    return spec
