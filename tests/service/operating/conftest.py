import pytest

from testbed.builders import priority_class
from tests.service.evictor.scenes import ConfigurationFile


@pytest.fixture
def preempting(admin, tmp_path):
    """The flag for a configuration under which the class `high` preempts."""
    admin.create(priority_class("high", 1000))
    (file := ConfigurationFile(tmp_path / "scheduler.conf")).write()
    return f"--scheduler-conf={file.path}"


@pytest.fixture
def with_plugin(lahar, tmp_path):
    """Starts `lahar run` with the plugin `odd` of this source."""

    def start(source, *arguments):
        file = ConfigurationFile(tmp_path / "scheduler.conf")
        file.plugins.append({"name": "odd"})
        file.write()
        (tmp_path / "odd.py").write_text(f"from lahar.plugin import Plugin\n{source}")
        return lahar(f"--scheduler-conf={file.path}", f"--plugins-dir={tmp_path}", *arguments)

    return start
