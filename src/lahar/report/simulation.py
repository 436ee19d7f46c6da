"""The results of a simulation, as values, as JSON, and in the words that the table and the page share.

Amounts are of the one measured resource, in whole devices or cores. Times are seconds from the start.
"""

from collections.abc import Callable, Sequence
from math import inf, isnan, nan
from statistics import fmean
from typing import NamedTuple

from lahar.report.text import as_json

SHORTEST_RUN = 10.0
"""In a slowdown, a shorter job counts as this many seconds long. Otherwise a few would dominate the mean."""
_UNFINISHED_LISTED = 1000

_UNITS = (("d", 86_400, 4 * 86_400), ("h", 3600, 2 * 3600), ("min", 60, 120))
"""Each unit of time, with its length in seconds and the shortest time for which it is used."""


class Finished(NamedTuple):
    """A job that ran to its end, or to its time limit."""

    job: str
    queue: str
    pods: int
    size: float
    arrival: float
    duration: float
    wait: float
    """All the time for which it did not work: before its start, and after any eviction."""
    turnaround: float
    """The time from its arrival to its end."""
    user: str = ""
    is_timed_out: bool = False

    @property
    def bounded_slowdown(self) -> float:
        return max(1.0, self.turnaround / max(self.duration, SHORTEST_RUN))


class Unfinished(NamedTuple):
    """A job that had not ended when the replay did, with the reason."""

    job: str
    queue: str
    size: float
    reason: str
    message: str
    user: str = ""


