"""Runs one scenario under one configuration, and works out its figures from the jobs' histories."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from math import isnan, nan
from operator import attrgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lahar.cluster import Cluster, Job, Queue
from lahar.cluster.label_charges import MODEL_LABEL
from lahar.cluster.reason import counted
from lahar.framework.policy import Policy
from lahar.report.plan import Plan
from lahar.report.queue_problems import queue_problems
from lahar.report.simulation import Course, Finished, QueueOutcome, Run, Timeline, Unfinished
from lahar.scheduler import Configuration, Scheduler
from lahar.simulation.engine import Engine, JobHistory
from lahar.simulation.meters import gives_devices_by_name, meter_for, whole_devices_in
from lahar.simulation.model_meter import ModelMeter
from lahar.simulation.quotas import QuotaGate, heeds_quotas
from lahar.simulation.scenario import Arrival, Scenario

T = TypeVar("T", JobHistory, Finished, Unfinished)

_LEAST_WEIGHT = 1e-6
_UNREACHED = "the replay was cut off before it arrived"
_CUT_OFF = "cut off, as the scheduler kept busy and no job finished; those that had not count as never finished"

Curve = NDArray[np.float64]
"""An amount over time, as its mean in each of `STEPS` equal steps."""
Change = tuple[float, float]
"""The time at which an amount changed, and by how much."""

STEPS = 6000
_STEPS_TO_A_POINT = 10


class Replay:
    """One run of a scenario under a configuration."""

    def __init__(self, scenario: Scenario, name: str, configuration: Configuration, cluster: Cluster) -> None:
        """Puts the scenario's initial objects into `cluster`, which must be empty."""
        self._scenario, self._name, self._configuration, self._cluster = scenario, name, configuration, cluster
        for item in scenario.initial:
            cluster.apply(item)
        self._start = scenario.arrivals[0].at
        self._failures: dict[str, None] = {}
        if gives_devices_by_name(cluster):
            # A cluster counts such devices, and finds out which pods have them, only when a scheduler looks at it.
            deque(Scheduler(configuration, on_plugin_failure=self._note_failure).survey(cluster, self._start), maxlen=0)
        self._meter = meter_for(scenario, cluster)
        self._unit = self._meter.unit
        label = Policy(configuration.tiers, self._note_failure).model_label() or MODEL_LABEL
        self._by_model = ModelMeter(cluster, label, self._start)
        self._quotas = None if heeds_quotas(configuration) else QuotaGate(scenario)
        self.engine = Engine(
            cluster,
            configuration,
            self._start,
            meter=self._meter,
            model_meter=self._by_model if self._by_model.models else None,
            on_plugin_failure=self._note_failure,
            quotas=self._quotas,
            checkpoint_of=lambda job: scenario.checkpoints.get(job.key, scenario.default_checkpoint),
        )
        self.engine.adopt(self._duration_of)

    def run(self, progress: Callable[[float], None] = lambda _: None) -> Run:
        reported = 0
        for _ in self.engine.play(self._scenario.arrivals):
            if self.engine.finished != reported:
                reported = self.engine.finished
                progress(min(reported / len(self._scenario.arrivals), 1))
        return self._figures()

    def _duration_of(self, job: Job) -> float | None:
        """Returns how long a job runs that is there from the start.

        With a default duration, a job that is already past its own runs for the default from now, and not for ever.
        """
        default = self._scenario.default_duration
        duration = self._scenario.durations.get(job.key, default)
        if duration is None or default is None:
            return duration
        starts = (pod.started or pod.scheduled or self._start for pod in job.pods if pod.node)
        age = self._start - min(starts, default=self._start)
        return duration if age < duration else age + default

    def _note_failure(self, failure: object, _: Exception) -> None:
        self._failures[str(failure)] = None

    def _figures(self) -> Run:
        engine, everyone = self.engine, list(self.engine.histories.values())
        keys = [arrival.key for arrival in self._scenario.arrivals]
        histories = [history for key in keys if (history := engine.histories.get(key))]
        finished = [self._finished(history) for history in histories if history.is_finished]
        unfinished = list(self._unfinished([history for history in histories if not history.is_finished]))
        unfinished += map(self._unreached, self._scenario.arrivals[len(histories) :])
        # Timers may have run on for days after the last thing happened.
        seconds = (
            max(history.usage_changes[-1][0] if history.usage_changes else history.arrival for history in everyone)
            - self._start
        )
        capacity = self._meter.amount_in(whole_devices_in(self._cluster))
        use = curve([change for history in everyone for change in history.usage_changes], self._start, seconds)
        waiting = curve([change for history in histories for change in _waiting(history)], self._start, seconds)
        utilization = use / max(capacity, 1)
        queues = self._queues(finished, unfinished, seconds)
        timeline = Timeline(seconds / len(points(use)), points(utilization), points(waiting))
        return Run(
            config=self._name,
            resource=self._meter.resource,
            capacity=capacity / self._unit,
            jobs=len(keys),
            finished=finished,
            unfinished=unfinished,
            seconds=seconds,
            utilization=float(utilization.mean()),
            fairness=_fairness(queues),
            evictions=engine.evictions,
            work_lost=sum(history.lost for history in everyone) / self._unit,
            queues=queues,
            timeline=timeline,
            is_cut_off=engine.is_cut_off,
            warnings=[*self._failures, *self._queue_problems(), *([_CUT_OFF] if engine.is_cut_off else [])],
            models=self._by_model.outcomes(seconds),
            users=self._users(finished, unfinished, seconds),
            start=self._start,
            courses={history.job.key: self._course(history) for history in histories},
        )

    def _queue_problems(self) -> list[str]:
        """Returns the settings of queues that had no effect, if sets are compared. Those would wrongly look alike."""
        problems = queue_problems(self._cluster, self.engine.scheduler) if self._scenario.queue_sets else ()
        return [f"Queue {each.queue}: {each.problem}" for each in problems]

    def _course(self, history: JobHistory) -> Course:
        began = history.attempts[0][0] if history.attempts else history.working_since
        started = None if began is None else began - self._start
        lost = history.lost / self._unit
        return Course(history.pods, history.arrival - self._start, started, history.evictions, lost)

    def _finished(self, history: JobHistory) -> Finished:
        turnaround = round(history.attempts[-1][1] - history.arrival, 3)
        wait = round(turnaround - sum(end - began for began, end in history.attempts), 3) + 0.0
        size, arrival = history.size / self._unit, history.arrival - self._start
        began, end = history.attempts[-1]
        times = (arrival, round(end - began, 3) if history.is_timed_out else history.duration, wait, turnaround)
        return Finished(history.job.key, history.queue, history.pods, size, *times, history.user, history.is_timed_out)

    def _unfinished(self, histories: Sequence[JobHistory]) -> Iterator[Unfinished]:
        """Yields why each job did not finish. The engine's scheduler reports no reasons, so a new one is asked."""
        scheduler = Scheduler(self._configuration, on_plugin_failure=self._note_failure)
        statuses = Plan.of(scheduler.cycle(self._cluster, self.engine.now)).jobs if histories else {}
        for history in histories:
            if not history.usage_changes:  # What its claims ask for was not known when it arrived.
                history.size = max(history.size, self._meter.asked_by(history.job.pods))
            status, job = statuses.get(history.job.key), (history.job.key, history.queue, history.size / self._unit)
            refusal = self._quotas.refusals.get(history.job.key) if self._quotas else None
            names = (history.user, history.job.full_title)
            if refusal and len(history.job.pods) < max(history.job.spec.min_member, 1):
                yield Unfinished(*job, "QuotaExceeded", f"the API server refuses pods of it: {refusal}", *names)
            elif status and status.reason and not history.attempts:
                yield Unfinished(*job, status.reason.code, str(status.reason), *names)
            else:
                evicted = f"was evicted {counted(len(history.attempts), 'time')}, and " if history.attempts else ""
                yield Unfinished(*job, "Unfinished", f"it {evicted}had not finished by the end", *names)

    def _unreached(self, arrival: Arrival) -> Unfinished:
        """Describes a job that was still to arrive when the replay was cut off."""
        size = self._meter.asked_in(arrival)
        self._cluster.apply(arrival.group)  # The cluster works out which queue it belongs to.
        job = self._cluster.jobs[arrival.key]
        queue = job.queue.name if job.queue else ""
        return Unfinished(job.key, queue, size / self._unit, "Unfinished", _UNREACHED, job.user, job.full_title)

    def _queues(
        self, finished: Sequence[Finished], unfinished: Sequence[Unfinished], seconds: float
    ) -> list[QueueOutcome]:
        histories, ended, unended = (
            _by("queue", self.engine.histories.values()),
            _by("queue", finished),
            _by("queue", unfinished),
        )
        outcomes = []
        for (name, its), share in zip(histories.items(), self._shares(histories, seconds), strict=True):
            use = curve([change for history in its for change in history.usage_changes], self._start, seconds)
            received = _received(use, share, its, has_unfinished=name in unended)
            lines = points(use / self._unit), points(share / self._unit)
            outcomes.append(QueueOutcome(name, len(its), ended.get(name, []), unended.get(name, []), received, *lines))
        return outcomes

    def _users(
        self, finished: Sequence[Finished], unfinished: Sequence[Unfinished], seconds: float
    ) -> list[QueueOutcome]:
        """Gives every user the same weight. There can be thousands, so their curves have fewer steps."""
        histories = _by("user", self.engine.histories.values())
        ended, unended = _by("user", finished), _by("user", unfinished)

        def coarse(changes: Iterable[Change]) -> Curve:
            return curve(list(changes), self._start, seconds, STEPS // _STEPS_TO_A_POINT)

        demands = np.array([coarse(chain.from_iterable(map(_demand, its))) for its in histories.values()])
        total = self._meter.amount_in(whole_devices_in(self._cluster))
        outcomes = []
        shares = fair_shares(total, demands, np.ones(len(demands))) if histories else ()
        for (name, its), share in zip(histories.items(), shares, strict=True):
            use = coarse(change for history in its for change in history.usage_changes)
            received = _received(use, share, its, has_unfinished=name in unended)
            outcomes.append(QueueOutcome(name, len(its), ended.get(name, []), unended.get(name, []), received, [], []))
        return outcomes

    def _shares(self, by_queue: dict[str, list[JobHistory]], seconds: float) -> Curve:
        """Returns each queue's fair share over time. It ignores the plugins, so configurations can be compared."""
        amount_in, total = self._meter.amount_in, whole_devices_in(self._cluster)
        queues = [self._cluster.queues.get(name) or Queue(name) for name in by_queue]
        deserved = [amount_in(queue.spec.deserved) for queue in queues]
        weights = np.array(deserved if any(deserved) else [queue.spec.weight for queue in queues], np.float64)
        demands = [
            curve([change for history in its for change in _demand(history)], self._start, seconds).clip(
                max=amount_in(total | total.at_most(queue.capability))
            )
            for queue, its in zip(queues, by_queue.values(), strict=True)
        ]
        return fair_shares(amount_in(total), np.array(demands), weights.clip(_LEAST_WEIGHT))


def _by(field: str, jobs: Iterable[T]) -> dict[str, list[T]]:
    """Groups the jobs by their queue or their user, in order of name."""
    name_of = attrgetter(field)
    return {name: list(its) for name, its in groupby(sorted(filter(name_of, jobs), key=name_of), name_of)}


def _received(use: Curve, share: Curve, histories: Sequence[JobHistory], *, has_unfinished: bool) -> float:
    if share.any():
        return float(np.minimum(use, share).sum() / share.sum())
    # Jobs may be starved and have no share, as when they come last or ask for another resource.
    return 0 if has_unfinished and not any(history.usage_changes for history in histories) else nan


def _fairness(queues: Sequence[QueueOutcome]) -> float:
    """Returns Jain's index of the shares that the queues received.

    The index of a single queue is always 1, which would look like praise. So it is NaN if that queue's jobs starve.
    """
    received = [queue.share_received for queue in queues if not isnan(queue.share_received)]
    is_starving_alone = len(received) == 1 and any(queue.unfinished for queue in queues)
    return nan if is_starving_alone else jain_index(received)


def _waiting(history: JobHistory) -> Iterator[Change]:
    """Yields +1 each time that the job begins to wait, and -1 each time that it stops waiting."""
    yield history.arrival, 1
    for began, end in history.attempts:
        yield from ((began, -1), (end, 1))
    if history.is_finished or history.working_since is not None:
        yield history.attempts[-1][1] if history.working_since is None else history.working_since, -1


def _demand(history: JobHistory) -> Iterator[Change]:
    """Yields the changes in what the job asks for, which is its size from its arrival until its end."""
    yield history.arrival, history.size
    if history.is_finished:
        yield history.attempts[-1][1], -history.size


def curve(changes: Sequence[Change], start: float, seconds: float, steps: int = STEPS) -> Curve:
    """Returns the curve of an amount with these changes. Its means are exact, as they come from the area under it."""
    if not (changes and seconds):
        return np.zeros(steps)
    times, amounts = np.array([*sorted(changes), (start + seconds, 0)], np.float64).T
    times = (times - start).clip(0, seconds)
    area = np.concatenate(([0], np.cumsum(np.cumsum(amounts[:-1]) * np.diff(times))))
    means: Curve = np.diff(np.interp(np.linspace(0, seconds, steps + 1), times, area)) * (steps / seconds)
    return means.clip(0)


def points(amounts: Curve) -> list[float]:
    """Averages a curve down to few enough points to draw."""
    return [round(point, 4) for point in amounts.reshape(-1, _STEPS_TO_A_POINT).mean(axis=1).tolist()]


def fair_shares(total: float, demands: Curve, weights: Curve) -> Curve:
    """Divides `total` by weight at each step, with no queue above its demand. `demands` has a row for each queue."""
    # This is water-filling. As a common level per unit of weight rises, the queues are satisfied in this order. For
    # each queue we work out the level if all before it were satisfied, and the highest of those is the true level.
    order = np.argsort(demands / weights[:, None], axis=0)
    asked, weight = np.take_along_axis(demands, order, axis=0), weights[order]
    levels = (total - (np.cumsum(asked, axis=0) - asked)) / np.cumsum(weight[::-1], axis=0)[::-1]
    shares: Curve = np.minimum(demands, weights[:, None] * levels.max(axis=0))
    return shares


def jain_index(values: Sequence[float]) -> float:
    """Returns Jain's fairness index, which is 1 if all values are equal. It is NaN if all are 0."""
    squares = sum(value * value for value in values)
    return sum(values) ** 2 / (len(values) * squares) if squares else nan
