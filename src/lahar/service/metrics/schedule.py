"""The metrics of jobs and queues. They are read when they are asked for, so what is deleted has no series."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, UnknownMetricFamily

from lahar.cluster import Cluster, Job, Node, Queue, State
from lahar.cluster.history.usage import UNKNOWN_QUEUE
from lahar.framework.policy import Share
from lahar.objects import Queue as QueueObject, vgpu
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.quantity import CPU, IN_GROUP, MEMORY, MODEL_PREFIX, PODS
from lahar.objects.resources import NOTHING, Resources, Tally, dominant_share
from lahar.objects.volcano import Phase
from lahar.report.cluster_status import group_limits
from lahar.report.gpu_models import GpuModels
from lahar.scheduler.inspection import Inspection
from lahar.scheduler.model.decisions import Decision, Evict, JobStatus, QueueStatus, Start
from lahar.scheduler.model.reasons import Invalid
from lahar.service.cache import ObjectCache
from lahar.service.metrics.gpus import gpus_by_state, nodes_in_maintenance
from lahar.service.metrics.queues import QueueCounts, queue_label


class _Wait(NamedTuple):
    """Since when a job has waited for its minimum, and how many pods it lacks, and the code of its reason."""

    since: float
    missing_pods: int
    reason: str


class _Usage:
    """Holds what a queue has held, summed over time."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._held = NOTHING
        self._until = time.monotonic()

    def advance(self, held: Resources | None = None) -> None:
        elapsed, self._until = time.monotonic() - self._until, time.monotonic()
        for resource, amount in self._held.items():
            self.seconds[resource] = self.seconds.get(resource, 0) + elapsed * _in_units(resource, amount)
        if held is not None:
            self._held = held


