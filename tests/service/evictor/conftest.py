import pytest

from testbed.builders import priority_class
from tests.service.evictor.scenes import ConfigurationFile


@pytest.fixture
def configuration(tmp_path):
    return ConfigurationFile(tmp_path / "scheduler.conf")


@pytest.fixture
def start(lahar, admin, configuration):
    """Starts `lahar run` on the configuration file, with these keys in its `evictions` section."""
    admin.create(priority_class("high", 1000))

    def start(*, clock=None, **evictions):
        configuration.write(**evictions)
        flags = (f"--scheduler-conf={configuration.path}", "--enable-metrics", "--listen-address=127.0.0.1:0")
        return lahar(*flags, clock=clock)

    return start
