"""Hands pods with shares of vGPU cards to their nodes' device plugins, one pod at a time.

The kubelet does not tell the plugin which pod it is serving. So the plugin guesses: of all pods whose annotations name
its node and list cards that remain to be given, it takes the one with the lowest time. It looks at neither the pod's
node nor its phase. For that guess to be right, a pod is bound only once the one before it has been served, and it gets
a time below that of any pod whose annotations are stale. No lock on the node is needed.
"""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

from lahar import kube
from lahar.cluster.devices.allocations import Origin, Result
from lahar.objects import Metadata, Pod, vgpu
from lahar.objects.meta import find_condition
from lahar.runtime.notice import Notice
from lahar.scheduler.model.decisions import Placement, PodRef, Start
from lahar.service.cache import Change
from lahar.service.dependencies import WriterDependencies

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 60
"""A node's next pod waits at most this long for the plugin to serve the one before."""

_TIME = re.compile("0*([0-9]{1,20})")
_SERVED = 2**64 - 1
"""The plugin gives this time to a pod that it has served, and reads a time that is no number as this."""


class _Candidate(NamedTuple):
    """A pod that the plugin of a node could take for the one that it is serving."""

    pod: Metadata
    time: int
    bound_at: float | None
    """This is None if the kubelet will never ask that plugin for the pod's cards."""
    is_admitted: bool

    def is_awaited(self, now: float) -> bool:
        return self.bound_at is not None and now < self.bound_at + HANDOVER_SECONDS

    def is_stale(self, now: float) -> bool:
        """A pod that its kubelet has yet to see is not stale however late it is, since it will be served first."""
        return self.bound_at is None or (self.is_admitted and not self.is_awaited(now))


@dataclass(slots=True)
class _Line:
    """The pods that are to be bound to one node, each with the call that sends its bind."""

    waiting: dict[PodRef, Callable[[], None]] = field(default_factory=dict)
    binding: PodRef | None = None
    """It is this pod's turn, and the watch has yet to show it on the node."""
    timer: asyncio.TimerHandle | None = None


def cards_of(start: Start) -> dict[PodRef, Sequence[Result]]:
    """Returns the shares of those pods that have been given any."""
    devices = start.claims.devices if start.claims else ()
    return {pod: each.results for pod, allocations in devices for each in allocations if each.origin is Origin.VGPU}


