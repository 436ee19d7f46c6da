"""Room for which kube-scheduler has nominated a pod is left to that pod."""

import pytest

from testbed.builders import gang, node, pod
from tests.scheduler.evicting import CLASSES, evicting, job, terminating
from tests.scheduler.harness import World, plan

PORT = {"containers": [{"name": "main", "image": "x", "ports": [{"containerPort": 80, "hostPort": 80}]}]}


def nominated(spec=None, **request):
    spec = {"schedulerName": "default-scheduler", "priority": 100} | (spec or {})
    return pod("serve", spec=spec, status={"nominatedNodeName": "n1"}, **request)


@pytest.mark.parametrize(("priority", "gpus", "starts"), [(0, 2, True), (0, 3, False), (100, 3, False), (101, 3, True)])
def test_its_resources_are_kept_from_pods_of_no_higher_priority(priority, gpus, starts):
    outcome = plan(node("n1", gpu=8), nominated(gpu=6), gang("job", 1, gpu=gpus, spec={"priority": priority}))
    assert bool(outcome.started) == starts
    assert starts or "kept for a pod that another scheduler has nominated" in outcome.reasons["job"]


def test_its_host_port_is_kept_too():
    assert plan(node("n1"), node("n2"), nominated(PORT), gang("job", 1, spec=PORT)).binds == {"job-0": "n2"}


def test_a_gang_takes_only_what_is_left_beside_it():
    assert len(plan(node("n1", gpu=8), nominated(gpu=6), gang("job", 8, min_member=1, gpu=1)).binds) == 2


@pytest.mark.parametrize("ending", ["deleted", "terminating", "no longer nominated"])
def test_the_room_is_free_again_when_the_nomination_ends(ending):
    serve = nominated(gpu=8)
    world = World(node("n1", gpu=8), serve, gang("job", 1, gpu=8))
    assert not any(each.started for each in world.settle())
    if ending == "deleted":
        world.delete(serve)
    else:
        world.apply(terminating(serve) if ending == "terminating" else serve | {"status": {"phase": "Pending"}})
    assert world.cycle().started == ["job"]


def test_nobody_is_evicted_for_room_that_it_would_take():
    manifests = CLASSES, node("n1", gpu=8), job("old", "low", on="n1", gpu=4), job("new", "mid", gpu=8)
    assert plan(manifests, config=evicting()).victims == ["old-0"]
    assert plan(manifests, nominated(gpu=4), config=evicting()).victims == []
