"""Volcano's own scheduler and controller manager, from the two folders that the user names in the environment."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from testbed.control_plane import ControlPlane
from testbed.waiting import eventually

BINARIES_VARIABLE = "VOLCANO_BINARIES"
SOURCE_VARIABLE = "VOLCANO_SOURCE"


@dataclass(frozen=True)
class Program:
    """One of Volcano's programs while it runs."""

    process: subprocess.Popen
    log_file: Path

    @property
    def log(self) -> str:
        return self.log_file.read_text()

    def wait_for(self, text: str, times: int = 1) -> None:
        eventually(lambda: self.process.poll() is not None or self.log.count(text) >= times, f"{text!r} in the log")
        assert self.log.count(text) >= times, f"it has exited: see {self.log_file}"

    def wait_cycles(self, count: int = 1) -> None:
        """Returns once the scheduler has begun and ended that many more. It must log at `-v=4`."""
        self.wait_for("End scheduling", self.log.count("Start scheduling") + count)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@dataclass(frozen=True)
class Volcano:
    """Starts Volcano's programs against a control plane."""

    binaries: Path
    """Holds `vc-scheduler` and `vc-controller-manager`."""
    source: Path
    """A checkout of the same release, for its CRDs and its chart."""

    @classmethod
    def from_environment(cls) -> Self | None:
        folders = [os.environ.get(name) for name in (BINARIES_VARIABLE, SOURCE_VARIABLE)]
        return cls(*(Path(folder).resolve() for folder in folders)) if all(folders) else None

    @property
    def chart(self) -> Path:
        return self.source / "installer/helm/chart/volcano"

    def crds(self) -> list[dict]:
        folders = [self.source / "config/crd" / part / "bases" for part in ("volcano", "jobflow")]
        files = [file for folder in folders for file in sorted(folder.iterdir())]
        return [yaml.load(file.read_text(), yaml.CSafeLoader) for file in files]

    def scheduler(self, plane: ControlPlane, *arguments: str) -> AbstractContextManager[Program]:
        """Runs the scheduler. It opens no port and holds no Lease, unless `arguments` say so."""
        return self._running("vc-scheduler", plane, "--cache-dumper=false", *arguments)

    def controller_manager(self, plane: ControlPlane, *arguments: str) -> AbstractContextManager[Program]:
        return self._running("vc-controller-manager", plane, *arguments)

    @contextmanager
    def _running(self, name: str, plane: ControlPlane, *arguments: str) -> Iterator[Program]:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=plane.folder))
        command = [self.binaries / name, f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", *arguments]
        # A socket's path must be short, which the control plane's folder need not be.
        with tempfile.TemporaryDirectory() as sockets, (folder / "log").open("w") as log:
            environment = {"DEBUG_SOCKET_DIR": sockets}
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
            try:
                yield Program(process, folder / "log")
            finally:
                process.kill()
                process.wait()
