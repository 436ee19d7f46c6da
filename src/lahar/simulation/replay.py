"""One workload under one configuration, from its first arrival to its figures."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from math import isnan, nan
from operator import attrgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar import objects
from lahar.cluster import Cluster, Queue
from lahar.cluster.reason import counted
from lahar.objects.quantity import CPU
from lahar.objects.requests import pod_request
from lahar.report.plan import Plan
from lahar.report.simulation import Finished, QueueOutcome, Run, Timeline, Unfinished
from lahar.scheduler import Configuration, Scheduler
from lahar.simulation.engine import Engine, Life
from lahar.simulation.quotas import QuotaGate, heeds_quotas
from lahar.simulation.scenario import Arrival, Workload

T = TypeVar("T", Life, Finished, Unfinished)

_LEAST_WEIGHT = 1e-6
_UNREACHED = "the replay was cut off before it arrived"
_CUT_OFF = "cut off, as the scheduler kept busy and no job finished; those that had not count as never finished"

Curve = NDArray[np.float64]
Change = tuple[float, float]
"""When an amount changed, and by how much."""

STEPS = 6000
_STEPS_TO_A_POINT = 10


class Replay:
    def __init__(self, workload: Workload, name: str, configuration: Configuration, cluster: Cluster) -> None:
        """The cluster is an empty one."""
        self._workload, self._name, self._configuration, self._cluster = workload, name, configuration, cluster
        for item in workload.standing:
            cluster.apply(item)
        self._resource = _measured_resource(workload, cluster)
        self._unit = 1000 if self._resource == CPU else 1
        self._start = workload.arrivals[0].at
        self._failures: dict[str, None] = {}
        self._quotas = None if heeds_quotas(configuration) else QuotaGate(workload)
        self.engine = Engine(
            cluster,
            configuration,
            self._start,
            resource=self._resource,
            on_plugin_failure=self._note_failure,
            quotas=self._quotas,
        )
        self.engine.adopt(lambda job: workload.durations.get(job.key))

    def run(self, progress: Callable[[float], None] = lambda _: None) -> Run:
        told = 0
        for _ in self.engine.play(self._workload.arrivals):
            if told != (told := self.engine.finished):
                progress(min(told / len(self._workload.arrivals), 1))
        return self._figures()

    def _note_failure(self, failure: object, _: Exception) -> None:
        self._failures[str(failure)] = None

    def _figures(self) -> Run:
        engine, everyone = self.engine, list(self.engine.lives.values())
        groups = [arrival.group for arrival in self._workload.arrivals]
        lives = [life for group in groups if (life := engine.lives.get(group.metadata.key))]
        finished = [self._finished(life) for life in lives if life.is_finished]
        unfinished = list(self._unfinished([life for life in lives if not life.is_finished]))
        unfinished += map(self._unreached, self._workload.arrivals[len(lives) :])
        # Timers may have run on for days after the last thing happened.
        seconds = max(life.holdings[-1][0] if life.holdings else life.arrival for life in everyone) - self._start
        capacity = self._cluster.nodes.total[self._resource]
        use = curve([change for life in everyone for change in life.holdings], self._start, seconds)
        waiting = curve([change for life in lives for change in _waiting(life)], self._start, seconds)
        utilization = use / max(capacity, 1)
        queues = self._queues(finished, unfinished, seconds)
        timeline = Timeline(seconds / len(points(use)), points(utilization), points(waiting))
        return Run(
            config=self._name,
            resource=self._resource,
            capacity=capacity / self._unit,
            jobs=len(groups),
            finished=finished,
            unfinished=unfinished,
            seconds=seconds,
            utilization=float(utilization.mean()),
            fairness=_fairness(queues),
            evictions=engine.evictions,
            work_lost=sum(life.lost for life in everyone) / self._unit,
            queues=queues,
            timeline=timeline,
            is_cut_off=engine.is_cut_off,
            warnings=[*self._failures, *([_CUT_OFF] if engine.is_cut_off else [])],
        )

    def _finished(self, life: Life) -> Finished:
        turnaround = round(life.attempts[-1][1] - life.arrival, 3)
        wait = round(turnaround - sum(end - began for began, end in life.attempts), 3) + 0.0
        size, arrival = life.size / self._unit, life.arrival - self._start
        return Finished(life.job.key, life.queue, life.pods, size, arrival, life.duration, wait, turnaround)

    def _unfinished(self, lives: Sequence[Life]) -> Iterator[Unfinished]:
        """The engine's scheduler words no reasons, so another is asked."""
        scheduler = Scheduler(self._configuration, on_plugin_failure=self._note_failure)
        statuses = Plan.of(scheduler.cycle(self._cluster, self.engine.now)).jobs if lives else {}
        for life in lives:
            status, job = statuses.get(life.job.key), (life.job.key, life.queue, life.size / self._unit)
            refusal = self._quotas.refusals.get(life.job.key) if self._quotas else None
            if refusal and len(life.job.pods) < max(life.job.spec.min_member, 1):
                yield Unfinished(*job, "QuotaExceeded", f"the API server refuses pods of it: {refusal}")
            elif status and status.reason and not life.attempts:
                yield Unfinished(*job, status.reason.code, str(status.reason))
            else:
                evicted = f"was evicted {counted(len(life.attempts), 'time')}, and " if life.attempts else ""
                yield Unfinished(*job, "Unfinished", f"it {evicted}had not finished by the end")

    def _unreached(self, arrival: Arrival) -> Unfinished:
        size = arrival.size(self._resource)
        self._cluster.apply(arrival.group)  # So that it finds its queue.
        job = self._cluster.jobs[arrival.group.metadata.key]
        return Unfinished(job.key, job.queue.name if job.queue else "", size / self._unit, "Unfinished", _UNREACHED)

    def _queues(
        self, finished: Sequence[Finished], unfinished: Sequence[Unfinished], seconds: float
    ) -> list[QueueOutcome]:
        lives, ended, unended = _by_queue(self.engine.lives.values()), _by_queue(finished), _by_queue(unfinished)
        outcomes = []
        for (name, its), share in zip(lives.items(), self._shares(lives, seconds), strict=True):
            use = curve([change for life in its for change in life.holdings], self._start, seconds)
            # A queue may be starved and have no share, as when its jobs come last or ask for another resource.
            is_starved = name in unended and not any(life.holdings for life in its)
            received = float(np.minimum(use, share).sum() / share.sum()) if share.any() else 0 if is_starved else nan
            lines = points(use / self._unit), points(share / self._unit)
            outcomes.append(QueueOutcome(name, len(its), ended.get(name, []), unended.get(name, []), received, *lines))
        return outcomes

    def _shares(self, by_queue: dict[str, list[Life]], seconds: float) -> Curve:
        """One yardstick for all configurations, whichever plugin divides the cluster in them, if any."""
        resource, total = self._resource, self._cluster.nodes.total[self._resource]
        queues = [self._cluster.queues.get(name) or Queue(name) for name in by_queue]
        deserved = [queue.spec.deserved[resource] for queue in queues]
        weights = np.array(deserved if any(deserved) else [queue.spec.weight for queue in queues], np.float64)
        demands = [
            curve([change for life in its for change in _demand(life)], self._start, seconds).clip(
                max=min(queue.capability.get(resource, total), total)
            )
            for queue, its in zip(queues, by_queue.values(), strict=True)
        ]
        return fair_shares(total, np.array(demands), weights.clip(_LEAST_WEIGHT))


