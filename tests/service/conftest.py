import pytest

from tests.service.harness import LAHAR, Process, View, bare_environment, documented_rules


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
def token(admin):
    return admin.service_account_token("lahar", documented_rules())


@pytest.fixture
def lahar(control_plane, proxy, token, tmp_path, spawn):
    """Starts `lahar run` with the documented permissions, behind the proxy."""

    def lahar(*arguments, token=token):
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", user={"token": token})
        usual = (f"--kubeconfig={kubeconfig}", f"--master={proxy.url}", "--controllers=none", "--leader-elect=false")
        return spawn(*LAHAR, "run", *usual, *arguments)

    return lahar
