"""The core keeps nothing of what has gone, but in caches of a bounded size."""

import gc
from collections import Counter, deque
from functools import reduce
from operator import and_, or_
from types import FunctionType, ModuleType

import pytest

from lahar.cluster.events import BindRefused
from lahar.objects.history import Stored
from testbed.soak.__main__ import is_flat
from testbed.soak.scene import CONFIGURATION, Scene
from tests.scheduler.harness import World, flatten, stamp


def play(world, number):
    scene, pods = Scene(number), {}

    def submit(*manifests):
        pods.update({each["metadata"]["name"]: each for each in flatten(manifests) if each["kind"] == "Pod"})
        world.apply(manifests)
        for outcome in world.settle():
            for key, node in outcome.binds.items():
                name = key.partition("/")[2]
                if name == "refused-0":
                    world.cluster.apply(BindRefused(key, "", "denied", retry_at=world.now + 2))
                else:
                    pods[name]["spec"]["nodeName"], pods[name]["status"]["phase"] = node, "Running"
                    world.apply(pods[name])
            for key in outcome.victims:
                victim = pods[key.partition("/")[2]]
                victim["metadata"]["deletionTimestamp"] = stamp(world.now + 30)
                world.apply(victim)

    submit(scene.setting, scene.residents)
    submit(scene.preemptor, scene.others)
    world.delete(scene.shaken, [pod for pod in pods.values() if "deletionTimestamp" in pod["metadata"]])
    submit(scene.shaken)
    assert all("nodeName" in pod["spec"] for pod in scene.preemptor[1:])
    world.delete(scene.residents, scene.preemptor, scene.others, scene.setting)
    world.cycle(after=600)
    # Usage is kept for as long as it counts. So time passes, and the history is brought up to date as for a write.
    world.cycle(after=500 * 86_400)
    deque(world.cluster.history.copy_into(Stored(1, 0, {}), world.now), maxlen=0)


def sizes(*roots):
    """The entries in all that can be reached, by the attribute that leads to them."""
    gc.collect()
    found, seen, line = Counter(), set(), deque((type(root).__name__, root) for root in roots)
    while line:
        name, item = line.popleft()
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType):
            continue
        seen.add(id(item))
        if isinstance(item, dict | list | set | frozenset | tuple | deque):
            found[name] += len(item)
            line.extend((name, each) for each in gc.get_referents(item))
        else:
            fields = [*getattr(item, "__dict__", ()), *getattr(type(item), "__slots__", ())]
            line.extend((f"{type(item).__name__}.{field}", getattr(item, field, None)) for field in fields)
    return found


@pytest.mark.slow
def test_churn_leaves_nothing_behind(monkeypatch):
    for limit in ("node_table._CHANGES_KEPT", "node_table._COLUMNS_KEPT", "neighbours._LABELS_KEPT"):
        monkeypatch.setattr(f"lahar.cluster.{limit}", 8)
    monkeypatch.setattr("lahar.cluster.devices.catalog._SELECTORS_KEPT", 2)
    monkeypatch.setattr("lahar.cluster.history.run_times._MOST_PROFILES", 8)
    world, samples = World(config=CONFIGURATION), []
    for number in range(30):
        play(world, number)
        if number >= 4:
            samples.append(sizes(world.cluster, world.scheduler))
    # A cache fills and empties in turn, so what counts is whether it ever comes down to an earlier size again.
    early, late = reduce(or_, samples[:12]), reduce(and_, samples[-12:])
    assert early.total() > 100
    assert late - early == Counter()


def test_the_soak_allows_for_warming_up_but_not_for_a_leak_or_too_few_rounds():
    assert is_flat([80, 90, *[100] * 10])
    assert not is_flat(list(range(100, 112)))
    assert not is_flat([100] * 3)
