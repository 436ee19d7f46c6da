"""Reads the Standard Workload Format of the Parallel Workloads Archive. Each processor becomes a pod of one CPU."""

import re
from collections.abc import Callable, Iterator
from io import StringIO

from lahar import limits
from lahar.cluster.reason import counted
from lahar.manifests import InputError
from lahar.objects.quantity import CPU
from lahar.objects.resources import Resources
from lahar.simulation.traces.rows import MOST_SECONDS, PodSet, Row

PROCESSOR = Resources({CPU: 1000})

_FIELDS = 18
_READ = {
    1: ("job number", 10**9 - 1),
    2: ("submit time", MOST_SECONDS),
    4: ("run time", MOST_SECONDS),
    5: ("allocated processors", limits.TRACE_JOB_PODS),
    8: ("requested processors", limits.TRACE_JOB_PODS),
    9: ("requested time", MOST_SECONDS),
    11: ("status", 9),
    12: ("user", 10**9 - 1),
}
"""The fields that are read, by their numbers in the standard. Each has its name and its largest value."""
_WHOLE = (1, 5, 8, 12)
_UNKNOWN = -1
_PARTS_OF_A_JOB = (2, 3, 4)
"""The statuses of lines that describe only one stretch of a job. They are skipped, as another sums it up."""


def processors_in(text: str) -> int | None:
    """Returns how many processors the machine had, if the header says."""
    for key in ("MaxProcs", "MaxNodes"):
        if stated := re.search(rf"; *{key}: *([1-9][0-9]{{0,17}})", text):
            return int(stated[1])
    return None


def read_swf(file: str, text: str, warn: Callable[[str], None]) -> Iterator[tuple[int, Row]]:
    """Yields each job with its line number."""
    skipped = []
    for line, content in enumerate(StringIO(text, newline=None), 1):
        if not (fields := content.partition(";")[0].split(maxsplit=_FIELDS)):
            continue
        if len(fields) != _FIELDS:
            found = len(fields) if len(fields) < _FIELDS else "more"
            raise InputError(
                f"{file}:{line}: a job has {_FIELDS} fields with spaces between them, and this has {found}"
            )
        number, submitted, ran, allocated, requested, estimate, status, user = (
            _number(fields[place - 1], place, file, line) for place in _READ
        )
        size = int(requested if requested > 0 else allocated)
        if status in _PARTS_OF_A_JOB:
            continue
        if size <= 0 or _UNKNOWN in (submitted, ran):
            skipped.append(line)
            continue
        # Jobs that arrive in the same second go by name, so the number is padded to keep them in order.
        name = f"job-{line if number == _UNKNOWN else number:09.0f}"
        owner = "" if user == _UNKNOWN else f"user-{user:.0f}"
        pods = (PodSet(PROCESSOR, size),)
        yield line, Row(name, submitted, ran, pods, estimate if estimate > 0 else None, user=owner)
    if skipped:
        warn(f"{file}:{skipped[0]}: skipped {counted(len(skipped), 'job')} of unknown size, submit time or run time")


def _number(text: str, place: int, file: str, line: int) -> float:
    name, most = _READ[place]
    try:
        number = float(text)
    except ValueError:
        problem = "is not a number"
    else:
        if number == _UNKNOWN or (0 <= number <= most and (place not in _WHOLE or number.is_integer())):
            return number
        problem = f"is not -1 or a {'whole ' if place in _WHOLE else ''}number from 0 to the limit of {most:,}"
    raise InputError(f"{file}:{line}: field {place} ({name}): {text!r:.40} {problem}")
