"""Runs Python as a whole process, and takes its time and its peak memory from outside."""

import json
import resource
import subprocess
import sys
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
    """Through a small go-between, since a process's peak memory starts at that of its parent."""
    done = subprocess.run([sys.executable, "-S", __file__, *map(str, arguments)], capture_output=True)
    if done.returncode:
        raise SystemExit(f"{arguments} failed: {done.stderr.decode()}")
    return Run(done.stdout, *map(float, done.stderr.split()[-2:]))


def require(what: str, found: object, expected: object) -> None:
    """A fast run that decides something else does not count."""
    if found != expected:
        raise SystemExit(f"{what}: expected {expected}, but found {found}")


if __name__ == "__main__":
    began = time.perf_counter()
    subprocess.run([sys.executable, *sys.argv[1:]], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(time.perf_counter() - began, peak / 1e6, file=sys.stderr)
