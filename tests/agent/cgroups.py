"""Real cgroups, for the one test that does not make do with files."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from testbed.machine import pod_path

# Joins a cgroup, and then takes as many MiB as each line of its input says.
GROWER = """
import os, sys
open(sys.argv[1], "w").write(str(os.getpid()))
held = []
for line in sys.stdin:
    held.append(b"x" * (int(line) << 20))
    print(flush=True)
"""


class RealCgroups:
    """Pod cgroups below this process's own, each with a real process."""

    def __init__(self, stack, links):
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = {controllers: path for _, controllers, path in lines}
        self._is_v1 = "memory" in own
        parent = Path(f"/sys/fs/cgroup/memory{own['memory']}" if self._is_v1 else f"/sys/fs/cgroup{own['']}")
        self._stack, self._top, self._pods = stack, parent / f"lahar-test-{os.getpid()}", {}
        self._make(self._top)
        links.mkdir()
        if self._is_v1:
            (links / "memory").symlink_to(self._top)
        else:
            for name in ("cgroup.controllers", "kubepods"):
                (links / name).symlink_to(self._top / name)
        for folder in ("kubepods", "kubepods/burstable"):
            self._make(self._top / folder)

    def start(self, name, uid):
        self._make(folder := self._top / pod_path("cgroupfs", uid), is_leaf=True)
        command = [sys.executable, "-c", GROWER, folder / "cgroup.procs"]
        process = self._stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self._stack.callback(process.kill)
        self._pods[name] = process, folder

    def grow(self, name, mebibytes):
        process, _ = self._pods[name]
        process.stdin.write(b"%d\n" % mebibytes)
        process.stdin.flush()
        assert process.stdout.readline()

    def stop(self, name):
        process, folder = self._pods.pop(name)
        process.kill()
        process.wait()
        folder.rmdir()

    def used(self):
        return int((self._top / ("memory.usage_in_bytes" if self._is_v1 else "memory.current")).read_text())

    def _make(self, folder, *, is_leaf=False):
        folder.mkdir()
        self._stack.callback(self._remove, folder)
        if not (self._is_v1 or is_leaf):
            (folder / "cgroup.subtree_control").write_text("+memory")

    def _remove(self, folder):
        with suppress(FileNotFoundError):
            folder.rmdir()