class ScheduleMetrics:
    """A collector of the series about jobs and queues. It reads the cluster, and what decisions have said."""

    def __init__(
        self, cluster: Cluster, cache: ObjectCache, share_of: Callable[[Queue], Share | None], *, counts_groups: bool
    ) -> None:
        self._cluster = cluster
        self._share_of = share_of
        self._counts_groups = counts_groups
        self._waits: dict[str, _Wait] = {}
        self._placed_at: dict[str, float] = {}
        self._usage: dict[str, _Usage] = {}
        self._reserved: Mapping[Node, Resources] = {}
        self._broken: Sequence[Job] = ()
        self.queue_counts = QueueCounts(cluster, cache)
        self._preemptions = self._latest_victims = 0
        cache.subscribe_to_deleted_jobs(self._forget_group)
        cache.subscribe_to_deletions(QueueObject, self._forget_queue)

    def record(self, decision: Decision) -> None:
        match decision:
            case Start(job):
                self.queue_counts.note_start(decision, has_started_before=job in self._placed_at)
                self._placed_at[job] = time.time()
            case JobStatus():
                self._note_status(decision)
            case QueueStatus(name, allocated):
                self._usage.setdefault(name, _Usage()).advance(allocated)
            case Evict(action="preempt" | "gangpreempt"):
                self._preemptions += 1
                self._latest_victims = len(decision.victims)

    def end_cycle(self, inspection: Inspection) -> None:
        """Notes what can be read only before the next event changes the cluster."""
        self._reserved, self._broken = inspection.reserved_idle_room(), inspection.broken_gangs()

    def collect(self) -> Iterator[Metric]:
        queues = [queue for queue in self._cluster.queues.values() if queue.exists]
        yield from _queue_metrics({queue: self._share_of(queue) for queue in queues}, self._cluster.nodes.total)
        if self._counts_groups:
            yield from _group_counts(queues)
        yield self._resource_seconds()
        models = GpuModels(self._cluster)
        deque(models.count(every_node=True), maxlen=0)
        yield from self._devices(models)
        yield _held_by_model(queues, models)
        yield gpus_by_state(self._cluster, models.gpus_in_use, self._reserved, time.time())
        yield nodes_in_maintenance(self._cluster, time.time())
        yield self._broken_gangs(queues)
        yield from self.queue_counts.collect()
        yield from self._in_node_groups(queues)
        yield from self._waiting(queues)
        yield from self._placements()
        yield self._job_shares()
        # As a counter it would be given the ending `_total`, which Volcano's lacks.
        yield UnknownMetricFamily("volcano_total_preemption_attempts", "Preemptions decided.", self._preemptions)
        yield GaugeMetricFamily("volcano_pod_preemption_victims", "Victims of the latest.", self._latest_victims)

    def _forget_group(self, key: str) -> None:
        self._waits.pop(key, None)
        self._placed_at.pop(key, None)

    def _forget_queue(self, name: str) -> None:
        self._usage.pop(name, None)

    def _note_status(self, status: JobStatus) -> None:
        self._waits.pop(status.key, None)
        job = self._cluster.jobs[status.key]
        if job.source and status.reason and (status.waiting or status.phase is Phase.PENDING):
            missing = max(job.spec.min_member - job.ready(), 0)
            if missing or not status.has_minimum or not job.ready():
                # A job that has run and was evicted waits only since its new pods were made.
                since = min((self._cluster.pods[pod.key].created for pod, _ in status.waiting), default=job.created)
                self._waits[status.key] = _Wait(since, missing, status.reason.code)

    def _resource_seconds(self) -> Metric:
        meaning = "What a queue and its descendants have held, times how long. CPU is in cores."
        family = CounterMetricFamily("lahar_queue_resource_seconds", meaning, labels=["queue_name", "resource"])
        for name, usage in self._usage.items():
            usage.advance()
            for resource, seconds in usage.seconds.items():
                family.add_metric([name, resource], seconds)
        return family

    def _devices(self, models: GpuModels) -> Iterator[Metric]:
        """Yields the cluster's devices, vGPU cards and models of GPU, under the keys by which queues count them."""
        nodes = self._cluster.nodes
        resources = sorted(
            each
            for each in {*nodes.total, *nodes.used}
            if (CLASS_PREFIX in each and IN_GROUP not in each) or each in vgpu.RESOURCES
        )
        meaning = "The devices of each class, the vGPU cards and the GPUs of each model."
        capacity = GaugeMetricFamily("lahar_devices_capacity", meaning, labels=["resource"])
        used = GaugeMetricFamily("lahar_devices_used", "The devices, vGPU cards and GPUs in use.", labels=["resource"])
        for family, amounts, by_model in ((capacity, nodes.total, models.total), (used, nodes.used, models.used)):
            for resource in resources:
                family.add_metric([resource], amounts[resource])
            for model in sorted(models.total):
                family.add_metric([model], _in_units(model, by_model[model]))
            yield family

    def _in_node_groups(self, queues: list[Queue]) -> Iterator[Metric]:
        labels = ["queue_name", "node_group", "resource"]
        held = GaugeMetricFamily(
            "lahar_queue_node_group_used", "What a queue holds in a node group where it has a limit.", labels=labels
        )
        most = GaugeMetricFamily(
            "lahar_queue_node_group_limit", "A queue's limit in a node group. CPU is in cores.", labels=labels
        )
        for queue in queues:
            for group, resource, used, limit in group_limits(self._cluster, queue):
                held.add_metric([queue.name, group, resource], _in_units(resource, used))
                most.add_metric([queue.name, group, resource], _in_units(resource, limit))
        yield from (held, most)

    def _waiting(self, queues: list[Queue]) -> Iterator[Metric]:
        now, missing, by_reason = time.time(), Counter[str](), Counter[tuple[str, str]]()
        oldest = dict.fromkeys([*(queue.name for queue in queues), UNKNOWN_QUEUE], 0.0)
        waits = self._waits | dict(self._waits_without_group())
        for key, wait in waits.items():
            job = self._cluster.jobs[key]
            if job.name:
                missing[job.name] += wait.missing_pods
            name = queue_label(job)
            oldest[name] = max(oldest[name], now - wait.since)
            by_reason[name, wait.reason] += 1
        jobs = GaugeMetricFamily(
            "lahar_waiting_jobs", "Waiting jobs, by the code of their reason.", labels=["queue_name", "reason"]
        )
        for labels, count in by_reason.items():
            jobs.add_metric(labels, count)
        ages = GaugeMetricFamily(
            "lahar_queue_oldest_wait_seconds", "The longest wait among the queue's waiting jobs.", labels=["queue_name"]
        )
        for name, seconds in oldest.items():
            ages.add_metric([name], seconds)
        pods = GaugeMetricFamily("volcano_unschedule_task_count", "Pods that a waiting job lacks.", labels=["job_id"])
        for name, count in missing.items():
            pods.add_metric([name], count)
        yield from (jobs, ages, pods, GaugeMetricFamily("volcano_unschedule_job_count", "Waiting jobs.", len(waits)))

    def _waits_without_group(self) -> Iterator[tuple[str, _Wait]]:
        """Yields the jobs with pending pods whose PodGroup is missing or cannot be read."""
        for job in self._cluster.jobs.values():
            if not job.source and (pods := job.count(State.PENDING)):
                since = min(pod.created for pod in job.pods if pod.state is State.PENDING)
                yield job.key, _Wait(since, pods, Invalid.code if job.problem else "NoPodGroup")

    def _broken_gangs(self, queues: list[Queue]) -> Metric:
        counts = Counter(map(queue_label, self._broken))
        family = GaugeMetricFamily("lahar_broken_gangs", "Jobs that run under their minimum.", labels=["queue_name"])
        for name in (UNKNOWN_QUEUE, *(queue.name for queue in queues)):
            family.add_metric([name], counts[name])
        return family

    def _placements(self) -> Iterator[Metric]:
        created, placed, took = families = [
            GaugeMetricFamily(
                f"volcano_e2e_job_scheduling_{name}", meaning, labels=["job_name", "queue", "job_namespace"]
            )
            for name, meaning in (
                ("start_time", "When the group was created."),
                ("last_time", "When a pod of it was last placed."),
                ("duration", "Milliseconds between the two."),
            )
        ]
        for job in self._cluster.jobs.values():
            if job.key in self._placed_at or job.key in self._waits:
                labels = [job.name, queue_label(job), job.namespace]
                created.add_metric(labels, job.created)
                if at := self._placed_at.get(job.key):
                    placed.add_metric(labels, at)
                    took.add_metric(labels, 1000 * max(at - job.created, 0))
        yield from families

    def _job_shares(self) -> Metric:
        family = GaugeMetricFamily("volcano_job_share", "Its dominant share.", labels=["job_ns", "job_id"])
        for job in self._cluster.jobs.values():
            if job.source and job.allocated:
                family.add_metric([job.namespace, job.name], dominant_share(job.allocated, self._cluster.nodes.total))
        return family


