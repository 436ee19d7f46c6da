"""Decides a job's next step from the job, its pods, its PodGroup and its Commands. It does no I/O and reads no clock.

A step changes the phase at most once. Storing it brings the job here again, so that watchers see every phase.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from lahar.objects import PodGroup
from lahar.objects.duration import Duration
from lahar.objects.volcano import Command, Phase
from lahar.runtime.notice import Notice
from lahar.service.job_controller import memory, policies
from lahar.service.job_controller.job import DEFAULTS_KEY, Action, Job
from lahar.service.job_controller.objects import (
    FINISHED,
    LIVE,
    JobCondition,
    JobPhase,
    JobPod,
    JobState,
    JobStatus,
    Replica,
    TaskCounts,
)

GROUP_PENDING = "PodGroupPending"

_ENDING_IN = {
    Action.ABORT: JobPhase.ABORTING,
    Action.TERMINATE: JobPhase.TERMINATING,
    Action.COMPLETE: JobPhase.COMPLETING,
}
_ONCE_PODS_ARE_GONE = {
    JobPhase.ABORTING: JobPhase.ABORTED,
    JobPhase.TERMINATING: JobPhase.TERMINATED,
    JobPhase.COMPLETING: JobPhase.COMPLETED,
}
_NO_REASON = Notice("", "")


class Step(NamedTuple):
    """What is to be done about a job now. The status must be stored before any of the rest is done."""

    status: JobStatus
    to_delete: Sequence[JobPod] = ()
    """These pods are to be deleted."""
    missing: Sequence[Replica] = ()
    """Pods are to be created for these replicas."""
    spent: Sequence[Command] = ()
    """These Commands are to be deleted."""
    wake_at: float = inf
    """A policy's timeout is over at this time."""
    action: Notice | None = None
    """This is the Event that tells of an action which has been taken, or of a Command that has had no effect."""
    done: Mapping[str, int] = {}
    """This counts, by task, the pods that have succeeded and no longer exist."""

    @property
    def is_at_rest(self) -> bool:
        """Returns whether the job wants no pods, and none of them is left to end."""
        status = self.status
        counts = (status.pending, status.running, status.terminating, status.unknown)
        return status.state.phase in (*FINISHED, JobPhase.ABORTED) and not any(counts)


def next_step(
    job: Job,
    pods: Collection[JobPod],
    group: PodGroup | None,
    commands: Sequence[Command],
    now: float,
    obstacle: Notice | None = None,
) -> Step:
    """Returns the job's next step. The `obstacle` is what keeps it from its pods, and is shown in its status."""
    if Step(job.status).is_at_rest and not commands and all(pod.has_ended for pod in pods):
        return Step(job.status)  # It keeps its counts, even when the pods that it has left behind are deleted.
    return _Decision(job, pods, group, now).make(commands, obstacle)


