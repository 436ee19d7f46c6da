"""Delays a gang's binds until all its claims are ready, or else gives the whole gang back to the cluster.

Volumes come first (`volumes.py`), because they can take minutes and cannot be undone. Devices are written only then.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial

from lahar import kube
from lahar.cluster import Cluster, Horizon, Node
from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.devices.allocations import Origin
from lahar.cluster.events import ClaimsFailed
from lahar.cluster.pod import OCCUPANCY
from lahar.cluster.reason import DeviceFailed, VolumeFailed, counted
from lahar.cluster.volumes.mounts import Attached, Reach
from lahar.objects import Node as NodeObject, Pod
from lahar.objects.duration import Duration
from lahar.objects.storage import PersistentVolume, PersistentVolumeClaim
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import Placement, PodRef, Start
from lahar.service.binding.devices import DeviceBinder, DeviceFailure, DeviceWait
from lahar.service.binding.preconditions import Preconditions
from lahar.service.binding.volumes import VolumeRequest
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies

log = logging.getLogger(__name__)

_BACK_OFF = kube.RetryPolicy(first_pause=2, longest_pause=120)


@dataclass(slots=True, eq=False)
class _Waiter:
    """A `Start` that waits for its own claims, or for an earlier `Start` of its job."""

    preconditions: Preconditions
    ahead: "_Waiter | None"
    """This is the job's minimum, if that waits too. These pods are bound after it, or taken back with it."""
    placements: dict[str, Placement]
    """These are by the key of the pod."""
    behind: list["_Waiter"] = field(default_factory=list)
    unbound: set[str] = field(default_factory=set)
    timer: asyncio.TimerHandle | None = None
    devices: DeviceWait | None = None
    """This is set once its resource claims are being written."""
    has_waited: bool = False
    """It has waited for a provisioner or a driver, or behind a `Start` that has, so much may have changed."""
    has_failed: bool = False
    is_over: bool = False

    @property
    def start(self) -> Start:
        return self.preconditions.start

    @property
    def pods(self) -> list[PodRef]:
        return [pod for pod, _ in self.start.placements]


@dataclass(slots=True)
class _Awaited:
    """A claim that is not bound yet, and the starts that wait for it."""

    request: VolumeRequest
    waiters: list[_Waiter] = field(default_factory=list)