class Waits(NamedTuple):
    """Statistics of the waits of some jobs.

    A figure is infinite if a job that never finished decides it, and NaN if there are no jobs.
    """

    mean: float = nan
    median: float = nan
    p95: float = nan
    longest: float = nan
    mean_bounded_slowdown: float = nan

    @classmethod
    def of(cls, finished: Sequence[Finished], unfinished: int = 0) -> "Waits":
        """Counts each unfinished job as waiting for ever, so that starving the hardest jobs never looks better."""
        if not (finished or unfinished):
            return cls()
        endless = [inf] * unfinished
        waits = sorted(job.wait for job in finished) + endless
        median, p95 = (waits[-(-len(waits) * percent // 100) - 1] for percent in (50, 95))
        return cls(fmean(waits), median, p95, waits[-1], fmean([job.bounded_slowdown for job in finished] + endless))


class QueueOutcome(NamedTuple):
    """Says how the jobs of one queue, or of one user, fared."""

    name: str
    jobs: int
    finished: list[Finished]
    unfinished: list[Unfinished]
    share_received: float
    """The fraction of its fair share that it used, while it had one. It is NaN if it never had one."""
    use: list[float]
    """This is what it used in each step of the timeline."""
    share: list[float]
    """Its fair share in each step: the cluster divided by weight, with no queue given more than it asks for."""

    @property
    def waits(self) -> Waits:
        return Waits.of(self.finished, len(self.unfinished))


class ModelOutcome(NamedTuple):
    """Says how much the GPUs of one model were used in a replay of so many `seconds`."""

    name: str
    gpus: float
    seconds: float
    used: dict[str, float]
    """This is what each queue held, in GPUs times seconds."""

    @property
    def utilization(self) -> float:
        return sum(self.used.values()) / (self.gpus * self.seconds) if self.seconds else 0


class Timeline(NamedTuple):
    """The cluster's utilisation and backlog, as means over 600 equal steps of `step` seconds."""

    step: float
    utilization: list[float]
    waiting: list[float]
    """The number of waiting jobs."""


class Run(NamedTuple):
    """The results of one replay under one configuration."""

    config: str
    resource: str
    capacity: float
    jobs: int
    finished: list[Finished]
    unfinished: list[Unfinished]
    seconds: float
    """The time from the first arrival to the last arrival or end."""
    utilization: float
    fairness: float
    """Jain's index of the queues' `share_received`. It is 1 if all fare alike, and NaN if it would mean nothing."""
    evictions: int
    """The number of pods that were evicted."""
    work_lost: float
    """The work that evictions threw away, in units of the resource times seconds."""
    queues: list[QueueOutcome]
    timeline: Timeline
    is_cut_off: bool
    warnings: list[str]
    models: Sequence[ModelOutcome] = ()
    users: Sequence[QueueOutcome] = ()

    @property
    def waits(self) -> Waits:
        return Waits.of(self.finished, len(self.unfinished))

    @property
    def makespan(self) -> float:
        return inf if self.unfinished else self.seconds


def runs_as_json(runs: Sequence[Run]) -> bytes:
    """Returns what `lahar simulate -o json` prints. A figure that is infinite or NaN is written as null."""
    return as_json({"runs": [_described(run) for run in runs]})


def _described(run: Run) -> dict[str, object]:
    return {
        "config": run.config,
        "jobs": run.jobs,
        **_outcome(run),
        "makespanSeconds": round(run.makespan, 3),
        "replayedSeconds": round(run.seconds, 3),
        "resource": run.resource,
        "utilization": round(run.utilization, 6),
        "fairness": round(run.fairness, 6),
        "evictions": run.evictions,
        "workLostSeconds": round(run.work_lost, 3),
        "cutOff": run.is_cut_off,
        "queues": list(map(_row, run.queues)),
        "users": list(map(_row, run.users)),
        "gpuModels": [
            {
                "name": each.name,
                "gpus": each.gpus,
                "utilization": round(each.utilization, 6),
                "gpuSeconds": {queue: round(used, 3) for queue, used in each.used.items()},
            }
            for each in run.models
        ],
        "unfinished": [
            {"podGroup": each.job, "reason": each.reason, "message": each.message}
            for each in run.unfinished[:_UNFINISHED_LISTED]
        ],
    }


def _row(each: QueueOutcome) -> dict[str, object]:
    return {"name": each.name, "jobs": each.jobs, **_outcome(each), "shareReceived": round(each.share_received, 6)}


def _timed_out(outcome: Run | QueueOutcome) -> int:
    return sum(job.is_timed_out for job in outcome.finished)


def _outcome(outcome: Run | QueueOutcome) -> dict[str, object]:
    of_finished = _waits(Waits.of(outcome.finished))
    jobs = {"finishedJobs": len(outcome.finished) - _timed_out(outcome), "timedOutJobs": _timed_out(outcome)}
    return {**jobs, **_waits(outcome.waits), "ofFinished": of_finished}


def _waits(waits: Waits) -> dict[str, float]:
    return {
        "meanWaitSeconds": round(waits.mean, 3),
        "medianWaitSeconds": round(waits.median, 3),
        "p95WaitSeconds": round(waits.p95, 3),
        "maxWaitSeconds": round(waits.longest, 3),
        "meanBoundedSlowdown": round(waits.mean_bounded_slowdown, 6),
    }


def span(seconds: float) -> str:
    """Writes a length of time in one suitable unit, such as `16.1 min`."""
    for unit, size, least in _UNITS:
        if seconds >= least:
            return _written(seconds / size, f"{{:.1f}} {unit}")
    return _written(seconds, "{:.0f} s")


def share(part: float) -> str:
    return _written(part, "{:.0%}")


def _written(figure: float, form: str) -> str:
    if isnan(figure):
        return "-"
    return "endless" if figure == inf else form.format(figure)


_WAIT_FIGURES: dict[str, Callable[[Waits], str]] = {
    "Mean wait": lambda waits: span(waits.mean),
    "Median wait": lambda waits: span(waits.median),
    "95th percentile": lambda waits: span(waits.p95),
    "Longest wait": lambda waits: span(waits.longest),
    "Mean bounded slowdown": lambda waits: _written(waits.mean_bounded_slowdown, "{:,.2f}"),
}
_OTHER_FIGURES: dict[str, Callable[[Run], str]] = {
    "Utilisation": lambda run: f"{run.utilization:.1%}",
    "Fairness between queues": lambda run: _written(run.fairness, "{:.3f}"),
    "Pods evicted": lambda run: f"{run.evictions:,}",
    "Work lost": lambda run: f"{run.work_lost / 3600:,.1f} h",
    "Time to finish": lambda run: span(run.makespan),
}


def figures_of(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Maps the name of each figure to its value in each run, in words.

    If only some jobs finished, the waits of those alone are given too.
    """
    of_all, of_finished = [run.waits for run in runs], [Waits.of(run.finished) for run in runs]
    figures = {"Jobs finished": [f"{len(run.finished) - _timed_out(run):,} of {run.jobs:,}" for run in runs]}
    if any(map(_timed_out, runs)):
        figures["Ended by a time limit"] = [f"{_timed_out(run):,}" for run in runs]
    figures |= {name: list(map(figure, of_all)) for name, figure in _WAIT_FIGURES.items()}
    if any(run.finished and run.unfinished for run in runs):
        figures |= {f"{name}, if finished": list(map(figure, of_finished)) for name, figure in _WAIT_FIGURES.items()}
    figures |= {name: list(map(figure, runs)) for name, figure in _OTHER_FIGURES.items()}
    for place, run in enumerate(runs):
        for model in run.models:
            cells = figures.setdefault(f"Utilisation of {model.gpus:,g} {model.name}", ["-"] * len(runs))
            cells[place] = f"{model.utilization:.1%}"
    return figures


def mean_wait(queue: QueueOutcome) -> str:
    if queue.finished and queue.unfinished:
        return f"endless ({span(Waits.of(queue.finished).mean)} if finished)"
    return span(queue.waits.mean)
