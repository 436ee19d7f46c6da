"""Runs the real scheduling cycle on a virtual clock. The engine plays the API server, kubelets and job controllers."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import partial
from heapq import heappop, heappush
from itertools import count, groupby
from math import inf
from operator import attrgetter

from lahar import objects
from lahar.cluster import Cluster, Job, Pod, State
from lahar.cluster.devices.claim_controller import ClaimController
from lahar.cluster.events import ObjectDeleted
from lahar.cluster.pod_events import PodEvents
from lahar.eviction_queue import EvictionQueue, EvictionUnit, Lane, Request
from lahar.framework.wrapper import OnFailure
from lahar.objects.podgroups import group_behind
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.evictions import TIME_LIMIT
from lahar.scheduler.model.decisions import Evict, Pause, Sleep, Start, Withdraw
from lahar.simulation.meters import Meter
from lahar.simulation.model_meter import ModelMeter
from lahar.simulation.quotas import QuotaGate
from lahar.simulation.scenario import Arrival

MOST_CYCLES = 50_000
"""The engine gives up after this many cycles in a row in which no job arrives or finishes."""
IDLE_SECONDS = 2 * 86_400
"""After the last arrival, the engine stops if no job finishes for this long plus twice the longest run time."""
_TERMINATING = (State.RELEASING, State.LINGERING)

_kind = attrgetter("shape", "role", "labels", "reduced_charge", "surcharge", "size", "state")


@dataclass(slots=True, eq=False)
class JobHistory:
    """Holds what has happened to one job: when it worked, and how much it used.

    A job works while it has its minimum of pods. If it falls under that, it goes back to its last checkpoint, or to
    its beginning.
    """

    job: Job
    queue: str
    arrival: float
    duration: float
    """This says how long it must work to finish. It is infinite if the job is not known to end."""
    pods: int
    size: int
    """This is what its pods ask of the measured resource, leaving out those that had ended before the replay."""
    running: int = 0
    """The number of its pods that run and have not been deleted."""
    usage: int = 0
    """This says how much of the measured resource its pods take now, including terminating ones."""
    usage_changes: list[tuple[float, int]] = field(default_factory=list)
    """The time and the amount of each change of `usage`."""
    working_since: float | None = None
    attempts: list[tuple[float, float]] = field(default_factory=list)
    """The start and end of each past period of work. All were cut short, except the last of a finished job."""
    is_finished: bool = False
    is_timed_out: bool = False
    """This is true if it finished only because its time limit ended it."""
    user: str = ""
    lost: float = 0
    """The work that evictions threw away, in units of the resource times seconds."""
    checkpoint: float = 0
    """It saves its work each time that it has worked for this long. It never does if this is 0."""
    saved: float = 0
    """This says how much of its duration its checkpoints have saved."""
    evictions: int = 0
    """The number of its pods that were evicted."""

    @property
    def has_minimum(self) -> bool:
        return self.running >= max(self.job.spec.min_member, 1)

    def add_usage(self, more: int, now: float) -> None:
        self.usage += more
        self.usage_changes.append((now, more))
        # What a claim or a share of a card amounts to is known only once it has been allocated.
        self.size = max(self.size, self.usage)

    def stop(self, now: float) -> None:
        assert self.working_since is not None
        self.attempts.append((self.working_since, now))
        self.working_since = None

    def cut_short(self, now: float) -> None:
        """Ends the current attempt, and counts all that the job used since its last checkpoint as lost."""
        self.stop(now)
        began = self.attempts[-1][0]
        # Times are exact to the millisecond, so half of one keeps a checkpoint that is due at this very instant.
        kept = (now - began + 0.0005) // self.checkpoint * self.checkpoint if self.checkpoint else 0
        self.saved += kept
        self.lost += sum(more * max(now - max(at, began + kept), 0) for at, more in self.usage_changes)


class Engine:
    """The event loop. It applies what is due, runs a cycle, carries out its decisions and moves the clock on.

    Binds take no time, a pod runs as soon as it is bound, and a victim takes all of its grace period. The engine
    changes the cluster that it is given. Each job's history has its use of what `meter` measures.
    """

    def __init__(
        self,
        cluster: Cluster,
        configuration: Configuration,
        now: float,
        *,
        meter: Meter | None = None,
        model_meter: ModelMeter | None = None,
        zone: tzinfo | None = UTC,
        on_plugin_failure: OnFailure | None = None,
        quotas: QuotaGate | None = None,
        checkpoint_of: Callable[[Job], float] = lambda _: 0,
    ) -> None:
        self.now = now
        self.histories: dict[str, JobHistory] = {}
        self.finished = 0
        self.evictions = 0
        self.is_cut_off = False
        """This says whether the engine gave up on activity that seemed never to end, such as endless evictions."""
        self.scheduler = Scheduler(configuration, zone=zone, reports=False, on_plugin_failure=on_plugin_failure)
        self._cluster, self._events, self._meter = cluster, StagedEvents(cluster), meter or Meter()
        self._claims = ClaimController(cluster.devices.catalog.claims.values())
        self._quotas, self._model_meter, self._checkpoint_of = quotas, model_meter, checkpoint_of
        self._scheduled: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._max_grace = inf if configuration.evictions.max_grace is None else configuration.evictions.max_grace
        self._victims = EvictionQueue()
        self._victims.set_rate(Lane.PREEMPTION, configuration.evictions.preemption_rate)
        self._victims.set_rate(Lane.SLOW, configuration.evictions.shuffle_rate)
        self._longest = 0.0
        self._last_progress = now
        self._last_eviction = -inf
        self._cycles_since = 0

    def adopt(self, duration_of: Callable[[Job], float | None]) -> None:
        """Starts to track the jobs that the cluster already has. One with no duration, or past it, never ends."""
        queued = self._cluster.evictions.queued
        for job in self._cluster.jobs.values():
            duration = duration_of(job)
            history = self._track(job, inf if duration is None else duration)
            self._events.run(job, [pod for pod in job.pods if pod.state in (State.BINDING, State.BOUND)], self.now)
            running = [pod for pod in job.pods if pod.state is State.RUNNING or pod in queued]
            since = min((pod.started or pod.scheduled or self.now for pod in running), default=self.now)
            if since + history.duration < self.now:
                history.duration = inf
            leaving = [pod for pod in job.pods if pod.state in _TERMINATING and pod not in queued]
            self._take(history, leaving)
            if running:
                history.running = job.count(State.SUCCEEDED)
                self._count_running(history, running, since)
        for pod in self._cluster.pods.values():
            if pod in queued:
                self._at(self.now, partial(self._delete, pod))
            elif pod.state in _TERMINATING and pod.deletion_deadline is not None:
                self._at(max(pod.deletion_deadline, self.now), partial(self._remove, pod))

    def play(self, arrivals: Iterable[Arrival] = ()) -> Iterator[list[Start]]:
        """Yields each cycle's starts, until nothing is left to happen.

        All the events of an instant are applied before its cycle runs.
        """
        coming = deque(arrivals)
        back_at = max((each.end for each in self._cluster.nodes.windows.values() if not each.problem), default=-inf)
        while True:
            while self._scheduled and self._scheduled[0][0] <= self.now:
                heappop(self._scheduled)[2]()
            while coming and coming[0].at <= self.now:
                self._arrive(coming.popleft())
            starts, due = self._cycle()
            yield starts
            due = min(due, self._scheduled[0][0] if self._scheduled else inf, coming[0].at if coming else inf)
            if due == inf or not (coming or len(self.histories) > self.finished):
                return
            is_overdue = not coming and due > max(self._last_progress, back_at) + 2 * self._longest + IDLE_SECONDS
            if is_overdue or self._cycles_since > MOST_CYCLES:
                only_timers_ran = not (coming or self._scheduled or due < self._last_eviction + IDLE_SECONDS)
                self.is_cut_off = not (is_overdue and only_timers_ran)
                return
            self.now = max(self.now, due)

    def _cycle(self) -> tuple[list[Start], float]:
        """Runs one cycle and carries out its decisions. Returns its starts, and the time when the next is due."""
        self._cycles_since += 1
        starts, due = [], inf
        for decision in self.scheduler.cycle(self._cluster, self.now):
            match decision:
                case Pause():
                    pass
                case Sleep():
                    due = decision.until
                case Start():
                    starts.append(decision)
                case Evict():
                    self._victims.add([_unit_of(decision)])
                case Withdraw():
                    self._victims.withdraw(pod.key for pod in decision.pods)
        for start in starts:
            self._start(start)
        # In a live run, a bind or a deletion comes back through the watch and triggers another cycle. So after either
        # one the next cycle is due at once.
        next_victim = self._victims.next_due if self._cluster.evictions.queued else inf
        if next_victim > self.now:
            return starts, self.now if starts else min(due, next_victim)
        for entry in [entry for unit in self._victims.pop(self.now) for entry in unit]:
            self._victims.accept(entry)
            self._delete(self._cluster.pods[entry.uid])
        return starts, self.now

    def _at(self, moment: float, event: Callable[[], object]) -> None:
        # Round to milliseconds, so that times such as 0.1 + 0.2 and 0.3 fall on the same instant.
        heappush(self._scheduled, (round(moment, 3), next(self._order), event))

    def _arrive(self, arrival: Arrival) -> None:
        cluster, meta = self._cluster, arrival.group.metadata
        cluster.apply(arrival.group)
        job = cluster.jobs[arrival.key]
        self._note_progress()
        if self._quotas and self._quotas.covers(meta.namespace):
            history = self._track(job, arrival.duration)
            history.pods, history.size = sum(1 + each.copies for each in arrival.pods), self._meter.asked_in(arrival)
            for pod in self._quotas.submit(arrival):
                self._create(pod)
            return
        for pod, copies, first in arrival.pods:
            created = self._create(pod)
            if copies:
                names = [f"{meta.name}-{number}" for number in range(first, first + copies)]
                self._events.create(job, created, names, self.now)
        self._track(job, arrival.duration)

    def _create(self, pod: objects.Pod) -> Pod:
        self._cluster.apply(pod)
        created = self._cluster.pods[pod.metadata.key]
        created.has_controller = True  # The engine replaces every victim.
        return created

    def _track(self, job: Job, duration: float) -> JobHistory:
        queue = job.queue.name if job.queue else ""
        size = self._meter.asked_by(pod for pod in job.pods if pod.state not in (State.SUCCEEDED, State.FAILED))
        history = self.histories[job.key] = JobHistory(
            job, queue, self.now, duration, len(job.pods), size, user=job.user, checkpoint=self._checkpoint_of(job)
        )
        self._longest = max(self._longest, duration if duration < inf else 0)
        return history

    def _start(self, start: Start) -> None:
        history = self.histories[start.job]
        pods = [self._cluster.pods[each.pod.key] for each in start.placements]
        self._events.run(history.job, pods, self.now)
        self._count_running(history, pods, self.now)

    def _count_running(self, history: JobHistory, pods: Sequence[Pod], since: float) -> None:
        history.running += len(pods)
        self._take(history, pods)
        if history.working_since is None and history.has_minimum:
            history.working_since = since
            if history.duration < inf:
                end = since + history.duration - history.saved
                self._at(end, partial(self._finish, history, len(history.attempts)))

    def _take(self, history: JobHistory, pods: Sequence[Pod]) -> None:
        history.add_usage(self._meter.take(pods), self.now)
        if self._model_meter:
            self._model_meter.take(pods, self.now)

    def _finish(self, history: JobHistory, attempt: int) -> None:
        """Ends a job that has worked for its duration, unless an eviction has since cut this attempt short."""
        if attempt != len(history.attempts) or history.is_finished:
            return
        history.stop(self.now)
        self._end(history)

    def _end(self, history: JobHistory) -> None:
        """Removes a job with all its pods."""
        if history.is_finished:
            return
        history.add_usage(-history.usage, self.now)
        history.is_finished = True
        if self._cluster.evictions.queued:
            self._victims.withdraw(pod.key for pod in history.job.pods)
        self._let_go(history.job.pods)
        self._events.clear(history.job)
        kind, group = group_behind(history.job.key)
        self._cluster.apply(ObjectDeleted(kind, group.key))
        if self._quotas and self._quotas.covers(history.job.namespace):
            for created in self._quotas.release(history.job.namespace, history.job.key):
                self._create(created)
        self.finished += 1
        self._note_progress()

    def _delete(self, victim: Pod) -> None:
        """Starts a victim's grace period. A replacement is created when that ends."""
        assert victim.job
        is_timed_out = self._cluster.evictions.queued[victim].action == TIME_LIMIT
        grace = self._cluster.grace_at_time_limit(victim) if is_timed_out else victim.grace_seconds
        history, deadline = self.histories[victim.job.key], self.now + min(grace, self._max_grace)
        self.evictions += 1
        history.evictions += 1
        self._last_eviction = self.now
        history.is_timed_out |= is_timed_out
        self._events.delete(victim, deadline)
        self._at(deadline, partial(self._replace, victim))
        history.running -= 1
        if history.working_since is not None and (history.is_timed_out or not history.has_minimum):
            history.cut_short(self.now)

    def _replace(self, victim: Pod) -> None:
        if not (victim.job and self._remove(victim)):
            return
        if not (history := self.histories[victim.job.key]).is_timed_out:
            self._events.create(victim.job, victim, [victim.name], self.now)
        elif not any(pod.node for pod in victim.job.pods):
            # Nobody releases it in a replay. One that never had its minimum has worked for no time at all.
            history.attempts = history.attempts or [(self.now, self.now)]
            self._end(history)

    def _remove(self, pod: Pod) -> bool:
        """Removes a terminating pod. Returns False if it has already gone, because its job finished."""
        if self._cluster.pods.get(pod.key) is not pod:
            return False
        if pod.job:
            self.histories[pod.job.key].add_usage(-self._meter.held_by(pod), self.now)
        self._let_go([pod])
        self._cluster.apply(ObjectDeleted(objects.Pod, pod.key))
        return True

    def _let_go(self, pods: Collection[Pod]) -> None:
        """Frees the claims of pods that are about to be removed, unless others still use them."""
        if self._model_meter:
            self._model_meter.release(pods, self.now)
        for job, amount in self._meter.hand_over(pods):
            self.histories[job.key].add_usage(amount, self.now)
        for event in self._claims.release(pod.key for pod in pods):
            self._cluster.apply(event)

    def _note_progress(self) -> None:
        self._last_progress, self._cycles_since = self.now, 0


