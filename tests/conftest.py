"""Fixtures for tests against a real API server. One control plane serves the whole run, wiped after each test."""

import asyncio
import inspect

import pytest

import testbed.audit
import testbed.browser
import testbed.control_plane
import testbed.kubelet
import testbed.proxy
import tests.properties  # noqa: F401
from testbed.binaries import UnsupportedPlatformError, find_binaries
from tests.service.harness import Process, View, bare_environment


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the tests that need real programs, and slow ones.")


def _is_quick(item):
    """A seeded test runs with its first three seeds only."""
    seed = item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0
    return seed < 3 and not item.get_closest_marker("slow") and {"binaries", "firefox"}.isdisjoint(item.fixturenames)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        left_out = {item for item in items if not _is_quick(item)}
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=list(left_out))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test on an event loop of its own."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture(scope="session")
def binaries():
    try:
        return find_binaries()
    except UnsupportedPlatformError as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    try:
        with testbed.browser.browser(tmp_path_factory.mktemp("firefox")) as browser:
            yield browser
    except UnsupportedPlatformError as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def shared_control_plane(binaries, tmp_path_factory):
    folder = tmp_path_factory.mktemp("control-plane")
    with testbed.control_plane.control_plane(folder, gates=testbed.control_plane.DEVICE_GATES) as plane:
        yield plane


@pytest.fixture
def control_plane(shared_control_plane):
    yield shared_control_plane
    shared_control_plane.wipe()


@pytest.fixture
def admin(control_plane):
    return control_plane.admin


@pytest.fixture
def kubelet(control_plane):
    with testbed.kubelet.kubelet(control_plane.kubeconfig) as stand_in:
        yield stand_in


@pytest.fixture
def proxy(control_plane):
    with testbed.proxy.proxy(control_plane) as front:
        yield front


@pytest.fixture
def audit(control_plane):
    with testbed.audit.auditor(control_plane) as auditor:
        yield auditor


@pytest.fixture
def view(admin):
    return View(admin)


@pytest.fixture
def spawn(tmp_path):
    started = []

    def spawn(*command, **environment):
        log = tmp_path / f"process-{len(started)}.log"
        started.append(Process(command, bare_environment(tmp_path) | environment, log))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        print(process.log)
    assert not any("Traceback" in process.log for process in started)
