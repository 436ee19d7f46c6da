import pytest

from lahar.objects.node_load import Load
from testbed.builders import node

API_VERSION = "metrics.k8s.io/v1beta1"
KIND = {"apiVersion": API_VERSION, "kind": "NodeMetrics"}
READING = {
    "metadata": {"name": "n1"},
    "timestamp": "2026-01-01T00:00:00Z",
    "window": "20.04s",
    "usage": {"cpu": "1999999999n", "memory": "1048576Ki"},
}


@pytest.mark.parametrize(
    "document",
    [
        KIND | READING,
        {"apiVersion": "v1", "kind": "List", "items": [KIND | READING]},
        {"apiVersion": API_VERSION, "kind": "NodeMetricsList", "items": [READING]},
    ],
)
def test_a_reading_is_passed_on_after_its_node(completed, document):
    result = completed(document, node("n1", cpu=8, memory="2Gi"))
    assert result.objects[-1].load(result.nodes["n1"].status.allocatable) == Load(25, 50, 1767225600)
