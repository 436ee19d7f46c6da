"""Small random clusters with one preemptor, and a plain model of the rules that can try every set of victims."""

import random
from collections import Counter
from itertools import chain, combinations, product
from typing import NamedTuple

from testbed import builders as b
from tests.scheduler.evicting import CLASSES, evicting, since
from tests.scheduler.harness import plan

PRIORITIES = {each["metadata"]["name"]: each["value"] for each in CLASSES}
RESOURCES = ("gpu", "cpu")
NODE = {"gpu": 4, "cpu": 8}


class Running(NamedTuple):
    name: str
    job: str
    node: str
    request: Counter
    minutes: int
    is_guarded: bool
    is_loud: bool
    """The preemptor may refuse to share a node with such a pod."""


class Job(NamedTuple):
    queue: str
    priority: str
    min_member: int


class Contest:
    """Half are preemptions in one queue, at times under a capability. Half are reclaims from a queue over its share."""

    plugins = ()

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.is_reclaim = choose.random() < 0.5
        self.nodes = [f"n{i}" for i in range(choose.randint(2, 4))]
        self.jobs, self.pods = {}, {}
        for number in range(12):
            self._run_job(f"job{number}")
        size = choose.randint(1, 3)
        shapes = [self._request() for _ in range(choose.choice([1, 1, 2]))]
        self.wanted = {f"new-{i}": shapes[i % len(shapes)] for i in range(size)}
        self.avoids_loud = choose.random() < 0.25
        held = self._held(self.pods)["gpu"]
        self.capability = None if self.is_reclaim or choose.random() < 0.7 else max(held, 1)
        self.their_share = choose.randint(0, held // 2)

    def decide(self):
        tiers = ["priority", "gang"], ["drf", "predicates", "capacity", *self.plugins]
        return plan(self.manifests(), config=evicting(*tiers, actions="allocate, preempt, reclaim"))

    def assert_decision_is_sound(self):
        """Every victim has a ground and no guard, the preemptor then fits, and no victim is needless."""
        outcome = self.decide()
        victims, places = set(outcome.victims), outcome.nominated
        assert bool(victims) == bool(places)
        if victims:
            assert self.may_evict(victims)
            assert self.fits(places, victims)
            assert not any(self.fits(places, victims - back) for back in self.ways_to_put_back(victims))

    def manifests(self):
        apart = b.apart(b.pod_term(noise="loud")) if self.avoids_loud else {}
        ours = {"capability": b.quantities(gpu=self.capability)} if self.capability else {}
        manifests = [CLASSES, [b.node(name, **NODE) for name in self.nodes]]
        manifests += [b.queue("ours", deserved=b.quantities(gpu=99, cpu=99), **ours)]
        manifests += [b.queue("theirs", deserved=b.quantities(gpu=self.their_share))]
        for name, job in self.jobs.items():
            manifests.append(
                b.group(name, job.min_member, phase="Running", queue=job.queue, priorityClassName=job.priority)
            )
        for pod in self.pods.values():
            labels = {"noise": "loud" if pod.is_loud else "quiet", "volcano.sh/preemptable": str(not pod.is_guarded)}
            manifests.append(
                b.pod(pod.name, pod.job, on=pod.node, labels=labels, status=since(pod.minutes), **pod.request)
            )
        manifests.append(b.group("new", len(self.wanted), phase="Inqueue", queue="ours", priorityClassName="high"))
        manifests += [b.pod(name, "new", spec=apart, **request) for name, request in self.wanted.items()]
        return manifests

    def may_evict(self, victims):
        """No guard, a ground, and no gang left in part."""
        units = []
        for name, job in self.jobs.items():
            lost = [pod for pod in self._pods_of(name) if pod in victims]
            left = len(self._pods_of(name)) - len(lost)
            if lost and 0 < left < job.min_member:
                return False
            if lost and not self.is_reclaim and PRIORITIES[job.priority] >= PRIORITIES["high"]:
                return False
            units += [lost] if lost and not left else self.units(lost)
        if any(self.pods[name].is_guarded for name in victims):
            return False
        # The queue must still be over its share when the last unit is taken.
        largest = max((self._held(unit)["gpu"] for unit in units), default=0)
        return (
            not (self.is_reclaim and victims)
            or self._held(self.pods.keys() - victims)["gpu"] + largest > self.their_share
        )

    def units(self, lost):
        """How these pods of a job that goes on are taken."""
        return [[pod] for pod in lost]

    def fits(self, places, victims):
        staying = [pod for pod in self.pods.values() if pod.name not in victims]
        for node in set(places.values()):
            here = [pod for pod in staying if pod.node == node]
            load = sum(
                chain((pod.request for pod in here), (self.wanted[name] for name in places if places[name] == node)),
                Counter(),
            )
            if any(load[resource] > NODE[resource] for resource in RESOURCES) or (
                self.avoids_loud and any(pod.is_loud for pod in here)
            ):
                return False
        gpus = sum(pod.request["gpu"] for pod in staying) + sum(request["gpu"] for request in self.wanted.values())
        return places.keys() == self.wanted.keys() and (self.capability is None or gpus <= self.capability)

    def ways_to_put_back(self, victims):
        for name, job in self.jobs.items():
            if lost := victims & set(self._pods_of(name)):
                yield lost
                if len(self._pods_of(name)) - len(lost) + 1 >= job.min_member:
                    yield from ({pod} for pod in lost)

    def harm(self, victims):
        """Whether the queue falls below its share, the highest job priority, jobs stopped, and work lost."""
        jobs, pods = {self.pods[name].job for name in victims}, [self.pods[name] for name in victims]
        work = sum(max(pod.request[name] / NODE[name] for name in RESOURCES) * pod.minutes for pod in pods)
        stopped = sum(victims.issuperset(self._pods_of(job)) for job in jobs)
        is_below = self.is_reclaim and self._held(self.pods.keys() - victims)["gpu"] < self.their_share
        return (
            is_below,
            max((PRIORITIES[self.jobs[job].priority] for job in jobs), default=0),
            stopped,
            round(work, 6),
        )

    def least_harm(self):
        """Over every set of victims and every placement. None if the preemptor cannot start."""
        sets = (set(each) for size in range(len(self.pods) + 1) for each in combinations(self.pods, size))
        placements = [
            dict(zip(self.wanted, nodes, strict=True)) for nodes in product(self.nodes, repeat=len(self.wanted))
        ]
        for harm, victims in sorted(
            ((self.harm(each), each) for each in sets if self.may_evict(each)), key=lambda each: each[0]
        ):
            if any(self.fits(places, victims) for places in placements):
                return harm
        return None

    def _run_job(self, name):
        choose, request, count = self.random, self._request(), 0
        for _ in range(choose.choice([1, 1, 2, 3, 4])):
            free = [node for node in self.nodes if self._has_room(node, request)]
            if free and len(self.pods) < 10:
                facts = (choose.randint(1, 600), choose.random() < 0.08, choose.random() < 0.2)
                self.pods[f"{name}-{count}"] = Running(f"{name}-{count}", name, choose.choice(free), request, *facts)
                count += 1
        if count:
            priority = choose.choice(["low", "low", "low", "mid", "mid", "high"])
            self.jobs[name] = Job(
                "theirs" if self.is_reclaim else "ours", priority, choose.choice([count, choose.randint(1, count)])
            )

    def _request(self):
        return Counter(gpu=self.random.choice([1, 1, 2, 2, 3, 4]), cpu=self.random.choice([1, 2, 2, 4]))

    def _has_room(self, node, request):
        load = self._held(name for name, pod in self.pods.items() if pod.node == node) + request
        return all(load[resource] <= NODE[resource] for resource in RESOURCES)

    def _held(self, names):
        return sum((self.pods[name].request for name in names), Counter())

    def _pods_of(self, job):
        return [name for name, pod in self.pods.items() if pod.job == job]
