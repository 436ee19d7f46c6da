"""Guesses when and how a pod of the sandbox would end, since nothing really runs there."""

import re
from contextlib import suppress
from math import inf
from typing import NamedTuple

from lahar.simulation.traces.rows import seconds
from lahar.simulation.traces.submissions import DURATION

USUAL_SECONDS = 60
"""A container whose command has no `sleep` runs for this long."""

_SLEEP = re.compile(r"\bsleep +(inf|\d{1,9}(?:\.\d+)?)([mhd]?)", re.ASCII)
_UNITS = {"": 1, "m": 60, "h": 3600, "d": 86_400}
_EXIT = re.compile(r"\bexit +(\d{1,3})[\s;]*$", re.ASCII)
_KILLED = 137


class Ending(NamedTuple):
    """Says after how many seconds a pod ends, and how."""

    after: float
    exit_code: int = 0
    reason: str = ""


def ending_of(pod: dict) -> Ending | None:
    """Returns None if the pod goes on until it is deleted, as one does whose containers a kubelet would restart."""
    spec = pod["spec"]
    commands = [" ".join([*each.get("command", ()), *each.get("args", ())]) for each in spec["containers"]]
    exit_code = max(int(found[1]) if (found := _EXIT.search(command)) else 0 for command in commands)
    is_restarted = spec["restartPolicy"] == "Always" or (spec["restartPolicy"] == "OnFailure" and exit_code)
    after = inf if is_restarted else max(map(_run_time, commands))
    with suppress(KeyError, ValueError):
        after = seconds(pod["metadata"]["annotations"][DURATION])
    if (deadline := spec.get("activeDeadlineSeconds", inf)) < after:
        return Ending(deadline, _KILLED, "DeadlineExceeded")
    return Ending(after, exit_code) if after < inf else None


def _run_time(command: str) -> float:
    sleeps = [float(number) * _UNITS[unit] for number, unit in _SLEEP.findall(command)]
    return sum(sleeps) if sleeps else 0 if _EXIT.search(command) else USUAL_SECONDS