class ClaimBinder:
    """Takes every `Start`, and passes it on to the binder once its claims are bound. Most pass at once."""

    def __init__(
        self, dependencies: WriterDependencies, devices: DeviceBinder, bind: Callable[[Preconditions], None]
    ) -> None:
        self._client, self._events, cache, self._cluster, self._inbox = dependencies
        self._devices = devices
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
        cache.subscribe_to_deleted_jobs(self._forget_failures)

    def start(self, preconditions: Preconditions) -> None:
        start = preconditions.start
        ahead = self._minimums.get(start.job)
        if not (ahead or _has_claims(start)):
            self._failures.pop(start.job, None)
            self._bind(preconditions)
            return
        waiter = _Waiter(preconditions, ahead, {each.pod.key: each for each in start.placements})
        self._by_pod.update((pod.key, waiter) for pod, _ in start.placements)
        if ahead:
            ahead.behind.append(waiter)
        if claims := start.claims:
            if claims.is_minimum:
                self._minimums[start.job] = waiter
            for binding in claims.bindings:
                self._await(binding, waiter)
            if claims.bindings:
                self._set_timer(waiter)
                waiter.has_waited = True
                self._announce(start, len(claims.bindings))
            elif not ahead:
                self._write_devices(waiter)

    async def run(self) -> None:
        await self._work_queue.run()

    def _announce(self, start: Start, claims: int) -> None:
        log.info("%s waits for %s to be bound", self._cluster.title_of(start.job), counted(claims, "claim"))
        for pod, node in start.placements:
            notice = Notice(
                "WaitingForVolumes", f"Keeps its room on {node} while its job waits for {counted(claims, 'claim')}"
            )
            self._events.tell(Pod.api, pod.metadata, notice)

    def _await(self, binding: ClaimBinding, waiter: _Waiter) -> None:
        key = binding.claim
        if key not in self._by_claim:
            request = VolumeRequest(binding, self._cluster.volumes.catalog, self._client, self._check_claim_soon)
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
            placement = waiter.placements[key]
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
                self._take_back(waiter, f"claim {_name(key)} {failure}", blamed={request.binding.node})
            else:
                self._stop_awaiting(key, waiter)
                self._bind_if_ready(waiter)

    def _time_out(self, waiter: _Waiter, seconds: float) -> None:
        if late := [self._by_claim[key].request.binding for key in sorted(waiter.unbound)]:
            others = f" (and {counted(len(late) - 1, 'other')})" if len(late) > 1 else ""
            why = f"claim {_name(late[0].claim)}{others} was not bound in {Duration(seconds)}"
            self._take_back(waiter, why, {each.node for each in late})
        elif waiter.devices:
            waiter.devices.end(waiter.devices.overdue(seconds))

    def _bind_if_ready(self, waiter: _Waiter) -> None:
        """Goes on with a `Start` whose volumes may be bound by now: to its devices, or else to its binds."""
        if waiter.is_over or waiter.has_failed or waiter.unbound or (waiter.ahead and not waiter.ahead.is_over):
            return
        awaited = {each.claim for each in waiter.start.claims.bindings} if waiter.start.claims else set()
        misfits = (_misfit(self._cluster, each, awaited) for each in waiter.start.placements)
        if problem := next(filter(None, misfits), None):
            self._take_back(waiter, problem)
        elif waiter.has_waited and (doubt := _doubt_about(waiter.preconditions)):
            # With no pause its nomination and its devices stand, so the next cycle starts it there if they still do.
            log.info("will place %s again: %s", self._cluster.title_of(waiter.start.job), doubt)
            self._failures.pop(waiter.start.job, None)
            self._devices.keep(waiter.pods, may_wait=True)
            self._give_up(waiter, doubt, retry_at=time.time())
        elif waiter.devices or not self._write_devices(waiter):
            self._failures.pop(waiter.start.job, None)
            self._end(waiter)
            self._bind(waiter.preconditions)
            for follower in waiter.behind:
                follower.has_waited |= waiter.has_waited
                self._bind_if_ready(follower)

    def _write_devices(self, waiter: _Waiter) -> bool:
        """Begins to write its resource claims, and says whether it has any. The timeout starts afresh."""
        waiter.devices = self._devices.reserve(waiter.preconditions, partial(self._on_devices, waiter))
        if waiter.devices:
            self._set_timer(waiter)
        return waiter.devices is not None

    def _set_timer(self, waiter: _Waiter) -> None:
        if waiter.timer:
            waiter.timer.cancel()
        if claims := waiter.start.claims:
            time_out = partial(self._time_out, waiter, claims.timeout)
            loop = asyncio.get_running_loop()
            waiter.timer = loop.call_later(claims.timeout, self._inbox.call_between_cycles, time_out)

    def _on_devices(self, waiter: _Waiter, failure: DeviceFailure | None) -> None:
        if failure:
            self._take_back(waiter, failure.why, {failure.blamed_node})
        else:
            waiter.has_waited |= bool(waiter.devices and waiter.devices.awaited_driver)
            self._bind_if_ready(waiter)

    def _take_back(self, waiter: _Waiter, why: str, blamed: Container[str | None] = ()) -> None:
        """Undoes its resource claims, and then gives it back to the cluster."""
        if not waiter.has_failed:
            waiter.has_failed = True
            give_back = partial(self._give_back, waiter, why, blamed)
            if not self._devices.undo(waiter.pods, then=give_back):
                give_back()

    def _give_back(self, waiter: _Waiter, why: str, blamed: Container[str | None]) -> None:
        job, reason = waiter.start.job, DeviceFailed if waiter.devices else VolumeFailed
        self._failures[job] += 1
        pause = _BACK_OFF.pause(self._failures[job])
        log.warning("took %s back, and will place it again in %.0f s: %s", self._cluster.title_of(job), pause, why)
        for pod, node in self._give_up(waiter, why, time.time() + pause, blamed):
            self._events.warn(Pod.api, pod.metadata, Notice.cut_to_fit(reason.code, f"Gave up {node}: {why}"))

    def _give_up(
        self, waiter: _Waiter, why: str, retry_at: float, blamed: Container[str | None] = ()
    ) -> list[Placement]:
        """Gives its pods, and those that wait behind it, back to the cluster. Returns where they were."""
        waiters, placements = [waiter], list[Placement]()
        for each in waiters:
            waiters += [follower for follower in each.behind if not follower.is_over]
            self._end(each)
            placements += each.start.placements
        for pod, node in placements:
            failed = ClaimsFailed(
                pod.key, pod.uid, why, retry_at, node in blamed, is_about_devices=bool(waiter.devices)
            )
            self._cluster.apply(failed)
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


def _has_claims(start: Start) -> bool:
    """Says whether there is a claim to wait for. Shares of vGPU cards have none."""
    if start.claims is None:
        return False
    origins = (each.origin for _, allocations in start.claims.devices for each in allocations)
    return bool(start.claims.bindings) or any(origin is not Origin.VGPU for origin in origins)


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
