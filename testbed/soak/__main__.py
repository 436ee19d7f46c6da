"""Runs the soak, and exits with 1 if an audit fails, if the scheduler ends, or if its memory is not flat."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

from testbed.audit import auditor
from testbed.control_plane import LOOPBACK, ControlPlane, control_plane
from testbed.kubelet import kubelet
from testbed.proxy import proxy
from testbed.soak.rounds import play
from testbed.soak.scene import CONFIGURATION

ALLOWED_GROWTH = 0.02
"""From the second quarter of the rounds to the last. In the first, caches fill."""

_LINES = 20
_FEWEST_ROUNDS = 8
_LOG_LINES_SHOWN = 40


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="how long to go on (default: 15)")
    minutes = parser.parse_args().minutes
    if not 0 < minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="lahar-soak-") as folder, control_plane(Path(folder)) as plane:
        try:
            with plane.claim_controller():
                sizes = _soak(plane, minutes * 60)
        except AssertionError as failure:
            log = (plane.folder / "lahar.log").read_text().splitlines()
            print(*log[-_LOG_LINES_SHOWN:], f"audit: failed\n{failure}", sep="\n")
            return 1
    print(f"audit: passed in each of {len(sizes):,} rounds")
    return 0 if is_flat(sizes) else 1


def is_flat(sizes: list[float]) -> bool:
    """Says whether memory has stayed flat, and prints the verdict."""
    if len(sizes) < _FEWEST_ROUNDS:
        print(f"memory: cannot be judged from fewer than {_FEWEST_ROUNDS} rounds")
        return False
    quarter = len(sizes) // 4
    early, late = median(sizes[quarter : 2 * quarter]), median(sizes[-quarter:])
    flat = late <= early * (1 + ALLOWED_GROWTH)
    print(f"memory: {'flat' if flat else 'growing'}: {early:.1f} MiB in the second quarter, {late:.1f} in the last")
    return flat


def _soak(plane: ControlPlane, seconds: float) -> list[float]:
    """Plays the rounds, and returns the scheduler's resident MiB after each."""
    sizes, pods, lines = [], 0, 0
    with kubelet(plane.kubeconfig), auditor(plane) as audit, proxy(plane) as front, _lahar(plane, front.url) as lahar:
        print("seconds  rounds     pods  evicted  RSS MiB")
        began = time.monotonic()
        while lines < _LINES:
            pods += play(len(sizes), plane.admin, front, audit)
            assert lahar.poll() is None, "the scheduler has ended"
            sizes.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(lahar.pid)])) / 1024)
            elapsed = time.monotonic() - began
            if (due := int(elapsed / seconds * _LINES)) > lines:
                lines = due
                print(f"{elapsed:7.0f} {len(sizes):7,} {pods:8,} {len(audit.victims):8,} {sizes[-1]:8.1f}", flush=True)
    return sizes


@contextmanager
def _lahar(plane: ControlPlane, master: str) -> Iterator[subprocess.Popen]:
    (configuration := plane.folder / "scheduler.conf").write_text(yaml.safe_dump(CONFIGURATION))
    command = [sys.executable, "-m", "lahar", "run", f"--kubeconfig={plane.kubeconfig}", f"--master={master}"]
    command += [f"--scheduler-conf={configuration}", "--leader-elect=false", "--page-address=none"]
    command += ["--enable-metrics", f"--listen-address={LOOPBACK}:0"]
    environment = os.environ | {"DEBUG_SOCKET_DIR": str(plane.folder)}
    with (
        (plane.folder / "lahar.log").open("w") as log,
        subprocess.Popen(command, stderr=log, env=environment) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    sys.exit(main())
