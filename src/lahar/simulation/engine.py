"""The real cycle on a virtual clock. The engine plays the API server, the kubelets and the jobs' controllers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import partial
from heapq import heappop, heappush
from itertools import count, groupby
from math import inf
from operator import attrgetter

from lahar import objects
from lahar.cluster import Cluster, Job, Pod, State
from lahar.cluster.events import ObjectDeleted
from lahar.cluster.pod_events import PodEvents
from lahar.eviction_queue import EvictionQueue, Lane, Request, Unit
from lahar.framework.containment import OnFailure
from lahar.objects.quantity import CPU
from lahar.scheduler import Configuration, Scheduler
from lahar.scheduler.model.decisions import Evict, Pause, Sleep, Start, Withdraw
from lahar.simulation.quotas import QuotaGate
from lahar.simulation.scenario import Arrival

MOST_CYCLES = 50_000
"""In a row with no job arriving or finishing."""
PATIENCE = 2 * 86_400
"""Seconds, beyond twice the longest run time, for which timers may go on with no job arriving or finishing."""
_TERMINATING = (State.RELEASING, State.LINGERING)

_kind = attrgetter("shape", "role", "labels", "reduced_charge", "state")


@dataclass(slots=True, eq=False)
class Life:
    """A job works while it has its minimum. If it falls under that, it has to begin again."""

    job: Job
    queue: str
    arrival: float
    duration: float
    """Infinite if it is not known to end."""
    pods: int
    size: int
    """What its pods ask of the resource that is measured, without those that had ended before the replay."""
    running: int = 0
    """Its pods that run and have not been deleted."""
    held: int = 0
    holdings: list[tuple[float, int]] = field(default_factory=list)
    """Each change of `held`, with its time."""
    at_work_since: float | None = None
    attempts: list[tuple[float, float]] = field(default_factory=list)
    """When it worked. All but the last of a finished job were cut short."""
    is_finished: bool = False
    lost: float = 0
    """Resource times seconds."""

    @property
    def has_minimum(self) -> bool:
        return self.running >= max(self.job.spec.min_member, 1)

    def hold(self, more: int, now: float) -> None:
        self.held += more
        self.holdings.append((now, more))

    def stop(self, now: float) -> None:
        assert self.at_work_since is not None
        self.attempts.append((self.at_work_since, now))
        self.at_work_since = None

    def cut_short(self, now: float) -> None:
        self.stop(now)
        began = self.attempts[-1][0]
        self.lost += sum(more * (now - max(at, began)) for at, more in self.holdings)


class Engine:
    """Binds take no time, a pod runs as soon as it is bound, and a victim takes all of its grace period."""

    def __init__(
        self,
        cluster: Cluster,
        configuration: Configuration,
        now: float,
        *,
        resource: str = CPU,
        zone: tzinfo | None = UTC,
        on_plugin_failure: OnFailure | None = None,
        quotas: QuotaGate | None = None,
    ) -> None:
        """It changes the cluster. Lives keep count of `resource`."""
        self.now = now
        self.lives: dict[str, Life] = {}
        self.finished = 0
        self.evictions = 0
        self.is_cut_off = False
        """Whether it gave up on something that seemed never to end."""
        self.scheduler = Scheduler(configuration, zone=zone, reports=False, on_plugin_failure=on_plugin_failure)
        self._cluster, self._events, self._resource = cluster, StagedEvents(cluster), resource
        self._quotas = quotas
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._max_grace = inf if configuration.evictions.max_grace is None else configuration.evictions.max_grace
        self._victims = EvictionQueue()
        self._victims.set_rate(Lane.CLAIM, configuration.evictions.claim_rate)
        self._victims.set_rate(Lane.SLOW, configuration.evictions.shuffle_rate)
        self._longest = 0.0
        self._last_progress = now
        self._last_eviction = -inf
        self._cycles_since = 0

    def adopt(self, duration_of: Callable[[Job], float | None]) -> None:
        """Takes on what the cluster holds already. A job with no duration, or one that is past it, does not end."""
        queued = self._cluster.evictions.queued
        for job in self._cluster.jobs.values():
            duration = duration_of(job)
            life = self._follow(job, inf if duration is None else duration)
            self._events.run(job, [pod for pod in job.pods if pod.state in (State.BINDING, State.BOUND)], self.now)
            running = [pod for pod in job.pods if pod.state is State.RUNNING or pod in queued]
            since = min((pod.started or pod.scheduled or self.now for pod in running), default=self.now)
            life.duration = inf if since + life.duration < self.now else life.duration
            leaving = [pod for pod in job.pods if pod.state in _TERMINATING and pod not in queued]
            life.hold(self._size(leaving), self.now)
            if running:
                life.running = job.count(State.SUCCEEDED)
                self._count_running(life, running, since)
        for pod in self._cluster.pods.values():
            if pod in queued:
                self._at(self.now, partial(self._delete, pod))
            elif pod.state in _TERMINATING and pod.deletion_deadline is not None:
                self._at(max(pod.deletion_deadline, self.now), partial(self._remove, pod))

    def play(self, arrivals: Iterable[Arrival] = ()) -> Iterator[list[Start]]:
        """Yields each cycle's starts, until nothing is left to happen. All that falls due at an instant comes first."""
        coming = deque(arrivals)
        while True:
            while self._agenda and self._agenda[0][0] <= self.now:
                heappop(self._agenda)[2]()
            while coming and coming[0].at <= self.now:
                self._arrive(coming.popleft())
            starts, due = self._cycle()
            yield starts
            due = min(due, self._agenda[0][0] if self._agenda else inf, coming[0].at if coming else inf)
            if due == inf or not (coming or len(self.lives) > self.finished):
                return
            is_overdue = not coming and due > self._last_progress + 2 * self._longest + PATIENCE
            if is_overdue or self._cycles_since > MOST_CYCLES:
                only_timers_ran = not (coming or self._agenda or due < self._last_eviction + PATIENCE)
                self.is_cut_off = not (is_overdue and only_timers_ran)
                return
            self.now = max(self.now, due)

    def _cycle(self) -> tuple[list[Start], float]:
        """Returns its starts, and when the next is due."""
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
        # As in a live run, what the watch then shows is news, and brings on a cycle.
        next_victim = self._victims.next_due if self._cluster.evictions.queued else inf
        if next_victim > self.now:
            return starts, self.now if starts else min(due, next_victim)
        for entry in [entry for unit in self._victims.pop(self.now) for entry in unit]:
            self._victims.accept(entry)
            self._delete(self._cluster.pods[entry.uid])
        return starts, self.now

    def _at(self, moment: float, event: Callable[[], object]) -> None:
        # Rounded, so that sums which should meet at an instant do.
        heappush(self._agenda, (round(moment, 3), next(self._order), event))

    def _arrive(self, arrival: Arrival) -> None:
        cluster, meta = self._cluster, arrival.group.metadata
        cluster.apply(arrival.group)
        job = cluster.jobs[meta.key]
        self._note_progress()
        if self._quotas and self._quotas.covers(meta.namespace):
            life = self._follow(job, arrival.duration)
            life.pods, life.size = sum(1 + each.copies for each in arrival.pods), arrival.size(self._resource)
            for pod in self._quotas.submit(arrival):
                self._create(pod)
            return
        for pod, copies, first in arrival.pods:
            created = self._create(pod)
            if copies:
                names = [f"{meta.name}-{number}" for number in range(first, first + copies)]
                self._events.create(job, created, names, self.now)
        self._follow(job, arrival.duration)

    def _create(self, pod: objects.Pod) -> Pod:
        self._cluster.apply(pod)
        created = self._cluster.pods[pod.metadata.key]
        created.has_controller = True  # The engine replaces every victim.
        return created

    def _follow(self, job: Job, duration: float) -> Life:
        queue = job.queue.name if job.queue else ""
        size = self._size(pod for pod in job.pods if pod.state not in (State.SUCCEEDED, State.FAILED))
        life = self.lives[job.key] = Life(job, queue, self.now, duration, len(job.pods), size)
        self._longest = max(self._longest, duration if duration < inf else 0)
        return life

    def _start(self, start: Start) -> None:
        life = self.lives[start.job]
        pods = [self._cluster.pods[each.pod.key] for each in start.placements]
        self._events.run(life.job, pods, self.now)
        self._count_running(life, pods, self.now)

    def _count_running(self, life: Life, pods: Sequence[Pod], since: float) -> None:
        life.running += len(pods)
        life.hold(self._size(pods), self.now)
        if life.at_work_since is None and life.has_minimum:
            life.at_work_since = since
            if life.duration < inf:
                self._at(since + life.duration, partial(self._finish, life, len(life.attempts)))

    def _finish(self, life: Life, attempt: int) -> None:
        if attempt != len(life.attempts):
            return
        life.stop(self.now)
        life.hold(-life.held, self.now)
        life.is_finished = True
        if self._cluster.evictions.queued:
            self._victims.withdraw(pod.key for pod in life.job.pods)
        self._events.clear(life.job)
        self._cluster.apply(ObjectDeleted(objects.PodGroup, life.job.key))
        if self._quotas and self._quotas.covers(life.job.namespace):
            for created in self._quotas.release(life.job.namespace, life.job.key):
                self._create(created)
        self.finished += 1
        self._note_progress()

    def _delete(self, victim: Pod) -> None:
        assert victim.job
        life, deadline = self.lives[victim.job.key], self.now + min(victim.grace_seconds, self._max_grace)
        self.evictions += 1
        self._last_eviction = self.now
        self._events.delete(victim, deadline)
        self._at(deadline, partial(self._replace, victim))
        life.running -= 1
        if life.at_work_since is not None and not life.has_minimum:
            life.cut_short(self.now)

    def _replace(self, victim: Pod) -> None:
        if victim.job and self._remove(victim):
            self._events.create(victim.job, victim, [victim.name], self.now)

    def _remove(self, pod: Pod) -> bool:
        """False if it went when its job finished."""
        if self._cluster.pods.get(pod.key) is not pod:
            return False
        self._cluster.apply(ObjectDeleted(objects.Pod, pod.key))
        if pod.job:
            self.lives[pod.job.key].hold(-self._size([pod]), self.now)
        return True

    def _size(self, pods: Iterable[Pod]) -> int:
        return sum([pod.shape.request[self._resource] for pod in pods])

    def _note_progress(self) -> None:
        self._last_progress, self._cycles_since = self.now, 0


