"""The rows of `lahar jobs`. They rest only on one namespace's objects, and on what the scheduler has written there.

The fields of `JobRow` are the keys of `lahar jobs -o json`, so they may not be renamed.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Self

import msgspec

from lahar.cluster.job_spec import JobSpec
from lahar.cluster.label_charges import WHOLE_GPU, gpus_in
from lahar.cluster.podgroups import read_spec
from lahar.cluster.reason import Reason
from lahar.objects import Object, Pod, PodGroup, Unreadable, vgpu
from lahar.objects.devices import ResourceClaim
from lahar.objects.jobs import JobObjects, jobs_among
from lahar.objects.last_eviction import LastEviction
from lahar.objects.meta import find_condition
from lahar.objects.podgroups import AnyGroup, group_behind, job_key_of
from lahar.objects.requests import pod_request
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION, DEFAULT_QUEUE, QUEUE_ANNOTATION, USER_LABEL, Phase
from lahar.scheduler.model.reasons import Held, Invalid
from lahar.scheduler.reservations.reasons import start_in

NOT_WRITTEN = ("NotWritten", "the scheduler has written no reason yet")
GENERAL_REASONS = ("Unschedulable", "SchedulerError")
"""A pod has these words of Kubernetes for several of Lahar's reasons."""

_CODE_AND_MESSAGE = re.compile(r"([A-Z][A-Za-z0-9]*): (.*)")
_GPU_DRIVERS = "gpu."
"""The names of the drivers and classes of GPUs begin with this, as `gpu.nvidia.com` does."""


class JobState(StrEnum):
    """Says how far a job has got. They are listed in this order."""

    RUNNING = auto()
    WAITING = auto()
    IDLE = auto()
    """Its workload wants no pod now, as when it is suspended."""
    FINISHED = auto()


_STATES_OF_WORKLOADS = dict.fromkeys(("Suspended", "Aborting", "Aborted"), JobState.IDLE) | dict.fromkeys(
    ("Completing", "Completed", "Terminating", "Terminated", "Failed"), JobState.FINISHED
)


class PastEviction(msgspec.Struct):
    """A job's last eviction, as the commands show it."""

    time: datetime
    action: str
    message: str

    @classmethod
    def of(cls, record: LastEviction | None) -> Self | None:
        return cls(datetime.fromtimestamp(record.time, UTC), record.action, record.message) if record else None


class PodCounts(msgspec.Struct):
    """Counts a job's pods, without those that are being deleted. A pod counts as running once it has a node."""

    running: int = 0
    waiting: int = 0
    succeeded: int = 0
    failed: int = 0


class JobRow(msgspec.Struct, rename="camel"):
    """All that is shown of one job. What does not apply is None."""

    name: str
    """This is the namespace and the name that a person gave the job, as in `vision/sweep`."""
    title: str
    """This has the workload's kind too, as in `vision/job/sweep`."""
    pod_group: str | None
    state: JobState
    queue: str | None
    user: str
    gpus: float
    pods: PodCounts
    min_member: int
    nodes: Sequence[str]
    waited_seconds: int | None
    ran_seconds: int | None
    reason: str | None
    message: str | None
    expected_start: datetime | None
    is_predicted: bool
    last_eviction: PastEviction | None


def job_rows(objects: Sequence[Object | Unreadable], scheduler_names: Collection[str], now: float) -> list[JobRow]:
    """Returns a row for each of this scheduler's jobs, by state and then the oldest first."""
    claims = claims_among(objects)
    rows = [row_of(job, claims, now) for job in jobs_among(objects).values() if _is_ours(job, scheduler_names)]
    for pod in objects:
        if isinstance(pod, Pod) and pod.spec.scheduler_name in scheduler_names and job_key_of(pod) is None:
            row = row_of(JobObjects(pod.metadata.key, None, [pod]), claims, now)
            row.title, row.pod_group = f"{pod.metadata.namespace}/pod/{pod.metadata.name}", None
            rows.append(row)
    order = {state: place for place, state in enumerate(JobState)}
    return sorted(rows, key=lambda row: (order[row.state], -(row.ran_seconds or row.waited_seconds or 0), row.title))


