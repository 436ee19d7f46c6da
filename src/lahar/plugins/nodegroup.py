"""`nodegroup`: each queue runs only on the groups of nodes that its `spec.affinity` names."""

from typing import Annotated

import numpy as np

from lahar.plugin import (
    NODE_GROUP_LIMITS_ANNOTATION,
    Depends,
    Filter,
    Job,
    Key,
    Mask,
    Nodes,
    Plugin,
    Pod,
    Queue,
    QueueAffinity,
    Reason,
    Scores,
    Shape,
    Unsupported,
)

_GROUP_LABEL = "volcano.sh/nodegroup-name"
_NO_RULES = QueueAffinity()


class NodeGroup(Plugin):
    """Keeps a queue's pods to the node groups that it names, and prefers those that it requires or prefers."""

    name = "nodegroup"
    depends = Depends.NODE
    skips_checks = True
    strict: bool = True
    """If false, a queue that names no group may use the nodes that are in none."""
    is_ordered: Annotated[bool, Key("enablePreferredOrder")] = False
    """Of a queue's preferred groups, the earlier scores more."""

    @classmethod
    def with_hierarchy(cls) -> type[Plugin]:
        return InheritedNodeGroup

    def trait(self, pod: Pod) -> QueueAffinity | None:
        rules = self._rules_of(pod.job.queue) if pod.job and pod.job.queue else None
        return None if rules == _NO_RULES else rules

    def flaw(self, job: Job) -> Reason | None:
        if not job.queue:
            return None
        for queue in (job.queue, *job.queue.ancestors):
            if NODE_GROUP_LIMITS_ANNOTATION in queue.annotations:
                return Unsupported(f"the {NODE_GROUP_LIMITS_ANNOTATION} of queue {queue.name}")
        return None

    def filters(self) -> list[Filter]:
        return [
            Filter(
                "closed to a queue that names no node group",
                self._passes_without_rules,
                Depends.NODE,
                ignores_size=True,
            ),
            Filter("outside its queue's node groups", self._passes_rules, Depends.NODE, ignores_size=True),
        ]

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        if (rules := shape.trait(self)) is None:
            return None
        scores = np.where(nodes.label_in(_GROUP_LABEL, rules.node_group_affinity.required), 100.0, 0)
        preferred = list(dict.fromkeys(rules.node_group_affinity.preferred))
        for place, group in enumerate(preferred):
            scores += nodes.label_in(_GROUP_LABEL, [group]) * (50 - 50 * self.is_ordered * place / len(preferred))
        return np.where(nodes.label_in(_GROUP_LABEL, rules.node_group_anti_affinity.preferred), -1, scores)

    def _rules_of(self, queue: Queue) -> QueueAffinity | None:
        return queue.affinity

    def _passes_without_rules(self, shape: Shape, nodes: Nodes) -> Mask | None:
        return None if shape.trait(self) else ~nodes.has_label(_GROUP_LABEL) & (not self.strict)

    def _passes_rules(self, shape: Shape, nodes: Nodes) -> Mask | None:
        if (rules := shape.trait(self)) is None:
            return None
        wanted, avoided = rules.node_group_affinity, rules.node_group_anti_affinity
        # As in Volcano, a group that the queue would rather avoid is one that it may use.
        usable = {*wanted.required, *wanted.preferred}.difference(avoided.required).union(avoided.preferred)
        return nodes.label_in(_GROUP_LABEL, usable)


class InheritedNodeGroup(NodeGroup):
    """Keeps a queue's pods to the node groups that it names, or else that its nearest ancestor does."""

    skips_checks = True

    def _rules_of(self, queue: Queue) -> QueueAffinity | None:
        return next((each.affinity for each in (queue, *queue.ancestors) if each.affinity), None)
