"""A Volcano Job as it is stored, and the little that the controller reads of a pod."""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from lahar.objects import Metadata, Object, Pod
from lahar.objects.meta import Condition, ManagedFields, Struct, Timestamp, find_condition
from lahar.objects.owners import VolcanoJob, is_volcano_job

VERSION_ANNOTATION = "volcano.sh/job-version"
RETRY_COUNT_ANNOTATION = "volcano.sh/job-retry-count"
_OUT_OF_SYNC_ANNOTATION = "volcano.sh/controller-out-of-sync"


class JobPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    ABORTING = "Aborting"
    ABORTED = "Aborted"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    TERMINATING = "Terminating"
    TERMINATED = "Terminated"
    FAILED = "Failed"


LIVE = (JobPhase.PENDING, JobPhase.RUNNING, JobPhase.RESTARTING)
"""In these phases a job has a PodGroup, and wants its pods."""
FINISHED = (JobPhase.COMPLETED, JobPhase.TERMINATED, JobPhase.FAILED)
"""A job never leaves these phases. One that is aborted has not finished, since it can be resumed."""


class JobState(Struct, frozen=True):
    """The phase of a job, and why it is in it."""

    phase: JobPhase | None = None
    reason: str = ""
    message: str = ""
    last_transition_time: Timestamp | None = None


class JobCondition(Struct, frozen=True):
    """Says when the job last entered a phase."""

    status: str
    last_transition_time: Timestamp | None = None


class TaskCounts(Struct, frozen=True):
    """Counts one task's pods by their phases."""

    phase: dict[str, int] = {}


class JobStatus(Struct, frozen=True):
    """Every field of the status that Volcano defines."""

    state: JobState = JobState()
    min_available: int = 0
    pending: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    unknown: int = 0
    task_status_count: dict[str, TaskCounts] = {}
    version: int = 0
    """This goes up each time that all the job's pods are killed."""
    retry_count: int = 0
    running_duration: str = ""
    controlled_resources: dict[str, str] = {}
    conditions: tuple[JobCondition, ...] = ()


class Write(ManagedFields, frozen=True):
    """Says when one client last changed an object."""

    time: str = ""


class JobMetadata(Metadata, frozen=True):
    managed_fields: tuple[Write, ...] = ()


class StoredJob(Object, frozen=True):
    """A Volcano Job. Its spec stays as written, so that pod templates keep the fields that Lahar does not know."""

    api = VolcanoJob.api

    metadata: JobMetadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: JobStatus = JobStatus()


class Replica(NamedTuple):
    """Names one pod of a job by its task and its index. The pod that replaces it is the same replica."""

    task: str
    number: int


class _Exit(Struct, frozen=True):
    """Says how and when a container ended."""

    exit_code: int = 0
    finished_at: Timestamp | None = None


class _ContainerState(Struct, frozen=True):
    terminated: _Exit | None = None


class _ContainerStatus(Struct, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: _ContainerState = _ContainerState()


class _PodStatus(Struct, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class _PodSpec(Struct, frozen=True):
    node_name: str = ""
    service_account_name: str = ""


class JobPod(Object, frozen=True):
    """A pod, with only what shows how it fares."""

    api = Pod.api

    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_ready(self) -> bool:
        return self.status.phase == "Running" and self._has_condition("Ready")

    @property
    def was_disrupted(self) -> bool:
        """Returns whether something other than its own program ended it, as a kubelet under pressure does."""
        return self.has_ended and self._has_condition("DisruptionTarget")

    @property
    def is_out_of_sync(self) -> bool:
        """Returns whether Volcano's controller had decided to kill it."""
        return _OUT_OF_SYNC_ANNOTATION in self.metadata.annotations

    @property
    def restarts(self) -> int:
        return sum(each.restart_count for each in self.status.container_statuses + self.status.init_container_statuses)

    @property
    def exit_codes(self) -> set[int]:
        """Returns its containers' codes. Those of init containers count only if it got no further than them."""
        exits = _exits(self.status.container_statuses) or _exits(self.status.init_container_statuses)
        return {each.exit_code for each in exits} - {0}

    @property
    def ended_at(self) -> float:
        """Returns the latest time that its status shows, which for a pod that has ended is its end."""
        times = [each.finished_at for each in _exits(self.status.container_statuses)]
        times += [each.last_transition_time for each in self.status.conditions]
        return max((each.timestamp() for each in times if each), default=self.metadata.created)

    def _has_condition(self, kind: str) -> bool:
        condition = find_condition(self.status.conditions, kind)
        return condition is not None and condition.status == "True"


def _exits(containers: tuple[_ContainerStatus, ...]) -> list[_Exit]:
    return [each.state.terminated for each in containers if each.state.terminated]


def owning_job(child: Metadata) -> tuple[str, str] | None:
    """Returns the key and the UID of the Volcano Job that controls an object, if any does."""
    owner = child.controller
    return (f"{child.namespace}/{owner.name}", owner.uid) if owner and is_volcano_job(owner) else None
