"""How the answers of all the plugins, tier by tier, become one."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from lahar.cluster import Job, Pod, Queue, Reason
from lahar.objects.resources import Resources
from lahar.scheduler.config.entries import PluginEntry
from lahar.scheduler.config.switches import Switch
from lahar.scheduler.contracts import Minimum, Overview, Plugin, Reservations, SortKey, Vote, overrides
from lahar.scheduler.reasons import Rejected

_INDEXED_NAME = re.compile(r".*-.*-(\d{1,18})")


class Policy:
    def __init__(self, tiers: Sequence[Sequence[PluginEntry]]) -> None:
        self._tiers = [[(entry.kind(**entry.arguments), entry.switches) for entry in tier] for tier in tiers]
        self.filters = [rule for plugin in self._switched_on(Switch.PREDICATE) for rule in plugin.filters()]
        scorers = [rule for plugin in self._switched_on(Switch.NODE_ORDER) for rule in plugin.scorers()]
        self.scorers = [rule for rule in scorers if rule.weight]
        self._begin = self._hooks("begin")
        self._queue_order = self._hooks("queue_order", Switch.QUEUE_ORDER)
        self._job_order = self._hooks("job_order", Switch.JOB_ORDER)
        self._pod_order = self._hooks("pod_order", Switch.TASK_ORDER)
        self._flaw = self._hooks("flaw")
        self._minimums = self._hooks("minimums", Switch.JOB_READY)
        self._over_limit = self._hooks("over_limit", Switch.ALLOCATABLE)
        self._over_share = self._hooks("over_share", Switch.ALLOCATABLE)
        self._overused = self._hooks("overused", Switch.OVERUSED)
        self._queue_warning = self._hooks("queue_warning")
        self._admitters = [
            [plugin for plugin, switches in tier if Switch.JOB_ENQUEUED in switches and overrides(plugin, "admit")]
            for tier in self._tiers
        ]

    def begin(self, cluster: Overview) -> None:
        for hook in self._begin:
            hook(cluster)

    # In an order the first plugin that sees a difference decides, which is how tuples compare.

    def queue_order(self, queue: Queue) -> SortKey:
        return (*[hook(queue) for hook in self._queue_order], queue.created, queue.name)

    def job_order(self, job: Job) -> SortKey:
        return (*[hook(job) for hook in self._job_order], job.created, job.key)

    def pod_order(self, pod: Pod) -> SortKey:
        indexed = _INDEXED_NAME.fullmatch(pod.name)
        return (*[hook(pod) for hook in self._pod_order], int(indexed[1]) if indexed else 0, pod.created, pod.name)

    def admission_refusal(self, job: Job, asked: Resources, reserved: Reservations) -> Reason | None:
        """In each tier any rejection refuses, and otherwise any permit admits. With no vote at all, it is admitted."""
        for tier in self._admitters:
            permitted = False
            for plugin in tier:
                vote = plugin.admit(job, asked, reserved)
                if isinstance(vote, Reason):
                    return vote
                if vote is Vote.REJECT:
                    return Rejected(plugin.name)
                permitted |= vote is Vote.PERMIT
            if permitted:
                break
        return None

    def twin_key(self, job: Job) -> Hashable:
        return tuple([plugin.twin_key(job) for tier in self._admitters for plugin in tier])

    def minimums(self, job: Job) -> list[Minimum]:
        return [minimum for hook in self._minimums for minimum in hook(job)]

    def flaw(self, job: Job) -> Reason | None:
        return _first_objection(self._flaw, job)

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        return _first_objection(self._over_limit, queue, request)

    def over_share(self, queue: Queue, request: Resources) -> Reason | None:
        return _first_objection(self._over_share, queue, request) or _first_objection(self._overused, queue)

    def queue_warning(self, queue: Queue) -> Reason | None:
        return _first_objection(self._queue_warning, queue)

    def _switched_on(self, switch: Switch | None) -> list[Plugin]:
        return [plugin for tier in self._tiers for plugin, switches in tier if switch is None or switch in switches]

    def _hooks(self, name: str, switch: Switch | None = None) -> list[Callable[..., Any]]:
        return [getattr(plugin, name) for plugin in self._switched_on(switch) if overrides(plugin, name)]


def _first_objection(hooks: Iterable[Callable[..., Reason | None]], *about: object) -> Reason | None:
    for hook in hooks:
        if reason := hook(*about):
            return reason
    return None
