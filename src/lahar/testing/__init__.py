"""Lets users test a plugin in a few lines, with builders of manifests and one cycle on them. See docs/plugins.md.

The cycle is the real scheduler's, and needs no cluster. Unlike `lahar run`, it hides nothing: a plugin's mistake is
raised in the test.
"""

from lahar.testing.builders import (
    claim_template,
    device_class,
    gang,
    group,
    node,
    pod,
    priority_class,
    queue,
    resource_slice,
)
from lahar.testing.planning import Outcome, plan

__all__ = [
    "Outcome",
    "claim_template",
    "device_class",
    "gang",
    "group",
    "node",
    "plan",
    "pod",
    "priority_class",
    "queue",
    "resource_slice",
]