class _Decision:
    """The state of one job while its next step is worked out."""

    def __init__(self, job: Job, pods: Collection[JobPod], group: PodGroup | None, now: float) -> None:
        self._job, self._all_pods, self._group, self._now = job, pods, group, now
        self._memory, state = memory.Memory.of(job), job.status.state
        self._phase, self._why = state.phase or JobPhase.PENDING, Notice(state.reason, state.message)
        self._version, self._retry_count = job.status.version, job.status.retry_count
        self._action: Notice | None = None
        self._wake_at = inf
        self._replica_of = {pod.metadata.name: job.replica_named(pod.metadata.name) for pod in pods}
        self._staying: dict[Replica, JobPod] = {}
        """These are the pods that are not on their way out."""

    def make(self, commands: Sequence[Command], obstacle: Notice | None) -> Step:
        self._observe()
        done = [each for each in commands if each.metadata.uid in self._memory.commands]
        if command := next((each for each in commands if each not in done), None):
            self._obey(command)
            done.append(command)
        self._memory.commands = [each.metadata.uid for each in done]
        if self._phase is self._job.status.state.phase and not self._action:
            self._advance()
        self._staying = {replica: pod for replica, pod in self._staying.items() if self._may_stay(replica, pod)}
        leaving = self._leaving()
        if self._phase in (JobPhase.PENDING, JobPhase.RUNNING):
            self._why = obstacle or self._why_group_waits()
        to_delete = [pod for pod in leaving if not pod.metadata.deletion_timestamp]
        gone = Counter(each.task for each in self._memory.succeeded - self._staying.keys())
        return Step(self._status(len(leaving)), to_delete, self._missing(), done, self._wake_at, self._action, gone)

    # These methods find out what has happened.

    def _observe(self) -> None:
        """Compares the pods with what is remembered of them."""
        known, succeeded = self._memory, set[Replica]()
        was_active, known.active = known.active, set()
        for pod in self._all_pods:
            replica = self._replica_of[pod.metadata.name]
            if replica is None or replica in known.restarting or pod.is_out_of_sync:
                was_active -= {replica}
            # A program may exit with any code when it is told to stop, so the phase of an evicted pod means nothing.
            elif not (pod.metadata.deletion_timestamp or pod.was_disrupted):
                self._staying[replica] = pod
                was_active.discard(replica)
                if pod.status.phase == "Succeeded":
                    succeeded.add(replica)
                elif not pod.has_ended:
                    known.active.add(replica)
                if pod.status.phase != "Pending":
                    known.evicted.pop(replica, None)
        known.evicted = dict.fromkeys(was_active, int(self._now)) | known.evicted
        for replica in succeeded - known.succeeded:
            key = policies.completion_key(replica.task)
            known.noticed[key] = max(known.noticed.get(key, 0), int(self._staying[replica].ended_at))
        known.succeeded |= succeeded

    def _leaving(self) -> list[JobPod]:
        staying = {pod.metadata.name for pod in self._staying.values()}
        return [pod for pod in self._all_pods if pod.metadata.name not in staying]

    def _yet_to_run(self) -> set[Replica]:
        """Returns the replicas that have not succeeded, and have no pod that stays."""
        return set(self._job.replicas()) - self._staying.keys() - self._memory.succeeded

    def _why_group_waits(self) -> Notice:
        if self._group and self._group.status.phase != Phase.RUNNING:
            for condition in self._group.status.conditions:
                if (condition.type, condition.status) == ("Unschedulable", "True"):
                    return Notice.cut_to_fit(GROUP_PENDING, condition.message)
        return _NO_REASON

    # These methods change the phase.

    def _obey(self, command: Command) -> None:
        """Carries out a Command. One that makes no sense in the job's phase has no effect."""
        why = Notice("CommandIssued", f"{command.action:.60}, by the Command {command.metadata.name}")
        if self._phase in LIVE and command.action in (*_ENDING_IN, Action.RESTART_JOB):
            self._act(Action(command.action), why)
        elif self._phase in (JobPhase.ABORTING, JobPhase.ABORTED) and command.action == Action.RESUME:
            self._act(Action.RESUME, why, set(self._job.replicas()) - self._memory.succeeded)
        else:
            self._action = Notice(why.reason, f"{why.message}, has no effect on a job that is {self._phase}")

    def _advance(self) -> None:
        if self._phase in (JobPhase.PENDING, JobPhase.RUNNING):
            self._advance_live_job()
        elif self._phase is JobPhase.RESTARTING:
            self._finish_restart()
        elif self._phase in _ONCE_PODS_ARE_GONE:
            is_left = len(self._staying) < len(self._all_pods) or not all(pod.has_ended for pod in self._all_pods)
            self._phase = self._phase if is_left else _ONCE_PODS_ARE_GONE[self._phase]

    def _advance_live_job(self) -> None:
        job, succeeded, counts = self._job, len(self._memory.succeeded), self._counts()
        is_broken = self._group is not None and self._group.status.phase == Phase.UNKNOWN
        reactions = policies.reactions(job, self._staying, self._memory, int(self._now), is_broken=is_broken)
        self._wake_at = min((each.due for each in reactions), default=inf)
        if succeeded >= (job.rules.min_success or inf):
            self._end(JobPhase.COMPLETED, Notice("MinSuccess", f"{succeeded} pods have succeeded"))
        elif self._wake_at <= self._now:
            self._react([each for each in reactions if each.due <= self._now])
        elif self._phase is JobPhase.PENDING and counts["Running"] + succeeded + counts["Failed"] >= job.minimum:
            self._phase = JobPhase.RUNNING
        elif not reactions and self._has_nothing_left_to_run():
            if shortfall := self._shortfall():
                self._end(JobPhase.FAILED, Notice("PodsFailed", shortfall))
            else:
                self._end(JobPhase.COMPLETED, _NO_REASON)
        elif counts["Pending"] > job.size - job.minimum:
            self._phase = JobPhase.PENDING

    def _react(self, due: list[policies.Reaction]) -> None:
        """Takes the first action that is for the whole job. If there is none, all the smaller restarts are one."""
        due.sort(key=attrgetter("rank"))
        whole = [each for each in due if each.action in (*_ENDING_IN, Action.RESTART_JOB)][:1]
        first, restarted = (whole or due)[0], set[Replica]()
        if not whole:
            for each in due:
                if each.event.replicas[0] not in restarted:
                    restarted |= each.restarted(self._job)
        why = Notice(first.event.name, f"{first.action}, because {first.event.description}")
        if first.event.name is policies.EventName.TASK_COMPLETED:  # It is not to act again if the job is resumed.
            del self._memory.noticed[policies.completion_key(first.event.replicas[0].task)]
        # Pods that fail while another is evicted have most likely failed of that.
        if first.action not in _ENDING_IN and first.uses_retry and not self._memory.evicted:
            self._retry_count += 1
            if self._retry_count >= self._job.rules.max_retry:
                most = f"it has reached its maxRetry of {self._job.rules.max_retry}"
                self._end(JobPhase.FAILED, Notice("MaxRetry", f"{first.event.description}, and {most}"))
                return
        self._act(first.action, why, restarted)

    def _act(self, action: Action, why: Notice, restarted: Iterable[Replica] = ()) -> None:
        self._action, self._wake_at, known = Notice("ExecuteAction", why.message), inf, self._memory
        if action in _ENDING_IN:
            self._end(_ENDING_IN[action], why)
            return
        if action is Action.RESTART_JOB:
            self._version, restarted = self._version + 1, self._job.replicas()
        self._phase, self._why = JobPhase.RESTARTING, why
        known.restarting.update(restarted)
        known.active -= known.restarting
        known.succeeded -= known.restarting
        known.evicted = {each: when for each, when in known.evicted.items() if each not in known.restarting}
        tasks = {each.task for each in known.restarting}
        known.noticed = {key: when for key, when in known.noticed.items() if key.partition("/")[2] not in tasks}

    def _end(self, phase: JobPhase, why: Notice) -> None:
        self._phase, self._why, self._version, self._wake_at = phase, why, self._version + 1, inf
        # An aborted job may be resumed, and the policies for the tasks that have completed still apply then.
        kept = set(map(policies.completion_key, self._job.tasks)) & self._memory.noticed.keys()
        self._memory.evicted, self._memory.noticed = {}, {key: self._memory.noticed[key] for key in kept}

    def _finish_restart(self) -> None:
        """Lets the job have pods again once all the old ones have been deleted, and enough of them have gone."""
        # Volcano passes through this phase after the last retry too. A restart of ours always names its replicas.
        if not self._memory.restarting and self._retry_count >= self._job.rules.max_retry:
            self._end(
                JobPhase.FAILED, Notice("MaxRetry", f"it has reached its maxRetry of {self._job.rules.max_retry}")
            )
            return
        leaving = self._leaving()
        in_the_way = sum(self._replica_of[pod.metadata.name] is not None for pod in leaving)
        if all(pod.metadata.deletion_timestamp for pod in leaving) and self._job.size - in_the_way >= self._job.minimum:
            self._phase, self._memory.restarting = JobPhase.PENDING, set()

    def _has_nothing_left_to_run(self) -> bool:
        """Returns whether each replica has ended, or waits for a task that has ended without enough successes."""
        if self._memory.active or not (self._staying or self._memory.succeeded):
            return False
        return not any(map(self._may_start, {each.task for each in self._yet_to_run()}))

    def _shortfall(self) -> str | None:
        """Returns in what a job that has ended falls short, or None if it has succeeded."""
        job, succeeded = self._job, Counter(each.task for each in self._memory.succeeded)
        needed = max(job.minimum, job.rules.min_success or 0)
        if succeeded.total() < needed:
            return f"{succeeded.total()} of its {job.size} pods succeeded, and it needed {needed}"
        if job.minimum >= sum(task.minimum for task in job.tasks.values()):
            for name, task in job.tasks.items():
                if succeeded[name] < task.minimum:
                    return f"{succeeded[name]} pods of task {name} succeeded, and it needed {task.minimum}"
        never_ran = self._yet_to_run()
        return f"task {min(never_ran).task} never ran, since what it depends on has failed" if never_ran else None

    # These methods say what follows from the phase.

    def _may_stay(self, replica: Replica, pod: JobPod) -> bool:
        """A job that has ended keeps the pods that have ended, for their logs."""
        return replica not in self._memory.restarting if self._phase in LIVE else pod.has_ended

    def _missing(self) -> list[Replica]:
        is_admitted = self._group is not None and self._group.status.phase not in ("", Phase.PENDING)
        if not (is_admitted and self._phase in (JobPhase.PENDING, JobPhase.RUNNING)):
            return []
        taken = self._memory.succeeded.union(filter(None, self._replica_of.values()))
        tasks = filter(self._may_start, self._job.tasks)
        return [replica for task in tasks for replica in self._job.replicas(task) if replica not in taken]

    def _may_start(self, task: str) -> bool:
        job, depends_on = self._job, self._job.rules_of[task].depends_on
        if not depends_on.name:
            return True
        met = [name in job.tasks and self._ready[name] >= job.tasks[name].minimum for name in depends_on.name]
        return any(met) if depends_on.iteration == "any" else all(met)

    @cached_property
    def _ready(self) -> Counter[str]:
        """Counts each task's pods that are ready or have succeeded."""
        ready = self._memory.succeeded.union(each for each, pod in self._staying.items() if pod.is_ready)
        return Counter(each.task for each in ready)

    def _phases(self) -> dict[Replica, str]:
        phases = {replica: pod.status.phase for replica, pod in self._staying.items()}
        return phases | dict.fromkeys(self._memory.succeeded, "Succeeded")

    def _counts(self) -> Counter[str]:
        return Counter(self._phases().values())

    def _status(self, terminating: int) -> JobStatus:
        old, counts, now = self._job.status, self._counts(), datetime.fromtimestamp(int(self._now), UTC)
        is_new = self._phase is not old.state.phase
        by_task: dict[str, TaskCounts] = {}
        for (task, phase), count in Counter((each.task, phase) for each, phase in self._phases().items()).items():
            by_task.setdefault(task, TaskCounts({})).phase[phase] = count
        status = replace(
            old,
            state=JobState(self._phase, *self._why, now if is_new else old.state.last_transition_time),
            min_available=self._job.minimum,
            pending=counts["Pending"],
            running=counts["Running"],
            succeeded=counts["Succeeded"],
            failed=counts["Failed"],
            unknown=counts["Unknown"],
            terminating=terminating,
            task_status_count=by_task,
            version=self._version,
            retry_count=self._retry_count,
        )
        if is_new:
            earlier = [each for each in old.conditions if each.status != self._phase]
            status = replace(status, conditions=(*earlier, JobCondition(self._phase.value, now)))
        if is_new and self._phase not in LIVE:
            status = replace(
                status, running_duration=str(Duration(max(int(self._now - self._job.metadata.created), 0)))
            )
        resources = old.controlled_resources | {memory.KEY: self._memory.as_text(status)}
        resources[DEFAULTS_KEY] = msgspec.json.encode(self._job.defaults).decode()
        for volume in self._job.workload.spec.volumes:
            resources[f"volume-pvc-{volume.volume_claim_name}"] = volume.volume_claim_name
        return replace(status, controlled_resources=resources)
