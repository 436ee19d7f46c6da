"""`lahar run` or `lahar controller` as a Deployment would keep it: some replicas, each started again when it ends."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

from testbed.control_plane import ControlPlane

ELECTED = ("--leader-elect-lease-duration=7s", "--leader-elect-renew-deadline=6s", "--leader-elect-retry-period=1s")
_LOST_THE_LEASE = 1


class Replicas:
    """Each process has a log of its own, beside those of the control plane."""

    def __init__(self, plane: ControlPlane, master: str, command: str, *flags: str, count: int = 1) -> None:
        self.name = f"lahar {command}"
        self._log_names = (plane.folder / f"lahar-{command}-{number:03}.log" for number in itertools.count())
        self._logs: dict[subprocess.Popen, Path] = {}
        self._command = [sys.executable, "-m", "lahar", command, f"--kubeconfig={plane.kubeconfig}"]
        self._command += [f"--master={master}", *flags]
        self._environment = os.environ | {"DEBUG_SOCKET_DIR": str(plane.folder)}
        self.processes = [self._start() for _ in range(count)]

    def __enter__(self) -> "Replicas":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def end_leader(self, number: signal.Signals) -> None:
        """Sends the signal to the replica that has taken the Lease, or else to the oldest."""
        leaders = [each for each in self.processes if "leading: took the Lease" in self._logs[each].read_text()]
        (leaders or self.processes)[0].send_signal(number)

    def keep_up(self) -> None:
        """Replaces those that have been stopped or have lost the Lease. Any other end raises an `AssertionError`."""
        for process in [each for each in self.processes if each.poll() is not None]:
            is_expected = process.returncode in (0, _LOST_THE_LEASE, -signal.SIGKILL, -signal.SIGTERM)
            assert is_expected, f"{self.name} has ended with the status {process.returncode}"
            self.processes.remove(process)
            self.processes.append(self._start())

    def check_logs(self) -> None:
        for log in self._logs.values():
            _, traceback, rest = log.read_text().partition("Traceback")
            assert not traceback, f"{log.name} has a {traceback}{rest:.3000}"

    def resident_mebibytes(self) -> float:
        [process] = self.processes
        assert process.poll() is None, f"{self.name} has ended"
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024

    def _start(self) -> subprocess.Popen:
        with (path := next(self._log_names)).open("w") as log:
            process = subprocess.Popen(self._command, stderr=log, env=self._environment)
        self._logs[process] = path
        return process
