"""`--help`, `--version` and completion."""

import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.commands import every_command, lahar

COMMANDS = every_command()


@pytest.mark.parametrize("typed", COMMANDS)
def test_help_has_every_flag_in_full_with_examples_that_parse_and_the_exit_statuses(typed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    done = lahar(*typed.split()[1:], "--help")
    flags, examples, statuses = re.split(r"\nExamples:\n|\n\nExit status: ", done.stdout)
    shown = set(re.findall(r"^  (?:-\w, )?(--\S+)", flags.replace("[no-]", ""), re.MULTILINE))
    wanted = {each.opts[0] for each in COMMANDS[typed].params if each.opts[0].startswith("--") and not each.hidden}
    assert (done.returncode, shown) == (0, wanted | {"--help"})
    assert not re.search(r"<\w+>|None", flags)
    assert max(map(len, (flags + statuses).splitlines())) <= 60
    for example in examples.splitlines():
        line = re.search(r"lahar [^|>]*", example)[0]
        name = max((name for name in COMMANDS if line.startswith(name)), key=len)
        assert name.startswith(typed)
        COMMANDS[name].make_context(name, shlex.split(line.removeprefix(name)))


def test_no_command_is_answered_with_the_help_and_version_with_the_package_s():
    assert lahar().stdout == lahar("-h").stdout
    assert lahar("config").stdout == lahar("config", "-h").stdout
    assert lahar("--version").stdout == lahar("run", "--version").stdout == f"lahar {version('lahar')}\n"


TABS = r"""
lahar --install-completion >&2 && source ~/.bashrc && complete -p lahar
tab() { COMP_WORDS=(lahar "$@") COMP_CWORD=$#; _lahar_completion lahar; echo "[${COMPREPLY[*]}]"; }
tab pl; tab plan --with; tab run --log-format ""; tab plan --config exa
"""


def test_completion_installs_and_completes_in_bash(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"HOME": str(tmp_path), "PATH": path}
    done = subprocess.run(["bash", "-c", TABS], env=environment, capture_output=True, text=True)
    # Where Lahar offers nothing, `-o default` has bash offer the names of files.
    installed = "complete -o default -F _lahar_completion lahar"
    assert done.stdout.splitlines() == [installed, "[plan plugins]", "[--without-node]", "[text json]", "[]"]


def test_the_file_that_zsh_loads_for_the_first_tab_ends_by_completing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("shellingham.detect_shell", lambda: ("zsh", "zsh"))
    with pytest.raises(SystemExit):
        lahar("--install-completion")
    lines = (tmp_path / ".zfunc/_lahar").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("#compdef lahar", "_lahar_completion")
