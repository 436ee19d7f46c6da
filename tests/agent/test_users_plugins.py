"""What a user's plugin can do, and how far its faults reach."""

import pytest

from lahar.agent_plugin import Level, Plugin, Shortage
from testbed.machine import GI
from tests.agent.scenes import SHORT


def shortage(**fields):
    usual = {"scope": "heat", "level": Level.HARD, "measured": 9, "threshold": 5, "relief": lambda pod: 10}
    return Shortage(**usual | fields)


FAULTS = {
    "a hook raises": {"shortages": lambda *_: 1 / 0},
    "a hook returns nothing": {"offenders": lambda *_: None},
    "it yields what is no shortage": {"shortages": lambda *_: ["hot"]},
    "a figure is no number": {"shortages": lambda *_: [shortage(measured=float("nan"))]},
    "its resource is no text": {"shortages": lambda *_: [shortage(resource=5)]},
    "its relief raises": {"shortages": lambda *_: [shortage(relief=lambda pod: pod.heat)]},
    "its relief is no number": {"shortages": lambda *_: [shortage(relief=lambda pod: "much")]},
    "its order raises": {"shortages": lambda *_: [shortage()], "rank": lambda *_: 1 / 0},
    "it yields what is no offender": {"offenders": lambda _, sample: sample.pods},
}


@pytest.mark.parametrize("hooks", FAULTS.values(), ids=FAULTS)
def test_a_plugin_that_fails_harms_only_itself(bench, hooks):
    bench.start(type("Faulty", (Plugin,), {"name": "faulty"} | hooks), plugins={"faulty": {}})
    bench.pod("batch", GI, batch=True)
    bench.pod("service", GI)
    bench.press(SHORT)
    bench.run(0.5)
    assert [*bench.verdict.failures] == ["faulty"]
    assert bench.run(3) == ["batch"]
    assert bench.evicted[0].cause.plugin == "memory"


def test_a_plugin_may_have_an_order_of_its_own(bench):
    hooks = {"shortages": lambda *_: [shortage()], "rank": lambda _, pod, shortage: (-pod.priority,)}
    bench.start(type("Contrary", (Plugin,), {"name": "contrary"} | hooks), plugins={"contrary": {}})
    bench.pod("low", GI)
    bench.pod("high", GI, priority=7)
    assert bench.run(3) == ["high"]
