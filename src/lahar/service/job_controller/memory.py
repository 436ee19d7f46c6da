"""What the controller must remember of a job, because its pods may be gone by the time that it looks again.

It is stored as JSON under one key of `status.controlledResources`. That is the only map in the status that Volcano's
CRD leaves open, and there it is written in one step with the phase and the count of retries that depend on it.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, Self

import msgspec

from lahar.service.job_controller.job import Job
from lahar.service.job_controller.objects import JobStatus, Replica

KEY = "lahar.sh/memory"

_Ranges = dict[str, list[tuple[int, int]]]
"""For each task, this has the first and the last index of each run of consecutive ones."""


class _Stored(msgspec.Struct, rename="camel", omit_defaults=True):
    """The stored form of `Memory`."""

    version: Literal[1]
    as_of: tuple[int, int]
    """These are the job's version and its count of retries. If they differ, Volcano has run the job since."""
    active: _Ranges = {}
    succeeded: _Ranges = {}
    restarting: _Ranges = {}
    evicted: dict[int, _Ranges] = {}
    noticed: dict[str, int] = {}
    commands: list[str] = []


@dataclass(slots=True)
class Memory:
    """The replicas that are in each state, and the clocks of the policies that have a timeout."""

    active: set[Replica] = field(default_factory=set)
    """When last seen, the pods of these were pending or running. If one has gone since, it was evicted."""
    succeeded: set[Replica] = field(default_factory=set)
    """These do not run again if their pods are deleted."""
    restarting: set[Replica] = field(default_factory=set)
    """The present pods of these must go, which is no eviction."""
    evicted: dict[Replica, int] = field(default_factory=dict)
    """These were evicted at these times, and have not run since."""
    noticed: dict[str, int] = field(default_factory=dict)
    """This says since when each event of a task, or of the whole job, has held."""
    commands: list[str] = field(default_factory=list)
    """The Commands with these UIDs have been carried out, and are yet to be deleted."""

    @classmethod
    def of(cls, job: Job) -> Self:
        """Returns what is stored, without the replicas that the job has lost by scaling. Or else it starts afresh."""
        with suppress(msgspec.DecodeError, RecursionError):
            stored = msgspec.json.decode(job.status.controlled_resources.get(KEY, ""), type=_Stored)
            if stored.as_of == (job.status.version, job.status.retry_count):
                sets = (_unpacked(each, job) for each in (stored.active, stored.succeeded, stored.restarting))
                evicted = {each: when for when, ranges in stored.evicted.items() for each in _unpacked(ranges, job)}
                active, succeeded, restarting = sets
                return cls(active, succeeded, restarting, evicted, stored.noticed, stored.commands)
        return cls()

    def as_text(self, status: JobStatus) -> str:
        by_time: defaultdict[int, list[Replica]] = defaultdict(list)
        for replica, when in self.evicted.items():
            by_time[when].append(replica)
        stored = _Stored(
            1,
            (status.version, status.retry_count),
            _packed(self.active),
            _packed(self.succeeded),
            _packed(self.restarting),
            {when: _packed(by_time[when]) for when in sorted(by_time)},
            dict(sorted(self.noticed.items())),
            self.commands,
        )
        return msgspec.json.encode(stored).decode()


def _packed(replicas: Iterable[Replica]) -> _Ranges:
    ranges: _Ranges = {}
    for task, number in sorted(replicas):
        runs = ranges.setdefault(task, [])
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return ranges


def _unpacked(ranges: _Ranges, job: Job) -> set[Replica]:
    replicas: set[Replica] = set()
    for task in ranges.keys() & job.tasks.keys():
        lowest = 0  # However the ranges overlap, no index is gone through twice.
        for first, last in sorted(ranges[task]):
            end = min(last + 1, job.tasks[task].replicas)
            replicas.update(Replica(task, number) for number in range(max(first, lowest), end))
            lowest = max(lowest, end)
    return replicas
