"""Small clusters that mix unequal roles, affinity, spread, racks and queues, with the truth about each.

The truth comes from trying every set of victims, every node for every pod, and every order of the pods. It is worked
out from the rules as the manual states them, and shares no code with the scheduler.
"""

import random
from collections import Counter
from itertools import combinations, permutations, product
from typing import NamedTuple

from testbed import builders as b
from tests.scheduler.evicting import CLASSES, since
from tests.scheduler.harness import config, plan

PRIORITIES = {each["metadata"]["name"]: each["value"] for each in CLASSES}
RULES = ("roles apart", "one a node", "near the leader", "together", "spread", "avoids the loud", "one rack")
HARMS = ("a later queue", "a queue below its share", "a higher job priority", "more jobs stopped", "more work lost")
BEST, MISSED = "the best choice", "a missed start"


class Node(NamedTuple):
    gpu: int
    cpu: int
    zone: str
    rack: str


class Running(NamedTuple):
    job: str
    node: str
    gpu: int
    cpu: int
    minutes: int
    is_guarded: bool
    is_loud: bool
    is_counted: bool
    """The gang's spread constraint counts such a pod."""


class Job(NamedTuple):
    queue: str
    priority: str
    min_member: int


class Wanted(NamedTuple):
    role: str
    gpu: int
    cpu: int


