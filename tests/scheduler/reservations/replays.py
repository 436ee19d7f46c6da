"""Plays a list of jobs through the scheduler, from their arrivals to their ends."""

from math import inf

from tests.scheduler.harness import NOW, World, stamp
from tests.scheduler.reservations.scenes import nodes

NODES = 12


def replay(jobs, world, after_cycle=lambda: None):
    """When each job starts, as Lahar sees arrivals, binds and ends come from a watch."""
    jobs, starts, arrived, ended = list(jobs), {}, set(), set()
    while len(starts) < len(jobs) and world.now < inf:
        now = round(world.now - NOW)
        for i, (arrival, real, objects) in enumerate(jobs):
            if arrival <= now and i not in arrived:
                world.apply(objects)
                arrived.add(i)
            elif i in starts and starts[i] + real <= now and i not in ended:
                world.delete(objects)
                ended.add(i)
        outcome = world.cycle()
        after_cycle()
        for name in outcome.started:
            starts[i := int(name[1:])] = now
            for pod in jobs[i][2][1:]:
                bound = pod | {"spec": pod["spec"] | {"nodeName": outcome.binds[pod["metadata"]["name"]]}}
                world.apply(bound | {"status": {"phase": "Running", "startTime": stamp(world.now)}})
        moments = [start + jobs[i][1] for i, start in starts.items()] + [each[0] for each in jobs]
        world.now = min([outcome.sleep_until, *(NOW + at for at in moments if at > now)])
    return starts


def under(configuration, *cluster):
    return World(cluster or nodes(NODES), config=configuration, reports=False)
