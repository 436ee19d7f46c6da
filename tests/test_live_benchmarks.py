"""The live benchmarks at the size of a toy. Their figures mean nothing here: only what they count is checked."""

from math import inf

import pytest

from benchmarks.live import backlog, claims, messy
from benchmarks.live.clusters import Scale, add_running_gangs, check_outcome, new_gang, node_name, pods_of
from benchmarks.live.contenders import bare_client, schedulers
from benchmarks.live.gauges import count_writes, watching_binds
from benchmarks.live.quiet import Turn
from benchmarks.live.table import Figure, table
from testbed.builders import node, pod, queue

TOY = Scale(nodes=5, running_gangs=2, arriving_gangs=2, misfit_gangs=0, still_seconds=0, idle_seconds=0.1)


@pytest.fixture
def nodes(admin):
    admin.create(queue(), *(node(node_name(number), gpu=8) for number in range(TOY.nodes)))


def test_the_bare_client_binds_and_its_writes_are_counted(control_plane, admin, nodes):
    admin.create(*(manifests := new_gang("waiting")))
    pods, writes, changes = pods_of(manifests), count_writes(control_plane), control_plane.store.changes()

    backlog.run(control_plane, bare_client(dict.fromkeys(pods, node_name(0))), pods, TOY)

    assert count_writes(control_plane) - writes == control_plane.store.changes() - changes == len(pods)
    admin.create(pod("ninth", on=node_name(0), gpu=1))
    with pytest.raises(RuntimeError, match=r"more nvidia\.com/gpu"):
        check_outcome(control_plane, bound=9)
    with pytest.raises(RuntimeError, match="9 pods are bound, and 10 should be"):
        check_outcome(control_plane, bound=10)


def test_lahar_is_restarted_and_given_gangs(control_plane, admin, nodes):
    add_running_gangs(control_plane, TOY)
    running = admin.list("Pod")
    assert len({each["metadata"]["uid"] for each in running}) == 16
    assert len({each["spec"]["nodeName"] for each in running}) == TOY.nodes
    with watching_binds(control_plane) as binds:
        turn = Turn(control_plane, binds, schedulers(volcano=None)[0], TOY)
        figures = [*turn.arrivals(runs=1)]
    turn.check()
    assert len(figures) == 4


def test_gangs_with_claims_are_bound_and_their_devices_are_checked(control_plane, admin):
    scale = TOY._replace(gangs_with_claims=2)
    claims.add_objects(control_plane, scale)
    assert claims.run(control_plane, schedulers(volcano=None)[0], scale)
    first, *_ = admin.list("ResourceClaim")
    admin.patch("ResourceClaim", first["metadata"]["name"], {"status": None}, status=True)
    with pytest.raises(RuntimeError, match="16 pods have only 15 devices"):
        claims.check_devices(control_plane)


def test_tiny_jobs_are_timed_in_a_messy_cluster(control_plane, admin):
    scene, scale = messy.SCENES["wait-budgets"], Scale(tiny_jobs=2, seconds_between_tiny_jobs=0)
    admin.create_many(manifests := scene.cluster.manifests(0.03))

    figures = messy.run(control_plane, schedulers(volcano=None)[0], scene, manifests, scale)

    assert [figure.value < inf for figure in figures] == [True] * 3
    assert all("nodeName" in admin.get("Pod", f"tiny-{number}-1")["spec"] for number in range(2))


def test_a_cell_is_the_median_of_its_runs():
    results = {"A": [Figure("Time", "{} s", value) for value in (9, 1, 2)], "B": [Figure("Time", "{} s", 5)]}
    assert [*table("Work", results)] == ["| Work | A | B |", "|---|--:|--:|", "| Time | 2 s | 5 s |", ""]


def test_a_cell_says_why_it_has_no_figure():
    results = {"A": [Figure("Time", "{} s", inf)], "B": []}
    assert [*table("Work", results)][2] == "| Time | given up | not measured |"
