"""`tdm`: nodes that are lent to batch work during a daily window."""

import re
from collections.abc import Sequence
from math import ceil, floor, inf
from typing import Annotated, Self

import numpy as np

from lahar.plugin import (
    MAX_UNAVAILABLE_ANNOTATION,
    MIN_AVAILABLE_ANNOTATION,
    PREEMPTABLE_KEY,
    REVOCABLE_ZONE_KEY,
    Claim,
    Depends,
    Filter,
    Ground,
    Job,
    Key,
    Mask,
    Nodes,
    Overview,
    Period,
    Plugin,
    Pod,
    Queue,
    Reason,
    Scores,
    Shape,
    State,
    Sweep,
    Vote,
    is_true,
)

_LEAVING = (State.RELEASING, State.LINGERING)
_DAY = 86_400
_CLOCKS_CHANGE_ON = 900
"""Daylight saving begins and ends on some quarter of an hour."""
_WINDOW = re.compile(r"\s*([01]?\d|2[0-3]):([0-5]\d)\s*-\s*([01]?\d|2[0-3]):([0-5]\d)\s*", re.ASCII)
_BUDGET = re.compile(r"(\d{1,9})(%?)", re.ASCII)


class Window:
    """A daily span of time, which includes both its ends, each for a whole second.

    An end that is not after the start is on the next day.
    """

    def __init__(self, text: str, start: int, end: int) -> None:
        self._text, self._start, self._length = text, start, (end - start) % _DAY or _DAY

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (found := _WINDOW.fullmatch(str(text))):
            raise ValueError("a window such as 21:00-06:00 is needed")
        hour, minute, end_hour, end_minute = map(int, found.groups())
        return cls(found[0], hour * 3600 + minute * 60, end_hour * 3600 + end_minute * 60)

    def is_open(self, second: int) -> bool:
        return (second - self._start) % _DAY <= self._length

    def until_change(self, second: int) -> int:
        into = (second - self._start) % _DAY
        return self._length - into + 1 if into <= self._length else _DAY - into

    def __str__(self) -> str:
        return self._text


class ZoneClosed(Reason, frozen=True):
    """The pod is evicted because its zone's window has closed."""

    code = "ZoneClosed"

    zone: str
    window: str

    def __str__(self) -> str:
        return f"its job runs in zone {self.zone}, which is lent only {self.window}"


class Preemptable(Ground, frozen=True):
    """The victims are preemptable, and the preemptor is not."""

    code = "Preemptable"

    def __str__(self) -> str:
        return "it is preemptable, and the preemptor is not"


