"""The table of hooks: for each, the switch that turns it on, how its answer is checked, and its safe answer.

To add a hook, give `Plugin` the method and this table a row. `Wrapper` then checks it and contains its failures.
"""

from collections.abc import Callable
from enum import StrEnum
from functools import total_ordering
from math import inf
from typing import Any, NamedTuple

import numpy as np

from lahar.cluster import Reason
from lahar.framework.answers import Minimum, Vote
from lahar.framework.checks import Checker


class Switch(StrEnum):
    """A switch beside a plugin's name in the configuration. The irregular spelling is Volcano's.

    Each docstring says what the switch turns on, for docs/configuration.md. One that has none has no effect.
    """

    JOB_ORDER = "enableJobOrder"
    """The order of jobs."""
    TASK_ORDER = "enableTaskOrder"
    """The order of a job's pods."""
    QUEUE_ORDER = "enableQueueOrder"
    """The order of queues."""
    SUB_JOB_ORDER = "enabledSubJobOrder"
    JOB_ENQUEUED = "enableJobEnqueued"
    """The vote on admission."""
    JOB_READY = "enableJobReady"
    """A gang's minimum when it is placed. Evictions respect the minimum whatever this says."""
    SUB_JOB_READY = "enabledSubJobReady"
    JOB_PIPELINED = "enableJobPipelined"
    """Whether jobs may reserve room."""
    SUB_JOB_PIPELINED = "enabledSubJobPipelined"
    JOB_STARVING = "enableJobStarving"
    """Which jobs may have others evicted."""
    PREEMPTABLE = "enablePreemptable"
    """Whom `preempt` may evict."""
    RECLAIMABLE = "enableReclaimable"
    """Whom `reclaim` may evict."""
    PREEMPTIVE = "enablePreemptive"
    """Whether a queue may reclaim."""
    OVERUSED = "enabledOverused"
    """Whether a queue that holds its whole share must borrow."""
    ALLOCATABLE = "enabledAllocatable"
    """A queue's limits and share when pods are placed."""
    PREDICATE = "enablePredicate"
    """Filters."""
    NODE_ORDER = "enableNodeOrder"
    """Scores."""
    BEST_NODE = "enableBestNode"
    VICTIM = "enabledVictim"
    """Naming pods to `shuffle`."""
    HYPER_NODE_ORDER = "enabledHyperNodeOrder"
    """Ranking the network domains of one tier."""
    HYPER_NODE_GRADIENT = "enabledHyperNodeGradient"
    """Describing the network."""
    TARGET_JOB = "enableTargetJob"
    RESERVED_NODES = "enableReservedNodes"
    CLUSTER_ORDER = "EnabledClusterOrder"
    HIERARCHY = "enableHierarchy"
    """The queue tree of `drf`, `capacity` or `nodegroup`."""


ON_BY_DEFAULT = frozenset(Switch) - {Switch.CLUSTER_ORDER, Switch.HIERARCHY}


class Hook(NamedTuple):
    """One row of the table."""

    name: str
    switch: Switch | None = None
    """A plugin is asked only if this switch of its entry is on. Without one it is always asked."""
    safe_answer: Callable[..., object] | None = None
    """Gives the answer to use if the plugin fails, from the `PluginFailed` and the hook's own arguments.

    It is the answer that can do no harm: nothing starts and nobody is evicted because of it.
    """
    check: Callable[[Checker, Any, tuple[Any, ...]], object] | None = Checker.as_annotated
    """Is given the answer and the hook's arguments. It raises if the answer is wrong, and returns the one to use."""
    may_yield: bool = False
    """This says whether the plugin may answer with a generator, which would otherwise fail later, in its reader."""


@total_ordering
class _Last:
    """A sort key that goes after a key of any type."""

    def __lt__(self, other: object) -> bool:
        return False


def _always(answer: object) -> Callable[..., object]:
    return lambda *_: answer


def _the_failure(why: Reason, *_: object) -> Reason:
    return why


_goes_last = _always(_Last())

_ROWS = (
    Hook("next_change", None, _always(inf), Checker.future_time),
    # After a failed `begin`, every other hook of the plugin gives its safe answer.
    Hook("begin", check=None),
    Hook("queue_order", Switch.QUEUE_ORDER, _goes_last, Checker.sort_key),
    Hook("job_order", Switch.JOB_ORDER, _goes_last, Checker.sort_key),
    Hook("user_order", Switch.JOB_ORDER, _goes_last, Checker.sort_key),
    Hook("pod_order", Switch.TASK_ORDER, _goes_last, Checker.sort_key),
    Hook("admit", Switch.JOB_ENQUEUED, _the_failure),
    Hook("twin_key", None, lambda _, job: job.key),
    Hook("flaw", None, _the_failure),
    Hook("minimums", Switch.JOB_READY, lambda _, job: [Minimum(None, job.min_member)], may_yield=True),
    Hook("reserves", Switch.JOB_PIPELINED, _always(False)),
    Hook("reservation_depth", None, _always(0)),
    Hook("reservation_patience", None, _always(inf)),
    Hook("reservation_max_overrun", None, _always(3600.0), Checker.period),
    Hook("reserves_on_request", None, _always(False)),
    Hook("line_order", Switch.JOB_ORDER, _goes_last, Checker.sort_key),
    Hook("over_limit", Switch.ALLOCATABLE, _the_failure),
    Hook("over_share", Switch.ALLOCATABLE, _the_failure),
    Hook("overused", Switch.OVERUSED, _the_failure),
    Hook("deserved", None, _always(None)),
    Hook("assured", None, _always(None)),
    Hook("ceiling", None, _always(None)),
    Hook("queue_warning", None, _the_failure),
    # The failure becomes the pod's trait, so the plugin's filters and scores count as failed for that pod.
    Hook("trait", None, _the_failure),
    # The rows of `filter` and `score` hold for each rule that `filters` or `scorers` gives, and those are asked only
    # once, when the plugin is made. A failure about one node is a failure of the whole `filter` or `score`.
    Hook("filter", Switch.PREDICATE, lambda _, shape, nodes: np.zeros(len(nodes), np.bool_), Checker.mask),
    Hook("filter_node", Switch.PREDICATE),
    Hook("score", Switch.NODE_ORDER, _always(None), Checker.scores),
    Hook("score_node", Switch.NODE_ORDER),
    Hook("filters", Switch.PREDICATE, check=None),
    Hook("scorers", Switch.NODE_ORDER, check=None),
    Hook("starving", Switch.JOB_STARVING, _always(False)),
    Hook("may_reclaim", Switch.PREEMPTIVE, _always(False)),
    Hook("preempt_ground", Switch.PREEMPTABLE, _always(Vote.REJECT)),
    Hook("reclaim_ground", Switch.RECLAIMABLE, _always(Vote.REJECT)),
    Hook("shields", None, _always(True)),
    Hook("shields_from_reclaim", None, _always(False)),
    Hook("victim_order", None, _goes_last, Checker.sort_key),
    # A guard is switched with the ground of the action that asks it, and always holds in a shuffle.
    Hook("guard", None, _the_failure),
    Hook("shuffle_period", None, _always(60), Checker.period),
    Hook("shuffle", Switch.VICTIM, _always(None)),
)

HOOKS = {row.name: row for row in _ROWS}

# These two are fields of a `Filter` or a `Scorer`, and not methods of `Plugin`.
CLASHES = Hook("clashes", None, _always(()), check=None, may_yield=True)
APPLIES = Hook("applies", None, _always(True), check=None)