def _by_queue(jobs: Iterable[T]) -> dict[str, list[T]]:
    """In order of name."""
    in_order = sorted((job for job in jobs if job.queue), key=attrgetter("queue"))
    return {queue: list(its) for queue, its in groupby(in_order, attrgetter("queue"))}


def _fairness(queues: Sequence[QueueOutcome]) -> float:
    """The index of a single queue is always 1, which must not pass for praise while its jobs starve."""
    received = [queue.share_received for queue in queues if not isnan(queue.share_received)]
    is_starving_alone = len(received) == 1 and any(queue.unfinished for queue in queues)
    return nan if is_starving_alone else jain_index(received)


def _waiting(life: Life) -> Iterator[Change]:
    yield life.arrival, 1
    for began, end in life.attempts:
        yield from ((began, -1), (end, 1))
    if life.is_finished or life.at_work_since is not None:
        yield life.attempts[-1][1] if life.at_work_since is None else life.at_work_since, -1


def _demand(life: Life) -> Iterator[Change]:
    yield life.arrival, life.size
    if life.is_finished:
        yield life.attempts[-1][1], -life.size


def _measured_resource(workload: Workload, cluster: Cluster) -> str:
    """The device that most jobs ask for, of those that the nodes have. Else CPU."""
    specs = Counter(each.pod.spec for arrival in workload.arrivals for each in arrival.pods)
    devices = Counter[str]()
    for spec, jobs in specs.items():
        request = pod_request(objects.Pod(objects.Metadata(), spec))
        devices.update({name: jobs for name in request if "/" in name and cluster.nodes.total[name]})
    return max(sorted(devices), key=devices.__getitem__, default=CPU)


def curve(changes: Sequence[Change], start: float, seconds: float) -> Curve:
    """The means are exact: they are differences of the area under the amount."""
    if not (changes and seconds):
        return np.zeros(STEPS)
    times, amounts = np.array([*sorted(changes), (start + seconds, 0)], np.float64).T
    times = (times - start).clip(0, seconds)
    area = np.concatenate(([0], np.cumsum(np.cumsum(amounts[:-1]) * np.diff(times))))
    means: Curve = np.diff(np.interp(np.linspace(0, seconds, STEPS + 1), times, area)) * (STEPS / seconds)
    return means.clip(0)


def points(amounts: Curve) -> list[float]:
    """Few enough to draw."""
    return [round(point, 4) for point in amounts.reshape(-1, _STEPS_TO_A_POINT).mean(axis=1).tolist()]


def fair_shares(total: float, demands: Curve, weights: Curve) -> Curve:
    """Divides `total` by weight at each step, with no queue above its demand. `demands` has a row for each queue."""
    # As a common level rises, the queues are satisfied in this order. Each would be the last at some level.
    order = np.argsort(demands / weights[:, None], axis=0)
    asked, weight = np.take_along_axis(demands, order, axis=0), weights[order]
    levels = (total - (np.cumsum(asked, axis=0) - asked)) / np.cumsum(weight[::-1], axis=0)[::-1]
    shares: Curve = np.minimum(demands, weights[:, None] * levels.max(axis=0))
    return shares


def jain_index(values: Sequence[float]) -> float:
    """1 if all are equal. It is not a number if all are 0, which is no kind of fairness."""
    squares = sum(value * value for value in values)
    return sum(values) ** 2 / (len(values) * squares) if squares else nan
