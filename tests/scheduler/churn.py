"""A random cluster in which things keep happening, stored as manifests that owe nothing to Lahar's books."""

import copy
import os
import random
from collections import Counter

import pytest

from lahar.objects.quantity import parse_amount
from lahar.scheduler.decisions import Start
from testbed import builders as b
from tests.scheduler.evicting import terminating
from tests.scheduler.harness import NOW, World, config, stamp

QUEUES = ("default", "red", "blue")
CONFIGS = (
    config(["priority", "gang", "conformance"], ["overcommit", "drf", "predicates", "proportion", "nodeorder"]),
    config(["priority", "gang"], ["drf", "predicates", "proportion", "binpack"], actions="allocate, backfill"),
    config(["gang"], ["overcommit", "predicates", "nodeorder"], actions="backfill, allocate, enqueue"),
)

seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("LAHAR_TEST_SEEDS", "30"))))


def key_of(manifest):
    meta = manifest["metadata"]
    return (manifest["kind"], f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else meta["name"])


def request_of(pod):
    asked = pod["spec"]["containers"][0]["resources"]["requests"]
    return Counter({name: parse_amount(name, amount) for name, amount in asked.items()}, pods=1)


def group_of(pod):
    return f"{pod['metadata']['namespace']}/{pod['metadata']['annotations'].get('scheduling.k8s.io/group-name')}"


def holds_node(pod):
    return "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running")


def is_live(pod):
    return holds_node(pod) and "deletionTimestamp" not in pod["metadata"]


def cycle_alike(world, other):
    """One cycle of each, which must decide the same. Nor may an audit start a job: then a wake-up was missed."""
    outcome, check = world.cycle(), other.cycle()
    assert (outcome.starts, outcome.victims, outcome.withdrawn) == (check.starts, check.victims, check.withdrawn)
    assert world.scheduler.work.audit_mismatches == 0
    return outcome


def forget_lost_members(*worlds):
    """Drops what a scheduler knows from history alone, and that a restart would lose."""
    for world in worlds:
        for job in world.cluster.jobs.values():
            job.vacated, job.claims = (), None


def share_history(kept, afresh):
    """When a job was last served, and with how much, only the process that served it knows."""
    forget_lost_members(kept)
    for key, job in afresh.cluster.jobs.items():
        known = kept.cluster.jobs[key]
        job.served_at, job.granted = known.served_at, known.granted


