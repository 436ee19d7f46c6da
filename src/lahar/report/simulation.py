"""The results of a simulation, as values, as JSON and CSV, and in the words that the table and the page share.

Amounts are of the one measured resource, in whole devices or cores. Times are seconds from the start.
"""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from io import StringIO
from itertools import chain
from math import inf, isfinite, isnan, nan
from statistics import fmean
from typing import NamedTuple

from lahar.report.text import as_json, printable, spreadsheet_text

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
    title: str = ""
    """If this is given, people are shown it in place of the job's key."""


class Course(NamedTuple):
    """What happened to one job that arrived, whether or not it finished."""

    pods: int
    arrival: float
    start: float | None
    """This is when it first had its minimum of pods, if it ever had."""
    evictions: int
    work_lost: float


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
    """This is what a table or a page calls the run: its configuration, its set of queues, or both."""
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
    start: float = 0
    """This is the Unix time of the first arrival."""
    courses: Mapping[str, Course] = {}
    """These are by job, in order of arrival."""
    compared: tuple[str, str] | None = None
    """This has the names of its configuration and of its set of queues, if `--queues` was given."""

    @property
    def inputs(self) -> tuple[str, str | None]:
        return self.compared or (self.config, None)

    @property
    def waits(self) -> Waits:
        return Waits.of(self.finished, len(self.unfinished))

    @property
    def makespan(self) -> float:
        return inf if self.unfinished else self.seconds


def runs_as_json(runs: Sequence[Run]) -> bytes:
    """Returns what `lahar simulate -o json` prints. A figure that is infinite or NaN is written as null."""
    return as_json({"runs": [_described(run) for run in runs]})


JOB_COLUMNS = (
    *("config", "queue_set", "job", "queue", "user", "state", "reason", "pods", "size", "arrived_at"),
    *("arrival_seconds", "start_seconds", "end_seconds", "wait_seconds", "evictions", "work_lost_seconds"),
)


def jobs_as_csv(runs: Sequence[Run]) -> bytes:
    """Returns what `lahar simulate -o csv` prints: a row for each job in each run, in order of arrival."""
    text = StringIO()
    writer = csv.DictWriter(text, JOB_COLUMNS, lineterminator="\n")
    writer.writeheader()
    for run in runs:
        jobs: dict[str, Finished | Unfinished] = {each.job: each for each in run.finished}
        jobs |= {each.job: each for each in run.unfinished}
        for key in dict.fromkeys([*run.courses, *jobs]):
            writer.writerow({column: _cell(value) for column, value in _job_row(run, jobs[key]).items()})
    return text.getvalue().encode()


def _job_row(run: Run, job: Finished | Unfinished) -> dict[str, object]:
    row: dict[str, object] = dict(zip(("config", "queue_set"), run.inputs, strict=True))
    row |= {"job": job.job, "queue": job.queue, "user": job.user, "size": job.size}
    if isinstance(job, Finished):
        state = "TimedOut" if job.is_timed_out else "Finished"
        row |= {"state": state, "end_seconds": job.arrival + job.turnaround, "wait_seconds": job.wait}
    else:
        row |= {"state": "Unfinished", "reason": f"{job.reason}: {job.message}"}
    if course := run.courses.get(job.job):
        row |= {
            "pods": course.pods,
            "arrived_at": f"{datetime.fromtimestamp(run.start + course.arrival, UTC):%FT%TZ}",
            "arrival_seconds": course.arrival,
            "start_seconds": course.start,
            "evictions": course.evictions,
            "work_lost_seconds": course.work_lost,
        }
    return row


