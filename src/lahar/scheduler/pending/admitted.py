"""Keeps count of how much of their `minResources` admitted jobs use, and how much they are still owed."""

from collections.abc import Collection, Iterable, Mapping
from math import inf
from typing import NamedTuple

from lahar.cluster import Cluster, Job, Pod, Queue, Reason, State
from lahar.cluster.pod import PLACED
from lahar.cluster.reason import Gated
from lahar.cluster.validate import expect
from lahar.framework.policy import Policy
from lahar.framework.views import Commitments, QuotaUse
from lahar.objects.resources import NOTHING, Resources, Tally
from lahar.objects.volcano import Phase
from lahar.scheduler.model.job_limits import over_user_limit
from lahar.scheduler.pending.quotas import NamespaceUsage


class _Entry(NamedTuple):
    """Says how much of one job's `minResources` it uses, how much it is owed, and how much it has no pods for yet."""

    queue: str
    used: Resources
    unmet: Resources
    awaited: Resources = NOTHING


class _ByQueue(dict[str, Tally]):
    """Sums amounts by queue. A queue is listed only while it has something, so deleted ones leave no trace."""

    def __missing__(self, queue: str) -> Tally:
        return Tally()

    def add(self, queue: str, amounts: Mapping[str, int], sign: int) -> None:
        if amounts:
            self.setdefault(queue, Tally()).add(amounts, sign)
            if not self[queue]:
                del self[queue]


class AdmittedQuota:
    """Sums up the `minResources` of admitted jobs, so that admission does not grant the same room twice.

    It keeps no node from anybody. It only changes what the plugins are shown when they vote.
    """

    def __init__(self, cluster: Cluster, policy: Policy, ignored_resources: Collection[str]) -> None:
        self._cluster, self._policy, self._ignored = cluster, policy, ignored_resources
        self._quotas = NamespaceUsage(cluster)
        self._stale: set[Job] = set()
        self._entries: dict[Job, _Entry] = {}
        self._used = _ByQueue()
        self._awaited = _ByQueue()
        self._now = -inf
        self._owed_until: dict[Job, float] = {}
        """The admitted jobs that are owed room for pods which do not exist yet."""
        self._lapsed: set[Job] = set()
        """The admitted jobs that have waited too long for their first pod, and are owed nothing now."""
        self.all = Owed(self._used, self._quotas)

    @property
    def next_deadline(self) -> float:
        return min(self._owed_until.values(), default=inf)

    def advance(self, now: float) -> bool:
        """Lets time pass, and says whether any job has now been owed room for too long without creating its pods."""
        self._now = now
        overdue = [job for job, until in self._owed_until.items() if until <= now]
        self._stale.update(overdue)
        return bool(overdue)

    @property
    def none(self) -> "Owed":
        """Returns the commitments as they would be if nothing were owed to anybody."""
        return Owed(self._used, self._quotas)

    def asked(self, job: Job) -> Resources:
        """Returns the job's `minResources`, without the resources that admission is to ignore."""
        stated = job.min_resources or NOTHING
        return stated.beyond({name: stated[name] for name in self._ignored}) if self._ignored else stated

    def vote(self, job: Job, commitments: Commitments) -> Reason | None:
        """Returns why the plugins refuse to admit the job. One that states no `minResources` gets no vote."""
        if job.min_resources is None:
            return None
        asked = self.asked(job)
        if job.queue and job.queue.user_limiters and not job.allocated and (limit := over_user_limit(job, asked)):
            return limit
        return self._policy.admission_refusal(job, asked, commitments)

    def would_admit_when_idle(self, job: Job) -> bool:
        """Returns whether only other jobs stand in the way of its admission."""
        nodes, idle = self._cluster.nodes, Owed(_ByQueue(), self._quotas)
        idle.release("", Resources(nodes.used).beyond(nodes.unqueued), NOTHING)
        return not self.vote(job, idle)

    def validate(self) -> None:
        """Checks the sums against the jobs that they were made from."""
        used, unmet = _ByQueue(), _ByQueue()
        for entry in self._entries.values():
            used.add(entry.queue, entry.used, 1)
            unmet.add(entry.queue, entry.unmet, 1)
        expect("admitted quota", (self._used, self.all.unmet_by_queue), (used, unmet))
        gone = {job for job in self._entries if self._cluster.jobs.get(job.key) is not job}
        expect("admitted jobs that are gone", gone - self._stale - self._cluster.changed_jobs, set())

    def note(self, job: Job) -> None:
        """Notes that the job has changed. The sums follow at the next `refresh`."""
        if job.min_resources or job in self._entries:
            self._stale.add(job)
        if self._quotas.totals:
            self._quotas.note(job)

    def awaited(self, queue: Queue, resource: str) -> int:
        """Returns the `minResources` of the queue's jobs whose pods do not exist yet."""
        return self._awaited[queue.name][resource] if queue.name in self._awaited else 0

    def supposing(self, owed: "Owed", victims: Iterable[Pod], admitted: Iterable[Job]) -> "Owed":
        """Returns the commitments as they would be with these victims gone, and these jobs admitted."""
        supposed, freed = owed.copy(), dict[Job, Resources]()
        for pod in victims:
            if pod.job:
                freed[pod.job] = freed.get(pod.job, NOTHING) + pod.shape.request + pod.surcharge
        for job, amounts in freed.items():
            if job.queue:
                entry = self._entries.get(job)
                supposed.release(job.queue.name, amounts, entry.used.beyond(job.allocated) if entry else NOTHING)
        for job in admitted:
            supposed.newcomers.append(job)
            if job.queue and job.min_resources:
                supposed.add(_Entry(job.queue.name, NOTHING, job.min_resources), 1)
        return supposed

    def namespaces_that_lapsed(self) -> set[str]:
        """Returns the namespaces that have an admitted job whose pods never came."""
        return {job.namespace for job in self._lapsed}

    def owed_jobs(self) -> list[Job]:
        return [job for job, entry in self._entries.items() if entry.unmet]

    def owed_without_pods(self) -> Collection[Job]:
        """Returns the jobs that are owed room, and have no pod to place."""
        return self._owed_until.keys()

    def is_owed(self, job: Job) -> bool:
        return job in self._entries and bool(self._entries[job].unmet)

    def owe(self, owed: "Owed", jobs: Iterable[Job]) -> None:
        """Adds what these jobs are owed to other commitments."""
        for job in jobs:
            if entry := self._entries.get(job):
                owed.add(entry, 1)

    def refresh(self) -> bool:
        """Brings the stale jobs up to date, and returns whether less is now committed to any."""
        shrank = bool(self._quotas.totals) and self._quotas.refresh()
        while self._stale:
            job = self._stale.pop()
            old, new = self._entries.pop(job, None), self._entry_of(job)
            if new:
                self._entries[job] = new
            if old == new:
                continue
            for entry, sign in ((old, -1), (new, 1)):
                if entry:
                    self._used.add(entry.queue, entry.used, sign)
                    self._awaited.add(entry.queue, entry.awaited, sign)
                    self.all.add(entry, sign)
            if old and not shrank:
                shrank = not new or new.queue != old.queue or bool((old.used + old.unmet).beyond(new.used + new.unmet))
        return shrank

    def _entry_of(self, job: Job) -> _Entry | None:
        """Returns the job's entry. One that has had no pod to place for a while is owed nothing, until it has one."""
        entry = _entry(job)
        self._owed_until.pop(job, None)
        self._lapsed.discard(job)
        if entry and entry.unmet and not job.has_pods_to_place:
            if (until := job.pods_awaited_until) <= self._now:
                if not job.pods:
                    self._lapsed.add(job)
                return _Entry(entry.queue, entry.used, NOTHING)
            self._owed_until[job] = until
        return entry


