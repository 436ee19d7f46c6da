"""Somebody who pastes the manual's commands into a shell, at the root of a clone."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from tests.commands import lahar
from tests.manual import pages
from tests.manual.not_run import stand_in_for
from tests.manual.pages import ROOT
from tests.service.harness import RUN

_OFFLINE = {"plan", "explain", "queues", "simulate", "config", "plugins", "crds"}
_NEEDS_A_PROCESS = re.compile(r"[|<>$&*]|--cluster|^lahar explain \S+$")
"""For the shell's part in it, or to find the cluster. The rest runs in this one, which is far quicker."""


class Reader:
    def __init__(self, home, spawn):
        self.home = self._folder = home
        self._spawn = spawn
        for name in ("examples", "deploy"):
            (home / name).symlink_to(ROOT / name)
        # Nothing else is passed on, so that no command can find the cluster of whoever runs the tests.
        self.environment = {
            "HOME": str(home),
            "DEBUG_SOCKET_DIR": str(home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "CLONE": str(ROOT),
        }

    def follow(self, page):
        """Returns all that was printed. Each command must succeed, without a warning."""
        for name, content in pages.files(page).items():
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text(content)
        printed = []
        for shown in pages.commands(page):
            done = self._run(stand_in_for(shown.command) or shown.command)
            story = f"{page}: {shown.command}\n{done.stdout}{done.stderr}"
            assert (done.returncode, "warning:" in done.stderr) == (0, False), story
            assert shown.agrees_with(done.stdout), story
            printed.append(done.stdout)
        return "".join(printed)

    def start_scheduler(self, *flags):
        scheduler = self._spawn(*RUN, *flags, KUBECONFIG=self.environment["KUBECONFIG"])
        scheduler.wait_for("scheduling")
        return scheduler

    def _run(self, command):
        match shlex.split(command, comments=True):
            case ["cd", folder]:
                self._folder /= folder
                return self._in_bash("true")
            case ["lahar", "run", *flags]:
                scheduler = self.start_scheduler(*flags)
                return subprocess.CompletedProcess(command, scheduler.stop(), scheduler.log, "")
            case ["lahar", name, *arguments] if name in _OFFLINE and not _NEEDS_A_PROCESS.search(command):
                with chdir(self._folder):
                    return lahar(name, *arguments)
        return self._in_bash(command)

    def _in_bash(self, command):
        shell = ["bash", "-e", "-o", "pipefail", "-c", command]
        return subprocess.run(shell, cwd=self._folder, env=self.environment, input="", capture_output=True, text=True)