def _cell(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(printable(value))
    return f"{round(value, 3) + 0.0:.15g}" if isinstance(value, float) else value


def _described(run: Run) -> dict[str, object]:
    return {
        "config": run.inputs[0],
        "queueSet": run.inputs[1],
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


def spans(lengths: Sequence[float]) -> list[str]:
    """Writes lengths of time in the unit that suits the longest, so that they can be compared at a glance."""
    longest = max(filter(isfinite, lengths), default=0)
    size, form = next(((size, f"{{:.1f}} {unit}") for unit, size, least in _UNITS if longest >= least), (1, "{:.0f} s"))
    return [_written(seconds / size, form) for seconds in lengths]


def share(part: float) -> str:
    return _written(part, "{:.0%}")


def _written(figure: float, form: str) -> str:
    if isnan(figure):
        return "-"
    return "endless" if figure == inf else form.format(figure)


class Figure(NamedTuple):
    """One row of a comparison: a figure's value in each run, and how it is written, in one unit."""

    name: str
    values: Sequence[float]
    cells: list[str]
    better: Callable[[Sequence[float]], float] | None = min
    """This picks the best of some values. It is None if neither more nor less is better."""

    @property
    def is_best(self) -> list[bool]:
        """Says of each run whether it has the best value. None has if they all read the same."""
        known = {value: cell for value, cell in zip(self.values, self.cells, strict=True) if not isnan(value)}
        best = known[self.better(list(known))] if self.better and len(set(known.values())) > 1 else None
        return [cell == best for cell in self.cells]


def comparison_of(runs: Sequence[Run]) -> Iterator[Figure]:
    """Yields the figures of the runs. If only some jobs finished, the waits of those alone are given too."""
    finished = [len(run.finished) - _timed_out(run) for run in runs]
    cells = [f"{count:,} of {run.jobs:,}" for count, run in zip(finished, runs, strict=True)]
    yield Figure("Jobs finished", finished, cells, max)
    if any(timed_out := list(map(_timed_out, runs))):
        yield _figure("Ended by a time limit", timed_out, "{:,}")
    yield from _wait_figures([run.waits for run in runs])
    if any(run.finished and run.unfinished for run in runs):
        # A run that starves its hardest jobs would win these, so none is called the best.
        for each in _wait_figures([Waits.of(run.finished) for run in runs]):
            yield each._replace(name=f"{each.name}, if finished", better=None)
    yield _figure("Utilisation", [run.utilization for run in runs], "{:.1%}")._replace(better=max)
    yield _figure("Fairness between queues", [run.fairness for run in runs], "{:.3f}")._replace(better=max)
    yield _figure("Pods evicted", [run.evictions for run in runs], "{:,}")
    yield _figure("Work lost", [run.work_lost / 3600 for run in runs], "{:,.1f} h")
    yield _times("Time to finish", [run.makespan for run in runs])
    by_model = [{f"{each.gpus:,g} {each.name}": each.utilization for each in run.models} for run in runs]
    for model in dict.fromkeys(chain.from_iterable(by_model)):
        used = [each.get(model, nan) for each in by_model]
        yield _figure(f"Utilisation of {model}", used, "{:.1%}")._replace(better=None)


def figures_of(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Maps the name of each figure to its value in each run, in words."""
    return {each.name: each.cells for each in comparison_of(runs)}


def _wait_figures(waits: Sequence[Waits]) -> Iterator[Figure]:
    yield _times("Mean wait", [each.mean for each in waits])
    yield _times("Median wait", [each.median for each in waits])
    yield _times("95th percentile", [each.p95 for each in waits])
    yield _times("Longest wait", [each.longest for each in waits])
    yield _figure("Mean bounded slowdown", [each.mean_bounded_slowdown for each in waits], "{:,.2f}")


def _figure(name: str, values: Sequence[float], form: str) -> Figure:
    return Figure(name, values, [_written(value, form) for value in values])


def _times(name: str, lengths: Sequence[float]) -> Figure:
    return Figure(name, lengths, spans(lengths))


def mean_waits(outcomes: Sequence[QueueOutcome]) -> Figure:
    """Compares the mean wait of one queue, or of one user, in several runs."""
    of_finished = spans([Waits.of(each.finished).mean for each in outcomes])
    cells = [
        cell if not each.unfinished else f"endless ({cell} if finished)" if each.finished else "endless"
        for each, cell in zip(outcomes, of_finished, strict=True)
    ]
    return Figure(outcomes[0].name, [each.waits.mean for each in outcomes], cells)
