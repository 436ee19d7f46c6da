from contextlib import suppress
from itertools import chain, count

import pytest

from testbed import builders, helm
from testbed.admin import RefusedError
from testbed.clock import Clock
from testbed.waiting import eventually
from tests.other_gangs import CRDS
from tests.service.harness import LAHAR, RUN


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
def crds(admin):
    """Installs CRDs for the other kinds of gang."""
    admin.list("PodGroup")  # The client learns that the bare name means Volcano's kind.
    admin.create(*(builders.crd(*each) for each in CRDS))

    def are_served():
        with suppress(RefusedError):
            return [admin.list(f"{api_version}/{kind}") for api_version, kind in CRDS]

    eventually(are_served, "the CRDs to be served")


@pytest.fixture
def clock(tmp_path):
    """Only a process that is started with `clock=clock` follows it."""
    return Clock(tmp_path / "clock")


@pytest.fixture
def lahar(control_plane, proxy, token, tmp_path, spawn):
    """Starts `lahar run` under the chart's service account, behind the proxy."""

    def lahar(*arguments, token=token, clock=None, **environment):
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", user={"token": token})
        usual = (f"--kubeconfig={kubeconfig}", f"--master={proxy.url}", "--controllers=none", "--leader-elect=false")
        usual += (f"--leader-elect-resource-namespace={helm.NAMESPACE}",)
        run = (*clock.command, *RUN[len(LAHAR) :]) if clock else RUN
        return spawn(*run, *usual, *arguments, **environment)

    return lahar
