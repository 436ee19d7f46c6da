"""`nodegroup`: each queue runs only on the groups of nodes that its `spec.affinity` names, within its limits there."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np

from lahar.plugin import (
    IN_GROUP,
    NODE_GROUP_LIMITS_ANNOTATION,
    ChargesByLabel,
    Depends,
    Filter,
    Job,
    Key,
    LabelCharge,
    Mask,
    Nodes,
    Plugin,
    Pod,
    Queue,
    QueueAffinity,
    Reason,
    Resources,
    Scores,
    Shape,
    Shortage,
    describe_amount,
)

_GROUP_LABEL = "volcano.sh/nodegroup-name"
_NO_RULES = QueueAffinity()


class NodeGroupLimit(Reason, frozen=True):
    """The queue has too little of a resource left under its limit in one node group."""

    code = "QueueLimit"

    queue: str
    group: str
    resource: str
    needed: int
    left: int
    limit: int

    @property
    def short_of(self) -> Shortage:
        return Shortage(self.resource, self.needed - self.left, self.group, self.queue)

    def __str__(self) -> str:
        needed, left, limit = (describe_amount(self.resource, max(n, 0)) for n in (self.needed, self.left, self.limit))
        needs = f"needs {needed} {self.resource} in node group {self.group}"
        return f"queue {self.queue}: {needs}, {left} left of its limit {limit}"


class UnreadableLimits(Reason, frozen=True):
    """The queue's limits for node groups make no sense. To pass over them would lift a quota."""

    code = "QueueLimit"

    queue: str
    problem: str

    def __str__(self) -> str:
        return f"the {NODE_GROUP_LIMITS_ANNOTATION} of queue {self.queue} cannot be read: {self.problem}"


class NodeGroup(Plugin, ChargesByLabel):
    """Keeps a queue's pods to the node groups that it names, and prefers those that it requires or prefers."""

    name = "nodegroup"
    depends = Depends.NODE
    skips_checks = True
    is_monotonic = True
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

    def label_charges(self, queues: Sequence[Queue]) -> Iterator[LabelCharge]:
        for limits in (queue.node_group_limits for queue in queues):
            if not isinstance(limits, str):
                for name in limits:
                    resource, _, group = name.partition(IN_GROUP)
                    yield LabelCharge(_GROUP_LABEL, group, resource, name)

    def flaw(self, job: Job) -> Reason | None:
        if job.queue:
            for queue in (job.queue, *job.queue.ancestors):
                if isinstance(problem := queue.node_group_limits, str):
                    return UnreadableLimits(queue.name, problem)
        return None

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        """A queue's limits in a node group hold for the queues below it too."""
        for each in (queue, *queue.ancestors):
            if isinstance(limits := each.node_group_limits, str):
                continue
            for name in sorted(limits.keys() & request.keys()):
                if request[name] > (left := limits[name] - each.branch(name)):
                    resource, _, group = name.partition(IN_GROUP)
                    return NodeGroupLimit(each.name, group, resource, request[name], left, limits[name])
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
    is_monotonic = True

    def _rules_of(self, queue: Queue) -> QueueAffinity | None:
        return next((each.affinity for each in (queue, *queue.ancestors) if each.affinity), None)
