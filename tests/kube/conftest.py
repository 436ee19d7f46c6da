import dataclasses

import pytest

from lahar import kube

BRIEF = kube.RetryPolicy(attempts=3, first_pause=0.01, longest_pause=0.05)


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    """No test may find the cluster of whoever runs it."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def connect(control_plane, proxy, tmp_path):
    """Opens a client that goes through the proxy and soon gives up. Other keywords change its retry policy."""

    def connect(user=None, **retry_policy):
        kubeconfig = control_plane.write_kubeconfig(tmp_path / "kubeconfig", user=user)
        return kube.connect(kubeconfig, proxy.url, dataclasses.replace(BRIEF, **retry_policy))

    return connect
