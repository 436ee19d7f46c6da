"""Runs Python as a whole process, and takes its time and its peak memory from outside."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_TOO_SLOW = 124


class TooSlowError(Exception):
    """The process was stopped at its time limit."""


class Run(NamedTuple):
    output: bytes
    seconds: float
    megabytes: float

    @property
    def document(self) -> dict:
        return json.loads(self.output)


def run_python(*arguments: object, most_seconds: float = 3600) -> Run:
    """Through a small go-between, since a process's peak memory starts at that of its parent."""
    done = subprocess.run([sys.executable, "-S", __file__, *map(str, (most_seconds, *arguments))], capture_output=True)
    if done.returncode == _TOO_SLOW:
        raise TooSlowError(arguments)
    if done.returncode:
        raise SystemExit(f"{arguments} failed: {done.stderr.decode()}")
    return Run(done.stdout, *map(float, done.stderr.split()[-2:]))


def write_manifests(path: Path, manifests: Iterable[dict]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(manifest) + "\n" for manifest in manifests)


def require(what: str, found: object, expected: object) -> None:
    """A fast run that decides something else does not count."""
    if found != expected:
        raise SystemExit(f"{what}: expected {expected}, but found {found}")


if __name__ == "__main__":
    began = time.perf_counter()
    try:
        # With a pipe to read, Python waits for the process without polling, which would add to its time.
        output = subprocess.check_output([sys.executable, *sys.argv[2:]], timeout=float(sys.argv[1]))
    except subprocess.TimeoutExpired:
        sys.exit(_TOO_SLOW)
    seconds = time.perf_counter() - began
    sys.stdout.buffer.write(output)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(seconds, peak / 1e6, file=sys.stderr)
