"""One workload under one configuration, from its first arrival to its figures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lahar import objects
from lahar.cluster import Cluster, Queue
from lahar.cluster.reason import counted
from lahar.objects.quantity import CPU
from lahar.objects.requests import pod_request
from lahar.report.plan import Plan
from lahar.report.simulation import Finished, QueueOutcome, Run, Timeline, Unfinished, Waits
from lahar.scheduler import Configuration, Scheduler
from lahar.simulation import curves
from lahar.simulation.curves import Change
from lahar.simulation.engine import Engine
from lahar.simulation.life import Life
from lahar.simulation.workload import Workload

_LEAST_WEIGHT = 1e-6
_UNREACHED = "the replay was cut off before it arrived"
_CUT_OFF = "cut off, as the scheduler kept busy and no job finished; the figures are of the jobs that had"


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
        self.engine = Engine(
            cluster, configuration, self._start, resource=self._resource, on_plugin_failure=self._note_failure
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
        unreached = [
            Unfinished(each.metadata.key, each.spec.queue, "Unfinished", _UNREACHED) for each in groups[len(lives) :]
        ]
        finished = [self._finished(life) for life in lives if life.is_finished]
        # Timers may have run on for days after the last thing happened.
        seconds = max((life.holdings[-1][0] for life in everyone if life.holdings), default=self._start) - self._start
        capacity = self._cluster.nodes.total[self._resource]
        use = curves.curve([change for life in everyone for change in life.holdings], self._start, seconds)
        waiting = curves.curve([change for life in lives for change in _waiting(life)], self._start, seconds)
        utilization = use / max(capacity, 1)
        queues = self._queues(everyone, finished, seconds)
        timeline = Timeline(seconds / len(curves.points(use)), curves.points(utilization), curves.points(waiting))
        return Run(
            config=self._name,
            resource=self._resource,
            capacity=capacity / self._unit,
            jobs=len(groups),
            finished=finished,
            unfinished=[*self._unfinished([life for life in lives if not life.is_finished]), *unreached],
            waits=Waits.of(finished),
            seconds=seconds,
            utilization=float(utilization.mean()),
            fairness=curves.jain_index([queue.share_received for queue in queues]),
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
            status = statuses.get(life.job.key)
            if status and status.reason and not life.attempts:
                yield Unfinished(life.job.key, life.queue, status.reason.code, str(status.reason))
            else:
                evicted = f"was evicted {counted(len(life.attempts), 'time')}, and " if life.attempts else ""
                yield Unfinished(life.job.key, life.queue, "Unfinished", f"it {evicted}had not finished by the end")

    def _queues(self, lives: Sequence[Life], finished: Sequence[Finished], seconds: float) -> list[QueueOutcome]:
        by_queue: dict[str, tuple[list[Life], list[Finished]]] = {}
        for life in lives:
            if life.queue:
                by_queue.setdefault(life.queue, ([], []))[0].append(life)
        for job in finished:
            by_queue[job.queue][1].append(job)
        by_queue = dict(sorted(by_queue.items()))
        outcomes = []
        for (name, (its, ended)), share in zip(by_queue.items(), self._shares(by_queue, seconds), strict=True):
            use = curves.curve([change for life in its for change in life.holdings], self._start, seconds)
            received = float(np.minimum(use, share).sum() / share.sum()) if share.any() else 1.0
            lines = curves.points(use / self._unit), curves.points(share / self._unit)
            outcomes.append(QueueOutcome(name, len(its), Waits.of(ended), received, *lines))
        return outcomes

    def _shares(self, by_queue: dict[str, tuple[list[Life], list[Finished]]], seconds: float) -> curves.Curve:
        """One yardstick for all configurations, whichever plugin divides the cluster in them, if any."""
        resource, total = self._resource, self._cluster.nodes.total[self._resource]
        queues = [self._cluster.queues.get(name) or Queue(name) for name in by_queue]
        deserved = [queue.spec.deserved[resource] for queue in queues]
        weights = np.array(deserved if any(deserved) else [queue.spec.weight for queue in queues], np.float64)
        demands = [
            curves.curve([change for life in its for change in _demand(life)], self._start, seconds).clip(
                max=min(queue.capability.get(resource, total), total)
            )
            for queue, (its, _) in zip(queues, by_queue.values(), strict=True)
        ]
        return curves.fair_shares(total, np.array(demands), weights.clip(_LEAST_WEIGHT))


def _waiting(life: Life) -> Iterator[Change]:
    yield life.arrival, 1
    for began, end in life.attempts:
        yield from ((began, -1), (end, 1))
    if life.is_finished or life.at_work_since is not None:
        yield life.attempts[-1][1] if life.at_work_since is None else life.at_work_since, -1


def _demand(life: Life) -> Iterator[Change]:
    """A job that never got anything is taken to be one that never could."""
    if life.is_finished or any(more for _, more in life.holdings):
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
