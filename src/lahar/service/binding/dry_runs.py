"""Dry-run binds: when to send them, and what a refusal means.

A bind that is sent as a server-side dry run meets the same admission control as a real one, and binds nothing. So it
shows a refusal before part of a gang has been bound, or before anybody has been evicted for a preemptor. This has
nothing to do with `lahar run --dry-run`, which sends no binds at all.
"""

import asyncio
import logging
import time
from contextlib import aclosing
from itertools import starmap
from math import inf

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.events import BindRefused, DryRunRefused, PodEvent
from lahar.cluster.podgroups import podgroup_of
from lahar.cluster.reason import BindFailed
from lahar.eviction_queue import EvictionUnit
from lahar.objects import Metadata, Object, PodGroup, Unreadable
from lahar.objects.admission import (
    MutatingWebhookConfiguration,
    Rule,
    ValidatingAdmissionPolicy,
    ValidatingWebhookConfiguration,
    WebhookConfiguration,
)
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION
from lahar.runtime.eviction_executor import NoUseError, UnpreparedError
from lahar.scheduler.model.decisions import Start
from lahar.service.cache import ObjectCache
from lahar.service.inbox import Inbox

log = logging.getLogger(__name__)


_KINDS = (ValidatingWebhookConfiguration, MutatingWebhookConfiguration, ValidatingAdmissionPolicy)
_NAMES_FOR_BINDING = frozenset({"pods/binding", "pods/*", "*/binding", "*/*"})
_RETRY_SECONDS = 600

AFTER_REFUSAL_SECONDS = 600
"""Every gang gets dry-run binds for this long after a job has met its first refusal."""

_BACK_OFF = kube.RetryPolicy(first_pause=2, longest_pause=120)
_NOT_BOUND = "its preemptor could not be bound"


class BindAdmission:
    """Follows the cluster's admission webhooks and policies, to know whether any of them could refuse a bind."""

    def __init__(self, client: kube.Client) -> None:
        self._client = client
        self._unknown: set[type[Object]] = set(_KINDS)
        self._covering: set[tuple[type[Object], str]] = set()
        self._is_listed: dict[type[Object], asyncio.Event] = {kind: asyncio.Event() for kind in _KINDS}

    @property
    def may_refuse(self) -> bool:
        """Errs towards yes: selectors and conditions are not read, and what cannot be seen is taken to cover binds."""
        return bool(self._covering or self._unknown)

    async def listed(self) -> None:
        """Returns once each kind has been listed, or has failed to be."""
        for event in self._is_listed.values():
            await event.wait()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind in _KINDS:
                tasks.create_task(self._follow(kind))

    async def _follow(self, kind: type[Object]) -> None:
        while True:
            try:
                async with aclosing(kube.follow(self._client, kind)) as updates:
                    async for update in updates:
                        self._take_in(kind, update)
            except kube.KubeError as error:
                log.warning("cannot follow %s, so every gang gets dry-run binds: %s", kind.api.plural, error)
            self._unknown.add(kind)
            self._covering = {each for each in self._covering if each[0] is not kind}
            self._is_listed[kind].set()
            await asyncio.sleep(_RETRY_SECONDS)

    def _take_in(self, kind: type[Object], update: kube.Update) -> None:
        match update:
            case kube.Changed(item) if _covers_binds(item):
                if (kind, item.metadata.key) not in self._covering:
                    log.info("gangs get dry-run binds, since %s %s covers binds", kind.api.kind, item.metadata.key)
                self._covering.add((kind, item.metadata.key))
            case kube.Changed(item):
                self._covering.discard((kind, item.metadata.key))
            case kube.Deleted(_, key):
                self._covering.discard((kind, key))
            case kube.Listed():
                self._unknown.discard(kind)
                self._is_listed[kind].set()


def _covers_binds(item: Object | Unreadable) -> bool:
    if not isinstance(item, WebhookConfiguration | ValidatingAdmissionPolicy):
        return True
    return any(map(_applies_to_binds, item.rules))


