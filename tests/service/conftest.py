from itertools import chain, count

import pytest

from testbed import builders, helm
from tests.service.harness import LAHAR, Process, View, bare_environment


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


@pytest.fixture
def account(admin):
    """Applies the chart's service account and roles for these values, and returns the account's token."""
    names = chain([helm.RELEASE], (f"{helm.RELEASE}-{number}" for number in count(2)))

    def account(**values):
        name = next(names)
        release = helm.render(name, **values)
        if admin.get("Namespace", helm.NAMESPACE) is None:
            admin.create(builders.namespace(helm.NAMESPACE))
        admin.create(*(release[kind] for kind in helm.ACCESS_KINDS if kind in release))
        return admin.token_of(name, helm.NAMESPACE)

    return account


@pytest.fixture
def token(account):
    return account()


@pytest.fixture
def lahar(control_plane, proxy, token, tmp_path, spawn):
    """Starts `lahar run` under the chart's service account, behind the proxy."""

    def lahar(*arguments, token=token, **environment):
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", user={"token": token})
        usual = (f"--kubeconfig={kubeconfig}", f"--master={proxy.url}", "--controllers=none", "--leader-elect=false")
        return spawn(*LAHAR, "run", *usual, *arguments, **environment)

    return lahar
