"""Follows jobs and what they own, and takes each job that has news through its next step."""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from lahar import kube
from lahar.objects import Metadata, PodGroup, PriorityClass, Unreadable
from lahar.objects.codec import describe_problem
from lahar.objects.owners import is_volcano_job
from lahar.objects.volcano import Command
from lahar.runtime.events import Events
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue
from lahar.service.cache import Change, ObjectCache
from lahar.service.job_controller import children
from lahar.service.job_controller.job import Job
from lahar.service.job_controller.lifecycle import GROUP_PENDING, Step, next_step
from lahar.service.job_controller.metrics import ControllerMetrics
from lahar.service.job_controller.objects import FINISHED, LIVE, JobPhase, JobPod, JobStatus, StoredJob, owning_job
from lahar.service.job_controller.plugins import ignored_arguments, plugins_of
from lahar.service.job_controller.plugins.plugin import JobPlugin
from lahar.service.job_controller.volcano import VolcanosController
from lahar.service.job_controller.writer import BlockedError, Writer

log = logging.getLogger(__name__)

KINDS = (StoredJob, JobPod, PodGroup, Command, PriorityClass)

_WORKERS = 32
_PODS_IN_A_STEP = 1000
"""A job gets at most so many new pods before its state is looked at again, so that a large one can be aborted."""
_GATHER_FOR, _GATHER_FOR_EACH_POD = 0.02, 0.0002
"""News of pods is gathered for so many seconds before a step, whose cost grows with the job."""
_WATCH_LAG = 10.0
"""If the watch has not shown a new pod after so many seconds, the pod is taken to have gone again."""
_RETRIES = kube.RetryPolicy(first_pause=1, longest_pause=30)
_PLUGIN_PREFIX = "plugin-"


class _Obstacle(NamedTuple):
    """Says what was last refused to a job, and when to try again if the job still wants the same."""

    notice: Notice
    wanted: Hashable
    failures: int
    retry_at: float


class _Plan(NamedTuple):
    """A job's next step, with what was found out on the way to it."""

    step: Step
    plugins: Sequence[JobPlugin]
    is_valid: bool
    obstacle: Notice | None
    """This says what is wrong with the spec, or else what was last refused to the job."""
    ended: Mapping[str, JobPod]
    """The step has seen these of the pods that had ended and were then deleted."""


@dataclass(slots=True)
class _Progress:
    """What this process knows of one job beyond what is stored. A new process does without it."""

    uid: str
    job: Job | None = None
    """This is the job as its latest step read it. It is kept only while the job is live."""
    written: int = 0
    """This is the version of the job that our last write made. An older one in the cache is not acted on."""
    expected: set[str] = field(default_factory=set)
    """We have created these pods, and the watch has yet to show them."""
    expected_until: float = 0
    ended: dict[str, JobPod] = field(default_factory=dict)
    """These pods had ended and were then deleted. The next step sees them as they were, or takes them for evicted."""
    companions_for: Sequence[int] = ()
    """The plugins' objects were last checked when the tasks had these replicas."""
    obstacle: _Obstacle | None = None


