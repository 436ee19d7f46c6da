"""The real sensors and the real judge, between a machine's files and a clock that the test moves."""

import shutil
import uuid
from datetime import UTC, datetime

from msgspec.structs import replace

from lahar import objects
from lahar.agent.kubelet import Summary
from lahar.agent.sampler import Roots, Sampler
from lahar.agent_plugins import BUILT_IN
from lahar.objects.core import NodeStatus
from lahar.pressure.judge import Judge
from lahar.pressure.samples import Pod
from lahar.pressure.settings import load_configuration
from lahar.pressure.victims import NO_GANG, GangStatus
from testbed import builders

BATCH = {"volcano.sh/qos-level": "BE"}
START = 1_800_000_000.0


def uid(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


class Bench:
    def __init__(self, machine):
        self.machine = machine
        self.now = START
        self.node = objects.Metadata("n")
        self.status = {}
        """The Node's."""
        self.blocked = set()
        """Pods that a disruption budget keeps."""
        self.failing = set()
        """Pods for whose eviction the API server gives an error."""
        self.accepts = True
        """While this is off, orders stay in the queue."""
        self.evicted, self.refused, self.given_up, self.news, self.gangs_read = [], [], [], [], set()
        self._pods, self._folders, self._groups = {}, {}, {}
        self.start()

    def start(self, *own_plugins, taints=None, is_dry_run=False, **configuration):
        settings, plugins = load_configuration(configuration, {kind.name: kind for kind in (*BUILT_IN, *own_plugins)})
        self.judge = Judge(plugins, settings, taints or {}, is_dry_run=is_dry_run)
        self.sampler = Sampler(Roots(self.machine.proc, self.machine.sys, self.machine.cgroup))

    def pod(
        self, name, uses, *, batch=False, priority=0, grace=30, figures=None, annotations=None, meta=None, **fields
    ):
        """With None for what it `uses`, it has no cgroup."""
        spec = {"priority": priority, "terminationGracePeriodSeconds": grace} | fields.pop("spec", {})
        annotations = (BATCH if batch else {}) | (annotations or {})
        meta = {"uid": uid(name)} | (meta or {})
        manifest = builders.pod(name, on="n", annotations=annotations, meta=meta, spec=spec, **fields)
        self._pods = self._pods | {name: Pod.of(objects.convert(manifest, objects.Pod))}
        if uses is not None:
            self.use(name, uses, **figures or {})

    def use(self, name, anon, **figures):
        self._folders[name] = self.machine.pod(uid(name), anon, **figures)
        return self._folders[name]

    def group(self, name, minimum, running, **fields):
        manifest = builders.group(name, minimum, **fields) | {"status": {"running": running}}
        self._groups[f"default/{name}"] = GangStatus.of(objects.convert(manifest, objects.PodGroup))

    def summary(self, document):
        self.sampler.summaries.latest = objects.convert(document, Summary)

    def terminate(self, name, grace):
        pod = self._pods[name]
        metadata = replace(pod.metadata, deletion_timestamp=datetime.fromtimestamp(self.now + grace, UTC))
        self._pods = self._pods | {name: replace(pod, metadata=metadata)}

    def remove(self, name):
        shutil.rmtree(self._folders.pop(name))
        self._pods = {each: pod for each, pod in self._pods.items() if each != name}

    def press(self, available, stall=20):
        self.machine.memory(available)
        self.machine.stall(stall)

    def run(self, seconds, each_pass=lambda: None):
        """Returns the names of the pods that were evicted meanwhile."""
        earlier, period = len(self.evicted), self.judge.settings.period
        for _ in range(round(seconds / period)):
            self.now += period
            each_pass()
            self._pass()
        return [order.pod.metadata.name for order in self.evicted[earlier:]]

    @property
    def taints(self):
        return set(self.verdict.taints)

    @property
    def ordered(self):
        return [order.pod.metadata.name for order in self.verdict.orders]

    def _pass(self):
        node = objects.Node(self.node, status=objects.convert(self.status, NodeStatus))
        sample = self.sampler.sample(self.now, node, self._pods)
        while True:
            self.verdict = self.judge.step(sample, {key: self._groups.get(key, NO_GANG) for key in self.gangs_read})
            self.news += [(each.reason, each.message) for each in self.verdict.events]
            self.given_up += [order.pod.metadata.name for order in self.verdict.given_up]
            if self.verdict.needs_figures:
                sample = self.sampler.sample(self.now, node, self._pods, afresh=True)
            elif self.verdict.needs_gangs:
                self.gangs_read |= self.verdict.needs_gangs
            else:
                break
        if self.accepts:
            for order in self.verdict.orders:
                self._settle(order, order.pod.metadata.name)

    def _settle(self, order, name):
        if name in self.failing:
            self.judge.failed(order, self.now)
            return
        if name in self.blocked:
            self.refused.append(name)
            self.judge.refused(order, self.now)
            return
        self.evicted.append(order)
        self.judge.evicted(order, self.now)
        if not self.judge.is_dry_run:
            self.terminate(name, order.grace_seconds)
