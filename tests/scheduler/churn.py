"""The one generator: a random cluster in which things keep happening, with a random mix of every feature.

The cluster is stored as plain manifests, so what a test reads from it owes nothing to the scheduler's own state. A new
feature joins `FEATURES`, adds to the configuration and to the objects below, and so meets every invariant in
`test_invariants.py`.
"""

import copy
import json
import os
import random
from collections import Counter

import pytest

from lahar.cluster.events import BindRefused, EvictionFailed, LoadsMeasured
from lahar.objects.job_priorities import JobPriority, encode_job_priorities
from lahar.objects.node_load import Load
from lahar.objects.podgroups import lasting_uid
from lahar.objects.quantity import parse_amount
from lahar.scheduler.model.decisions import Start
from testbed import builders as b, storage
from tests.other_gangs import COSCHEDULING, LABEL, QUEUE, SUFFIXES, join
from tests.scheduler.churn_devices import MODEL, DeviceChurn, vgpu_node_fields
from tests.scheduler.churn_jobs import JobChurn
from tests.scheduler.evicting import terminating
from tests.scheduler.harness import NOW, World, as_object, config, stamp
from tests.scheduler.stage import budget
from tests.scheduler.topology.trees import hypernodes, random_tree
from tests.scheduler.users_code import Meddle, Whims

FEATURES = (
    "preemption",
    "reservations",
    "topology",
    "volumes",
    "shuffle",
    "guards",
    "queue tree",
    "node groups",
    "quotas",
    "scores",
    "selfish tenants",
    "another scheduler",
    "refusals",
    "brake",
    "backlog",
    "devices",
    "models",
)
USERS_CODE = "users' code"
"""This feature goes by the seed alone and draws no number, so a seed can be compared with and without it."""
USERS = "users and time"
"""This feature draws from a stream of its own, for the same reason."""
OTHER_GANGS = "other kinds of PodGroup"
"""This one does too."""
MAINTENANCE = "lahar.sh/maintenance"
"""So does this one, which is named after its annotation."""
VOLCANO_JOBS = "Volcano Jobs"
"""This feature and the next have streams of their own too."""
SPECIAL_RULES = "special rules"
"""These are the rules that an operator gives one queue or job, and those that few pods have."""
QUEUES = ("default", "red", "blue")
NODES = [f"n{i}" for i in range(1, 8)]
NODE_GROUP = "volcano.sh/nodegroup-name"
GROUP_LIMITS = "volcano.sh/nodegroup-resource-limits"
MODELS = ("H100", "L4")
GUARDED = {"volcano.sh/preemptable": "false"}
GROUP = "scheduling.k8s.io/group-name"
CHARGED_QUEUE = "lahar.sh/queue"
USER, HOLD = "lahar.sh/user", "lahar.sh/hold"
NAMESPACES, JOB_PRIORITIES = "lahar.sh/namespaces", "lahar.sh/job-priorities"
PER_USER, MIN_RUNTIME = "lahar.sh/max-per-user", "lahar.sh/min-runtime"

_ACTIONS = ("enqueue, allocate, backfill", "allocate, backfill", "backfill, allocate, enqueue")
_ACTIONS_THAT_PREEMPT = (
    "enqueue, allocate, preempt, reclaim, backfill",
    "enqueue, allocate, preempt, backfill",
    "reclaim, preempt, allocate, backfill",
    "enqueue, allocate, gangreclaim, gangpreempt, backfill",
)
_RESERVERS = (
    {"name": "reservation"},
    {"name": "reservation", "arguments": {"depth": 3, "order": "shortest", "maxWait": "8900s"}},
    {"name": "reservation", "arguments": {"depth": 2, "maxWait": "1m"}},
    {"name": "sla", "arguments": {"sla-waiting-time": "9000s"}},
)
_LOADS = {"thresholds": {"cpu": 30, "memory": 30}, "targetThresholds": {"cpu": 70, "memory": 70}}
_STRATEGIES = [{"name": "lowNodeUtilization", "params": _LOADS}]
_SHUFFLERS = (
    {"name": "rescheduling", "arguments": {"interval": "1m", "strategies": _STRATEGIES}},
    {"name": "tdm", "arguments": {"tdm.revocable-zone.noon": "11:00-12:05"}},
)
_CARD_POLICIES = ({}, {"deviceshare.SchedulePolicy": "binpack", "deviceshare.ScheduleWeight": 1})
_OWN_STRATEGY = {
    "volcano.sh/resource-strategy-scoring-type": "MostAllocated",
    "volcano.sh/resource-strategy-weight": '{"cpu": 1}',
}

seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("LAHAR_TEST_SEEDS", "12"))))


def key_of(manifest):
    """The key of a PodGroup is that of its job."""
    meta = manifest["metadata"]
    name = meta["name"] + SUFFIXES.get(manifest["apiVersion"], "")
    return (manifest["kind"], f"{meta['namespace']}/{name}" if "namespace" in meta else name)


def request_of(pod):
    asked = pod["spec"]["containers"][0]["resources"]["requests"]
    return Counter({name: parse_amount(name, amount) for name, amount in asked.items()}, pods=1)


def group_of(pod):
    meta = pod["metadata"]
    if LABEL in meta["labels"]:
        return f"{meta['namespace']}/{meta['labels'][LABEL]}:coscheduling"
    if "schedulingGroup" in pod["spec"]:
        return f"{meta['namespace']}/{pod['spec']['schedulingGroup']['podGroupName']}:kubernetes"
    return f"{meta['namespace']}/{meta['annotations'].get(GROUP)}"


def holds_node(pod):
    return "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running")


def is_live(pod):
    return holds_node(pod) and "deletionTimestamp" not in pod["metadata"]


class Churn:
    """Every world in `worlds` is told of every change to `store`.

    One seed in five has all of `FEATURES`. The others have each with an even chance, since a feature can hide another's
    faults as well as bring them out.
    """

    def __init__(self, seed, *, needs=(), without=()):
        self.random = random.Random(seed)
        chosen = {each for each in FEATURES if self.random.random() < 0.5 or seed % 5 == 0}
        by_seed = {
            USERS_CODE: seed % 5 in (0, 2),
            "consolidation": seed % 3 == 0,
            USERS: seed % 5 == 0 or seed % 2,
            MAINTENANCE: seed % 9 in (1, 4),
            VOLCANO_JOBS: seed % 4 == 2,
            SPECIAL_RULES: seed % 8 in (3, 6),
            OTHER_GANGS: seed % 5 == 0 or seed % 4 == 1,
        }
        chosen.update(feature for feature, is_on in by_seed.items() if is_on)
        self._of_users = random.Random(-seed - 1)
        self._of_gangs = random.Random(f"gangs {seed}")
        self._of_windows = random.Random(f"windows {seed}")
        self._of_rules = random.Random(f"rules {seed}")
        self.features = chosen.union(needs).difference(without)
        self.config = self._configuration()
        if USERS_CODE in self.features:
            self._configure_users_code(seed)
        if USERS in self.features and self._of_users.random() < 0.8:
            self._configure_fair_share()
        if SPECIAL_RULES in self.features:
            self._configure_special_rules()
        self.store, self.worlds, self.loads, self.tree = {}, [], {}, {}
        self.now = NOW
        self._serial = 0
        self.put(b.priority_class("high", 100), b.priority_class("low", -100), *map(self._queue, QUEUES))
        if "queue tree" in self.features:
            self.put(b.queue("root"), self._queue("colours"))
        if "volumes" in self.features:
            self.put(storage.local_class(), storage.storage_class("made"))
            self.put(*(storage.csi_node(name, self.random.randint(1, 4)) for name in NODES))
        self.devices = DeviceChurn(self, NODES) if "devices" in self.features else None
        for _ in range(self.random.randint(3, 9)):
            self.change_node()
        if "topology" in self.features:
            self.rewire()
        for _ in range(self.random.randint(1, 4)):
            self.submit()
        for _ in range(self.random.randint(1, 3)):
            self.submit_plain("low")
        self.volcano_jobs = JobChurn(self, seed)
        for _ in range(2 if VOLCANO_JOBS in self.features else 0):
            self.volcano_jobs.submit(QUEUES)

    def world(self, manifests=None, plugins=(), **options):
        """Returns a scheduler that has just started on the cluster as it stands."""
        world = World(config=self.config, plugins=[Whims, Meddle, *plugins], **options)
        world.delete(b.queue("default"))
        world.apply(list(self.store.values()) if manifests is None else manifests)
        world.cluster.apply(LoadsMeasured(self.loads))
        world.now = self.now
        return world

    def watch(self, **options):
        self.worlds.append(self.world(**options))
        return self.worlds[-1]

    def all(self, kind):
        return [manifest for key, manifest in sorted(self.store.items()) if key[0] == kind]

    def put(self, *manifests):
        if OTHER_GANGS in self.features and manifests and manifests[0]["kind"] == "PodGroup":
            self._declare_in_another_kind(*manifests)
        for manifest in manifests:
            self._serial += 1
            if USERS in self.features and "uid" not in manifest["metadata"]:
                self._add_users_and_time(manifest)
            if MAINTENANCE in self.features and "uid" not in manifest["metadata"]:
                self._add_window_or_runtime(manifest)
            if SPECIAL_RULES in self.features and "uid" not in manifest["metadata"]:
                self._add_special_rules(manifest)
            manifest["metadata"].setdefault("uid", f"uid-{self._serial}")
            manifest["metadata"].setdefault("creationTimestamp", stamp(NOW - 9000 + self._serial))
            self.store[key_of(manifest)] = manifest
            for world in self.worlds:
                world.apply(manifest)

    def delete(self, manifest):
        del self.store[key_of(manifest)]
        for world in self.worlds:
            world.delete(manifest)

    def wait(self, seconds):
        self.now += seconds
        for world in self.worlds:
            world.now = self.now

    # These methods play `lahar run` and the API server.

    def carry_out(self, outcome, check=lambda: None):
        """Calls `check` while the cluster shows every bind. Some may be refused afterwards."""
        starts = [each for each in outcome.decisions if isinstance(each, Start)]
        refused = [each.placements[-1].pod for each in starts if self._happens("refusals", 0.1)]
        before = {pod: copy.deepcopy(self.store["Pod", pod.key]) for pod in refused}
        for start in starts:
            if start.claims:
                for binding in start.claims.bindings:
                    self._bind_claim(*binding)
                nodes = dict(start.placements)
                for pod, allocations in start.claims.devices:
                    self.devices.write(self.store["Pod", pod.key], nodes[pod], allocations)
            for pod, node in start.placements:
                self._bind(self.store["Pod", pod.key], node, start.queue, is_told=pod not in before)
        self._write_holds(outcome)
        for key, status in outcome.jobs.items():
            if group := self.store.get(("PodGroup", key)):
                group["status"]["phase"] = status.phase.value
                self.put(group)
        check()
        for pod, manifest in before.items():
            self.store["Pod", pod.key] = manifest
            for world in self.worlds:
                world.cluster.apply(BindRefused(pod.key, pod.uid, "denied", self.now + 5))
        if self.devices:
            self.devices.free_claims(undone={pod.uid for pod in refused})

    def _write_holds(self, outcome):
        for eviction in outcome.evictions:
            if eviction.action == "timelimit" and (group := self.store.get(("PodGroup", eviction.victims[0].job))):
                group["metadata"]["annotations"] = group["metadata"]["annotations"] | {HOLD: "true"}
                self.put(group)

    def evict(self, victims):
        """Some victims stay queued for a while, so that there is something to withdraw. Some are refused."""
        pods = [self.store["Pod", key] for key in sorted(victims)]
        if self._happens("refusals", 0.15):
            for pod in pods:
                for world in self.worlds:
                    world.cluster.apply(EvictionFailed(key_of(pod)[1], pod["metadata"]["uid"], "denied", self.now + 30))
        elif self.random.random() < 0.6:
            self.put(*(terminating(pod, self.now + self._grace_of(pod)) for pod in pods))

    def _bind(self, pod, node, queue, *, is_told):
        pod["spec"]["nodeName"] = node
        pod["metadata"]["annotations"][CHARGED_QUEUE] = queue
        pod["status"]["conditions"] = [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(self.now)}
        ]
        if is_told:
            self.put(pod)

    def _bind_claim(self, key, node, name):
        claim = self.store["PersistentVolumeClaim", key]
        if claim["status"]["phase"] == "Bound":
            return
        made = storage.volume(f"made-{self._serial}", 2, of="made", on=node, modes=claim["spec"]["accessModes"])
        volume = self.store["PersistentVolume", name] if name else made
        assert "claimRef" not in volume["spec"], "a volume is given twice"
        volume["spec"]["claimRef"] = {field: claim["metadata"][field] for field in ("namespace", "name")}
        claim["spec"]["volumeName"] = volume["metadata"]["name"]
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
        volume["status"] = claim["status"] = {"phase": "Bound"}
        self.put(*self.random.sample([volume, claim], 2))

    # These methods play the tenants, the operator and the nodes.

    def stir(self):
        events = [self.submit, self.submit_plain, self.change_pod, self.change_pod, self.change_pod, self.change_node]
        events += [self.change_queue, self.change_group, self.change_the_rest, self.run_pods, self.end_job]
        by_feature = {
            "preemption": self.submit_plain,
            "backlog": self.submit_odd_sizes,
            "consolidation": self.scatter,
            "topology": self.rewire,
            "volumes": self.add_volume,
            "shuffle": self.measure_loads,
            "guards": self.change_budget,
            "quotas": self.change_quota,
            "another scheduler": self.nominate_foreign_pod,
            "devices": self.devices and self.devices.publish,
        }
        events += [event for feature, event in by_feature.items() if feature in self.features]
        for _ in range(self.random.randint(0, 5)):
            self.random.choice(events)()
        if SPECIAL_RULES in self.features and self._of_rules.random() < 0.1:
            self.give_priority()
        if VOLCANO_JOBS in self.features:
            self.volcano_jobs.stir(QUEUES)
        self.wait(self.random.choice([0, 0, 1, 1, 20, 200]))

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
        if self._happens("topology", 0.7):
            spec |= self._topology(pods)
        if self._happens("volumes", 0.4):
            self._give_claims(pods)
        if self._happens("devices", 0.4):
            self.devices.ask(pods)
        group = b.group(name, size, namespace=namespace, annotations=self._group_annotations(), **spec)
        self.put(group, *(pods if self.random.random() < 0.9 else ()))

    def submit_odd_sizes(self):
        """Submits jobs that differ in little but their size, as those of a backlog do."""
        choose = self.random.choice
        queue, priority, states_minimum = choose(QUEUES), choose(["", "", "high"]), choose([False, True])
        for _ in range(self.random.randint(3, 7)):
            size, cpu, gpu = choose([1, 1, 2]), self.random.randrange(100, 5000), choose([1, 1, 2, 4])
            fields = {"priorityClassName": priority, "annotations": self._group_annotations()}
            if states_minimum:
                fields["minResources"] = b.quantities(cpu=f"{cpu * size}m", gpu=gpu * size)
            each = self._pod_fields(f"job{self._serial}", is_plain=True) | {"cpu": f"{cpu}m", "gpu": gpu}
            job = b.gang(f"job{self._serial}", size, queue=queue, group_fields=fields, role="hand", **each)
            self.put(*map(copy.deepcopy, job if self.random.random() < 0.9 else job[:1]))

    def submit_plain(self, priority=None):
        """Most odd jobs never start, so these keep the GPUs contested."""
        choose = self.random.choice
        size, priority = choose([1, 1, 2, 3, 5]), priority or choose(["", "high", "high"])
        fields = {"priorityClassName": priority, "annotations": self._group_annotations()}
        fields |= choose([{}, b.within(1), b.within(2)]) if self._happens("topology", 0.5) else {}
        each = self._pod_fields(f"job{self._serial}", is_plain=True) | {"cpu": "500m", "gpu": choose([1, 2, 2, 4])}
        minimum, queue = choose([1, size]), choose([*QUEUES, "default", "default"])
        job = b.gang(
            f"job{self._serial}", size, min_member=minimum, queue=queue, group_fields=fields, role="hand", **each
        )
        job = list(map(copy.deepcopy, job))
        if self._happens("devices", 0.6):
            self.devices.ask(job[1:])
        self.put(*job)

    def scatter(self):
        """Leaves no node of GPUs idle, and submits a job that wants a whole one."""
        busy = {pod["spec"]["nodeName"] for pod in self.all("Pod") if holds_node(pod) and b.GPU in request_of(pod)}
        sizes = {key_of(node)[1]: int(node["status"]["allocatable"].get(b.GPU, 0)) for node in self.all("Node")}
        for name in [name for name, gpus in sizes.items() if gpus and name not in busy]:
            each = self._pod_fields(f"job{self._serial}") | {"cpu": "500m", "gpu": 1, "on": name}
            self.put(*map(copy.deepcopy, b.gang(f"job{self._serial}", 1, role="hand", **each)))
        each = self._pod_fields(f"job{self._serial}", is_plain=True) | {"cpu": 1, "gpu": max(sizes.values(), default=1)}
        self.put(*map(copy.deepcopy, b.gang(f"job{self._serial}", 1, role="hand", **each)))

    def end_job(self):
        if groups := self.all("PodGroup"):
            group = self.random.choice(groups)
            for pod in self.all("Pod"):
                if group_of(pod) == key_of(group)[1]:
                    self.delete(pod)
            self.delete(group)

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
            pod = terminating(pod, self.now + self._grace_of(pod))
        elif holds_node(pod):
            pod["status"]["phase"] = self.random.choice(["Succeeded", "Succeeded", "Failed"])
        self.put(pod)

    def resubmit(self, pod):
        if self.volcano_jobs.owns(pod):
            return
        for field in ("uid", "creationTimestamp", "deletionTimestamp"):
            pod["metadata"].pop(field, None)
        pod["spec"].pop("nodeName", None)
        for written in (CHARGED_QUEUE, "volcano.sh/vgpu-ids-new"):
            pod["metadata"]["annotations"].pop(written, None)
        self.put(pod | {"status": {"phase": "Pending"}})

    def run_pods(self):
        for pod in filter(holds_node, self.all("Pod")):
            if pod["status"]["phase"] == "Pending":
                self.put(pod | {"status": pod["status"] | {"phase": "Running", "startTime": stamp(self.now)}})

    def change_node(self):
        choose, name = self.random.choice, self.random.choice(NODES)
        if ("Node", name) in self.store and self.random.random() < 0.25:
            return self.delete(self.store["Node", name])
        spec = choose([{}] * 6 + [{"unschedulable": True}, {"taints": [{"key": "special", "effect": "NoSchedule"}]}])
        room = {"cpu": choose([4, 8, 16]), "gpu": choose([0, 4, 4, 8]), "pods": choose([4, 110, 110])}
        labels = {"zone": choose("ab"), NODE_GROUP: choose("xyz")}
        if self._happens("shuffle", 0.2):
            labels["volcano.sh/revocable-zone"] = "noon"
        if "models" in self.features:
            labels[MODEL] = choose(MODELS)
        if self.devices and name in NODES[::2]:
            room |= vgpu_node_fields(name)
        return self.put(b.node(name, labels=labels, ready=self.random.random() < 0.9, spec=spec, **room))

    def change_queue(self):
        name = self.random.choice(QUEUES)
        if ("Queue", name) in self.store and self.random.random() < 0.08:
            return self.delete(self.store["Queue", name])
        return self.put(self._queue(name))

    def change_group(self):
        if not (groups := self.all("PodGroup")):
            return
        group, roll = self.random.choice(groups), self.random.random()
        if roll < 0.2:
            self.delete(group)
        else:
            edits = [{"queue": "red"}, {"minMember": 1}, {"priorityClassName": "high"}]
            if "selfish tenants" in self.features:
                edits += [{"minMember": group["spec"]["minMember"] + 1}, {"minResources": {"cpu": "1e6"}}]
            group["spec"] |= self.random.choice(edits)
            group["metadata"]["annotations"] = {k: v for k, v in group["metadata"]["annotations"].items() if k != HOLD}
            self.put(group)

    def change_the_rest(self):
        choose = self.random.choice
        cpu = 10**6 if self._happens("selfish tenants", 0.2) else 1
        others = [
            b.namespace("other", team=choose("xy")),
            b.priority_class("high", choose([100, -200]), globalDefault=choose([False, True])),
            b.pod(f"foreign{self._serial}", on=choose(NODES), cpu=cpu, spec={"schedulerName": "default-scheduler"}),
        ]
        self.put(choose(others))

    def give_priority(self):
        """Does what `lahar priority` does."""
        if groups := self.all("PodGroup"):
            group, root = self._of_rules.choice(groups), self.store.get(("Queue", "root"), b.queue("root"))
            given = JobPriority(lasting_uid(as_object(group).metadata), self._of_rules.choice(["high", "low"]))
            root["metadata"]["annotations"][JOB_PRIORITIES] = encode_job_priorities({key_of(group)[1]: given})
            self.put(root)

    def rewire(self):
        self.tree = random_tree(self.random, NODES)
        self.put(*hypernodes(self.tree))

    def add_volume(self):
        modes = (storage.ONCE, storage.MANY, storage.ONE_POD)
        self.put(storage.volume(f"disk{self._serial}", 2, on=self.random.choice(NODES), modes=modes))

    def measure_loads(self):
        self.loads = {name: Load(self.random.choice([0, 10, 50, 95]), 10, self.now) for name in NODES}
        for world in self.worlds:
            world.cluster.apply(LoadsMeasured(self.loads))

    def change_budget(self):
        self.put(budget(self.random.randint(0, 2), {"matchLabels": {"app": "x"}}))

    def change_quota(self):
        choose = self.random.choice
        quota = b.quota({"cpu": choose([2, 8, 30])}, choose([None, {"cpu": choose([0, 2, 6])}]))
        is_there = ("ResourceQuota", "default/limit") in self.store
        (self.delete if is_there and self.random.random() < 0.2 else self.put)(quota)

    def nominate_foreign_pod(self):
        spec, status = {"schedulerName": "default-scheduler"}, {"nominatedNodeName": self.random.choice(NODES)}
        self.put(b.pod(f"foreign{self._serial}", spec=spec, status=status, cpu=1, gpu=2))

    # These methods make up the configuration and the objects.

    def _happens(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def _configuration(self):
        choose, has = self.random.choice, self.features.__contains__
        first, second = ["priority", "gang", "conformance"], choose([["overcommit", "drf"], ["drf"], []])
        actions = choose(_ACTIONS_THAT_PREEMPT if has("preemption") else _ACTIONS)
        shares = choose([["proportion"], ["proportion"], ["capacity"], []])
        if has("queue tree"):
            tree = choose(["capacity", "capacity", "drf"])
            shares, second = [{"name": tree, "enableHierarchy": True}], [each for each in second if each != tree]
        if has("preemption") and shares and not has("queue tree") and self.random.random() < 0.3:
            shares = [{"name": shares[0], "arguments": {"reclaimBorrowedByPriority": True}}]
        second += ["predicates", *shares, choose(["nodeorder", "binpack"])]
        if has("reservations"):
            first.append(choose(_RESERVERS))
        if has("consolidation"):
            actions = choose([f"{actions}, consolidate", actions.replace("allocate", "allocate, consolidate")])
        if has("shuffle"):
            second += ["usage", *self.random.sample(_SHUFFLERS, choose([1, 2]))]
            actions = choose([f"{actions}, shuffle", f"{actions}, shuffle", f"shuffle, {actions}"])
        proportional = {"proportional": {"enable": True, "resources": b.GPU}}
        by_feature = {
            "topology": ["network-topology-aware"],
            "guards": ["pdb", "cdp"],
            "node groups": ["nodegroup"],
            "quotas": ["resourcequota"],
            "devices": [
                {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True} | choose(_CARD_POLICIES)}
            ],
            "scores": [
                "task-topology",
                "fragmentation",
                {"name": "resource-strategy-fit", "arguments": choose([{}, proportional])},
            ],
        }
        second += [plugin for feature, plugins in by_feature.items() if has(feature) for plugin in plugins]
        evictions = choose([{}, {"releaseBrokenGangsAfter": "1m"}]) if has("preemption") else {}
        if has("brake"):
            reporting = dict.fromkeys(self.random.sample(["preempt", "reclaim", "shuffle", "release"], 2), "report")
            evictions |= choose([reporting, {"hourlyBudget": 6}, {"reclaim": "off"}, {"maxGracePeriod": "1m"}])
            evictions |= {"consolidate": evictions.get("shuffle", "on")}
        return config(first, second, actions=actions, evictions=evictions)

    def _configure_users_code(self, seed):
        actions = self.config["actions"].split(", ")
        actions.insert(seed // 5 % (len(actions) + 1), Meddle.name)
        self.config["actions"] = ", ".join(actions)
        self.config["configurations"] = [{"name": Meddle.name, "arguments": {"evicts": "shuffle" in self.features}}]
        self.config["tiers"][0]["plugins"].append({"name": Whims.name})

    def _configure_fair_share(self):
        choose = self._of_users.choice
        arguments = {
            "fairshare.halfLifeMinutes": choose([2, 240]),
            "fairshare.resourceKey": choose([b.GPU, b.GPU, "cpu", "memory"]),
            "fairshare.orderQueues": choose([False, True]),
            "fairshare.enableEnqueueGate": choose([False, False, True]),
        }
        self.config["tiers"][0]["plugins"].insert(1, {"name": "fairshare", "arguments": arguments})

    def _configure_special_rules(self):
        level = self._of_rules.choice([0, 1])
        for plugin in self.config["tiers"][1]["plugins"]:
            if plugin == {"name": "capacity", "enableHierarchy": True}:
                plugin["arguments"] = {"ancestorReclaimLevel": level}

    def _add_special_rules(self, manifest):
        choose, meta = self._of_rules.choice, manifest["metadata"]
        if manifest["kind"] == "Queue" and meta["name"] != "root":
            manifest["spec"] |= choose([{}] * 4 + [{"reclaimable": False}, {"priority": 1}])
            rules = [{NAMESPACES: "default"}, {"lahar.sh/non-preemptable-may-borrow": "true"}]
            meta["annotations"] = meta["annotations"] | choose([{}] * 4 + rules)
        elif manifest["kind"] == "Pod" and "nodeName" not in manifest["spec"]:
            # The pods of one job have the same rule.
            choose, spec = random.Random(group_of(manifest)).choice, manifest["spec"]
            spec |= choose([{}] * 6 + [{"preemptionPolicy": "Never"}, {"activeDeadlineSeconds": 100}])
            spec["containers"][0] |= choose([{}] * 7 + [{"ports": [{"containerPort": 80, "hostPort": 80}]}])

    def _add_users_and_time(self, manifest):
        """Gives a new job a user, and a new queue its limits. Some jobs state no run time, and so are predicted."""
        choose, meta = self._of_users.choice, manifest["metadata"]
        if manifest["kind"] == "Queue":
            per_user = [{}, {}, {PER_USER: f"{b.GPU}={choose([2, 4, 8])}"}, {PER_USER: "cpu=4, gpu.lahar.sh/L4=2"}]
            times = [{}, {}, {MIN_RUNTIME: "2m"}, {"lahar.sh/default-runtime": "3m"}, {"lahar.sh/max-runtime": "6m"}]
            meta["annotations"] = meta["annotations"] | choose(per_user) | choose(times)
        elif manifest["kind"] == "PodGroup":
            meta["labels"] = meta["labels"] | choose([{}, {USER: "u1"}, {USER: "u1"}, {USER: "u2"}])
            meta["annotations"] = meta["annotations"] | choose([{}] * 15 + [{HOLD: "true"}])
            if choose([False, True]):
                meta["annotations"].pop("lahar.sh/runtime", None)
        elif manifest["kind"] == "Pod":
            meta["labels"] = meta["labels"] | choose([{}] * 8 + [{USER: "u2"}, {USER: "u3"}])

    def _add_window_or_runtime(self, manifest):
        """Gives some nodes a window, near enough to begin and end during a test, or to matter only to preemptors."""
        choose, meta = self._of_windows.choice, manifest["metadata"]
        if manifest["kind"] == "Node":
            start = self.now + choose([-30, 40, 200, 400, 700, 3800, 4200])
            window = f"{stamp(start)}/{stamp(start + choose([60, 300, 9000]))}"
            meta["annotations"] = meta["annotations"] | choose(
                [{}] * 7 + [{MAINTENANCE: window}] * 6 + [{MAINTENANCE: "?"}]
            )
        elif manifest["kind"] == "PodGroup" and (runtime := choose([None, "30s", "5m", "5m", "1h"])):
            meta["annotations"] = {"lahar.sh/runtime": runtime} | meta["annotations"]

    def _declare_in_another_kind(self, group, *pods):
        """Turns some new jobs into those of another kind of PodGroup, now and then with the name of an earlier one.

        The group keeps Volcano's fields, which its kind ignores, so that edits and invariants treat all kinds alike.
        """
        choose, meta, spec = self._of_gangs.choice, group["metadata"], group["spec"]
        is_plain = spec.keys() <= {"minMember", "minResources", "queue", "priorityClassName"}
        if "uid" not in meta and is_plain and choose([False, True]):
            group["apiVersion"] = choose(list(SUFFIXES))
            namesake = choose([group, group, *self.all("PodGroup")[-1:]])["metadata"]["name"]
            key = f"{meta['namespace']}/{namesake}{SUFFIXES[group['apiVersion']]}"
            if ("PodGroup", key) not in self.store and key not in map(group_of, self.all("Pod")):
                meta["name"] = namesake
            for pod in pods:
                del join(pod, group["apiVersion"], meta["name"])["metadata"]["annotations"][GROUP]
        if group["apiVersion"] in SUFFIXES:
            spec["minMember"] = max(spec["minMember"], 1)
            spec["schedulingPolicy"] = {"gang": {"minCount": spec["minMember"]}}
            meta["annotations"] = dict(meta["annotations"].items() - GUARDED.items()) | {QUEUE: spec["queue"]}
        if group["apiVersion"] == COSCHEDULING:
            spec.pop("priorityClassName", None)

    def _queue(self, name):
        choose, annotations = self.random.choice, {}
        limits = [{}, {}, {"capability": b.quantities(gpu=choose([4, 8]))}, {"capability": b.quantities(cpu=10)}]
        limits.append({"guarantee": {"resource": b.quantities(gpu=choose([2, 4, 100]))}})
        limits += [{"deserved": b.quantities(gpu=choose([2, 6]), cpu=choose([4, 16]))}] * 2
        by_node = [f"gpu.lahar.sh/{model}" for model in MODELS if "models" in self.features]
        by_node += ["deviceclass/gpu", "deviceclass/fast"] if "devices" in self.features else []
        for resource in by_node:
            amount = {resource: str(choose([0, 2, 4]))}
            limits.append(choose([{"capability": amount}, {"deserved": amount}, {"guarantee": {"resource": amount}}]))
        spec = choose(limits) | {"weight": choose([1, 1, 3])}
        if "node groups" in self.features:
            spec["affinity"] = {"nodeGroupAffinity": {b.REQUIRED: self.random.sample("xyz", choose([2, 3]))}}
        if "queue tree" in self.features:
            path = ["root", "colours", name] if name in ("red", "blue") else ["root", name]
            spec["parent"] = path[-2]
            weights = "/".join(["1"] * (len(path) - 1) + [str(spec["weight"])])
            annotations = {"volcano.sh/hierarchy": "/".join(path), "volcano.sh/hierarchy-weights": weights}
        if self._happens("node groups", 0.3):
            annotations[GROUP_LIMITS] = json.dumps({choose("xyz"): b.quantities(gpu=choose([2, 4]))})
        return b.queue(name, state=choose(["Open"] * 14 + ["Closed"]), annotations=annotations, **spec)

    def _group_annotations(self):
        choose, annotations = self.random.choice, {}
        if self._happens("reservations", 0.8):
            annotations["lahar.sh/runtime"] = choose(["30s", "5m", "1h"])
        if self._happens("scores", 0.7):
            key = f"volcano.sh/task-topology-{choose(['affinity', 'anti-affinity'])}"
            annotations[key] = choose(["lead", "lead,hand"])
        if self._happens("selfish tenants", 0.3):
            annotations |= choose([GUARDED, {"volcano.sh/sla-waiting-time": "1s"}])
        return annotations

    def _pod_fields(self, job, *, is_plain=False):
        choose, annotations = self.random.choice, {}
        anywhere = b.pod_term("zone", app="x") | {"namespaceSelector": {"matchLabels": {"team": "x"}}}
        specs = [{}] * 10 + [
            {"nodeSelector": {"zone": "a"}},
            {"tolerations": [{"operator": "Exists"}]},
            {"schedulingGates": [{"name": "example.com/wait"}]},
            b.apart(b.pod_term(job=job)),
            b.apart(anywhere),
            b.near(b.pod_term("zone", app="x")),
            b.spread("zone", job=job),
        ]
        spec = {} if is_plain else choose(specs)
        if self._happens("selfish tenants", 0.15):
            spec = spec | {"terminationGracePeriodSeconds": choose([700, 86_400])}
        if self._happens("selfish tenants", 0.2):
            annotations |= choose([GUARDED, {"volcano.sh/task-priority": "99"}, {CHARGED_QUEUE: "blue"}])
        if self._happens("guards", 0.2):
            annotations["volcano.sh/cooldown-time"] = "1m"
        if self._happens("shuffle", 0.3):
            annotations |= {"volcano.sh/preemptable": "true", "volcano.sh/revocable-zone": "*"}
        if self._happens("scores", 0.3):
            annotations |= _OWN_STRATEGY
        request = choose([{}, {"cpu": 1}, {"cpu": 3}, {"cpu": 1, "gpu": 1}, {"cpu": 1, "gpu": 2}, {"cpu": 2, "gpu": 4}])
        labels, meta = {"job": job, "app": choose("xy"), "part": ""}, choose([b.CONTROLLED] * 4 + [{}])
        return {"labels": labels, "annotations": annotations, "meta": meta, "spec": spec, **request}

    def _topology(self, pods):
        choose = self.random.choice
        for pod in pods:
            pod["metadata"]["labels"]["part"] = choose(["", "0", "0", "1", "1"])
        topologies = [{}, b.within(1), b.within(2), b.within(None)]
        policy = {"matchLabelKeys": ["part"], "subGroupSize": choose([1, 2, 2]), "minSubGroups": choose([0, 1])}
        return choose(topologies) | choose([{}, {"subGroupPolicy": [policy | choose(topologies)]}])

    def _give_claims(self, pods):
        choose, names = self.random.choice, []
        for pod in pods:
            meta = pod["metadata"]
            if not names or self.random.random() < 0.7:
                mode = choose([storage.ONCE, storage.ONCE, storage.MANY, storage.ONE_POD])
                names.append(meta["name"])
                fields = {"of": choose(["local", "made", "made"]), "meta": {"namespace": meta["namespace"]}}
                self.put(storage.claim(meta["name"], modes=[mode], **fields))
                self.add_volume()
            pod["spec"] |= storage.using(names[-1])

    @staticmethod
    def _grace_of(pod):
        return pod["spec"].get("terminationGracePeriodSeconds", 30)
