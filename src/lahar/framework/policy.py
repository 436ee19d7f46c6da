"""How the answers of all the plugins, tier by tier, become one."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

from lahar.cluster import Job, Pod, Queue, Reason, Shape
from lahar.cluster.shape import Traits
from lahar.cluster.volumes.mounts import VolumeChecks
from lahar.configurable.arguments import is_built_in
from lahar.framework.answer_checks import check_answers
from lahar.framework.answers import Minimum, Rejected, SortKey, Vote
from lahar.framework.containment import Containment, OnFailure, PluginFailed
from lahar.framework.network import KnowsNetwork
from lahar.framework.plugin import Plugin, overrides
from lahar.framework.rules import Depends, Filter
from lahar.framework.switches import Switch
from lahar.framework.views import Commitments, Overview
from lahar.framework.volumes import ChecksVolumes
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources

_INDEXED_NAME = re.compile(r".*-.*-(\d{1,18})")
_ONLY_PODS = frozenset({PODS})
_ABOUT_PREEMPTION = ("may_reclaim", "preempt_ground", "reclaim_ground", "shields", "victim_order")
_NOMINATED_ROOM = Filter(
    "kept for a pod that another scheduler has nominated",
    lambda shape, nodes: nodes.leaves_nominated_room(shape),
    Depends.LOAD,
)
"""Like the test that a pod fits, it holds under every configuration."""


class PluginEntry(NamedTuple):
    kind: type[Plugin]
    arguments: Mapping[str, object]
    """By attribute name."""
    switches: frozenset[Switch]
    """Those that are on."""


class Share(NamedTuple):
    deserved: Mapping[str, int]
    ceiling: Mapping[str, int]
    is_used_up: bool
    is_of_branch: bool
    """What the queue's descendants hold counts against it."""


