"""Tests beside Volcano v1.15.1 itself, on a control plane with its CRDs. `testbed/volcano.py` says what they need."""

from contextlib import ExitStack

import pytest

import testbed.audit
import testbed.control_plane
from testbed import builders
from testbed.volcano import BINARIES_VARIABLE, SOURCE_VARIABLE, Volcano
from tests.beside_volcano.scenes import CONFIGURATION
from tests.service.conftest import account, lahar, token

__all__ = ["account", "lahar", "token"]


@pytest.fixture(scope="session")
def volcano():
    return Volcano.from_environment() or pytest.skip(f"needs {BINARIES_VARIABLE} and {SOURCE_VARIABLE}")


@pytest.fixture(scope="session")
def shared_control_plane(volcano, binaries, tmp_path_factory):
    with testbed.control_plane.control_plane(tmp_path_factory.mktemp("control-plane"), volcano.crds()) as plane:
        yield plane


@pytest.fixture
def configuration(admin, tmp_path):
    """The one file that both schedulers read."""
    admin.create(builders.priority_class("high", 1000))
    (folder := tmp_path / "configuration").mkdir()  # Volcano reloads when anything beside the file changes.
    (path := folder / "scheduler.conf").write_text(CONFIGURATION)
    return path


@pytest.fixture
def programs(control_plane):
    with ExitStack() as running:
        yield running


@pytest.fixture
def vc_scheduler(volcano, control_plane, configuration, programs):
    def start(*arguments):
        usual = (f"--scheduler-conf={configuration}", "--schedule-period=200ms", "-v=4")
        return programs.enter_context(volcano.scheduler(control_plane, *usual, *arguments))

    return start


@pytest.fixture
def vc_controller_manager(volcano, control_plane, programs):
    return programs.enter_context(volcano.controller_manager(control_plane))


@pytest.fixture
def lahar_run(lahar, configuration):
    def start(*arguments, **options):
        usual = (f"--scheduler-conf={configuration}", "--enable-metrics", "--listen-address=127.0.0.1:0")
        return lahar(*usual, *arguments, **options)

    return start


@pytest.fixture
def begin_audit(control_plane, programs):
    """For after Volcano's evictions. It nominates a preemptor too late for the audit to see whom they are for."""
    return lambda: programs.enter_context(testbed.audit.auditor(control_plane))