def claims_among(objects: Iterable[Object | Unreadable]) -> dict[str, ResourceClaim]:
    return {each.metadata.key: each for each in objects if isinstance(each, ResourceClaim)}


def _is_ours(job: JobObjects, scheduler_names: Collection[str]) -> bool:
    """Other schedulers serve the kinds of PodGroup that are not Volcano's too, so their pods must tell."""
    if job.workload and not job.pods:
        return job.workload.scheduler_name in scheduler_names
    if not job.pods or group_behind(job.key)[0] is PodGroup:
        return True
    return any(pod.spec.scheduler_name in scheduler_names for pod in job.pods)


def row_of(job: JobObjects, claims: Mapping[str, ResourceClaim], now: float) -> JobRow:
    spec = spec_of(job)
    staying = [pod for pod in job.pods if not pod.metadata.deletion_timestamp]
    running = [pod for pod in staying if pod.spec.node_name and not pod.status.has_finished]
    waiting = [pod for pod in staying if not (pod.spec.node_name or pod.status.has_finished)]
    phases = Counter(pod.status.phase for pod in staying)
    counts = PodCounts(len(running), len(waiting), phases["Succeeded"], phases["Failed"])
    state, namespace = _state(job, spec, counts), job.key.partition("/")[0]
    waits = bool(waiting) or state is JobState.WAITING
    reason, message = _why(job, spec, waiting) if waits or (job.workload and not running) else (None, None)
    start, is_predicted = start_in(message or "") or (None, False)
    asks_for_minimum = state is JobState.WAITING and len(waiting) < max(spec.min_member, 1)
    gpus = max(_gpus_of(running + waiting, claims), _gpus_in(spec.min_resources or NOTHING) * asks_for_minimum)
    return JobRow(
        name=f"{namespace}/{job.full_title.rpartition('/')[2].partition(':')[0]}",
        title=job.full_title,
        pod_group=job.key,
        state=state,
        queue=_queue(job, spec, running),
        user=spec.user
        or min(filter(None, (pod.metadata.labels.get(USER_LABEL) for pod in job.pods)), default=namespace),
        gpus=gpus // WHOLE_GPU if gpus % WHOLE_GPU == 0 else round(gpus / WHOLE_GPU, 2),
        pods=counts,
        min_member=spec.min_member,
        nodes=sorted({pod.spec.node_name for pod in running}),
        waited_seconds=_seconds(now - _waiting_since(job, waiting, counts)) if waits else None,
        ran_seconds=_seconds(now - min(map(_started, running))) if running else None,
        reason=reason,
        message=message,
        expected_start=start,
        is_predicted=is_predicted,
        last_eviction=PastEviction.of(job.last_eviction),
    )


def spec_of(job: JobObjects) -> JobSpec:
    if workload := job.workload:
        return JobSpec(queue=workload.queue or "", user=workload.metadata.labels.get(USER_LABEL, ""))
    return read_spec(job.group) if isinstance(job.group, AnyGroup) else JobSpec()


def _state(job: JobObjects, spec: JobSpec, pods: PodCounts) -> JobState:
    if pods.running or pods.waiting:
        return JobState.RUNNING if pods.running else JobState.WAITING
    if job.workload:
        return _STATES_OF_WORKLOADS.get(job.workload.standing[0], JobState.WAITING)
    if isinstance(job.group, PodGroup):
        has_finished = job.group.status.phase == Phase.COMPLETED
    else:
        has_finished = job.group is None or pods.succeeded + pods.failed >= max(spec.min_member, 1)
    if has_finished:
        return JobState.FINISHED
    return JobState.IDLE if spec.has_eager_controller else JobState.WAITING


