"""A bound pod that cannot be read keeps its room."""

import msgspec
import pytest

from lahar.kube.listing import read_object
from lahar.objects import Pod
from testbed.builders import gang, node, pod
from tests.scheduler.harness import World


@pytest.mark.parametrize(
    ("fields", "fitting"),
    [
        pytest.param({"on": "a", "cpu": 3, "status": {"startTime": "never"}}, 1, id="its status"),
        pytest.param({"on": "a", "cpu": 3, "spec": {"preemptionPolicy": "Sometimes"}}, 1, id="its spec"),
        pytest.param({"on": "a", "cpu": "0." + "1" * 200}, 0, id="its request"),
        pytest.param({"on": "a", "cpu": "x", "status": {"phase": "Succeeded"}}, 4, id="one that has finished"),
        pytest.param({"cpu": "x"}, 4, id="one that has no node"),
    ],
)
def test_what_fits_beside_a_pod_with_nonsense_in(fields, fitting):
    world = World(node("a", cpu=4), gang("g", 4, min_member=1, cpu=1))
    unreadable = read_object(msgspec.Raw(msgspec.json.encode(pod("odd", **fields))), Pod)
    assert unreadable.problem
    world.cluster.apply(unreadable)
    assert len(world.cycle().binds) == fitting