class CardHandover:
    """Gives each node's pods their turns. All that it knows of earlier pods is in their annotations."""

    def __init__(self, dependencies: WriterDependencies) -> None:
        self._client, self._events, cache, _, _ = dependencies
        self._lines: dict[str, _Line] = {}
        self._node_of_turn: dict[PodRef, str] = {}
        self._candidates: defaultdict[str, dict[str, _Candidate]] = defaultdict(dict)
        self._node_of_candidate: dict[str, str] = {}
        self._containers: dict[str, tuple[str, int]] = {}
        """This has the UID and the number of containers of each pod that asks for cards and has no node."""
        self._is_leading = False
        cache.subscribe(Pod, self._on_pod)

    def take_over(self) -> None:
        self._is_leading = True

    def take_turn(self, placement: Placement, bind: Callable[[], None]) -> None:
        """Calls `bind` once the node's plugin is free. The turn lasts until the pod is served, or its bind fails."""
        self._lines.setdefault(placement.node, _Line()).waiting[placement.pod] = bind
        self._advance(placement.node)

    def leave_line(self, placement: Placement) -> bool:
        """Says whether the pod was still waiting for its turn, which it now will not get."""
        line = self._lines.get(placement.node)
        return line is not None and line.waiting.pop(placement.pod, None) is not None

    def end_bind(self, placement: Placement, *, is_bound: bool) -> None:
        """Passes the turn on, unless the watch has yet to show that the pod is bound."""
        uid_if_unbound, _ = self._containers.get(placement.pod.key, ("", 0))
        if not (is_bound and uid_if_unbound == placement.pod.uid):
            self._end_turn_of(placement.pod)

    def annotations(self, placement: Placement, results: Sequence[Result]) -> dict[str, str]:
        """Returns all the annotations that the plugin reads, so that they replace any that the pod came with."""
        _, count = self._containers.get(placement.pod.key, ("", 0))
        shares: defaultdict[int, list[vgpu.CardShare]] = defaultdict(list)
        for result in results:
            consumed = dict(result.consumed or ())
            shares[int(result.request)].append(
                vgpu.CardShare(result.device.name, consumed["memory"], consumed["cores"])
            )
        listed = vgpu.write_shares([shares[position] for position in range(max(count, max(shares) + 1))])
        now = int(time.time())
        lowest = min([now, *(each.time - 1 for each in self._stale_on(placement) if each.time)])
        return {
            vgpu.SHARES_ANNOTATION: listed,
            vgpu.REMAINING_ANNOTATION: listed,
            vgpu.NODE_ANNOTATION: placement.node,
            vgpu.TIME_ANNOTATION: str(lowest),
            vgpu.BIND_TIME_ANNOTATION: str(now),
            vgpu.PHASE_ANNOTATION: "allocating",
        }

    async def clear_the_way(self, placement: Placement) -> str | None:
        """Marks the stale pods with the time 0 as served, since no time is lower. Returns why if it cannot."""
        for stale in [each.pod for each in self._stale_on(placement) if not each.time]:
            log.warning(
                "%s has stale vGPU annotations that name %s, and is marked as served", stale.key, placement.node
            )
            changes = {"metadata": {"uid": stale.uid, "annotations": {vgpu.TIME_ANNOTATION: str(_SERVED)}}}
            try:  # A write to the status may change annotations too, so this needs no right to change a pod's spec.
                await kube.patch(self._client, Pod.api, stale, changes, status=True)
            except kube.KubeError as error:
                if not kube.has_status(error, HTTPStatus.NOT_FOUND):
                    log.warning("cannot mark %s: %s", stale.key, error)
                    return "another pod's stale annotations would mislead the node's vGPU device plugin"
        return None

    def end_cycle(self) -> None:
        """Looks at the deadlines again, in case the time of day has jumped."""
        for node in [node for node, line in self._lines.items() if line.timer]:
            self._advance(node)

    def _stale_on(self, placement: Placement) -> list[_Candidate]:
        now, candidates = time.time(), self._candidates.get(placement.node, {})
        return [each for key, each in candidates.items() if key != placement.pod.key and each.is_stale(now)]

    def _advance(self, node: str) -> None:
        line = self._lines.get(node)
        if line is None or line.binding:
            return
        if line.timer:
            line.timer.cancel()
        now, candidates = time.time(), self._candidates.get(node, {}).values()
        deadlines = [each.bound_at + HANDOVER_SECONDS for each in candidates if each.bound_at and each.is_awaited(now)]
        if not line.waiting:
            del self._lines[node]
        elif deadlines:
            line.timer = asyncio.get_running_loop().call_later(max(deadlines) - now, self._advance, node)
        else:
            for late in (each.pod for each in candidates if each.bound_at and line.timer):
                self._warn(late, "VGPUTimeout", f"has not been served by the vGPU device plugin of {node} in time")
            line.binding, line.timer = next(iter(line.waiting)), None
            self._node_of_turn[line.binding] = node
            line.waiting.pop(line.binding)()

    def _warn(self, pod: Metadata, reason: str, what: str) -> None:
        log.warning("%s %s", pod.key, what)
        self._events.warn(Pod.api, pod, Notice(reason, f"It {what}"), once=True)

    def _on_pod(self, change: Change[Pod]) -> None:
        key, pod = change.key, change.new if isinstance(change.new, Pod) else None
        was_unbound = self._containers.pop(key, None)
        if pod and not pod.spec.node_name and _asks_for(pod, vgpu.RESOURCES):
            self._containers[key] = (pod.metadata.uid, len(pod.spec.containers))
        old_node, was = self._forget_candidate(key)
        if pod:
            # A bind that has just been seen is timed by our own clock, which the API server's may differ from.
            known = was.bound_at if was and was.pod.uid == pod.metadata.uid else None
            self._note_candidate(pod, known or (time.time() if was_unbound else None))
            if known and self._is_leading and pod.metadata.annotations.get(vgpu.PHASE_ANNOTATION) == "failed":
                what = f"could not be given its cards by the vGPU device plugin of {old_node}"
                self._warn(pod.metadata, "VGPUFailed", what)
        if was_unbound and was_unbound != self._containers.get(key):
            namespace, _, name = key.partition("/")
            self._end_turn_of(PodRef(namespace, name, was_unbound[0]))
        if old_node:
            self._advance(old_node)

    def _forget_candidate(self, key: str) -> tuple[str, _Candidate | None]:
        """Returns the node for which the pod was a candidate, and what was known of it."""
        if not (node := self._node_of_candidate.pop(key, "")):
            return "", None
        was = self._candidates[node].pop(key)
        if not self._candidates[node]:
            del self._candidates[node]
        return node, was

    def _note_candidate(self, pod: Pod, bound_at: float | None) -> None:
        meta = pod.metadata
        if not (node := meta.annotations.get(vgpu.NODE_ANNOTATION)):
            return
        stated = _TIME.fullmatch(meta.annotations.get(vgpu.TIME_ANNOTATION, ""))
        is_allocating = meta.annotations.get(vgpu.PHASE_ANNOTATION) == "allocating"
        has_cards_left = "," in meta.annotations.get(vgpu.REMAINING_ANNOTATION, "")
        if stated is None or int(stated[1]) >= _SERVED or not (is_allocating or has_cards_left):
            return
        is_on_node = pod.spec.node_name == node and not pod.status.has_finished
        is_due = is_allocating and is_on_node and _asks_for(pod, {vgpu.NUMBER})
        self._node_of_candidate[meta.key] = node
        self._candidates[node][meta.key] = _Candidate(
            Metadata(meta.name, meta.namespace, meta.uid),
            int(stated[1]),
            bound_at=(bound_at or _bound_at(pod)) if is_due else None,
            is_admitted=pod.status.start_time is not None,
        )

    def _end_turn_of(self, pod: PodRef) -> None:
        if node := self._node_of_turn.pop(pod, None):
            self._lines[node].binding = None
            self._advance(node)


def _asks_for(pod: Pod, resources: Set[str]) -> bool:
    return any(not resources.isdisjoint(each.resources.limits) for each in pod.spec.containers)


def _bound_at(pod: Pod) -> float:
    """Returns when the pod was bound. No annotation is read for this, or its owner could hold the node up for ever."""
    scheduled = find_condition(pod.status.conditions, "PodScheduled")
    if scheduled and scheduled.last_transition_time:
        return scheduled.last_transition_time.timestamp()
    return pod.metadata.created