def _in_units(resource: str, amount: int) -> float:
    """Returns the amount in cores, GPUs, devices or bytes."""
    return amount / 1000 if resource == CPU or resource.startswith(MODEL_PREFIX) else amount


def _held_by_model(queues: Sequence[Queue], models: GpuModels) -> Metric:
    meaning = "The GPUs of one model that a queue holds, without its descendants."
    family = GaugeMetricFamily("lahar_queue_gpus", meaning, labels=["queue_name", "model"])
    for queue in queues:
        for model in sorted(models.total):
            family.add_metric(
                [queue.name, model.removeprefix(MODEL_PREFIX)], _in_units(model, models.held[queue][model])
            )
    return family


def _queue_metrics(queues: Mapping[Queue, Share | None], resources: Iterable[str]) -> Iterator[Metric]:
    """Yields each queue's use, share and limits, under Volcano's names and in its units."""
    shares = {queue: share for queue, share in queues.items() if share}
    deserved = {queue: _deserved(queue, shares) for queue in shares}
    held, asked = ({queue: Tally() for queue in queues} for _ in range(2))
    for queue in queues:
        # Every queue is a child of `root`. Without a tree, a sum over queues would then count each pod twice.
        for each in (queue, *(each for each in queue.ancestors if each in shares and shares[each].is_of_branch)):
            held[each].add(queue.allocated, 1)
            asked[each].add(queue.demand, 1)

    # An idle queue holds no devices, which a dashboard should show as 0 and not as missing.
    nothing = dict.fromkeys(resources, 0)
    for name, meaning, amounts in (
        ("allocated", "What it holds: in a tree, with its descendants.", held),
        ("request", "That, and what pending pods ask for.", asked),
    ):
        yield from _amounts(name, meaning, {queue: nothing | dict(each) for queue, each in amounts.items()})
    yield from _amounts("deserved", "Its share.", deserved)
    yield from _amounts("capacity", "Its capability.", {queue: queue.capability for queue in queues})
    yield from _amounts("real_capacity", "The most it could hold.", {q: share.ceiling for q, share in shares.items()})
    yield _gauge("weight", "Its weight.", {queue: queue.spec.weight for queue in queues})
    yield _gauge("overused", "1 if it has all of its share.", {q: share.is_used_up for q, share in shares.items()})
    used = {queue: _part_used(held[queue], amounts) for queue, amounts in deserved.items()}
    yield _gauge("share", "The largest part of its share that it holds, of any resource.", used)


