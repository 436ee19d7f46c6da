"""The questions that a plugin may answer. Users import this from `lahar.plugin`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import inf
from typing import ClassVar

import numpy as np

from lahar.cluster import Job, Nodes, Pod, Queue, Reason, Shape
from lahar.cluster.node_view import NodeView
from lahar.cluster.nodes import Mask, Scores
from lahar.configurable.arguments import Configurable
from lahar.framework.answers import Ground, Minimum, SortKey, Vote
from lahar.framework.rules import Depends, Filter, Scorer
from lahar.framework.views import Claim, Commitments, Overview, Sweep
from lahar.objects.resources import Resources


class Plugin(Configurable):
    """Override the hooks that your policy needs. Each must give the same answer to the same state.

    `lahar config check` prints the first line of the docstring of the class, and of each hook that bears on eviction.
    """

    depends: ClassVar[Depends] = Depends.LOAD
    """What `filter` and `score` read."""

    queues_interact: ClassVar[bool] = False
    """Whether serving one queue can change another's `queue_order`."""

    @classmethod
    def with_hierarchy(cls) -> "type[Plugin] | None":
        """Not public. The plugin to use instead under `enableHierarchy`."""
        return None

    def next_change(self) -> float:
        """When the clock alone may next change one of its answers. Asked at the end of each cycle."""
        return inf

    def begin(self, cluster: Overview) -> None:
        """Called at the start of each cycle."""

    def queue_order(self, queue: Queue) -> SortKey:
        """Which queue is served next."""

    def job_order(self, job: Job) -> SortKey:
        """Which of a queue's jobs is served next."""

    def pod_order(self, pod: Pod) -> SortKey:
        """Which of a job's pods is placed next."""

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        """Whether a job whose `minResources` are `asked` may be admitted. A Reason is a rejection that says why."""
        return Vote.ABSTAIN

    def twin_key(self, job: Job) -> Hashable:
        """All that `admit` and the hooks that take a Claim read of a job, beside its queue, priority and pods' shapes.

        Jobs that are equal in it share one answer.
        """
        return job.key

    def flaw(self, job: Job) -> Reason | None:
        """Why the job should not be tried as it stands."""
        return None

    def minimums(self, job: Job) -> Iterable[Minimum]:
        """What must be placed in one step, or not at all."""
        return ()

    def reserves(self, job: Job) -> bool:
        """Whether the job, if it cannot start, may reserve room for the earliest time at which it will fit."""
        return False

    def reservation_depth(self) -> int:
        """How many of the jobs that it lets reserve may do so at a time."""
        return 1

    def reservation_patience(self) -> float:
        """Seconds after which a job that it lets reserve may do so although it is larger than its queue's share."""
        return inf

    def reserves_on_request(self, job: Job) -> bool:
        """Not public. Whether it lets the job reserve only because of something that the job's owner wrote."""
        return False

    def line_order(self, job: Job) -> SortKey:
        """Not public. Stands in for its `job_order` in the line in which jobs start or reserve."""

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        """Why the queue may not have this much more, whatever is idle."""
        return None

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        """Why the queue may have this much more only on loan."""
        return None

    def overused(self, queue: Queue) -> Reason | None:
        """Why the queue may have anything more only on loan."""
        return None

    def deserved(self, queue: Queue) -> Mapping[str, int] | None:
        """The queue's share, for metrics and reports."""
        return None

    def assured(self, queue: Queue) -> Mapping[str, int] | None:
        """Not public. What `deserved` would be were every queue busy, if that is less."""
        return None

    def ceiling(self, queue: Queue, resource: str) -> int | None:
        """The most that the queue could ever hold, for the same."""
        return None

    def queue_warning(self, queue: Queue) -> Reason | None:
        """What the queue's owner should be told about it."""
        return None

    def trait(self, pod: Pod) -> Hashable:
        """What your filter and score need to know of a pod, its job or its queue. They get it as `shape.trait(self)`.

        Pods that differ in it share no answers, so return as little as will do. It may be asked before `begin`.
        """
        return None

    def filter(self, shape: Shape, nodes: Nodes) -> Mask | None:
        """Which nodes may take the pod. None passes all."""
        return np.array([self.filter_node(shape, node) for node in nodes], np.bool_)

    def filter_node(self, shape: Shape, node: NodeView) -> bool:
        """Override this instead of `filter` to be asked node by node. Its answers are kept in the same way."""
        return True

    def score(self, shape: Shape, nodes: Nodes) -> Scores | None:
        """How much the pod should prefer each node. All plugins' scores are added as they are given."""
        return np.array([self.score_node(shape, node) for node in nodes], np.float64)

    def score_node(self, shape: Shape, node: NodeView) -> float:
        """Override this instead of `score` to be asked node by node."""
        return 0

    def filters(self) -> Iterable[Filter]:
        """Override this instead of `filter` to have several, each with its own cause."""
        if overrides(self, "filter") or overrides(self, "filter_node"):
            yield Filter(f"refused by {self.name}", self.filter, self.depends)

    def scorers(self) -> Iterable[Scorer]:
        """Override this instead of `score` to have several."""
        if overrides(self, "score") or overrides(self, "score_node"):
            yield Scorer(self.score, self.depends)

    def starving(self, job: Job) -> bool:
        """Whether others may be evicted for the job's next step."""
        return False

    def may_reclaim(self, claim: Claim) -> bool:
        """Whether the claimant's queue may take from others at all."""
        return True

    def preempt_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Whether these pods of one job may go for a claimant of their own queue. Earlier victims are off the books."""
        return Vote.ABSTAIN

    def reclaim_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """The same, for a claimant of another queue."""
        return Vote.ABSTAIN

    def shields(self, claim: Claim, queue: Queue, priority: int) -> bool:
        """Not public. A short cut: True if it would reject every job of this queue and priority as a victim."""
        return False

    def victim_order(self, claim: Claim, queue: Queue) -> SortKey:
        """Which queue pays first. Ties go by the reverse of `queue_order`."""

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Why these pods of one job must not be evicted, on any ground. In a shuffle no queue gains."""
        return None

    def shuffle_period(self) -> float:
        """Seconds between calls of `shuffle`."""
        return 60

    def shuffle(self, sweep: Sweep) -> None:
        """Names the running pods that should leave. One that is still queued and is not named again is spared."""


def overrides(plugin: Plugin, hook: str) -> bool:
    return getattr(type(plugin), hook) is not getattr(Plugin, hook)