def _applies_to_binds(rule: Rule) -> bool:
    return bool(
        rule.api_groups & {"", "*"} and rule.operations & {"CREATE", "*"} and rule.resources & _NAMES_FOR_BINDING
    )


class DryRunPolicy:
    """Decides which starts get dry-run binds. They double a gang's requests, so they are sent only for a cause."""

    def __init__(self, cluster: Cluster, cache: ObjectCache, admission: BindAdmission) -> None:
        self._cluster = cluster
        self._admission = admission
        self._refused_jobs: set[str] = set()
        self._until = -inf
        cache.subscribe_to_deleted_jobs(self._refused_jobs.discard)

    def note_refusal(self, job_key: str) -> None:
        """Counts only a job's first refusal, so one that is refused again and again does not slow all for ever."""
        if job_key not in self._refused_jobs and (job := self._cluster.jobs.get(job_key)) and job.source:
            self._refused_jobs.add(job_key)
            self._until = time.monotonic() + AFTER_REFUSAL_SECONDS

    def is_needed(self, start: Start) -> bool:
        if len(start.placements) == 1:
            # One pod cannot be bound in part. But if a dry run shows its refusal, it need not be kept from preempting.
            return refusals_of(self._cluster, start.placements[0].pod.key) > 0
        if self._admission.may_refuse or start.job in self._refused_jobs or time.monotonic() < self._until:
            return True
        # An earlier process may have met the refusal.
        group = self._group(start.job)
        return group is not None and any(each.reason == BindFailed.code for each in group.status.conditions)

    def _group(self, job_key: str) -> PodGroup | None:
        job = self._cluster.jobs.get(job_key)
        return podgroup_of(job) if job else None


async def dry_run_preemptor(client: kube.Client, cluster: Cluster, inbox: Inbox, unit: EvictionUnit) -> None:
    """Raises a `KubeError` unless the preemptor could be bound where room is made for it. Nobody goes before this."""

    async def dry_run(pod: Metadata, expected_node: str = "") -> kube.KubeError | None:
        record = cluster.pods.get(pod.key)
        if not (record and (job := record.job) and job.queue):
            return None
        if not (node := expected_node or cluster.nominations.get(record)):
            return None
        annotations = {CHARGED_QUEUE_ANNOTATION: job.queue.name}
        outcome = await kube.bind(client, pod, node, job=job.key, annotations=annotations, dry_run=True)
        if not isinstance(outcome, kube.BindFailed):
            return None
        why = f"its preemptor {pod.key} could not be bound to {node}: {outcome.message}"
        if outcome.in_doubt or not outcome.is_refusal:
            return UnpreparedError(why, _NOT_BOUND)
        inbox.post(refusal_event(cluster, pod, node, outcome.message, was_dry_run=True))
        return NoUseError(why, _NOT_BOUND)

    failures = await asyncio.gather(*map(dry_run, unit.preemptors), *starmap(dry_run, unit.unnominated))
    if failure := next(filter(None, failures), None):
        raise failure


def refusal_event(cluster: Cluster, pod: Metadata, node: str, error: str, *, was_dry_run: bool) -> PodEvent:
    """Logs a refused bind, and returns the event that tells the cluster of it. The pod pauses for longer each time."""
    pause = _BACK_OFF.pause(refusals_of(cluster, pod.key) + 1)
    log.warning("cannot bind %s to %s, and will place it again in %.0f s: %s", pod.key, node, pause, error)
    if was_dry_run:
        return DryRunRefused(pod.key, pod.uid, node, error, time.time() + pause)
    return BindRefused(pod.key, pod.uid, error, time.time() + pause)


def refusals_of(cluster: Cluster, key: str) -> int:
    pod = cluster.pods.get(key)
    return pod.failures.refused_binds if pod and pod.failures else 0
