"""The table of compatibility has a row for all that Volcano has."""

import re
import subprocess

from lahar.cli.go_flags import INERT_OPTIONS, INERT_SWITCHES
from tests.commands import every_command
from tests.manual.compatibility import listed_actions, supported_plugins, unsupported_plugins


def test_every_action_plugin_and_flag_of_volcano_has_a_row(volcano):
    def names(folder, pattern):
        sources = (file for file in (volcano.source / folder).glob("*/*.go") if not file.stem.endswith("_test"))
        return {name for file in sources for name in re.findall(pattern, file.read_text())}

    assert names("pkg/scheduler/plugins", r'\bPluginName\s*= "(.+)"') == supported_plugins() | unsupported_plugins()
    actions = {folder.name for folder in (volcano.source / "pkg/scheduler/actions").glob("*/")} - {"utils"}
    assert actions == listed_actions()
    usage = subprocess.run([volcano.binaries / "vc-scheduler", "--help"], capture_output=True, text=True)
    flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage.stdout + usage.stderr, re.MULTILINE))
    inert = {f"--{name}" for name in (*INERT_OPTIONS, *INERT_SWITCHES)}
    assert inert <= flags <= inert | {each.opts[0] for each in every_command()["lahar run"].params}
