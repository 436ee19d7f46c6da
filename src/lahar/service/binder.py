"""Carries out `Start`. The cluster already counts the pods as bound, so only a failure goes back to it.

A gang's binds go side by side. Once one of them fails or loses its place, those not yet sent are called off.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from lahar import kube
from lahar.cluster import Cluster, Horizon
from lahar.objects import Object, Pod, PodGroup
from lahar.runtime.notice import Notice
from lahar.runtime.outbox import Outbox
from lahar.scheduler.decisions import Placement, PodRef, Start
from lahar.service.metrics import Meters
from lahar.service.rehearsals import Wariness, refusals_of, refuse
from lahar.service.trespass import Trespass
from lahar.service.wiring import Wiring

log = logging.getLogger(__name__)


class _Step(NamedTuple):
    placements: Sequence[Placement]
    is_rehearsal: bool = False


@dataclass(slots=True)
class _Gang:
    """A `Start` under way. Each step begins when all of the one before has been answered."""

    start: Start
    steps: list[_Step]
    unanswered: int = 0
    is_called_off: bool = False
    sent: set[PodRef] = field(default_factory=set)
    """The pods that are on their nodes, or may be."""
    refusals: dict[Placement, str] = field(default_factory=dict)
    followers: list[Start] = field(default_factory=list)
    """Further pods of a rehearsed job, which must not be bound without its minimum."""


class Binder:
    def __init__(self, wiring: Wiring, outbox: Outbox, meters: Meters, trespass: Trespass) -> None:
        self._client, self._events, self._cluster, self._inbox = wiring
        self._outbox = outbox
        self._meters = meters
        self._trespass = trespass
        self._wariness = Wariness(wiring.cluster)
        self._rehearsed: dict[str, _Gang] = {}

    def start(self, start: Start) -> None:
        if leader := self._rehearsed.get(start.job):
            leader.followers.append(start)
        elif self._wariness.has_cause(start):
            # A webhook may pass a dry run and refuse the real thing, so the likeliest to be refused goes alone.
            order = sorted(start.placements, key=lambda each: -refusals_of(self._cluster, each.pod.key))
            steps = [_Step(order, is_rehearsal=True), *(_Step(part) for part in (order[:1], order[1:]) if part)]
            self._rehearsed[start.job] = gang = _Gang(start, steps)
            self._begin_step(gang)
        else:
            self._begin_step(_Gang(start, [_Step(start.placements)]))

    def forget(self, kind: type[Object], key: str) -> None:
        if kind is PodGroup:
            self._wariness.forget(key)

    def _begin_step(self, gang: _Gang) -> None:
        gang.unanswered = len(gang.steps[0].placements)
        for placement in gang.steps[0].placements:
            pod, write = placement.pod, partial(self._write, gang, placement)
            sender = kube.Sender(pod.namespace, gang.start.job)
            self._outbox.put(f"the binding of {pod.key} ({pod.uid})", write, sender=sender)

    async def _write(self, gang: _Gang, placement: Placement) -> None:
        if self._is_wanted(gang, placement):
            await self._bind(gang, placement)
        gang.unanswered -= 1
        if not gang.unanswered:
            self._end_step(gang)

    async def _bind(self, gang: _Gang, placement: Placement) -> None:
        (pod, node), is_rehearsal = placement, gang.steps[0].is_rehearsal
        is_wanted = partial(self._is_wanted, gang, placement)
        job = gang.start.job
        match await kube.bind(self._client, pod.metadata, node, job=job, dry_run=is_rehearsal, is_wanted=is_wanted):
            case kube.Bound(was_there=True) if pod not in gang.sent and not refusals_of(self._cluster, pod.key):
                gang.sent.add(pod)
                self._meters.note_bind(pod.key, "superseded")
                self._trespass.report(pod.metadata, node)
            case kube.Bound() if not is_rehearsal:
                gang.sent.add(pod)
                self._meters.note_bind(pod.key, "bound")
                notice = Notice("Scheduled", f"Successfully assigned {pod.key} to {node}")
                self._events.tell(Pod.api, pod.metadata, notice)
            case kube.Superseded(why):
                # The watch brings the same news, and that frees the room.
                gang.sent.add(pod)
                gang.is_called_off = True
                self._meters.note_bind(pod.key, "superseded")
                log.info("did not bind %s: %s", pod.key, why)
            case kube.BindFailed(message, in_doubt=True):
                # The pod may be on the node, so it keeps its room until another attempt tells.
                gang.sent.update(() if is_rehearsal else [pod])
                raise kube.NoAnswerError(message)
            case kube.BindFailed(message, is_refusal=False):
                if is_wanted():
                    raise kube.KubeError(message)
            case kube.BindFailed(message):
                gang.refusals[placement], gang.is_called_off = message, True
                self._meters.note_bind(pod.key, "refused")

    def _is_wanted(self, gang: _Gang, placement: Placement) -> bool:
        if placement.pod in gang.sent:
            return True
        if not gang.is_called_off and (why := _lost_place(self._cluster, placement)):
            log.info("did not bind %s: %s", placement.pod.key, why)
            gang.is_called_off = True
        return not gang.is_called_off

    def _end_step(self, gang: _Gang) -> None:
        if gang.is_called_off:
            self._inbox.post(partial(self._take_back, gang))
        elif len(gang.steps) > 1:
            del gang.steps[0]
            self._begin_step(gang)
        else:
            self._dismiss(gang)
            for follower in gang.followers:
                self.start(follower)

    def _take_back(self, gang: _Gang) -> None:
        """All at once and between cycles, so that none builds on a part of the gang."""
        self._dismiss(gang)
        cluster, is_rehearsal = self._cluster, gang.steps[0].is_rehearsal
        for placement in (each for start in (gang.start, *gang.followers) for each in start.placements):
            (pod, node), error = placement, gang.refusals.get(placement)
            if error is not None:
                refuse(cluster, pod.metadata, node, error, was_rehearsal=is_rehearsal)
            elif pod not in gang.sent:
                cluster.call_off(pod.key, pod.uid)
        if gang.refusals:
            self._wariness.note_refusal(gang.start.job)

    def _dismiss(self, gang: _Gang) -> None:
        if self._rehearsed.get(gang.start.job) is gang:
            del self._rehearsed[gang.start.job]


def _lost_place(cluster: Cluster, placement: Placement) -> str | None:
    """What has happened since the decision. The API server would check none of it but the first."""
    pod, node = cluster.pods.get(placement.pod.key), cluster.nodes.get(placement.node)
    if pod is None or pod.uid != placement.pod.uid:
        return "the pod is gone"
    if pod.job is None or pod.job.group is None:
        return "its PodGroup is gone"
    if node is None or node.facts is None:
        return f"{placement.node} is gone"
    for resource in pod.shape.request:
        if cluster.nodes.held(resource, node, Horizon.NOW) > node.facts.allocatable[resource]:
            return f"{node.name} has run out of {resource}"
    return None