def _unit_of(evict: Evict) -> Unit:
    """Pods go by their keys: those of manifests have no UID."""
    requests = [Request(objects.Metadata(uid=each.pod.key), each.node, each.ground, 0) for each in evict.victims]
    return Unit(evict.action, Lane.of(evict.action), tuple(requests), is_under_way=evict.is_under_way)


class StagedEvents(PodEvents):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, scheduler_names=())

    def create(self, job: Job, like: Pod, names: Iterable[str], now: float) -> None:
        """Pending copies of a pod join its job."""
        pods = [like.copy(name, now) for name in names]
        for pod in pods:
            self._enter(pod, job)
        job.recount(like, None, State.PENDING, len(pods))
        self._cluster.touch(job)

    def run(self, job: Job, pods: Sequence[Pod], now: float) -> None:
        """Placed pods are bound and running."""
        for (*_, state), equal in [(kind, list(equal)) for kind, equal in groupby(pods, _kind)]:
            for pod in equal:
                for allocator in pod.allocators:
                    allocator.move(pod, State.RUNNING, pod.node)
                pod.state, pod.scheduled, pod.started = State.RUNNING, now, now
            job.recount(equal[0], state, State.RUNNING, len(equal))
        self._cluster.progressed_jobs.add(job)

    def delete(self, victim: Pod, deadline: float) -> None:
        """A queued victim begins to terminate."""
        victim.deletion_deadline = deadline
        self._cluster.evictions.settle(victim, is_evicted=True)
        self._cluster.touch(victim.job)

    def clear(self, job: Job) -> None:
        """All the job's pods end, and are cleaned up."""
        cluster = self._cluster
        for (*_, state), equal in [(kind, list(equal)) for kind, equal in groupby(job.pods, _kind)]:
            cluster.vacate(equal)
            for pod in equal:
                cluster.evictions.queued.pop(pod, None)
                self._leave(pod)
            job.recount(equal[0], state, None, len(equal))
        cluster.touch(job)
        cluster.wake_waiting_jobs()