class Policy:
    def __init__(self, tiers: Sequence[Sequence[PluginEntry]], on_failure: OnFailure | None = None) -> None:
        self._tiers = [[(entry.kind(**entry.arguments), entry.switches) for entry in tier] for tier in tiers]
        self.on_failure = on_failure
        plugins = [plugin for tier in self._tiers for plugin, _ in tier]
        for plugin in [plugin for plugin in plugins if not is_built_in(type(plugin))]:
            check_answers(plugin, lambda: self.overview.now, partial(self._note_disorder, plugin.name))
        self._failed_filters: dict[Shape, PluginFailed] = {}
        self._containments = [Containment(each, on_failure, self._failed_filters) for each in plugins if on_failure]
        self.filters = [rule for plugin in self._switched_on(Switch.PREDICATE) for rule in plugin.filters()]
        self.filters.append(_NOMINATED_ROOM)
        scorers = [rule for plugin in self._switched_on(Switch.NODE_ORDER) for rule in plugin.scorers()]
        self.scorers = [rule for rule in scorers if rule.weight]
        self._with_traits = self.having("trait")
        self.traits_of = self._traits_of if self._with_traits else None
        self.network = self._knower_of_network(Switch.HYPER_NODE_GRADIENT)
        self.domain_scorer = self.network if self.network is self._knower_of_network(Switch.HYPER_NODE_ORDER) else None
        packer = self._knower_of_network(Switch.NODE_ORDER)
        self.scorers_without_topology = list(packer.scorers_without_topology()) if packer else []
        self._begin = self.hooks("begin")
        self._queue_order = self.hooks("queue_order", Switch.QUEUE_ORDER)
        self._job_order = self.hooks("job_order", Switch.JOB_ORDER)
        self._line_order = [
            plugin.line_order if overrides(plugin, "line_order") else plugin.job_order
            for plugin in self._switched_on(Switch.JOB_ORDER)
            if overrides(plugin, "line_order") or overrides(plugin, "job_order")
        ]
        self.is_order_steady = all(is_built_in(type(plugin)) for plugin in self._switched_on(Switch.JOB_ORDER))
        """Whether a job that holds nothing keeps its sort key until it changes, or a plugin says that time has."""
        self._pod_order = self.hooks("pod_order", Switch.TASK_ORDER)
        self._flaw = self.hooks("flaw")
        self._minimums = self.hooks("minimums", Switch.JOB_READY)
        self._over_limit = self.hooks("over_limit", Switch.ALLOCATABLE)
        self._over_share = self.hooks("over_share", Switch.ALLOCATABLE)
        self._overused = self.hooks("overused", Switch.OVERUSED)
        self._queue_warning = self.hooks("queue_warning")
        self._next_change = self.hooks("next_change")
        self._admitters = self.by_tier("admit", Switch.JOB_ENQUEUED)
        self.judges_of_starving = next(filter(None, self.by_tier("starving", Switch.JOB_STARVING)), [])
        judges = (plugin for hook in _ABOUT_PREEMPTION for plugin in self.having(hook))
        self._own_judges = [plugin for plugin in dict.fromkeys(judges) if not is_built_in(type(plugin))]
        self.reservers = self.having("reserves", Switch.JOB_PIPELINED)
        self._deserved = self.hooks("deserved")
        self._assured = self.hooks("assured") + self._deserved
        self._floors = self.hooks("minimums")
        self.queues_interact = any(plugin.queues_interact for plugin in self._switched_on(Switch.QUEUE_ORDER))

    def begin(self, cluster: Overview) -> None:
        self.overview = cluster
        self._failed_filters.clear()
        for hook in self._begin:
            hook(cluster)

    @property
    def has_recovered(self) -> bool:
        """Whether a plugin that had failed to `begin` has just succeeded."""
        return any(each.has_recovered for each in self._containments)

    def filter_failure(self, shape: Shape) -> PluginFailed | None:
        """What a filter has raised in this cycle when it was asked about the shape."""
        return self._failed_filters.get(shape) or self._failed_filters.get(shape.base)

    def next_change(self) -> float:
        return min((hook() for hook in self._next_change), default=inf)

    # In an order the first plugin that sees a difference decides, which is how tuples compare.

    def queue_order(self, queue: Queue) -> SortKey:
        return (*[hook(queue) for hook in self._queue_order], queue.created, queue.name)

    def job_order(self, job: Job) -> SortKey:
        return (*[hook(job) for hook in self._job_order], job.created, job.key)

    def line_order(self, job: Job) -> SortKey:
        return (*[hook(job) for hook in self._line_order], job.created, job.key)

    def pod_order(self, pod: Pod) -> SortKey:
        indexed = _INDEXED_NAME.fullmatch(pod.name)
        return (*[hook(pod) for hook in self._pod_order], int(indexed[1]) if indexed else 0, pod.created, pod.name)

    def admission_refusal(self, job: Job, asked: Resources, commitments: Commitments) -> Reason | None:
        """In each tier any rejection refuses, and otherwise any permit admits. With no vote at all, it is admitted."""
        is_on_request = False
        for tier in self._admitters:
            permitted = False
            for plugin in tier:
                vote = plugin.admit(job, asked, commitments)
                if vote is Vote.PERMIT:
                    # A permit that the job's owner asked for lets it wait for room, and lifts no queue's limit.
                    permitted, is_on_request = True, is_on_request or plugin.reserves_on_request(job)
                elif vote is Vote.REJECT:
                    return Rejected(plugin.name)
                elif isinstance(vote, Reason) and not (is_on_request and vote.calls_for_nodes):
                    return vote
            if permitted and not is_on_request:
                break
        return None

    def twin_key(self, job: Job) -> Hashable:
        return tuple([plugin.twin_key(job) for tier in self._admitters for plugin in tier])

    def preemption_key(self, job: Job) -> Hashable:
        """What users' plugins may read of a claimant. The built-in ones read only what all twins have in common."""
        return tuple([plugin.twin_key(job) for plugin in self._own_judges]) if self._own_judges else None

    def minimums(self, job: Job) -> list[Minimum]:
        return [minimum for hook in self._minimums for minimum in hook(job)]

    def floors(self, job: Job) -> list[Minimum]:
        """The minimums that evictions respect, whatever the switches say."""
        return [minimum for hook in self._floors for minimum in hook(job)]

    def preemption_minimums(self, job: Job) -> list[Minimum]:
        """Nothing is evicted for less than this, even where no plugin holds the job to it."""
        return self.floors(job) or [Minimum(None, job.spec.min_member)]

    def is_whole(self, job: Job) -> bool:
        return _meets(job, self.floors(job))

    def lacks_preemption_minimum(self, job: Job) -> bool:
        return not _meets(job, self.preemption_minimums(job))

    def starving(self, job: Job) -> bool:
        """The first tier with anything to say decides, and must agree. With no such tier nothing is evicted."""
        return bool(self.judges_of_starving) and all(plugin.starving(job) for plugin in self.judges_of_starving)

    def flaw(self, job: Job) -> Reason | None:
        return first_objection(self._flaw, job)

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        """Best-effort pods count against no limit, but none starts in a closed queue."""
        if request.keys() == _ONLY_PODS and all(each.is_open for each in (queue, *queue.ancestors)):
            return None
        return first_objection(self._over_limit, queue, request)

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        return first_objection(self._over_share, queue, request) or first_objection(self._overused, queue)

    def deserved(self, queue: Queue) -> Mapping[str, int] | None:
        """According to the first plugin that gives it a share."""
        return next((share for hook in self._deserved if (share := hook(queue)) is not None), None)

    def assured(self, queue: Queue) -> Mapping[str, int] | None:
        """Its share were every queue busy."""
        return next((share for hook in self._assured if (share := hook(queue)) is not None), None)

    def share_of(self, queue: Queue, total: Mapping[str, int]) -> Share | None:
        """According to the first plugin that gives it one."""
        for plugin in self.having("deserved"):
            if (deserved := plugin.deserved(queue)) is not None:
                limits = {resource: plugin.ceiling(queue, resource) for resource in total}
                ceiling = {name: min(most, total[name]) for name, most in limits.items() if most is not None}
                return Share(deserved, ceiling, plugin.overused(queue) is not None, plugin.queues_interact)
        return None

    def queue_warning(self, queue: Queue) -> Reason | None:
        return first_objection(self._queue_warning, queue)

    def volume_checks(self) -> VolumeChecks:
        plugins = self._switched_on(Switch.PREDICATE)
        return next((each.volume_checks() for each in plugins if isinstance(each, ChecksVolumes)), VolumeChecks())

    def by_tier(self, hook: str, switch: Switch | None = None) -> list[list[Plugin]]:
        """The plugins that have this hook, and this switch on."""
        return [
            [plugin for plugin, switches in tier if overrides(plugin, hook) and (switch is None or switch in switches)]
            for tier in self._tiers
        ]

    def having(self, hook: str, switch: Switch | None = None) -> list[Plugin]:
        """The same, of all tiers."""
        return [plugin for tier in self.by_tier(hook, switch) for plugin in tier]

    def hooks(self, name: str, switch: Switch | None = None) -> list[Callable[..., Any]]:
        return [getattr(plugin, name) for plugin in self.having(name, switch)]

    def _note_disorder(self, plugin: str, hook: str, error: Exception) -> None:
        if self.on_failure is None:
            raise error
        self.on_failure(PluginFailed.of(plugin, hook, error), error)

    def _traits_of(self, pod: Pod) -> tuple[Traits, Traits]:
        """Those for the rules whose answers are kept, and the others."""
        kept: Traits = ()
        others: Traits = ()
        for plugin in self._with_traits:
            if (trait := plugin.trait(pod)) is None:
                continue
            if plugin.depends is Depends.CLUSTER:
                others += ((plugin.name, trait),)
            else:
                kept += ((plugin.name, trait),)
        return kept, others

    def _knower_of_network(self, switch: Switch) -> KnowsNetwork | None:
        return next((plugin for plugin in self._switched_on(switch) if isinstance(plugin, KnowsNetwork)), None)

    def _switched_on(self, switch: Switch) -> list[Plugin]:
        return [plugin for tier in self._tiers for plugin, switches in tier if switch in switches]


def _meets(job: Job, minimums: Iterable[Minimum]) -> bool:
    return not [role for role, pods in minimums if job.ready(role) < pods]


def first_objection(hooks: Iterable[Callable[..., Reason | None]], *about: object) -> Reason | None:
    for hook in hooks:
        if reason := hook(*about):
            return reason
    return None
