"""Carries out the core's evictions. The cluster already counts the victims as leaving, so only a failure goes back."""

import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry

from lahar.cluster import Cluster, Job
from lahar.cluster.events import EvictionFailed
from lahar.cluster.gpus import gpus_allocated, gpus_on
from lahar.cluster.reason import counted
from lahar.eviction_queue import Entry, EvictionUnit, Lane, Request, WholeJob
from lahar.objects import Object, Pod, Unreadable
from lahar.objects.podgroups import GROUP_KINDS, job_key
from lahar.runtime.eviction_executor import Executor, Journal, Outcome, Result
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.evictions import TIME_LIMIT
from lahar.scheduler.model.decisions import Evict, Nominate, PodRef, Victim, Warn, Withdraw, WouldEvict
from lahar.scheduler.model.settings import Evictions
from lahar.service.binding import dry_run_preemptor
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies
from lahar.service.evictor.checkpoints import Marks, Nominations, StoredBudget
from lahar.service.evictor.holds import Holds
from lahar.service.evictor.records import EvictionRecords

log = logging.getLogger(__name__)

# A refusal outlasts the usual time between two shuffles, so that the next one tries another pod.
BACK_OFF_SECONDS = {Outcome.REFUSED: 360, Outcome.FAILED: 30, Outcome.WITHDRAWN: 0}
LONGEST_BACK_OFF = 3600
"""A pod whose eviction keeps failing is left alone for twice as long each time, so that others are tried."""


