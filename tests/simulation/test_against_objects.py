"""The engine and the cycle take short cuts. A driver that gets whole objects, and takes none, does the same."""

import random
from datetime import UTC, datetime
from heapq import heappop, heappush
from itertools import count
from math import inf

import pytest
from msgspec.structs import replace

from lahar import objects
from lahar.cluster import Cluster
from lahar.cluster.events import ObjectDeleted
from lahar.objects.meta import Condition
from lahar.objects.pod import PodStatus
from lahar.objects.volcano import PodGroupStatus
from lahar.plugins import BUILT_IN
from lahar.scheduler import Scheduler, load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.decisions import Evict, JobStatus, Start
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.status import Reporter
from tests.scheduler.harness import config
from tests.simulation.replays import job, replay_of, scenario_of

_PLACING = ["drf", "predicates", "proportion", "binpack"]
_EVICTING = {"actions": "enqueue, allocate, preempt, reclaim", "evictions": {"claimRate": 1e6}}
CONFIGS = {
    "default": DEFAULT,
    "evicting": config(["priority", "gang"], _PLACING, **_EVICTING),
    "reserving": config(["priority", "gang", "reservation"], _PLACING, **_EVICTING),
}


class Watched:
    def __init__(self, scenario, layout):
        self.cluster, self.binds = Cluster(), []
        self.scheduler = Scheduler(load_configuration(layout, BUILT_IN).configuration)
        self.pods, self.arrivals, self.working, self.agenda, self.order = {}, {}, {}, [], count()
        for item in scenario.initial:
            self.cluster.apply(item)
        for arrival in scenario.arrivals:
            self.at(arrival.at, self.arrive, arrival)

    def at(self, moment, *call):
        heappush(self.agenda, (moment, next(self.order), call))

    def run(self):
        due = inf
        while self.agenda or due <= self.now:
            self.now = min(due, self.agenda[0][0] if self.agenda else inf)
            self.date = datetime.fromtimestamp(self.now, UTC)
            while self.agenda and self.agenda[0][0] <= self.now:
                event, *about = heappop(self.agenda)[2]
                event(*about)
            *decisions, sleep = self.scheduler.cycle(self.cluster, self.now)
            due = self.now if [each for each in decisions if self.carry_out(each)] else sleep.until
        return self.binds

    def carry_out(self, decision):
        """Says whether the watch has news."""
        match decision:
            case Start(key, placements):
                self.binds += [(self.now, pod.key, node) for pod, node in placements]
                status = PodStatus("Running", (Condition("PodScheduled", "True", "", "", self.date),), "", self.date)
                for pod, node in placements:
                    old = self.pods[pod.key]
                    self.put(replace(old, spec=replace(old.spec, node_name=node), status=status))
                if key not in self.working and self.has_minimum(key):
                    self.working[key] = self.now
                    self.at(self.now + self.arrivals[key].duration, self.finish, key, self.now)
            case Evict(victims=victims):
                for victim in victims:
                    old, deadline = self.pods[victim.pod.key], self.now + victim.grace_seconds
                    going = replace(old.metadata, deletion_timestamp=datetime.fromtimestamp(deadline, UTC))
                    self.put(replace(old, metadata=going))
                    self.at(deadline, self.replace, old)
                    if not self.has_minimum(victim.job):
                        self.working.pop(victim.job, None)
            case JobStatus() if decision.key in self.arrivals:
                self.cluster.apply(replace(self.arrivals[decision.key].group, status=PodGroupStatus(decision.phase)))
        return isinstance(decision, Start | Evict)

    def members(self, key):
        return [pod for name, pod in self.pods.items() if name.rpartition("-")[0] == key]

    def has_minimum(self, key):
        running = [pod for pod in self.members(key) if pod.spec.node_name and not pod.metadata.deletion_timestamp]
        return len(running) >= self.arrivals[key].group.spec.min_member

    def put(self, pod):
        self.pods[pod.metadata.key] = pod
        self.cluster.apply(pod)

    def create(self, like, name):
        meta = replace(like.metadata, name=name, uid=str(next(self.order)), creation_timestamp=self.date)
        self.put(objects.Pod(meta, replace(like.spec, node_name="")))

    def arrive(self, arrival):
        self.arrivals[arrival.group.metadata.key] = arrival
        self.cluster.apply(arrival.group)
        for pod, copies, first in arrival.pods:
            for number in range(first - 1, first + copies):
                self.create(pod, f"{arrival.group.metadata.name}-{number}")

    def replace(self, victim):
        if self.pods.pop(victim.metadata.key, None):
            self.cluster.apply(ObjectDeleted(objects.Pod, victim.metadata.key))
            self.create(victim, victim.metadata.name)

    def finish(self, key, began):
        if self.working.get(key) == began:
            for pod in self.members(key):
                self.put(replace(pod, status=PodStatus("Succeeded")))
                self.cluster.apply(ObjectDeleted(objects.Pod, self.pods.pop(pod.metadata.key).metadata.key))
            self.cluster.apply(ObjectDeleted(objects.PodGroup, key))
            del self.arrivals[key], self.working[key]


def random_jobs(seed):
    dice = random.Random(seed)
    for number in range(30):
        pods, duration = dice.choice([1, 1, 2, 3]), dice.randrange(10, 400, 10)
        size = {"pods": pods, "minimum": dice.choice([1, pods, pods]), "gpus": dice.choice([1, 4, 8]), "cpu": 4}
        rank = {"queue": dice.choice("ab"), "priority": dice.choice([0, 0, 1])}
        yield job(f"j{number}", dice.randrange(0, 1200, 10), duration, estimate=duration * 2, **size, **rank)


def go_the_long_way(monkeypatch):
    """Pods are placed one by one, room is counted afresh, and every step of a cycle is taken."""
    monkeypatch.setattr(Placer, "choose_several", lambda *_: [])
    monkeypatch.setattr("lahar.scheduler.placement.counts._ROOMS_KEPT", 0)
    monkeypatch.setattr(Cycle, "has_unfinished_work", property(lambda _: True))
    monkeypatch.setattr(Reporter, "_runs_in_full", lambda *_: False)


@pytest.mark.parametrize("layout", CONFIGS)
@pytest.mark.parametrize("seed", range(2))
def test_the_same_pods_are_bound_to_the_same_nodes_at_the_same_times(layout, seed, monkeypatch):
    scenario = scenario_of(list(random_jobs(seed)), nodes=3)
    engine = replay_of(scenario, CONFIGS[layout]).engine
    played = ((engine.now, start) for starts in engine.play(scenario.arrivals) for start in starts)
    binds = [(now, pod.key, node) for now, start in played for pod, node in start.placements]
    go_the_long_way(monkeypatch)
    assert binds == Watched(scenario, CONFIGS[layout]).run()
    assert (engine.finished, engine.evictions > 0) == (30, layout != "default")