class MixedCluster:
    """One gang waits. It may be placed on idle room, or preempt in its own queue, or reclaim from two others."""

    def __init__(self, seed, kind=None):
        self.random = chance = random.Random(seed)
        self.kind = kind or chance.choice(["preempt", "reclaim"])
        self.nodes = {
            f"n{i}": Node(chance.choice([4, 4, 6, 8]), chance.choice([7, 8, 12]), *map(chance.choice, ("ab", "xy")))
            for i in range(chance.randint(2, 5 if self.kind == "place" else 4))
        }
        self.jobs, self.pods = {}, {}
        for number in range(chance.randint(0, 3) if self.kind == "place" else 10):
            self._run_job(f"job{number}")
        self.wanted = {}
        for role in ("lead", "hand", "help")[: chance.choice([1, 2, 2, 3])]:
            size = Wanted(role, chance.choice([1, 1, 2, 3, 4]), chance.choice([1, 2, 4, 6]))
            for number in range(min(chance.randint(1, 3), (5 if self.kind == "place" else 4) - len(self.wanted))):
                self.wanted[f"new-{role}-{number}"] = size
        self.rules = {rule for rule in RULES if chance.random() < 0.18}
        self.shares = {queue: chance.randint(1, max(self._held(queue) * 2 // 3, 1)) for queue in ("red", "blue")}

    def verdict(self):
        """Returns how Lahar's choice compares with the truth, or None if there was nothing to find."""
        outcome, best = self._decide(), self._least_harm()
        victims, places = set(outcome.victims), outcome.binds or outcome.nominated
        if places or victims:
            assert self._may_evict(victims)
            assert self._needs_just(places, victims)
        if best is None or (self.kind != "place" and not best):
            assert not victims, "idle nodes would have done"
            return None if best is None or places else MISSED
        if not places:
            return MISSED
        worse_in = [name for name, ours, least in zip(HARMS, self._harm(victims), best, strict=False) if ours != least]
        return worse_in[0] if worse_in else BEST

    def _decide(self):
        network = {"name": "network-topology-aware", "arguments": {"hypernode.labels": ["rack"]}}
        actions = "allocate" if self.kind == "place" else "allocate, preempt, reclaim"
        tiers = ["priority", "gang"], ["drf", "predicates", "capacity", "nodeorder", network]
        return plan(self._manifests(), config=config(*tiers, actions=actions))

    def _manifests(self):
        manifests = [CLASSES, b.queue("ours", deserved=b.quantities(gpu=99, cpu=99))]
        manifests += [b.queue(name, deserved=b.quantities(gpu=share)) for name, share in self.shares.items()]
        for name, (gpu, cpu, zone, rack) in self.nodes.items():
            manifests.append(b.node(name, gpu=gpu, cpu=cpu, labels={"zone": zone, "rack": rack}))
        for name, (queue, priority, min_member) in self.jobs.items():
            manifests.append(b.group(name, min_member, phase="Running", queue=queue, priorityClassName=priority))
        for name, pod in self.pods.items():
            labels = {"loud": str(pod.is_loud), "counted": str(pod.is_counted)}
            labels["volcano.sh/preemptable"] = str(not pod.is_guarded)
            manifests.append(
                b.pod(name, pod.job, on=pod.node, labels=labels, status=since(pod.minutes), gpu=pod.gpu, cpu=pod.cpu)
            )
        rack = b.within(1) if "one rack" in self.rules else {}
        manifests.append(
            b.group("new", len(self.wanted), phase="Inqueue", queue="ours", priorityClassName="high", **rack)
        )
        for name, (role, gpu, cpu) in self.wanted.items():
            labels = {"job": "new", "role": role, "counted": "True"}
            manifests.append(b.pod(name, "new", labels=labels, spec=self._spec(role), gpu=gpu, cpu=cpu))
        return manifests

    def _spec(self, role):
        apart = {"one a node": b.pod_term(job="new"), "avoids the loud": b.pod_term(loud="True")}
        if role == "hand":
            apart["roles apart"] = b.pod_term("zone", role="lead")
        near = [b.pod_term("zone", **self._company(role))] if self._company(role) else []
        affinity = (
            b.apart(*[term for rule, term in apart.items() if rule in self.rules])["affinity"]
            | b.near(*near)["affinity"]
        )
        return {"affinity": affinity} | (b.spread("zone", counted="True") if "spread" in self.rules else {})

    def _company(self, role):
        """Returns the labels of the pods with which a pod of this role must share a zone."""
        if "near the leader" in self.rules:
            return {} if role == "lead" else {"role": "lead"}
        return {"job": "new"} if "together" in self.rules else {}

    # These methods work out the truth.

    def _least_harm(self):
        """Returns the harm of the best victims, which is empty if none are needed, or None if the gang cannot start."""
        names = [] if self.kind == "place" else list(self.pods)
        sets = (set(each) for size in range(len(names) + 1) for each in combinations(names, size))
        placements = {}
        for nodes in product(self.nodes, repeat=len(self.wanted)):
            places = dict(zip(self.wanted, nodes, strict=True))
            key = frozenset(Counter(zip(self.wanted.values(), nodes, strict=True)).items())
            if key not in placements and self._has_room(self._load(places), self._free(self.pods)):
                placements[key] = (places, self._load(places))
        for harm, victims in sorted(
            ((self._harm(each), each) for each in sets if self._may_evict(each)), key=lambda each: each[0]
        ):
            free = self._free(victims)
            if any(
                self._has_room(load, free) and self._needs_just(places, victims) for places, load in placements.values()
            ):
                return harm
        return None

    def _may_evict(self, victims):
        """Returns whether they all have a ground and no guard, and no gang is left in part."""
        largest = Counter()
        for name, job in self.jobs.items():
            pods = [each for each, pod in self.pods.items() if pod.job == name]
            if not (lost := [self.pods[each] for each in pods if each in victims]):
                continue
            left = len(pods) - len(lost)
            if 0 < left < job.min_member or any(pod.is_guarded for pod in lost):
                return False
            if self.kind == "preempt" and job.priority == "high":
                return False
            largest[job.queue] = max(largest[job.queue], lost[0].gpu * (1 if left else len(lost)))
        # A queue must still be over its share when its last pod, or its last whole job, is taken.
        return self.kind != "reclaim" or all(
            self._held(queue, victims) + last > self.shares[queue] for queue, last in largest.items()
        )

    def _harm(self, victims):
        if not victims:
            return ()
        pods = [self.pods[name] for name in victims]
        jobs = {pod.job: self.jobs[pod.job] for pod in pods}
        queues = {job.queue for job in jobs.values()} & self.shares.keys()
        gpus, cpus = (sum(node[part] for node in self.nodes.values()) for part in (0, 1))
        return (
            max((-self._held(queue) / self.shares[queue] for queue in queues), default=0),
            any(self._held(queue, victims) < self.shares[queue] for queue in queues),
            max(PRIORITIES[job.priority] for job in jobs.values()),
            sum(all(name in victims for name, pod in self.pods.items() if pod.job == job) for job in jobs),
            round(sum(max(pod.gpu / gpus, pod.cpu / cpus) * pod.minutes for pod in pods), 6),
        )

    def _needs_just(self, places, victims):
        """Returns whether the gang fits there without these victims, and none of them could be put back."""
        returning = []
        for name, job in self.jobs.items():
            pods = {each for each, pod in self.pods.items() if pod.job == name}
            if lost := pods & victims:
                returning += [lost, *({pod} for pod in lost if len(pods - lost) + 1 >= job.min_member)]
        return self._fits(places, victims) and not any(self._fits(places, victims - each) for each in returning)

    def _fits(self, places, victims):
        if places.keys() != self.wanted.keys() or not self._has_room(self._load(places), self._free(victims)):
            return False
        staying = [pod for name, pod in self.pods.items() if name not in victims]
        placed = [(self.wanted[name].role, node) for name, node in places.items()]
        zones = {role: {self.nodes[node].zone for its, node in placed if its == role} for role in ("lead", "hand")}
        broken = {
            "one a node": len(set(places.values())) < len(places),
            "avoids the loud": any(pod.is_loud and pod.node in places.values() for pod in staying),
            "roles apart": zones["lead"] & zones["hand"],
            "one rack": len({self.nodes[node].rack for node in places.values()}) > 1,
        }
        if any(broken.get(rule) for rule in self.rules):
            return False
        counted = Counter(self.nodes[pod.node].zone for pod in staying if pod.is_counted)
        in_zones = [(role, self.nodes[node].zone) for role, node in placed]
        return any(self._works_in_order(order, counted.copy()) for order in set(permutations(in_zones)))

    def _works_in_order(self, order, counted):
        for position, (role, zone) in enumerate(order):
            if company := self._company(role):
                there = {its_zone for its, its_zone in order[:position] if company.get("role", its) == its}
                # The first of the pods that want each other's company may go anywhere.
                if zone not in there and (there or "role" in company):
                    return False
            if "spread" in self.rules and counted[zone] > min(counted[node.zone] for node in self.nodes.values()):
                return False
            counted[zone] += 1
        return True

    def _load(self, places):
        load = {}
        for name, node in places.items():
            gpu, cpu = load.get(node, (0, 0))
            load[node] = (gpu + self.wanted[name].gpu, cpu + self.wanted[name].cpu)
        return load

    def _free(self, victims=()):
        free = {name: [node.gpu, node.cpu] for name, node in self.nodes.items()}
        for name, pod in self.pods.items():
            if name not in victims:
                free[pod.node][0] -= pod.gpu
                free[pod.node][1] -= pod.cpu
        return free

    @staticmethod
    def _has_room(load, free):
        return all(gpu <= free[node][0] and cpu <= free[node][1] for node, (gpu, cpu) in load.items())

    def _held(self, queue, victims=()):
        return sum(
            pod.gpu for name, pod in self.pods.items() if self.jobs[pod.job].queue == queue and name not in victims
        )

    def _run_job(self, name):
        chance, count = self.random, 0
        gpu, cpu = chance.choice([1, 1, 2, 2, 3, 4]), chance.choice([1, 2, 2, 4])
        for _ in range(chance.choice([1, 1, 2, 3])):
            nodes = [node for node in self.nodes if self._has_room({node: (gpu, cpu)}, self._free())]
            if nodes and len(self.pods) < 9:
                marks = (chance.random() < share for share in (0.06, 0.2, 0.2))
                self.pods[f"{name}-{count}"] = Running(
                    name, chance.choice(nodes), gpu, cpu, chance.randint(1, 600), *marks
                )
                count += 1
        if count:
            queue = chance.choice(["red", "blue"]) if self.kind == "reclaim" else "ours"
            priority = chance.choice(["low", "low", "low", "mid", "mid", "high"])
            self.jobs[name] = Job(queue, priority, chance.choice([count, chance.randint(1, count)]))