class Evictor:
    """Turns the core's decisions into units of the eviction queue, and is the executor's producer and recorder."""

    def __init__(
        self,
        dependencies: WriterDependencies,
        work_queue: WorkQueue,
        registry: CollectorRegistry,
        on_evicted: Callable[[Mapping[str, object]], None],
    ) -> None:
        """`on_evicted` is given the facts of each victim whose eviction has been accepted."""
        self._on_evicted = on_evicted
        self._client, self._events, self._cache, self._cluster, self._inbox = dependencies
        self._nominations = Nominations(self._client, work_queue, self._priority_of_pod)
        self._marks = Marks(self._client, work_queue, self._inbox.wake)
        self._holds = Holds(self._client, self._cluster, work_queue)
        self._records = EvictionRecords(self._client, self._cluster, work_queue)
        self._journal = Journal(self._events, registry)
        self._budget = StoredBudget(self._client, work_queue, self._cluster.evictions.earlier)
        self._executor = Executor(self._client, self, self, registry, self._budget.charge, self._priority_of)
        self._failures = Counter[str]()
        self._groups = {kind: self._cache.store(kind) for kind in GROUP_KINDS}

    def take_over(self) -> None:
        """Picks up what the last leader has left, and subscribes. A standby has no evictions to keep track of."""
        self._budget.take_over()
        for kind, groups in self._groups.items():
            for group in groups.values():
                self._see_group(group)
            self._cache.subscribe(kind, lambda change: self._see_group(change.new))
            self._cache.subscribe(kind, self._holds.on_group)
            self._cache.subscribe(kind, self._records.on_group)
        self._cache.subscribe(Pod, self._on_pod)

    async def run(self) -> None:
        await self._executor.run()

    def configure(self, settings: Evictions) -> None:
        rates = {Lane.PREEMPTION: settings.preemption_rate, Lane.SLOW: settings.shuffle_rate}
        self._executor.configure(rates, settings.max_grace)
        self._budget.configure(settings.hourly_budget)

    def take(self, decision: Evict | WouldEvict | Withdraw | Nominate | Warn) -> None:
        match decision:
            case Evict():
                self._nominations.decide(decision.nominations)
                for victim in decision.victims:
                    self._records.expect(victim.pod.uid, self._cluster.jobs[victim.job])
                self._executor.add(_unit_of(decision, self._cluster))
            case WouldEvict(eviction):
                self._report(eviction)
            case Withdraw(pods):
                self._executor.withdraw(pod.uid for pod in pods)
            case Nominate(placements):
                self._nominations.decide(placements)
            case Warn(job, why):
                self._warn(self._cluster.jobs[job], Notice.cut_to_fit(why.code, str(why)))

    def end_cycle(self, began: float) -> None:
        self._marks.remove_unused(began, self._executor.jobs_under_way)

    def _priority_of(self, unit: EvictionUnit) -> int:
        """Evictions are as urgent as the preemptor that waits for them."""
        preemptors = [*unit.preemptors, *(pod for pod, _ in unit.unnominated)]
        return self._priority_of_pod(preemptors[0].key) if preemptors else 0

    def _priority_of_pod(self, key: str) -> int:
        pod = self._cluster.pods.get(key)
        return pod.job.priority if pod and pod.job else 0

    def _only_cuts_grace_short(self, request: Request) -> bool:
        """Returns whether a time limit's victim was terminating already, in which case its job is not to be held."""
        job, pod = self._cluster.jobs.get(str(request.facts["job"])), self._cluster.pods.get(request.pod.key)
        return not (job and job.decided_hold) and (pod is None or pod.deletion_deadline is not None)

    def _see_group(self, group: Object | Unreadable | None) -> None:
        if isinstance(group, Object):
            self._marks.observe(job_key(type(group), group.metadata.key), group.metadata)

    def _on_pod(self, change: Change[Pod]) -> None:
        if change.new is None:
            self._nominations.forget(change.key)
            self._failures.pop(change.key, None)
        elif isinstance(change.new, Pod) and change.new.status.has_finished:
            # Its room is free already, and deleting it would take its logs and its result.
            self._executor.withdraw([change.new.metadata.uid])
        if isinstance(change.new, Pod) and (
            change.new.metadata.deletion_timestamp or change.new.status.phase == "Failed"
        ):
            self._records.see_leaving(change.new)

    def _warn(self, job: Job, notice: Notice) -> None:
        """Tells the job's group, and one of its pods, since that is where a user of a plain workload looks."""
        facts = {"event": "warn", "job": job.key, "title": job.full_title}
        log.info("%s: %s", job.full_title, notice.message, extra={"facts": facts})
        if job.source:
            self._events.warn(job.source.api, job.source.metadata, notice, once=True)
        if pods := [pod for pod in job.pods if pod.is_on_node]:
            self._events.warn(Pod.api, min(map(PodRef.of, pods)).metadata, notice, once=True)

    def _report(self, eviction: Evict) -> None:
        """Says what an action under the `report` brake would have evicted."""
        requests = _unit_of(eviction, self._cluster).requests
        for request in requests:
            self._journal.record(eviction.action, request, Result(Outcome.REPORTED))
        if (job := self._cluster.jobs.get(eviction.preemptor or "")) and job.source:
            names = _victims_for(job.namespace, eviction, self._cluster)
            text = f"{eviction.action} is set to report, and would evict {counted(len(requests), 'pod')}: {names}"
            self._events.tell(job.source.api, job.source.metadata, Notice.cut_to_fit("WouldEvict", text), once=True)

    # The executor calls the methods below.

    def record(self, action: str, request: Request, result: Result) -> None:
        if self._journal.record(action, request, result) and result.outcome is Outcome.ACCEPTED:
            self._on_evicted(request.facts)
        self._budget.settle(request, result)
        self._records.settle(action, request, result)

    async def prepare(self, unit: EvictionUnit) -> None:
        if unit.producer == TIME_LIMIT and not self._only_cuts_grace_short(request := unit.requests[0]):
            await self._holds.confirm(str(request.facts["job"]), str(request.facts["ground"]))
        await self._nominations.confirm(unit.preemptors)
        await dry_run_preemptor(self._client, self._cluster, self._inbox, unit)

    @asynccontextmanager
    async def marking(self, job: WholeJob, unit: EvictionUnit) -> AsyncIterator[None]:
        try:
            async with self._marks.marking(job, is_written=unit.is_under_way):
                yield
        finally:
            self._inbox.wake()  # The mark is removed at the end of a cycle.

    def give_back(self, entry: Entry, result: Result) -> None:
        request, seconds = entry.request, BACK_OFF_SECONDS[result.outcome]
        if result.outcome is Outcome.FAILED and not (result.summary or entry.must_follow):
            seconds = min(seconds * 2 ** self._failures[request.pod.key], LONGEST_BACK_OFF)
            if seconds < LONGEST_BACK_OFF:
                self._failures[request.pod.key] += 1
        until = time.time() + seconds
        if entry.must_follow and request.whole_job:
            self._marks.keep(request.whole_job, until)  # By the mark, the core knows to ask for this pod again.
        self._inbox.post(EvictionFailed(request.pod.key, request.pod.uid, result.message, until))


