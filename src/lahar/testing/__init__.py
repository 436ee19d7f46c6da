"""For testing a plugin in a few lines: builders of manifests, and one cycle on them. See docs/plugins.md."""

from lahar.testing.builders import gang, group, node, pod, priority_class, queue
from lahar.testing.planning import Outcome, plan

__all__ = ["Outcome", "gang", "group", "node", "plan", "pod", "priority_class", "queue"]