class JobController:
    """Keeps each job's pods in memory, and has one serial queue of the jobs that are due a step."""

    def __init__(
        self,
        client: kube.Client,
        cache: ObjectCache,
        events: Events,
        volcano: VolcanosController,
        metrics: ControllerMetrics,
    ) -> None:
        self._client, self._events, self._volcano, self._metrics = client, events, volcano, metrics
        self._jobs, self._groups = cache.store(StoredJob), cache.store(PodGroup)
        self._classes = cache.store(PriorityClass)
        cache.store(Command)
        self._pods: defaultdict[str, dict[str, JobPod]] = defaultdict(dict)
        """This has the pods by their job's key, and then by name."""
        self._job_of_pod: dict[str, str] = {}
        self._commands: defaultdict[str, dict[str, Command]] = defaultdict(dict)
        self._progress: dict[str, _Progress] = {}
        self._work_queue = WorkQueue(_WORKERS, is_serial=True)
        cache.subscribe(StoredJob, self._on_job)
        cache.subscribe(JobPod, self._on_pod)
        cache.subscribe(PodGroup, self._on_group)
        cache.subscribe(Command, self._on_command)

    async def run(self) -> None:
        await self._work_queue.run()

    # These methods take in news.

    def _on_job(self, change: Change[StoredJob]) -> None:
        if change.new is None:
            self._progress.pop(change.key, None)
            self._work_queue.withdraw(_work_key(change.key))
        self._enqueue(change.key, self._pause_for(change.key) if change.old else 0)

    def _on_pod(self, change: Change[JobPod]) -> None:
        name, pod = change.key.partition("/")[2], change.new
        if before := self._job_of_pod.pop(change.key, None):
            old, is_deleted = self._pods[before][name], pod is None or pod.metadata.deletion_timestamp
            if is_deleted and old.has_ended and not old.metadata.deletion_timestamp and before in self._progress:
                self._progress[before].ended[name] = old
            _discard(self._pods, before, name)
            self._enqueue(before, self._pause_for(before))
        if isinstance(pod, JobPod) and (owner := owning_job(pod.metadata)):
            key = self._job_of_pod[change.key] = owner[0]
            self._pods[key][name] = pod
            if progress := self._progress.get(key):
                progress.expected.discard(name)
            self._enqueue(key, self._pause_for(key))

    def _on_group(self, change: Change[PodGroup]) -> None:
        for group in filter(None, (change.old, change.new)):
            if owner := owning_job(group.metadata):
                self._enqueue(owner[0])

    def _on_command(self, change: Change[Command]) -> None:
        if isinstance(change.old, Command) and (key := _target_of(change.old)):
            _discard(self._commands, key, change.key)
        if isinstance(change.new, Command) and (key := _target_of(change.new)):
            self._commands[key][change.key] = change.new
            self._enqueue(key)

    def _pause_for(self, key: str) -> float:
        return _GATHER_FOR + _GATHER_FOR_EACH_POD * len(self._pods.get(key, ()))

    def _enqueue(self, key: str, delay: float = 0) -> None:
        if key in self._jobs and delay < inf:
            work = partial(self._reconcile, key)
            self._work_queue.put(_work_key(key), work, max(delay, 0), sender=kube.Sender.of(key))

    # These methods take a job through one step.

    async def _reconcile(self, key: str) -> None:
        stored = self._jobs.get(key)
        if not isinstance(stored, StoredJob) or stored.metadata.deletion_timestamp:
            return
        if (progress := self._progress.get(key)) is None or progress.uid != stored.metadata.uid:
            progress = self._progress[key] = _Progress(stored.metadata.uid)
        wait = max(
            self._volcano.wait_before(key), progress.expected_until - time.monotonic() if progress.expected else 0
        )
        if wait > 0 or int(stored.metadata.resource_version) < progress.written:
            self._enqueue(key, wait or inf)
            return
        progress.expected.clear()
        try:
            # The timer is set last, since the queue tries failed work again only if no newer work has been put.
            with self._metrics.steps.time():
                self._enqueue(key, await self._read_and_step(stored, progress))
        except kube.KubeError:
            raise
        except Exception as error:  # A tenant may write anything in a job, and that must stop no other job.
            self._metrics.failures.inc()
            log.exception("cannot run the Volcano Job %s", key)
            await self._refuse(stored, f"the controller has failed on it: {error!r}", progress)

    async def _read_and_step(self, stored: StoredJob, progress: _Progress) -> float:
        """Returns the seconds after which the job is due its next step, even if nothing happens."""
        try:
            job = progress.job.after(stored) if progress.job else Job(stored)
        except msgspec.ValidationError as error:
            problem = describe_problem(error)
        except ValueError as error:
            problem = str(error)
        except RecursionError:
            problem = "its spec is nested too deeply"
        else:
            progress.job = job if job.status.state.phase in LIVE else None
            return await self._step(job, progress)
        await self._refuse(stored, problem, progress)
        return inf

    async def _refuse(self, stored: StoredJob, problem: str, progress: _Progress) -> None:
        """Says on a job that its spec cannot be read. Its pods, if it has any, are left as they are."""
        why, state = Notice.cut_to_fit("Invalid", problem), stored.status.state
        if state.phase not in FINISHED:
            state = replace(state, phase=state.phase or JobPhase.PENDING, reason=why.reason, message=why.message)
            await self._store(stored.metadata, stored.status, replace(stored.status, state=state), progress)
            self._events.warn(StoredJob.api, stored.metadata, why, once=True)

    async def _step(self, job: Job, progress: _Progress) -> float:
        """Plans a step and carries it out. After a refusal, the same writes are tried again after a growing pause."""
        plan = self._plan(job, progress)
        wanted = (hash(msgspec.json.encode(job.spec)), plan.step.status.version, bool(plan.step.to_delete))
        last = progress.obstacle if progress.obstacle and progress.obstacle.wanted == wanted else None
        try:
            if last and (pause := last.retry_at - time.monotonic()) > 0:
                await self._record(job, plan, progress)
                return min(pause, _until_next_step(plan))
            return await self._carry_out(job, plan, progress)
        except BlockedError as error:
            self._metrics.refusals.inc()
            failures = last.failures + 1 if last else 1
            progress.obstacle = _Obstacle(error.notice, wanted, failures, time.monotonic() + _RETRIES.pause(failures))
            return 0

    def _plan(self, job: Job, progress: _Progress) -> _Plan:
        ended = dict(progress.ended)
        pods = [pod for pod in (self._pods.get(job.metadata.key, {}) | ended).values() if job.owns(pod.metadata)]
        plugins, invalid = _checked(job, has_begun=bool(pods) or _has_run(job.status))
        obstacle = invalid or (progress.obstacle.notice if progress.obstacle else None)
        step = next_step(job, pods, self._group_of(job), self._commands_for(job), time.time(), obstacle)
        if step.missing and not invalid:
            step = step._replace(status=_with_plugin_keys(job, step.status))
        return _Plan(step, plugins, invalid is None, obstacle, ended)

    async def _carry_out(self, job: Job, plan: _Plan, progress: _Progress) -> float:
        """Stores the step and acts on it. Returns the seconds until the next is due."""
        writer = Writer(self._client, job, plan.plugins)
        needs_defaults = job.lacks_defaults and plan.step.status.state.phase in LIVE and plan.is_valid
        if needs_defaults and await writer.store_defaults():
            progress.obstacle = None
            return inf  # The watch will bring the job with its defaults.
        await self._record(job, plan, progress)
        pause = await self._act(job, plan.step, writer, progress, is_valid=plan.is_valid)
        if progress.obstacle:  # It has been overcome, and the next step takes it out of the status.
            progress.obstacle = None
            return 0
        return min(pause, _until_next_step(plan))

    async def _record(self, job: Job, plan: _Plan, progress: _Progress) -> None:
        """Stores the step's status and tells of it. What the step has taken in is then no longer needed."""
        await self._store(job.metadata, job.status, plan.step.status, progress)
        progress.ended = {name: pod for name, pod in progress.ended.items() if plan.ended.get(name) is not pod}
        self._announce(job, plan.step, plan.obstacle)
        for command in plan.step.spent:
            name, work = command.metadata.key, partial(self._delete, command)
            self._work_queue.put(f"the deletion of the Command {name}", work, sender=kube.Sender.of(name))

    async def _store(self, job: Metadata, old: JobStatus, new: JobStatus, progress: _Progress) -> None:
        """Stores a status that has changed. That fails with 409 if the job has, and then nothing more is done."""
        if new != old:
            seen = replace(job, resource_version=str(max(int(job.resource_version), progress.written)))
            progress.written = int((await kube.replace_status(self._client, StoredJob.api, seen, new)).resource_version)

    async def _delete(self, command: Command) -> None:
        await kube.delete(self._client, Command.api, command.metadata)

    def _announce(self, job: Job, step: Step, obstacle: Notice | None) -> None:
        old, new = job.status.state, step.status.state
        if step.action:
            self._events.tell(StoredJob.api, job.metadata, step.action)
        if old.phase is None:
            for problem in ignored_arguments(job):
                self._events.warn(StoredJob.api, job.metadata, Notice.cut_to_fit("PluginError", problem), once=True)
        if new.phase is not old.phase:
            title = f"{job.metadata.namespace}/vcjob/{job.metadata.name}"
            log.info("%s is %s%s", title, new.phase, f": {new.message}" if new.message else "")
        if obstacle and (new != old or new.reason != obstacle.reason):
            self._events.warn(StoredJob.api, job.metadata, obstacle, topic=obstacle.reason)
        elif new.reason == GROUP_PENDING != old.reason:
            self._events.warn(StoredJob.api, job.metadata, Notice(new.reason, new.message), topic=GROUP_PENDING)

    async def _act(self, job: Job, step: Step, writer: Writer, progress: _Progress, *, is_valid: bool) -> float:
        """Makes the writes that follow from a stored step, and returns the seconds until more may be due."""
        if step.to_delete:
            await writer.delete_pods(step.to_delete)
        if step.status.state.phase not in LIVE:
            return await self._clear_up(job, step, writer, progress)
        if is_valid:
            await self._provide(job, step, writer, progress)
        return _WATCH_LAG if progress.expected else inf

    async def _provide(self, job: Job, step: Step, writer: Writer, progress: _Progress) -> None:
        wanted, group = children.wanted_group(job, self._priority_of, step.done), self._group_of(job)
        # A job that lacks a claim gets no group yet, so that it holds no quota while it cannot start.
        if group is None or step.missing:
            await writer.provide_claims()
            await writer.check_claims()
        await (writer.update_group(wanted, group) if group else writer.create_group(wanted))
        sizes = [task.replicas for task in job.tasks.values()]
        if step.missing or (_has_companions(step.status) and sizes != progress.companions_for):
            await writer.provide_companions()
            progress.companions_for = sizes
        if step.missing:
            await writer.create_pods(step.missing[:_PODS_IN_A_STEP], step.status, partial(self._expect, job, progress))

    def _expect(self, job: Job, progress: _Progress, pod: str) -> None:
        """Holds the job's next step back until the watch shows the pod, or a restart would not know to delete it."""
        if pod not in self._pods.get(job.metadata.key, ()):
            progress.expected.add(pod)
            progress.expected_until = time.monotonic() + _WATCH_LAG

    async def _clear_up(self, job: Job, step: Step, writer: Writer, progress: _Progress) -> float:
        """Deletes what a job that has ended no longer needs. Its pods keep their names in DNS while they stop."""
        if group := self._group_of(job):
            await kube.delete(self._client, PodGroup.api, group.metadata)
        status, ttl = step.status, job.rules.ttl_seconds_after_finished
        if step.is_at_rest and _has_companions(status):
            await writer.delete_companions()
            resources = {key: each for key, each in status.controlled_resources.items() if not _is_of_plugin(key)}
            await self._store(job.metadata, status, replace(status, controlled_resources=resources), progress)
        if ttl is not None and status.state.phase in FINISHED and (ended := status.state.last_transition_time):
            if (left := ended.timestamp() + ttl - time.time()) > 0:
                return left
            await kube.delete(self._client, StoredJob.api, job.metadata)
        return inf

    # These methods look things up.

    def _group_of(self, job: Job) -> PodGroup | None:
        group = self._groups.get(f"{job.metadata.namespace}/{job.workload.group_name}")
        return group if isinstance(group, PodGroup) and job.owns(group.metadata) else None

    def _commands_for(self, job: Job) -> list[Command]:
        """Returns its Commands, the oldest first. One for an earlier job of the same name is not for this one."""
        commands = self._commands.get(job.metadata.key, {}).values()
        ours = (each for each in commands if each.target.uid in ("", job.metadata.uid))
        return sorted(ours, key=lambda each: int(each.metadata.resource_version))

    def _priority_of(self, name: str) -> int:
        found = self._classes.get(name)
        return 0 if found is None or isinstance(found, Unreadable) else found.value


