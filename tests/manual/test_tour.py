"""The worked examples of the tour in docs/architecture.md come out as it says."""

from testbed.builders import node, pod
from tests.scheduler.evicting import CLASSES, evicting, job as ranked, since
from tests.scheduler.harness import World, plan
from tests.scheduler.reservations.scenes import HOUR, expected, job, nodes, reserving


def test_the_preemption():
    sweep = ranked("sweep", "low", 0, min_member=1)
    sweep += [pod(f"sweep-{ran}", group="sweep", on="b", gpu=2, status=since(ran)) for ran in (10, 20, 30, 40)]
    running = [ranked("train", "low", 2, on="a", gpu=4), sweep, ranked("serve", "mid", on="c", gpu=4)]
    cluster = [CLASSES, [node(name, gpu=8) for name in "abc"], running]
    outcome = plan(cluster, ranked("urgent", "high", 2, gpu=4), config=evicting())
    assert outcome.victims == ["sweep-10", "sweep-20"]
    assert outcome.nominated == {"urgent-0": "c", "urgent-1": "b"}


def test_the_backfill():
    waiting = [job("big", 3, "2h", age=4), job("endless", age=3), job("slow", 1, "2h", age=2), job("quick", 1, "30m")]
    world = World(nodes(4), job("long", 2, "1h", on=["n0", "n1"]), waiting, config=reserving())
    outcome = world.cycle()
    assert sorted(outcome.started) == ["endless", "quick"]
    assert expected(world) == {"big": HOUR}
    assert "HeldBack" in outcome.reasons["slow"]
