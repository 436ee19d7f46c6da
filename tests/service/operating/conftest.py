import sys

import pytest

from testbed.builders import priority_class
from tests.service.evicting.scenes import ConfigurationFile

WITH_A_PLUGIN = """
import sys
import lahar.plugins
from lahar.plugin import Plugin

scope = {{"Plugin": Plugin}}
exec({source!r}, scope)
lahar.plugins.BUILT_IN += (scope["Odd"],)

from lahar.cli import main
main()
"""


@pytest.fixture
def preempting(admin, tmp_path):
    """The flag for a configuration under which the class `high` preempts."""
    admin.create(priority_class("high", 1000))
    (file := ConfigurationFile(tmp_path / "scheduler.conf")).write()
    return f"--scheduler-conf={file.path}"


@pytest.fixture
def with_plugin(spawn, control_plane, token, tmp_path):
    """Starts `lahar run` with the class `Odd` of this source among its plugins."""

    def start(source, *arguments):
        file = ConfigurationFile(tmp_path / "scheduler.conf")
        file.plugins.append({"name": "odd"})
        file.write()
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", user={"token": token})
        usual = (f"--kubeconfig={kubeconfig}", f"--scheduler-conf={file.path}", "--leader-elect=false")
        return spawn(sys.executable, "-c", WITH_A_PLUGIN.format(source=source), "run", *usual, *arguments)

    return start
