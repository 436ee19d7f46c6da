"""The commands on narrow terminals, in pipes, and beside plugins that print."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.commands import Terminal, lahar, lahar_as_process
from tests.scheduler.harness import config

BUSY = Path(__file__).parents[2] / "examples" / "busy"
TALKATIVE = """
from lahar.plugin import Plugin

print("loaded")


class Talkative(Plugin):
    name = "talkative"

    def job_order(self, job):
        print("ordering")
        return 0
"""


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["queues", BUSY], id="queues"),
        pytest.param(["plan", BUSY, "--without-node", "gpu-b1"], id="plan"),
        pytest.param(["plan", BUSY, "--config=default", "--config=busy/scheduler.yaml"], id="comparison"),
        pytest.param(["config", "check", BUSY / "scheduler.yaml"], id="config"),
        pytest.param(["plugins", "binpack"], id="plugins"),
    ],
)
def test_a_narrow_terminal_gets_the_same_words_unbroken_and_no_color_is_heeded(arguments, monkeypatch):
    def words(text):
        """But for the columns' titles."""
        return {word for word in re.findall(r"[A-Za-z][\w./-]*", text) if not word.isupper()}

    for name, value in {"COLUMNS": "48", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(BUSY.parent)
    styled = lahar(*arguments, screen=Terminal).stdout
    narrow = re.sub(r"\x1b\[[012]m", "", styled)
    assert "\x1b" not in narrow
    assert max(map(len, narrow.splitlines())) <= 48
    assert words(narrow) >= words(lahar(*arguments).stdout)


def test_what_a_plugin_prints_goes_to_standard_error(tmp_path):
    (tmp_path / "talkative.py").write_text(TALKATIVE)
    given = yaml.safe_dump(config(["gang", "talkative"]))
    done = lahar("plan", BUSY, "--config", "-", "--plugins-dir", tmp_path, "-o", "json", given=given)
    assert json.loads(done.stdout)["binds"]
    assert set(done.stderr.split()) == {"loaded", "ordering"}


def test_a_closed_pipe_ends_it_in_silence():
    reading, writing = os.pipe()
    os.close(reading)
    done = lahar_as_process("crds", stdout=writing, env=os.environ | {"PYTHONUNBUFFERED": ""})
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


def test_ctrl_c_ends_it_in_silence(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    process = subprocess.Popen(
        [sys.executable, "-m", "lahar", "plan", pipe],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A job in the background ignores it.
    )
    with pipe.open("w"):
        process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"", 130)
