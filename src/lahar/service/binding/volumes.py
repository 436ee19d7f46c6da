"""Delays a gang's binds until all its volume claims are bound, or else gives the whole gang back to the cluster.

A claim's volume is asked for as kube-scheduler does it. A volume that exists gets the claim in its `claimRef`, and
otherwise the claim gets the node in an annotation. Kubernetes' controller or the provisioner does the rest, and the
watch shows what has come of it.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any

from lahar import kube
from lahar.cluster import Cluster, Horizon, Node
from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.events import ClaimsFailed
from lahar.cluster.pod import OCCUPANCY
from lahar.cluster.reason import VolumeFailed, counted
from lahar.cluster.volumes.catalog import Catalog
from lahar.cluster.volumes.mounts import Attached, Reach
from lahar.objects import Node as NodeObject, Object, Pod, PodGroup
from lahar.objects.duration import Duration
from lahar.objects.storage import BOUND_BY_CONTROLLER, SELECTED_NODE, PersistentVolume, PersistentVolumeClaim
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import Placement, Start
from lahar.service.binding.preconditions import Preconditions
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies

log = logging.getLogger(__name__)

_BACK_OFF = kube.RetryPolicy(first_pause=2, longest_pause=120)


class _ClaimRequest:
    """The request for one claim's volume, and what the watch shows of its outcome."""

    def __init__(
        self, binding: ClaimBinding, catalog: Catalog, client: kube.Client, written: Callable[[str], None]
    ) -> None:
        self.binding = binding
        self._catalog = catalog
        self._client = client
        self._written = written
        self._refusal: str | None = None
        self._was_shown = self._is_shown()
        self._written_over: str | None = None
        """This is the version that our write replaced. Any other that the watch brings from then on has had it."""

    @property
    def is_bound(self) -> bool:
        claim = self._claim
        return claim is not None and claim.is_bound and claim.spec.volume_name in self._catalog.volumes

    def failure(self) -> str | None:
        """Says why there is no use in waiting, in words that complete "claim data ...", or returns None."""
        claim, target = self._claim, self._target
        if claim is None or claim.metadata.deletion_timestamp:
            return "was deleted"
        if claim.is_bound or self._is_shown():
            self._was_shown = True
            return None
        if target is None:
            return f"was to have the volume {self.binding.target}, which was deleted"
        is_undone = self._was_shown or self._written_over not in (None, target.metadata.resource_version)
        if isinstance(target, PersistentVolume):
            is_lost = is_undone or not (target.is_free or target.is_kept_for(claim))
            return (
                f"was to have the volume {self.binding.target}, which is no longer free" if is_lost else self._refusal
            )
        if claim.selected_node:
            return f"was given the node {claim.selected_node} by someone else"
        return f"could not be provisioned for {self.binding.node}: see its Events" if is_undone else self._refusal

    async def write(self) -> None:
        claim, target = self._claim, self._target
        if claim is None or target is None or self.failure() or self._was_shown:
            return
        # With the version in the patch, nobody else's claim to the volume can be overwritten.
        version, changes = target.metadata.resource_version, self._changes(claim, target)
        changes["metadata"]["resourceVersion"] = version
        try:
            await kube.patch(self._client, target.api, target.metadata, changes)
            self._written_over = version
        except kube.ApiError as error:
            if error.transient or error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND, HTTPStatus.UNAUTHORIZED):
                raise
            self._refusal = f"could not be given a volume: {error}"
        self._written(self.binding.claim)

    @property
    def _claim(self) -> PersistentVolumeClaim | None:
        return self._catalog.claims.get(self.binding.claim)

    @property
    def _target(self) -> Object | None:
        """Returns the object that is written to: the chosen volume, or else the claim."""
        return self._catalog.volumes.get(self.binding.target) if self.binding.target else self._claim

    def _is_shown(self) -> bool:
        claim, target = self._claim, self._target
        if claim and isinstance(target, PersistentVolume):
            return target.is_kept_for(claim) and bool(target.spec.claim_ref and target.spec.claim_ref.uid)
        return claim is not None and target is claim and claim.selected_node == self.binding.node

    def _changes(self, claim: PersistentVolumeClaim, target: Object) -> dict[str, Any]:
        if not isinstance(target, PersistentVolume):
            return {"metadata": {"annotations": {SELECTED_NODE: self.binding.node}}}
        meta = claim.metadata
        reference = {"apiVersion": "v1", "kind": claim.api.kind, "namespace": meta.namespace, "name": meta.name}
        # The annotation lets the controller free the volume again. One that its owner kept for the claim stays so.
        marks = {} if target.is_kept_for(claim) else {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
        return {"metadata": marks, "spec": {"claimRef": reference | {"uid": meta.uid}}}


@dataclass(slots=True, eq=False)
class _Waiter:
    """A `Start` that waits for its own claims, or for an earlier `Start` of its job."""

    preconditions: Preconditions
    ahead: "_Waiter | None"
    """This is the job's minimum, if that waits too. These pods are bound after it, or taken back with it."""
    behind: list["_Waiter"] = field(default_factory=list)
    unbound: set[str] = field(default_factory=set)
    timer: asyncio.TimerHandle | None = None
    is_over: bool = False

    @property
    def start(self) -> Start:
        return self.preconditions.start


@dataclass(slots=True)
class _Awaited:
    """A claim that is not bound yet, and the starts that wait for it."""

    request: _ClaimRequest
    waiters: list[_Waiter] = field(default_factory=list)


class VolumeBinder:
    """Takes every `Start`, and passes it on to the binder once its claims are bound. Most pass at once."""

    def __init__(self, dependencies: WriterDependencies, bind: Callable[[Preconditions], None]) -> None:
        self._client, self._events, cache, self._cluster, self._inbox = dependencies
        self._bind = bind
        self._work_queue = WorkQueue(workers=16)
        self._by_claim: dict[str, _Awaited] = {}
        self._claim_by_volume: dict[str, str] = {}
        self._by_pod: dict[str, _Waiter] = {}
        self._minimums: dict[str, _Waiter] = {}
        self._failures = Counter[str]()
        cache.subscribe(PersistentVolumeClaim, lambda change: self._check_claim(change.key))
        cache.subscribe(PersistentVolume, self._on_volume)
        cache.subscribe(Pod, lambda change: self._check_pod(change.key))
        cache.subscribe_to_deletions(NodeObject, self._check_pods_on)
        cache.subscribe_to_deletions(PodGroup, self._forget_failures)

    def start(self, preconditions: Preconditions) -> None:
        start = preconditions.start
        ahead = self._minimums.get(start.job)
        if not (start.claims or ahead):
            self._failures.pop(start.job, None)
            self._bind(preconditions)
            return
        waiter = _Waiter(preconditions, ahead)
        self._by_pod.update((pod.key, waiter) for pod, _ in start.placements)
        if ahead:
            ahead.behind.append(waiter)
        if claims := start.claims:
            if claims.is_minimum:
                self._minimums[start.job] = waiter
            for binding in claims.bindings:
                self._await(binding, waiter)
            time_out = partial(self._time_out, waiter, claims.timeout)
            loop = asyncio.get_running_loop()
            waiter.timer = loop.call_later(claims.timeout, self._inbox.call_between_cycles, time_out)
            self._announce(start, len(claims.bindings))

    async def run(self) -> None:
        await self._work_queue.run()

    def _announce(self, start: Start, claims: int) -> None:
        log.info("%s waits for %s to be bound", start.job, counted(claims, "claim"))
        for pod, node in start.placements:
            notice = Notice(
                "WaitingForVolumes", f"Keeps its room on {node} while its job waits for {counted(claims, 'claim')}"
            )
            self._events.tell(Pod.api, pod.metadata, notice)

    def _await(self, binding: ClaimBinding, waiter: _Waiter) -> None:
        key = binding.claim
        if key not in self._by_claim:
            request = _ClaimRequest(binding, self._cluster.volumes.catalog, self._client, self._check_claim_soon)
            self._by_claim[key] = _Awaited(request)
            if binding.target:
                self._claim_by_volume[binding.target] = key
            self._work_queue.put(_write_for(key), request.write, sender=kube.Sender.of(key))
        self._by_claim[key].waiters.append(waiter)
        waiter.unbound.add(key)

    def _stop_awaiting(self, key: str, waiter: _Waiter) -> None:
        waiter.unbound.remove(key)
        awaited = self._by_claim[key]
        awaited.waiters.remove(waiter)
        if not awaited.waiters:
            del self._by_claim[key]
            self._claim_by_volume.pop(awaited.request.binding.target, None)
            self._work_queue.withdraw(_write_for(key))

    def _forget_failures(self, job: str) -> None:
        self._failures.pop(job, None)

    def _on_volume(self, change: Change[PersistentVolume]) -> None:
        if isinstance(change.new, PersistentVolume) and change.new.spec.claim_ref:
            self._check_claim(change.new.spec.claim_ref.key)
        if claim := self._claim_by_volume.get(change.key):
            self._check_claim(claim)

    def _check_pods_on(self, node_name: str) -> None:
        if node := self._cluster.nodes.get(node_name):
            for pod in list(node.pods):
                self._check_pod(pod.key)

    def _check_pod(self, key: str) -> None:
        if waiter := self._by_pod.get(key):
            placement = next(each for each in waiter.start.placements if each.pod.key == key)
            if gone := _departure(self._cluster, placement):
                self._take_back(waiter, gone)

    def _check_claim_soon(self, key: str) -> None:
        self._inbox.call_between_cycles(partial(self._check_claim, key))

    def _check_claim(self, key: str) -> None:
        if (awaited := self._by_claim.get(key)) is None:
            return
        request, failure = awaited.request, awaited.request.failure()
        while awaited.waiters and (failure or request.is_bound):
            waiter = awaited.waiters[0]
            if failure:
                self._take_back(waiter, f"claim {_name(key)} {failure}", blamed=[request.binding])
            else:
                self._stop_awaiting(key, waiter)
                self._bind_if_ready(waiter)

    def _time_out(self, waiter: _Waiter, seconds: float) -> None:
        if late := [self._by_claim[key].request.binding for key in sorted(waiter.unbound)]:
            others = f" (and {counted(len(late) - 1, 'other')})" if len(late) > 1 else ""
            self._take_back(waiter, f"claim {_name(late[0].claim)}{others} was not bound in {Duration(seconds)}", late)

    def _bind_if_ready(self, waiter: _Waiter) -> None:
        if waiter.is_over or waiter.unbound or (waiter.ahead and not waiter.ahead.is_over):
            return
        awaited = {each.claim for each in waiter.start.claims.bindings} if waiter.start.claims else set()
        misfits = (_misfit(self._cluster, each, awaited) for each in waiter.start.placements)
        if problem := next(filter(None, misfits), None):
            self._take_back(waiter, problem)
            return
        self._failures.pop(waiter.start.job, None)
        if doubt := _doubt_about(waiter.preconditions):
            # With no pause its nomination stands, so the next cycle starts it on the same nodes if they still do.
            log.info("will place %s again: %s", waiter.start.job, doubt)
            self._give_up(waiter, doubt, retry_at=time.time())
            return
        self._end(waiter)
        self._bind(waiter.preconditions)
        for follower in waiter.behind:
            self._bind_if_ready(follower)

    def _take_back(self, waiter: _Waiter, why: str, blamed: Collection[ClaimBinding] = ()) -> None:
        job = waiter.start.job
        self._failures[job] += 1
        pause = _BACK_OFF.pause(self._failures[job])
        log.warning("took %s back, and will place it again in %.0f s: %s", job, pause, why)
        for pod, node in self._give_up(waiter, why, time.time() + pause, {each.node for each in blamed}):
            self._events.warn(Pod.api, pod.metadata, Notice.cut_to_fit(VolumeFailed.code, f"Gave up {node}: {why}"))

    def _give_up(self, waiter: _Waiter, why: str, retry_at: float, blamed: Container[str] = ()) -> list[Placement]:
        """Gives its pods, and those that wait behind it, back to the cluster. Returns where they were."""
        waiters, placements = [waiter], list[Placement]()
        for each in waiters:
            waiters += [follower for follower in each.behind if not follower.is_over]
            self._end(each)
            placements += each.start.placements
        for pod, node in placements:
            self._cluster.apply(ClaimsFailed(pod.key, pod.uid, why, retry_at, blames_node=node in blamed))
        return placements

    def _end(self, waiter: _Waiter) -> None:
        waiter.is_over = True
        if waiter.timer:
            waiter.timer.cancel()
        for key in list(waiter.unbound):
            self._stop_awaiting(key, waiter)
        for pod, _ in waiter.start.placements:
            self._by_pod.pop(pod.key, None)
        if self._minimums.get(waiter.start.job) is waiter:
            del self._minimums[waiter.start.job]
            if waiter.ahead and not waiter.ahead.is_over:
                self._minimums[waiter.start.job] = waiter.ahead


def _doubt_about(preconditions: Preconditions) -> str | None:
    change = preconditions.change_of_job() or preconditions.change_of_queue() or preconditions.change_of_any_place()
    return change or ("the pods around it may have changed" if preconditions.involve_other_pods else None)


def _name(claim: str) -> str:
    return claim.partition("/")[2]


def _write_for(claim: str) -> str:
    return f"the request for the volume of {claim}"


def _departure(cluster: Cluster, placement: Placement) -> str | None:
    """Says which of the two has gone, if the pod or its node has."""
    pod = cluster.pods.get(placement.pod.key)
    if not (pod and pod.uid == placement.pod.uid and pod.state in OCCUPANCY):
        return f"pod {placement.pod.name} has gone"
    return None if pod.node and pod.node.facts else f"node {placement.node} has gone"


def _misfit(cluster: Cluster, placement: Placement, awaited: Container[str]) -> str | None:
    """Says why a pod must not be bound to its node after all, now that the `awaited` claims are bound.

    This is checked after a wait, because a new volume can turn up elsewhere than expected.
    """
    if gone := _departure(cluster, placement):
        return gone
    pod, volumes = cluster.pods[placement.pod.key], cluster.volumes
    node = pod.node
    assert node
    assert node.facts
    for use in pod.claims:
        name, reach = use.key.partition("/")[2], volumes.catalog.place_of(use.key, volumes.checks, is_shared=False)
        if problem := volumes.catalog.problem(pod, use):
            return f"claim {name} {problem}"
        if isinstance(reach, Reach) and not reach.includes(node.name, node.facts.labels):
            return f"claim {name} got a volume that {node.name} cannot reach"
        # A volume that was there already may be another driver's than its class says.
        if use.key in awaited and _is_over_limit(cluster, node, driver := volumes.usages[use.key].driver):
            return f"claim {name} got a volume beyond the attach limit of {driver} on {node.name}"
    return None


def _is_over_limit(cluster: Cluster, node: Node, driver: str) -> bool:
    if not cluster.volumes.checks.attach_limits:
        return False
    [limit] = cluster.volumes.catalog.attach_limits(driver, [node.name])
    return limit is not None and cluster.nodes.used_on(Attached(driver), node, Horizon.NOW) > limit