class Owed:
    """The `Commitments` that plugins are shown when they vote."""

    def __init__(self, used: _ByQueue, quotas: NamespaceUsage) -> None:
        self.newcomers: list[Job] = []
        """These jobs are only supposed to be admitted."""
        self._used, self._quotas = used, quotas
        self._unmet = Tally()
        self.unmet_by_queue = _ByQueue()

    def add(self, entry: _Entry, sign: int) -> None:
        self._unmet.add(entry.unmet, sign)
        self.unmet_by_queue.add(entry.queue, entry.unmet, sign)

    def release(self, queue: str, freed: Resources, committed: Resources) -> None:
        self._unmet.add(freed, -1)
        self.unmet_by_queue.add(queue, committed, -1)

    def without(self, parts: "Iterable[Owed]") -> "Owed":
        """Returns a copy without what these parts of it owe."""
        rest = self.copy()
        for part in parts:
            for queue, amounts in part.unmet_by_queue.items():
                rest.add(_Entry(queue, NOTHING, Resources(amounts)), -1)
        return rest

    def copy(self) -> "Owed":
        copy = Owed(self._used, self._quotas)
        copy._unmet = Tally(self._unmet)
        copy.unmet_by_queue.update((queue, Tally(amounts)) for queue, amounts in self.unmet_by_queue.items())
        return copy

    def unmet(self, resource: str) -> int:
        return self._unmet[resource]

    def of_quota(self, namespace: str, key: str) -> QuotaUse:
        return self._quotas.use(namespace, key, self.newcomers)

    def committed(self, queue: Queue, resource: str) -> int:
        return self._used[queue.name][resource] + self.unmet_by_queue[queue.name][resource]


def _entry(job: Job) -> _Entry | None:
    if not job.min_resources or job.queue is None:
        return None
    if job.allocated == job.min_resources and not job.count(State.PROMISED):  # Most running jobs end here.
        return _Entry(job.queue.name, job.min_resources, NOTHING)
    placed, gated = Resources(job.allocated), NOTHING
    if job.barred_by or job.hold is not None:
        return _Entry(job.queue.name, job.min_resources.at_most(placed), NOTHING)
    if job.count(State.PENDING, State.PROMISED):
        for pod in job.pods:
            if pod.state is State.PROMISED:
                placed = placed.beyond(pod.shape.request)
            elif pod.obstacle and pod.state is State.PENDING and isinstance(pod.obstacle, Gated):
                gated += pod.shape.request
    # A running job whose pods have begun to finish will not ask for their room again.
    is_owed = job.phase is Phase.INQUEUE or (job.phase is Phase.RUNNING and job.count(*PLACED) >= job.spec.min_member)
    unmet = job.min_resources.beyond(placed + gated) if is_owed else NOTHING
    awaited = job.min_resources if not job.pods and job.phase in (Phase.PENDING, Phase.INQUEUE) else NOTHING
    return _Entry(job.queue.name, job.min_resources.at_most(placed) if placed else NOTHING, unmet, awaited)