class Churn:
    """Every world in `worlds` is told of every change to `store`."""

    def __init__(self, seed, configs=CONFIGS):
        self.random = random.Random(seed)
        self.config = configs[seed % len(configs)]
        self.store = {}
        self.worlds = []
        self.now = NOW
        self._serial = 0
        self.put(b.priority_class("high", 100), b.priority_class("low", -100))
        for name in QUEUES:
            self.put(self._queue(name))
        for _ in range(self.random.randint(2, 6)):
            self.change_node()
        for _ in range(self.random.randint(2, 8)):
            self.submit()

    def world(self, manifests=None, **options):
        world = World(config=self.config, **options)
        world.delete(b.queue("default"))
        world.apply(list(self.store.values()) if manifests is None else manifests)
        world.now = self.now
        return world

    def watch(self, **options):
        self.worlds.append(self.world(**options))
        return self.worlds[-1]

    def all(self, kind):
        return [manifest for key, manifest in sorted(self.store.items()) if key[0] == kind]

    def put(self, *manifests):
        for manifest in manifests:
            self._serial += 1
            manifest["metadata"].setdefault("uid", f"uid-{self._serial}")
            manifest["metadata"].setdefault("creationTimestamp", stamp(NOW - 9000 + self._serial))
            self.store[key_of(manifest)] = manifest
            for world in self.worlds:
                world.apply(copy.deepcopy(manifest))

    def delete(self, manifest):
        del self.store[key_of(manifest)]
        for world in self.worlds:
            world.delete(manifest)

    def carry_out(self, outcome):
        """Does what `lahar run` would."""
        for start in (each for each in outcome.decisions if isinstance(each, Start)):
            for pod, node in start.placements:
                manifest = self.store["Pod", pod.key]
                manifest["spec"]["nodeName"] = node
                manifest["metadata"]["annotations"]["lahar.sh/queue"] = start.queue
                self.put(manifest)
        for key, status in outcome.jobs.items():
            if group := self.store.get(("PodGroup", key)):
                group["status"]["phase"] = status.phase.value
                self.put(group)

    def assert_binds_fit(self, outcome):
        for pod, node in (each for placements in outcome.starts.values() for each in placements):
            there = [each for each in self.all("Pod") if holds_node(each) and each["spec"]["nodeName"] == node]
            held, room = sum(map(request_of, there), Counter()), self.store["Node", node]["status"]["allocatable"]
            assert all(held[name] <= parse_amount(name, room[name]) for name in request_of(self.store["Pod", pod.key]))

    def assert_all_that_wait_are_told_why(self, world):
        told = {pod.key: why.code for waiting in world.shown(lambda job: job.waiting).values() for pod, why in waiting}
        assert told.keys() == {key_of(pod)[1] for pod in self.all("Pod") if "nodeName" not in pod["spec"]}
        assert "NotTried" not in told.values()

    def perhaps_terminate(self, victims):
        """Some stay queued for a while, so that there is something to withdraw."""
        if self.random.random() < 0.6:
            self.put(*(terminating(self.store["Pod", key], self.now + 30) for key in sorted(victims)))

    def stir(self):
        events = (self.submit, self.submit, self.change_pod, self.change_pod, self.change_pod, self.change_node)
        events += (self.change_queue, self.change_group, self.change_the_rest, self.run_pods)
        for _ in range(self.random.randint(0, 4)):
            self.random.choice(events)()
        self.wait(self.random.choice([0, 0, 1, 1, 20, 200]))

    def wait(self, seconds):
        self.now += seconds
        for world in self.worlds:
            world.now = self.now

    def submit(self):
        choose, name = self.random.choice, f"job{self._serial}"
        namespace, pods, roles = choose(["default", "default", "other"]), [], Counter()
        for role in self.random.sample(["lead", "hand"], choose([1, 1, 2])):
            each = self._pod_fields(name)
            roles[role] = self.random.randint(1, 4)
            pods += [
                b.pod(f"{name}-{role}-{i}", name, namespace=namespace, role=role, **copy.deepcopy(each))
                for i in range(roles[role])
            ]
        size = choose([len(pods), len(pods), self.random.randint(0, len(pods))])
        spec = {"queue": choose(QUEUES), "priorityClassName": choose(["", "", "high", "low"])}
        if self.random.random() < 0.3:
            spec["minTaskMember"] = {role: self.random.randint(0, count) for role, count in roles.items()}
        if self.random.random() < 0.5:
            total = sum(map(request_of, pods[:size]), Counter())
            spec["minResources"] = {name: f"{n}m" if name == "cpu" else str(n) for name, n in total.items()}
        self.put(b.group(name, size, namespace=namespace, **spec), *(pods if self.random.random() < 0.9 else ()))

    def change_pod(self):
        if not (pods := self.all("Pod")):
            return
        pod, roll = self.random.choice(pods), self.random.random()
        if roll < 0.3 or "deletionTimestamp" in pod["metadata"]:
            self.delete(pod)
            if self.random.random() < 0.5 and pod["spec"]["schedulerName"] == "volcano":
                self.resubmit(pod)
            return
        if roll < 0.45:
            pod["spec"].pop("schedulingGates", None)
            pod["metadata"]["labels"]["app"] = self.random.choice("xy")
        elif holds_node(pod) and roll < 0.75:
            pod["metadata"]["deletionTimestamp"] = stamp(self.now + 30)
        elif holds_node(pod):
            pod["status"]["phase"] = self.random.choice(["Succeeded", "Succeeded", "Failed"])
        self.put(pod)

    def resubmit(self, pod):
        for field in ("uid", "creationTimestamp", "deletionTimestamp"):
            pod["metadata"].pop(field, None)
        pod["spec"].pop("nodeName", None)
        self.put(pod | {"status": {"phase": "Pending"}})

    def run_pods(self):
        for pod in filter(holds_node, self.all("Pod")):
            if pod["status"]["phase"] == "Pending":
                self.put(pod | {"status": {"phase": "Running", "startTime": stamp(self.now)}})

    def change_node(self):
        choose, name = self.random.choice, f"n{self.random.randint(1, 7)}"
        if ("Node", name) in self.store and self.random.random() < 0.25:
            return self.delete(self.store["Node", name])
        spec = choose([{}] * 6 + [{"unschedulable": True}, {"taints": [{"key": "special", "effect": "NoSchedule"}]}])
        room = {"cpu": choose([4, 8, 16]), "gpu": choose([0, 4, 8]), "pods": choose([4, 110])}
        return self.put(
            b.node(name, labels={"zone": choose("ab")}, ready=self.random.random() < 0.9, spec=spec, **room)
        )

    def change_queue(self):
        name = self.random.choice(QUEUES)
        if ("Queue", name) in self.store and self.random.random() < 0.15:
            return self.delete(self.store["Queue", name])
        return self.put(self._queue(name))

    def change_group(self):
        if not (groups := self.all("PodGroup")):
            return
        group, roll = self.random.choice(groups), self.random.random()
        if roll < 0.5:
            for pod in self.all("Pod") if roll < 0.4 else ():
                if group_of(pod) == key_of(group)[1]:
                    self.delete(pod)
            self.delete(group)
        else:
            group["spec"] |= self.random.choice([{"queue": "red"}, {"minMember": 1}, {"priorityClassName": "high"}])
            self.put(group)

    def change_the_rest(self):
        choose = self.random.choice
        foreign = {"schedulerName": "default-scheduler"}
        self.put(
            choose(
                [
                    b.namespace("other", team=choose("xy")),
                    b.priority_class("high", choose([100, -200]), globalDefault=choose([False, True])),
                    b.pod(f"foreign{self._serial}", on=f"n{self.random.randint(1, 7)}", cpu=1, spec=foreign),
                ]
            )
        )

    def _queue(self, name):
        choose = self.random.choice
        limits = [{}, {}, {"capability": b.quantities(gpu=choose([4, 8]))}, {"capability": b.quantities(cpu=10)}]
        limits.append({"guarantee": {"resource": b.quantities(gpu=choose([2, 4, 100]))}})
        limits.append({"deserved": b.quantities(gpu=choose([2, 6]), cpu=choose([4, 16]))})
        return b.queue(name, state=choose(["Open"] * 9 + ["Closed"]), weight=choose([1, 1, 3]), **choose(limits))

    def _pod_fields(self, job):
        choose = self.random.choice
        anywhere = b.pod_term("zone", app="x") | {"namespaceSelector": {"matchLabels": {"team": "x"}}}
        specs = [{}] * 8 + [
            {"nodeSelector": {"zone": "a"}},
            {"tolerations": [{"operator": "Exists"}]},
            {"schedulingGates": [{"name": "example.com/wait"}]},
            b.apart(b.pod_term(job=job)),
            b.apart(anywhere),
            b.near(b.pod_term("zone", app="x")),
            b.spread("zone", job=job),
        ]
        request = choose([{}, {"cpu": 1}, {"cpu": 3}, {"cpu": 1, "gpu": 1}, {"cpu": 1, "gpu": 2}, {"cpu": 2, "gpu": 4}])
        return {"labels": {"job": job, "app": choose("xy")}, "spec": choose(specs), **request}
