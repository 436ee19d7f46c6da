"""Lahar starts a pod exactly when its claims can be served, as a search of everything and kube-scheduler both say."""

import os
from collections import Counter
from fractions import Fraction

import pytest

from lahar.cluster.devices.allocations import Origin
from testbed.builders import gang, namespace, node
from testbed.device_rules import Devices, results_of
from testbed.devices import ADMIN_ACCESS, claiming, device, device_class, request, resource_claim, resource_slice
from testbed.kube_scheduler import first_outcomes
from tests.cluster.devices.random_claims import FEATURES, NAMESPACE, Case
from tests.scheduler.harness import World, config

SEEDS = range(int(os.environ.get("LAHAR_TEST_SEEDS", "100")))
ONLY_DEVICES = config(["gang", "predicates", "nodeorder"])
"""No queue's share applies, so only a lack of devices can keep a pod waiting."""


@pytest.mark.parametrize("seed", SEEDS)
def test_every_allocation_is_valid_and_no_pod_waits_that_could_have_its_devices(seed):
    case = Case(seed)
    world, judge = World(case.manifests, config=ONLY_DEVICES), Devices(case.manifests)
    waiting = {each["metadata"]["name"]: each for each in case.pods}
    check_cycle(world, case, judge, waiting)
    for claim in case.held:
        world.delete(claim)
        judge.held.remove(*results_of(claim))
        check_cycle(world, case, judge, waiting)


def test_all_the_devices_of_a_node_are_not_given_while_one_of_its_pools_is_incomplete():
    halves = [resource_slice("n", [device(name)], name=name, pool="late", slices=2) for name in ("a", "b")]
    wanted = [resource_claim("all", request("gpus", "All")), gang("job", 1, spec=claiming("all"))]
    world = World(node("n"), device_class(), resource_slice("n", [device("c")]), halves[0], wanted)
    assert world.cycle().binds == {}
    world.apply(halves[1])
    assert world.cycle().binds == {"job-0": "n"}
    assert len(world.cluster.pods["default/job-0"].allocations[0].results) == 3


def check_cycle(world, case, judge, waiting):
    for key, on in world.cycle().binds.items():
        wanted = case.wanted(judge, waiting.pop(key.removeprefix(f"{NAMESPACE}/")), on)
        given = given_to(world.cluster.pods[key], case)
        assert judge.faults(on, list(zip(wanted, given, strict=True))) == []
        if wanted[0]["requests"]:
            assert given[0][0]["request"] == first_choice(judge, on, wanted)
        judge.held += [result for results in given for result in results]
    for name, each in waiting.items():
        assert [on for on in case.nodes if judge.can_allocate(on, case.wanted(judge, each, on))] == [], name


def first_choice(judge, on, wanted):
    """Returns the earliest alternative of the pod's first request with which the node can serve all the rest."""
    claim, *other_claims = wanted
    request, *others = claim["requests"]
    for each in request.get("firstAvailable", ()):
        narrowed = claim | {"requests": [request | {"firstAvailable": [each]}, *others]}
        if judge.can_allocate(on, [narrowed, *other_claims]):
            return f"{request['name']}/{each['name']}"
    return request["name"]


def given_to(pod, case):
    """Returns the results of each of the pod's claims as the API would have them, in the order of `Case.wanted`."""
    by_claim = {each.claim if each.origin is Origin.CLAIM else None: each.results for each in pod.allocations}
    keys = [f"{NAMESPACE}/{each['metadata']['name']}" for each in case.claims[pod.key.removeprefix(f"{NAMESPACE}/")]]
    return [[as_in_the_api(result) for result in by_claim.get(key, ())] for key in (*keys, None)]


def as_in_the_api(result):
    entry = dict(zip(("driver", "pool", "device"), result.device, strict=True))
    entry |= {"request": result.request, "adminAccess": result.is_admin}
    if result.consumed is not None:
        entry["consumedCapacity"] = {name: Fraction(amount, 1000) for name, amount in result.consumed}
    return entry


@pytest.mark.parametrize(
    ("features", "most_devices"),
    [
        (FEATURES - {"distinct", "broken pools", "implicit", "shares"}, 6),
        ({"shares", "claims", "alternatives", "taints"}, 1),
    ],
    ids=["whole devices", "shares"],
)
def test_kube_scheduler_starts_the_same_pods(features, most_devices, control_plane, admin):
    """The cases leave out what kube-scheduler 1.34.3 gets wrong or lacks.

    With consumable capacity turned on it reads the capacity of the wrong device, and can crash, unless each node has
    only one. It gives up with an error where `All` meets a constraint, and then it tries no other node or alternative.
    """
    cases = [Case(seed, features, 1, most_devices) for seed in SEEDS[: len(SEEDS) // 2]]
    admin.create(namespace(NAMESPACE, **ADMIN_ACCESS))
    admin.create_many(
        each | {"spec": each["spec"] | {"schedulerName": "default-scheduler"}} if each["kind"] == "Pod" else each
        for case in cases
        for each in case.manifests
    )
    outcomes = first_outcomes(control_plane, f"--feature-gates=DRAConsumableCapacity={'shares' in features}")
    cases = [case for case in cases if outcomes[f"{case.name}-p0"] != "SchedulerError"]
    theirs = {case.name: outcomes[f"{case.name}-p0"] == "Bound" for case in cases}
    assert {case.name: bool(World(case.manifests, config=ONLY_DEVICES).cycle().binds) for case in cases} == theirs
    assert min(Counter(theirs.values())[verdict] for verdict in (True, False)) >= len(SEEDS) / 20
