import pytest


@pytest.fixture
def workloads(control_plane):
    """Kubernetes' own controllers, which make and remove the pods."""
    names = "deployment,replicaset,statefulset,daemonset,job,garbagecollector"
    options = (f"--controllers={names}", "--kube-api-qps=1000", "--kube-api-burst=1000")
    with control_plane.component("kube-controller-manager", *options):
        yield


@pytest.fixture
def standalone(lahar):
    return lambda *arguments, **options: lahar("--controllers=podgroup,queue", *arguments, **options)