def _until_next_step(plan: _Plan) -> float:
    """A step that has seen deleted pods as they were is followed at once by one that sees them gone."""
    return 0 if plan.ended else plan.step.wake_at - time.time()


def _checked(job: Job, *, has_begun: bool) -> tuple[list[JobPlugin], Notice | None]:
    """Returns the job's plugins, and the first thing that is wrong with its spec. Less is asked of a job that runs."""
    try:
        plugins, problem = plugins_of(job), None if has_begun else next(job.problems(), None)
    except ValueError as error:
        plugins, problem = [], str(error)
    return plugins, Notice.cut_to_fit("Invalid", problem) if problem else None


def _with_plugin_keys(job: Job, status: JobStatus) -> JobStatus:
    """Adds the keys which say that the plugins may have objects. Those are deleted when the job has ended."""
    keys = {_PLUGIN_PREFIX + name: name for name in job.rules.plugins}
    return replace(status, controlled_resources=status.controlled_resources | keys)


def _is_of_plugin(resource: str) -> bool:
    return resource.startswith(_PLUGIN_PREFIX)


def _has_run(status: JobStatus) -> bool:
    return any(each.status == JobPhase.RUNNING for each in status.conditions)


def _has_companions(status: JobStatus) -> bool:
    return any(map(_is_of_plugin, status.controlled_resources))


def _target_of(command: Command) -> str | None:
    return f"{command.metadata.namespace}/{command.target.name}" if is_volcano_job(command.target) else None


def _work_key(job: str) -> str:
    return f"the objects of the job {job}"


def _discard(index: dict[str, dict[str, Any]], job: str, name: str) -> None:
    del index[job][name]
    if not index[job]:
        del index[job]
