"""Runs Python as a whole process, and takes its time and its peak memory from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Run(NamedTuple):
    output: bytes
    seconds: float
    megabytes: float

    @property
    def document(self) -> dict:
        return json.loads(self.output)


def run_python(*arguments: object) -> Run:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{arguments} failed: {errors.read().decode()}")
        return Run(output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def require(what: str, found: object, expected: object) -> None:
    """A fast run that decides something else does not count."""
    if found != expected:
        raise SystemExit(f"{what}: expected {expected}, but found {found}")
