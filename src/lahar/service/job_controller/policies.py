"""Works out a job's events from the state of its pods, and matches them with its policies."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from lahar.service.job_controller.job import Action, Job, Policy
from lahar.service.job_controller.memory import Memory
from lahar.service.job_controller.objects import VERSION_ANNOTATION, JobPod, Replica


class EventName(StrEnum):
    POD_FAILED = "PodFailed"
    POD_EVICTED = "PodEvicted"
    POD_PENDING = "PodPending"
    TASK_COMPLETED = "TaskCompleted"
    TASK_FAILED = "TaskFailed"
    UNKNOWN = "Unknown"


class Event(NamedTuple):
    """Something that has been true of a job for a while."""

    name: EventName
    since: float
    replicas: Sequence[Replica]
    """These are the pods that it is about. They are all of one task, unless the event is `Unknown`."""
    description: str
    exit_codes: Collection[int] = ()


class Reaction(NamedTuple):
    """The action that a policy calls for, and the time at which its timeout is over."""

    event: Event
    action: Action
    due: float

    @property
    def uses_retry(self) -> bool:
        """A job is not to blame for an eviction, nor for finding no room again after one."""
        return self.event.name not in (EventName.POD_EVICTED, EventName.UNKNOWN)

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Orders the reactions that are due together, as they can be after the controller was down.

        Work that is done is never thrown away. A gang's pods fail when one is evicted, so an eviction comes next.
        """
        is_done = self.event.name is EventName.TASK_COMPLETED and self.action is Action.COMPLETE
        return (not is_done, self.event.name is not EventName.POD_EVICTED, self.due)

    def restarted(self, job: Job) -> set[Replica]:
        """Returns the replicas that a restart of a task, a partition or a pod is for."""
        task, replicas = self.event.replicas[0].task, set(self.event.replicas)
        if self.action is Action.RESTART_TASK:
            return replicas.union(job.replicas(task))
        partitions = job.tasks[task].partition_policy
        if self.action is Action.RESTART_PARTITION and partitions and (size := partitions.partition_size):
            parts = {each.number // size for each in replicas}
            return replicas.union(each for each in job.replicas(task) if each.number // size in parts)
        return replicas


def completion_key(task: str) -> str:
    return f"{EventName.TASK_COMPLETED}/{task}"


def reactions(job: Job, pods: Mapping[Replica, JobPod], memory: Memory, now: int, *, is_broken: bool) -> list[Reaction]:
    """Returns the reactions to all that holds now, and keeps in `memory` the times of only those events that have one.

    `pods` are those that are not on their way out. `is_broken` says whether the job's PodGroup is `Unknown`.
    """
    found: list[Reaction] = []
    if job.rules.policies or any(task.policies for task in job.rules.tasks):
        events = (*_of_pods(job, pods, memory), *_of_tasks(job, pods, memory, now))
        if is_broken and (event := _unknown(job, pods, memory, now)):
            events += (event,)
        found = [reaction for event in events if (reaction := _reaction_to(event, job))]
    memory.evicted = {
        each.event.replicas[0]: int(each.event.since) for each in found if each.event.name is EventName.POD_EVICTED
    }
    lasting = (each.event for each in found if not each.event.name.startswith("Pod"))
    memory.noticed = {f"{event.name}/{event.replicas[0].task}": int(event.since) for event in lasting}
    return found


def _of_pods(job: Job, pods: Mapping[Replica, JobPod], memory: Memory) -> Iterator[Event]:
    for replica, when in memory.evicted.items():
        yield Event(EventName.POD_EVICTED, when, [replica], f"pod {job.pod_name(replica)} was evicted or deleted")
    version = str(job.status.version)
    for replica, pod in pods.items():
        name = pod.metadata.name
        if pod.status.phase == "Pending":
            yield Event(EventName.POD_PENDING, pod.metadata.created, [replica], f"pod {name} is still pending")
        # Volcano leaves the failed pods of an earlier version, and has dealt with them.
        elif pod.status.phase == "Failed" and pod.metadata.annotations.get(VERSION_ANNOTATION, version) == version:
            codes = pod.exit_codes
            how = f" with exit code {', '.join(map(str, sorted(codes)))}" if codes else ""
            yield Event(EventName.POD_FAILED, pod.ended_at, [replica], f"pod {name} failed{how}", codes)


def _of_tasks(job: Job, pods: Mapping[Replica, JobPod], memory: Memory, now: int) -> Iterator[Event]:
    restarts: dict[str, dict[Replica, int]] = {}
    for replica, pod in pods.items():
        if not pod.has_ended and (count := pod.restarts):
            restarts.setdefault(replica.task, {})[replica] = count
    for task, rules in job.rules_of.items():
        if (since := memory.noticed.get(completion_key(task))) is not None:
            replicas = list(job.replicas(task))
            if replicas and memory.succeeded.issuperset(replicas):
                yield Event(EventName.TASK_COMPLETED, since, replicas, f"task {task} has completed")
        if (count := sum(restarts.get(task, {}).values())) >= rules.max_retry:
            since = memory.noticed.get(f"{EventName.TASK_FAILED}/{task}", now)
            description = f"the containers of task {task} have restarted {count} times"
            yield Event(EventName.TASK_FAILED, since, sorted(restarts[task]), description)


def _unknown(job: Job, pods: Mapping[Replica, JobPod], memory: Memory, now: int) -> Event | None:
    """The pods must bear the group out, because its phase lags behind a restart."""
    is_some_running = any(pod.status.phase == "Running" for pod in pods.values())
    if not (is_some_running and any(not pod.spec.node_name for pod in pods.values())):
        return None
    replicas = list(job.replicas())
    since = memory.noticed.get(f"{EventName.UNKNOWN}/{replicas[0].task}", now)
    return Event(EventName.UNKNOWN, since, replicas, "some of its pods run, and the rest of its gang finds no room")


def _reaction_to(event: Event, job: Job) -> Reaction | None:
    """The task's policies go before the job's, and the first that matches counts."""
    of_task = () if event.name is EventName.UNKNOWN else job.rules_of[event.replicas[0].task].policies
    policy = next((each for each in (*of_task, *job.rules.policies) if _matches(each, event)), None)
    if policy is None or policy.action not in list(Action) or policy.action == Action.RESUME:
        return None
    return Reaction(event, Action(policy.action), event.since + (policy.timeout or 0))


def _matches(policy: Policy, event: Event) -> bool:
    names = (policy.event, *policy.events)
    if event.name is EventName.POD_PENDING and not policy.timeout:
        return False
    # Whoever asks for a restart on any event does not mean that work which has succeeded should be done again.
    is_any = "*" in names and (event.name is not EventName.TASK_COMPLETED or policy.action == Action.COMPLETE)
    return is_any or event.name in names or policy.exit_code in event.exit_codes