def _group_counts(queues: Sequence[Queue]) -> Iterator[Metric]:
    counts = {queue: Counter(job.phase for job in queue.jobs) for queue in queues}
    for phase in Phase:
        in_phase = {queue: count[phase] for queue, count in counts.items()}
        yield _gauge(f"pod_group_{phase.lower()}_count", f"Its PodGroups that are {phase}.", in_phase)


def _deserved(queue: Queue, shares: Mapping[Queue, Share]) -> Mapping[str, int]:
    """Returns what the queue deserves. The root of a tree that states nothing deserves what its children do."""
    share = shares[queue]
    if queue.parent_name or share.deserved or not share.is_of_branch:
        return share.deserved
    return sum(
        (Resources(theirs.deserved) for each, theirs in shares.items() if each.parent_name == queue.name), NOTHING
    )


def _part_used(held: Mapping[str, int], deserved: Mapping[str, int]) -> float:
    if any(held.values()) and not any(deserved.values()):
        return 1
    return dominant_share({name: amount for name, amount in held.items() if name in deserved}, deserved)


def _gauge(name: str, meaning: str, values: Mapping[Queue, float]) -> Metric:
    family = GaugeMetricFamily(f"volcano_queue_{name}", meaning, labels=["queue_name"])
    for queue, value in values.items():
        family.add_metric([queue.name], value)
    return family


def _amounts(name: str, meaning: str, amounts: Mapping[Queue, Mapping[str, int]]) -> Iterator[Metric]:
    for unit, resource in (("milli_cpu", CPU), ("memory_bytes", MEMORY)):
        yield _gauge(f"{name}_{unit}", meaning, {queue: each.get(resource, 0) for queue, each in amounts.items()})
    others = GaugeMetricFamily(f"volcano_queue_{name}_scalar_resources", meaning, labels=["queue_name", "resource"])
    for queue, each in amounts.items():
        for resource in sorted(key for key in each.keys() - {CPU, MEMORY} if IN_GROUP not in key):
            # Volcano counts them in thousandths, and dashboards divide accordingly. Models are in thousandths already.
            scale = 1 if resource == PODS or resource.startswith(MODEL_PREFIX) else 1000
            others.add_metric([queue.name, resource], each[resource] * scale)
    yield others
