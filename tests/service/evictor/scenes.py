"""What the tests of live evictions have in common."""

import yaml

from testbed.builders import HOSTNAME, gang, node
from testbed.waiting import eventually

EVICTIONS = "lahar_evictions_total"
QUEUED = "lahar_eviction_queue_length"
ONE_UNIT_ONLY = 1e-4
"""A rate at which the first unit leaves, and every other stays in the queue."""


class ConfigurationFile:
    def __init__(self, path):
        self.path = path
        self.actions = "enqueue, allocate, preempt"
        # With the switch on and no other tier, `gang` would let no job go whole.
        self.plugins = [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "predicates"}]

    def write(self, **evictions):
        content = {"actions": self.actions, "tiers": [{"plugins": self.plugins}], "evictions": evictions}
        self.replace(yaml.safe_dump(content))

    def replace(self, text):
        (draft := self.path.with_suffix(".draft")).write_text(text)
        draft.rename(self.path)

    def reload(self, process, **evictions):
        reloads = process.log.count("reloaded")
        self.write(**evictions)
        eventually(lambda: process.log.count("reloaded") > reloads, "the reload")


def occupied(name, size=1, **each):
    """A node of this name, whose 8 GPUs are taken by a gang `on-<name>`."""
    return [node(name, gpu=8), *gang(f"on-{name}", size, on=name, gpu=8 // size, **each)]


def urgent(name, size=1, *, only=None, gpu=8):
    """A gang of high priority, which may be tied to one node."""
    spec = {"nodeSelector": {HOSTNAME: only}} if only else {}
    return gang(name, size, gpu=gpu, spec=spec, group_fields={"priorityClassName": "high"})
