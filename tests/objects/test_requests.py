import pytest

from lahar.objects import Pod, convert
from lahar.objects.requests import pod_request
from lahar.objects.resources import Resources


def container(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def sidecar(name="side", **requests):
    return container(name, **requests) | {"restartPolicy": "Always"}


def pod(*containers, init=(), status=None, **spec):
    spec = {"containers": containers, "initContainers": init} | spec
    return convert({"metadata": {}, "spec": spec, "status": status or {}}, Pod)


def resizing(actual, allocated, reason=None, name="main", key="containerStatuses"):
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []
    return {
        key: [container(name, memory=actual) | {"allocatedResources": {"memory": allocated}}],
        "conditions": conditions,
    }


MEMORY = {
    "containers add up": (pod(container(memory=1), container(memory=2)), 3),
    "the largest init container counts, if larger": (pod(container(memory=1), init=[container(memory=5)] * 2), 5),
    "a smaller init container does not": (pod(container(memory=3), init=[container(memory=2)]), 3),
    "a sidecar runs beside the containers": (pod(container(memory=3), init=[sidecar(memory=2)]), 5),
    "and beside later init containers": (pod(container(memory=1), init=[sidecar(memory=2), container(memory=5)]), 7),
    "but not beside earlier ones": (pod(container(memory=1), init=[container(memory=5), sidecar(memory=2)]), 5),
    "overhead comes on top": (pod(container(memory=1), init=[container(memory=5)], overhead={"memory": 2}), 7),
    "a pod-level request replaces the sum": (pod(container(memory=1), resources={"requests": {"memory": 8}}), 8),
    "and takes overhead too": (pod(container(), resources={"requests": {"memory": 8}}, overhead={"memory": 2}), 10),
    "a growing container holds its new size": (pod(container(memory=8), status=resizing(2, 2, "Deferred")), 8),
    "a shrinking one holds its old size": (pod(container(memory=2), status=resizing(8, 2)), 8),
    "what the kubelet has allocated counts": (pod(container(memory=2), status=resizing(2, 6)), 6),
    "an infeasible size does not": (pod(container(memory=99), status=resizing(2, 3, "Infeasible")), 3),
    "a sidecar is resized too": (
        pod(
            container(memory=1), init=[sidecar(memory=2)], status=resizing(4, 4, None, "side", "initContainerStatuses")
        ),
        5,
    ),
}


@pytest.mark.parametrize(("asking", "memory"), MEMORY.values(), ids=MEMORY)
def test_requests(asking, memory):
    assert pod_request(asking) == {"memory": memory}


def test_each_resource_takes_its_own_maximum():
    asking = pod(container(cpu=4, memory=1), init=[container(cpu=1, memory=9)])
    assert pod_request(asking) == {"cpu": 4000, "memory": 9}


def test_a_pod_level_request_covers_only_cpu_memory_and_huge_pages():
    asking = pod(container(memory=1, gpu=1), resources={"requests": {"cpu": 2, "hugepages-2Mi": 4, "gpu": 8}})
    assert pod_request(asking) == {"cpu": 2000, "memory": 1, "hugepages-2Mi": 4, "gpu": 1}


def test_limits_and_zeros_are_no_request():
    assert pod_request(pod({"resources": {"requests": {"cpu": 0}, "limits": {"memory": 1}}})) == {}


def test_a_stand_in_counts_for_each_container_that_names_no_amount():
    asking = pod(container(), container(), container(cpu=0), container(cpu=1))
    assert pod_request(asking, Resources(cpu=100)) == {"cpu": 1200}