class Tdm(Plugin):
    """Lets revocable pods use a zone's nodes during its window, and evicts them when it closes."""

    name = "tdm"
    depends = Depends.NODE
    skips_checks = True
    is_monotonic = True
    has_steady_order = True
    shares_claim_answers = True
    windows: Annotated[dict[str, Window], Key("tdm.revocable-zone.")] = {}
    """Each zone's window, as `HH:MM-HH:MM` in the scheduler's local time."""
    period: Annotated[Period, Key("tdm.evict.period")] = Period(60)
    """Between sweeps of the closed zones."""

    def begin(self, cluster: Overview) -> None:
        clock, self._cluster = cluster.local_time, cluster
        self._second = clock.hour * 3600 + clock.minute * 60 + clock.second
        self._open = {zone for zone, window in self.windows.items() if window.is_open(self._second)}

    def next_change(self) -> float:
        now = floor(self._cluster.now)
        waits = [window.until_change(self._second) for window in self.windows.values()]
        return now + min(*waits, _CLOCKS_CHANGE_ON - now % _CLOCKS_CHANGE_ON) if waits else inf

    def filters(self) -> list[Filter]:
        return [Filter("in a revocable zone that is closed to it", self._passes, Depends.NODE, ignores_size=True)]

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        return np.where(nodes.label_in(REVOCABLE_ZONE_KEY, self._open), 100.0, 0) if _is_revocable(shape) else None

    def job_order(self, job: Job) -> bool:
        return bool(job.spec.preemptable)

    def starving(self, job: Job) -> bool:
        """It has a pending pod and is not preemptable."""
        return not job.spec.preemptable and (bool(job.count(State.PENDING)) or not job.pods)

    def shields(self, claim: Claim, queue: Queue, priority: int) -> bool:
        return any(pod.is_preemptable or _is_revocable(pod.shape) for pod in claim.pods)

    def preempt_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Preemptable pods on ordinary nodes, for a preemptor that is not preemptable itself."""
        job = victims[0].job
        assert job
        if self.shields(claim, claim.queue, job.priority) or not all(map(_runs_on_ordinary_node, victims)):
            return Vote.REJECT
        budget = _stated_budget(job)
        # With no stated budget, a job loses one pod for each of the preemptor's.
        left = len(claim.pods) - job.count(*_LEAVING) if budget is None else budget
        return Preemptable() if len(victims) <= left else Vote.REJECT

    def shuffle_period(self) -> float:
        return self.period

    def shuffle(self, sweep: Sweep) -> None:
        """Pods on the nodes of a revocable zone that is closed."""
        for zone in sorted(self.windows.keys() - self._open):
            why = ZoneClosed(zone, str(self.windows[zone]))
            for node in np.flatnonzero(self._cluster.nodes.label_in(REVOCABLE_ZONE_KEY, {zone})).tolist():
                for pod in sweep.running_on(node):
                    _evict_within_budget(sweep, pod, why)

    def _passes(self, shape: Shape, nodes: Nodes) -> Mask:
        ordinary = ~nodes.has_label(REVOCABLE_ZONE_KEY) | nodes.label_in(REVOCABLE_ZONE_KEY, {""})
        return ordinary | nodes.label_in(REVOCABLE_ZONE_KEY, self._open) if _is_revocable(shape) else ordinary


def _evict_within_budget(sweep: Sweep, pod: Pod, why: Reason) -> None:
    """A job that states no budget loses one pod at a time, and a gang with no surplus pod has to leave as one."""
    assert pod.job
    budget = _stated_budget(pod.job)
    if budget is None and not pod.job.count(*_LEAVING):
        sweep.evict(pod, why, with_gang=True)
    elif budget is not None and budget > 0:
        sweep.evict(pod, why, with_gang=budget >= pod.job.count(State.RUNNING))


def _runs_on_ordinary_node(pod: Pod) -> bool:
    return pod.state is State.RUNNING and not pod.node_labels.get(REVOCABLE_ZONE_KEY)


def _is_revocable(shape: Shape) -> bool:
    zone = shape.annotations.get(REVOCABLE_ZONE_KEY)
    return zone == "*" if zone is not None else is_true(shape.annotations.get(PREEMPTABLE_KEY, ""))


def _stated_budget(job: Job) -> int | None:
    """Returns how many more pods the job's own annotations let go, or None if they do not say."""
    running = job.count(State.RUNNING)
    if (least := _pods(job, MIN_AVAILABLE_ANNOTATION)) is not None:
        # A job that is under its budget already would otherwise stay in a closed zone for ever.
        return running - least if running + job.count(*_LEAVING) >= least else 1 - job.count(*_LEAVING)
    if (most := _pods(job, MAX_UNAVAILABLE_ANNOTATION)) is not None:
        return most - (len(job.pods) - running - job.count(State.SUCCEEDED, State.FAILED))
    return None


def _pods(job: Job, key: str) -> int | None:
    """Reads an annotation that is a number of pods, or a percentage of the job's."""
    if not (found := _BUDGET.fullmatch(job.annotations.get(key, ""))):
        return None
    return ceil(int(found[1]) * len(job.pods) / 100) if found[2] else int(found[1])