def _why(job: JobObjects, spec: JobSpec, waiting: Sequence[Pod]) -> tuple[str, str]:
    """Returns the reason on the job's group. Only Volcano's kind has one, so failing that it is its pods' commonest."""
    if job.workload and not waiting:
        phase, said = job.workload.standing
        if phase not in _STATES_OF_WORKLOADS:
            return "NoPods", said or "its controller has created no pod; `kubectl describe` shows its events"
        return phase, said or f"its controller gives its phase as {phase}"
    if isinstance(job.group, Unreadable):
        return _stated(Invalid("PodGroup", job.group.metadata.name, job.group.problem))
    written = find_condition(job.group.status.conditions, "Unschedulable") if isinstance(job.group, PodGroup) else None
    if written and written.status == "True":
        return written.reason, written.message
    if commonest := Counter(filter(None, map(reason_on, waiting))).most_common(1):
        return commonest[0][0]
    return NOT_WRITTEN if spec.hold is None else _stated(Held(spec.hold))


def _stated(reason: Reason) -> tuple[str, str]:
    return reason.code, str(reason)


def reason_on(pod: Pod) -> tuple[str, str] | None:
    """Returns the reason and the message that have been written on a pod that waits.

    Where Kubernetes' word stands for several reasons, the message may begin with the exact one.
    """
    written = find_condition(pod.status.conditions, "PodScheduled")
    if not written or written.status != "False":
        return None
    if written.reason in GENERAL_REASONS and (exact := _CODE_AND_MESSAGE.fullmatch(written.message)):
        return exact[1], exact[2]
    return written.reason, written.message


def _queue(job: JobObjects, spec: JobSpec, running: Sequence[Pod]) -> str | None:
    """Running pods stay charged to the queue in which they started, so that comes before what the group names."""

    def on_pods(pods: Sequence[Pod], annotation: str) -> str | None:
        return min(filter(None, (pod.metadata.annotations.get(annotation) for pod in pods)), default=None)

    named = on_pods(running, CHARGED_QUEUE_ANNOTATION) or spec.queue or on_pods(job.pods, QUEUE_ANNOTATION)
    return named or (DEFAULT_QUEUE if isinstance(job.group, AnyGroup) else None)


def _waiting_since(job: JobObjects, waiting: Sequence[Pod], pods: PodCounts) -> float:
    """A job that has run in part has waited as long as its pending pods, and one that was evicted only since then."""
    if waiting and (pods.running or pods.succeeded or pods.failed or not job.group):
        return min(pod.metadata.created for pod in waiting)
    declaration = job.group or job.workload
    assert declaration
    return max(declaration.metadata.created, record.time if (record := job.last_eviction) else 0)


def _started(pod: Pod) -> float:
    bound = find_condition(pod.status.conditions, "PodScheduled")
    at = pod.status.start_time or (bound.last_transition_time if bound else None)
    return at.timestamp() if at else pod.metadata.created


def _seconds(elapsed: float) -> int:
    return round(max(elapsed, 0))


def _gpus_of(pods: Sequence[Pod], claims: Mapping[str, ResourceClaim]) -> int:
    """Returns the thousandths of GPUs that these pods ask for. A claim that several of them share counts once."""
    named = {key for pod in pods for key in _claims_named_by(pod)}
    claimed = sum(_gpus_claimed(claims[key]) for key in named if key in claims)
    return sum(_gpus_in(pod_request(pod)) for pod in pods) + claimed * WHOLE_GPU


def _gpus_in(request: Resources) -> int:
    return gpus_in(request) + request[vgpu.NUMBER] * WHOLE_GPU


def _claims_named_by(pod: Pod) -> Iterator[str]:
    for each in (*pod.spec.resource_claims, *pod.status.resource_claim_statuses):
        yield f"{pod.metadata.namespace}/{each.resource_claim_name}"


def _gpus_claimed(claim: ResourceClaim) -> int:
    """Counts the GPUs that the claim has, or else those of its first choices. Only their names tell a tenant."""
    if allocation := claim.status.allocation:
        return sum(each.driver.startswith(_GPU_DRIVERS) for each in allocation.devices.results)
    choices = (each.exactly or next(iter(each.first_available), None) for each in claim.spec.devices.requests)
    return sum(each.count for each in choices if each and each.device_class_name.startswith(_GPU_DRIVERS))
