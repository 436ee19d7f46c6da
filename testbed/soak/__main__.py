"""Runs the soak test. It exits with 1 if an audit fails, if a process ends by itself, or if memory is not flat."""

import argparse
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

from testbed.audit import auditor
from testbed.control_plane import LOOPBACK, ControlPlane, control_plane
from testbed.kubelet import kubelet
from testbed.proxy import proxy
from testbed.soak import failover
from testbed.soak.replicas import Replicas
from testbed.soak.rounds import play
from testbed.soak.scene import CONFIGURATION

ALLOWED_GROWTH = 0.02
"""From the second quarter of the rounds to the last. In the first, caches fill."""

_LINES = 20
_FEWEST_ROUNDS = 8
_LOG_LINES_SHOWN = 40


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="how long each part goes on (default: 30)")
    parser.add_argument("--only", choices=("failover", "memory"), help="run just this part")
    parser.add_argument("--seed", type=int, default=0, help="chooses the jobs and faults of `failover` (default: 0)")
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parts = {"failover": partial(_failover, seed=arguments.seed), "memory": _memory}
    chosen = [part for name, part in parts.items() if arguments.only in (None, name)]
    return 0 if all(_passes(part, arguments.minutes * 60) for part in chosen) else 1


def _passes(part: Callable[[ControlPlane, float], bool], seconds: float) -> bool:
    with TemporaryDirectory(prefix="lahar-soak-") as folder, control_plane(Path(folder)) as plane:
        try:
            return part(plane, seconds)
        except AssertionError as failure:
            # Each line begins with its time.
            lines = sorted(line for log in plane.folder.glob("lahar-*.log") for line in log.read_text().splitlines())
            print(*lines[-_LOG_LINES_SHOWN:], f"audit: failed\n{failure}", sep="\n")
            return False


def _failover(plane: ControlPlane, seconds: float, seed: int) -> bool:
    print(f"failover: jobs arrive for {seconds:.0f} s, and then all must end", flush=True)
    for what, times in sorted(failover.run(plane, seconds, seed).items()):
        print(f"{times:7,} {what}")
    print("audit: passed", flush=True)
    return True


def _memory(plane: ControlPlane, seconds: float) -> bool:
    with plane.claim_controller():
        sizes = _play_rounds(plane, seconds)
    print(f"audit: passed in each of {len(sizes):,} rounds")
    verdicts = [is_flat([each[name] for each in sizes], name) for name in sizes[0]]
    return all(verdicts)


def is_flat(sizes: list[float], of: str = "lahar run") -> bool:
    """Says whether memory has stayed flat, and prints the verdict."""
    if len(sizes) < _FEWEST_ROUNDS:
        print(f"memory of {of}: cannot be judged from fewer than {_FEWEST_ROUNDS} rounds")
        return False
    quarter = len(sizes) // 4
    early, late = median(sizes[quarter : 2 * quarter]), median(sizes[-quarter:])
    flat = late <= early * (1 + ALLOWED_GROWTH)
    verdict = "flat" if flat else "growing"
    print(f"memory of {of}: {verdict}: {early:.1f} MiB in the second quarter, {late:.1f} in the last")
    return flat


def _play_rounds(plane: ControlPlane, seconds: float) -> list[dict[str, float]]:
    """Returns the resident MiB of the scheduler and of the controller after each round."""
    (configuration := plane.folder / "scheduler.conf").write_text(yaml.safe_dump(CONFIGURATION))
    flags = ("--leader-elect=false", f"--listen-address={LOOPBACK}:0")
    own_flags = (f"--scheduler-conf={configuration}", "--page-address=none", "--enable-metrics")
    sizes, pods, lines = [], 0, 0
    with (
        kubelet(plane.kubeconfig),
        auditor(plane) as audit,
        proxy(plane) as front,
        Replicas(plane, front.url, "run", *flags, *own_flags) as scheduler,
        Replicas(plane, front.url, "controller", *flags) as controller,
    ):
        print("seconds  rounds     pods  evicted  MiB of the scheduler and the controller")
        began = time.monotonic()
        while lines < _LINES:
            pods += play(len(sizes), plane.admin, front, audit)
            sizes.append({each.name: each.resident_mebibytes() for each in (scheduler, controller)})
            elapsed = time.monotonic() - began
            if (due := int(elapsed / seconds * _LINES)) > lines:
                lines, resident = due, " ".join(f"{each:6.1f}" for each in sizes[-1].values())
                print(f"{elapsed:7.0f} {len(sizes):7,} {pods:8,} {len(audit.victims):8,} {resident}", flush=True)
        scheduler.check_logs()
        controller.check_logs()
    return sizes


if __name__ == "__main__":
    sys.exit(main())
