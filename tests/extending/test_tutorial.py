"""The tutorial's files and commands, straight from the page."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()


def test_each_command_prints_what_the_page_shows(tmp_path):
    for name, content in re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    sessions = re.findall(r"```console\n\$ (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert len(sessions) == 3
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for command, shown in sessions:
        words = shlex.split(command.removeprefix("python -m "))
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        expected = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.fullmatch(expected, " ".join(done.stdout.split())), done.stdout
