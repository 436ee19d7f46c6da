"""A world that also plays the API server's part in evictions."""

from lahar.cluster.events import EvictionFailed, LoadsMeasured
from lahar.objects.node_load import Load
from testbed.builders import gang, manifest, node, priority_class
from tests.scheduler.harness import NOW, World, config, flatten, stamp

ZONE = "volcano.sh/revocable-zone"
HIGH = {"priorityClassName": "high"}


class Stage(World):
    def __init__(self, *manifests, at=NOW, **options):
        self._pods = {}
        super().__init__(priority_class("high", 100), *manifests, **options)
        self.now = at

    def apply(self, *manifests):
        self._pods |= {each["metadata"]["name"]: each for each in flatten(manifests) if each["kind"] == "Pod"}
        super().apply(*manifests)

    def terminate(self, name):
        pod = self._pods[name]
        self.apply(pod | {"metadata": pod["metadata"] | {"deletionTimestamp": stamp(self.now + 30)}})

    def remove(self, *names):
        self.delete([self._pods[name] for name in names])

    def refuse(self, name):
        self.cluster.apply(EvictionFailed(f"default/{name}", "", "a budget", self.now + 600))

    def measure(self, age=0, **loads):
        """Each node's CPU and memory, in percent."""
        self.cluster.apply(LoadsMeasured({name: Load(*load, self.now - age) for name, load in loads.items()}))


def grounds(outcome):
    return {victim.pod.name: victim.ground for each in outcome.evictions for victim in each.victims}


def elastic(name, size, **fields):
    """A job of one-GPU pods that can go on with just one."""
    return gang(name, size, min_member=1, gpu=1, **fields)


def urgent(name, gpus=1):
    return gang(name, gpus, gpu=1, group_fields=HIGH)


def preempting(*guards, **rest):
    gangs = {"name": "gang", "enablePreemptable": False}
    return config(["priority", gangs], ["predicates", *guards], actions="enqueue, allocate, preempt", **rest)


def budget(allowed, selector, *, namespace="default", **status):
    fields = {"spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed} | status}
    return manifest("policy/v1", "PodDisruptionBudget", "web", meta={"namespace": namespace}, **fields)


def bound_ago(seconds):
    """A pod's status."""
    return {"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(NOW - seconds)}]}


def lent_node(name="lent", zone="night"):
    return node(name, labels={ZONE: zone}, gpu=8)


def lending(*others, window="21:00-06:00", period="1m", actions="enqueue, allocate, shuffle", **rest):
    """The default window is closed at `NOW`, which is noon."""
    tdm = {"name": "tdm", "arguments": {"tdm.revocable-zone.night": window, "tdm.evict.period": period}}
    return config([tdm, "gang"], ["predicates", *others], actions=actions, **rest)