def _unit_of(evict: Evict) -> EvictionUnit:
    """Returns the eviction queue's unit for a decision. Keys serve as UIDs, because pods from manifests have none."""
    requests = [Request(objects.Metadata(uid=each.pod.key), each.node, each.ground, 0) for each in evict.victims]
    return EvictionUnit(evict.action, Lane.of(evict.action), tuple(requests), is_under_way=evict.is_under_way)


class StagedEvents(PodEvents):
    """Changes pods in the cluster just as the events of a watch would, but without building the API objects.

    Building and reading an object for every change of every pod would make a long replay much slower.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, scheduler_names=())

    def create(self, job: Job, like: Pod, names: Iterable[str], now: float) -> None:
        """Adds pending copies of a pod to its job."""
        pods = [like.copy(name, now) for name in names]
        for pod in pods:
            self._enter(pod, job)
        job.recount(pods[0], None, State.PENDING, len(pods))
        self._cluster.touch(job)

    def run(self, job: Job, pods: Sequence[Pod], now: float) -> None:
        """Marks placed pods as bound and running."""
        for (*_, state), equal in [(kind, list(equal)) for kind, equal in groupby(pods, _kind)]:
            for pod in equal:
                for allocator in pod.allocators:
                    allocator.move(pod, State.RUNNING, pod.node)
                pod.state, pod.scheduled, pod.started = State.RUNNING, now, now
            job.recount(equal[0], state, State.RUNNING, len(equal))
        self._cluster.progressed_jobs.add(job)

    def delete(self, victim: Pod, deadline: float) -> None:
        """Marks a queued victim as terminating."""
        victim.deletion_deadline = deadline
        self._cluster.evictions.settle(victim, is_evicted=True)
        self._cluster.touch(victim.job)

    def clear(self, job: Job) -> None:
        """Ends all the job's pods, and removes them."""
        cluster = self._cluster
        for (*_, state), equal in [(kind, list(equal)) for kind, equal in groupby(job.pods, _kind)]:
            cluster.vacate(equal)
            for pod in equal:
                cluster.evictions.queued.pop(pod, None)
                self._leave(pod)
            job.recount(equal[0], state, None, len(equal))
        cluster.touch(job)
        cluster.wake_waiting_jobs()