def purpose_of(evict: Evict, cluster: Cluster) -> str:
    return f"{evict.action} for {cluster.title_of(evict.preemptor)}" if evict.preemptor else evict.action


def _purpose_for(namespace: str, evict: Evict, cluster: Cluster) -> str:
    """Words the purpose for readers in this namespace, who learn only the queue of a preemptor in another."""
    preemptor = cluster.jobs.get(evict.preemptor or "")
    if preemptor is None or preemptor.namespace == namespace:
        return purpose_of(evict, cluster)
    return f"{evict.action} for a job of {_queue_of(preemptor)}"


def _victims_for(namespace: str, evict: Evict, cluster: Cluster) -> str:
    """Words the victims for readers in this namespace: its own by name, and the others counted by queue."""
    own = [victim.pod.key for victim in evict.victims if victim.pod.namespace == namespace]
    others = Counter(_queue_of(cluster.jobs[each.job]) for each in evict.victims if each.pod.namespace != namespace)
    return ", ".join([*(f"{counted(pods, 'pod')} of {queue}" for queue, pods in others.items()), *own])


def _queue_of(job: Job) -> str:
    return f"queue {job.queue.name}" if job.queue and job.queue.name else "no queue"


def _unit_of(evict: Evict, cluster: Cluster) -> EvictionUnit:
    """Translates the core's decision into the eviction queue's terms."""
    purpose = purpose_of(evict, cluster)
    sizes = Counter(victim.job for victim in evict.victims)

    def request_for(victim: Victim) -> Request:
        # A job of one pod cannot be left half evicted, so its PodGroup needs no mark.
        has_a_rest = sizes[victim.job] > 1 or evict.is_under_way
        job = WholeJob(victim.job, victim.mark) if victim.mark is not None and has_a_rest else None
        return Request(
            victim.pod.metadata,
            victim.node,
            f"{purpose}: {victim.ground}",
            victim.grace_seconds,
            job,
            victim.has_resisted,
            _facts_of(victim, evict, cluster),
            f"{_purpose_for(victim.pod.namespace, evict, cluster)}: {victim.ground}",
        )

    return EvictionUnit(
        producer=evict.action,
        lane=Lane.of(evict.action),
        requests=tuple(map(request_for, evict.victims)),
        preemptors=tuple(pod.metadata for pod, _ in evict.nominations),
        is_under_way=evict.is_under_way,
        unnominated=tuple((pod.metadata, node) for pod, node in evict.expected),
    )


def _facts_of(victim: Victim, evict: Evict, cluster: Cluster) -> dict[str, object]:
    """Returns, for the log, all that the victim's owner may ask in a week, when neither job exists any more."""
    pod, preemptor = cluster.pods[victim.pod.key], cluster.jobs.get(evict.preemptor or "")
    assert pod.job
    paid_for = (each for each in pod.allocations if cluster.devices.usage.uses[each].payer is pod)
    claimed = sum(amount for each in paid_for for _, amount in gpus_allocated(cluster.devices, each))
    return {
        "job": victim.job,
        "title": pod.job.full_title,
        "queue": pod.job.queue and pod.job.queue.name,
        "priority": pod.job.priority,
        "request": str(pod.shape.request),
        "gpus": (gpus_on(pod.node, pod.shape.request) + claimed) / 1000,
        "ranSeconds": pod.started and max(round(time.time() - pod.started), 0),
        "wholeJob": victim.mark is not None,
        "ground": victim.ground,
        "claimant": evict.preemptor,
        "claimantTitle": preemptor and preemptor.full_title,
        "claimantQueue": preemptor and preemptor.queue and preemptor.queue.name,
        "claimantPriority": preemptor and preemptor.priority,
    }
