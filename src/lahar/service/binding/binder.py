"""Carries out `Start`. The cluster already counts the pods as bound, so only a failure goes back to it.

A gang's binds are sent side by side. Once one of them fails, or the decision's `Preconditions` are no longer met, those
not yet sent are called off. A pod with shares of vGPU cards first waits for its turn at its node.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from lahar import kube
from lahar.cluster.devices.allocations import Result
from lahar.cluster.events import BindCalledOff
from lahar.objects import Pod
from lahar.objects.volcano import CHARGED_QUEUE_ANNOTATION, MOVED_ANNOTATION
from lahar.runtime.notice import Notice
from lahar.runtime.work_queue import WorkQueue
from lahar.scheduler.model.decisions import Placement, PodRef, Start
from lahar.service.binding.devices import CardHandover, DeviceBinder, cards_of
from lahar.service.binding.dry_runs import BindAdmission, DryRunPolicy, refusal_event, refusals_of
from lahar.service.binding.foreign_binds import ForeignBinds
from lahar.service.binding.preconditions import Preconditions
from lahar.service.dependencies import WriterDependencies
from lahar.service.metrics import ProcessMetrics

log = logging.getLogger(__name__)


class _Step(NamedTuple):
    """Binds that are sent side by side."""

    placements: Sequence[Placement]
    is_dry_run: bool = False


@dataclass(slots=True)
class _Gang:
    """A `Start` under way. Each step begins when all of the one before has been answered."""

    preconditions: Preconditions
    steps: list[_Step]
    unanswered: int = 0
    is_called_off: bool = False
    is_paused: bool = False
    """Its queue has changed. The binds that are on their way decide whether the rest are sent or called off."""
    checked_at: int = -1
    """This is the inbox's count of deliveries when all its placements were last checked."""
    sent: set[PodRef] = field(default_factory=set)
    """These pods are on their nodes, or may be."""
    refusals: dict[Placement, str] = field(default_factory=dict)
    followers: list[Preconditions] = field(default_factory=list)
    """These later starts of the same job wait for this one, since they must not be bound without its minimum."""
    cards: dict[PodRef, Sequence[Result]] = field(init=False)

    def __post_init__(self) -> None:
        self.cards = cards_of(self.start)

    @property
    def start(self) -> Start:
        return self.preconditions.start


class Binder:
    """Sends the binds of each `Start`, after dry-run binds if the `DryRunPolicy` asks for them."""

    def __init__(
        self,
        dependencies: WriterDependencies,
        work_queue: WorkQueue,
        metrics: ProcessMetrics,
        foreign_binds: ForeignBinds,
        admission: BindAdmission,
        devices: DeviceBinder,
    ) -> None:
        self.cards = CardHandover(dependencies)
        self._devices = devices
        self._client, self._events, cache, self._cluster, self._inbox = dependencies
        self._work_queue = work_queue
        self._metrics = metrics
        self._foreign_binds = foreign_binds
        self._dry_run_policy = DryRunPolicy(self._cluster, cache, admission)
        self._gangs_ahead: dict[str, _Gang] = {}
        """This has, by job, each gang that may take long: for dry-run binds, for turns at nodes, or for an undo."""

    def start(self, preconditions: Preconditions) -> None:
        start = preconditions.start
        if ahead := self._gangs_ahead.get(start.job):
            ahead.followers.append(preconditions)
        elif self._dry_run_policy.is_needed(start):
            # A webhook may pass a dry run and refuse the bind, so the likeliest to be refused goes first, alone.
            order = sorted(start.placements, key=lambda each: -refusals_of(self._cluster, each.pod.key))
            steps = [_Step(order, is_dry_run=True), _Step(order[:1])]
            if rest := order[1:]:
                steps.append(_Step(rest))
            self._gangs_ahead[start.job] = gang = _Gang(preconditions, steps)
            self._begin_step(gang)
        else:
            gang = _Gang(preconditions, [_Step(start.placements)])
            if gang.cards and start.claims and start.claims.is_minimum:
                self._gangs_ahead[start.job] = gang
            self._begin_step(gang)

    def _begin_step(self, gang: _Gang) -> None:
        step = gang.steps[0]
        gang.unanswered = len(step.placements)
        for placement in step.placements:
            if placement.pod in gang.cards and not step.is_dry_run:
                self.cards.take_turn(placement, partial(self._put, gang, placement))
            else:
                self._put(gang, placement)

    def _put(self, gang: _Gang, placement: Placement) -> None:
        pod, priority = placement.pod, kube.REST_OF_GANG if gang.sent else gang.preconditions.priority
        write, sender = partial(self._write, gang, placement), kube.Sender(pod.namespace, gang.start.job, priority)
        self._work_queue.put(f"the binding of {pod.key} ({pod.uid})", write, sender=sender)

    async def _write(self, gang: _Gang, placement: Placement) -> None:
        # The preconditions are checked once the bind has a slot, just before it is sent.
        if placement.pod in gang.sent or not (gang.is_called_off or gang.is_paused):
            await self._bind(gang, placement)
        gang.unanswered -= 1
        if gang.cards:
            if gang.is_called_off or gang.is_paused:
                gang.unanswered -= sum(map(self.cards.leave_line, gang.steps[0].placements))
            self.cards.end_bind(placement, is_bound=placement.pod in gang.sent and placement not in gang.refusals)
        if not gang.unanswered:
            self._end_step(gang)

    async def _bind(self, gang: _Gang, placement: Placement) -> None:
        (pod, node), is_dry_run = placement, gang.steps[0].is_dry_run
        is_wanted = partial(self._is_wanted, gang, placement)
        match await self._send(gang, placement, is_wanted):
            case kube.Bound(was_there=True) if pod not in gang.sent and not refusals_of(self._cluster, pod.key):
                gang.sent.add(pod)
                self._metrics.note_bind(pod.key, "superseded")
                self._foreign_binds.report(pod.metadata, node)
            case kube.Bound() if not is_dry_run:
                gang.sent.add(pod)
                self._metrics.note_bind(pod.key, "bound")
                notice = Notice("Scheduled", f"Successfully assigned {pod.key} to {node}")
                self._events.tell(Pod.api, pod.metadata, notice)
            case kube.Superseded(why):
                # The watch brings the same news, and that frees the room.
                gang.sent.add(pod)
                gang.is_called_off = True
                self._metrics.note_bind(pod.key, "superseded")
                log.info("did not bind %s: %s", pod.key, why)
            case kube.BindFailed(message, in_doubt=True):
                # The pod may be on the node, so it keeps its room until another attempt tells.
                if not is_dry_run:
                    gang.sent.add(pod)
                raise kube.NoAnswerError(message)
            case kube.BindFailed(message, is_refusal=False):
                if is_wanted():
                    raise kube.KubeError(message)
            case kube.BindFailed(message):
                gang.refusals[placement], gang.is_called_off = message, True
                self._metrics.note_bind(pod.key, "refused")

    async def _send(self, gang: _Gang, placement: Placement, is_wanted: Callable[[], bool]) -> kube.BindOutcome:
        (pod, node), is_dry_run = placement, gang.steps[0].is_dry_run
        annotations = {CHARGED_QUEUE_ANNOTATION: gang.start.queue}
        if (record := self._cluster.pods.get(pod.key)) and record.was_moved:
            annotations[MOVED_ANNOTATION] = "true"
        if cards := gang.cards.get(pod):
            if not (is_dry_run or pod in gang.sent) and (problem := await self.cards.clear_the_way(placement)):
                return kube.BindFailed(problem)
            annotations |= self.cards.annotations(placement, cards)
        return await kube.bind(
            self._client,
            pod.metadata,
            node,
            job=gang.start.job,
            annotations=annotations,
            dry_run=is_dry_run,
            is_wanted=is_wanted,
        )

    def _is_wanted(self, gang: _Gang, placement: Placement) -> bool:
        """Says whether to send or repeat this bind. If a precondition has broken, this stops the whole gang."""
        if placement.pod in gang.sent:
            return True
        if gang.is_called_off or gang.is_paused:
            return False
        if why := self._broken_precondition(gang, placement):
            gang.is_called_off = True
        elif not gang.sent and (why := gang.preconditions.change_of_queue()):
            # A gang that has begun is completed whatever its queue says, or its bound pods would hold nodes in vain.
            gang.is_paused = True
        else:
            return True
        log.info("stopped binding %s: %s", self._cluster.title_of(gang.start.job), why)
        return False

    def _broken_precondition(self, gang: _Gang, placement: Placement) -> str | None:
        """Says what has changed.

        Until its first pod is bound the gang can be kept whole, so all its places are checked.
        """
        preconditions = gang.preconditions
        if gang.sent or gang.checked_at == self._inbox.delivered:
            return preconditions.change_of_job() or preconditions.change_of_place(placement)
        gang.checked_at = self._inbox.delivered
        return preconditions.change_of_job() or preconditions.change_of_any_place()

    def _end_step(self, gang: _Gang) -> None:
        if gang.is_called_off or (gang.is_paused and not gang.sent):
            self._inbox.call_between_cycles(partial(self._take_back, gang))
        elif gang.is_paused and (rest := [each for each in gang.steps[0].placements if each.pod not in gang.sent]):
            gang.steps[0], gang.is_paused = gang.steps[0]._replace(placements=rest), False
            self._begin_step(gang)
        elif len(gang.steps) > 1:
            del gang.steps[0]
            gang.is_paused = False
            self._begin_step(gang)
        else:
            self._dismiss(gang)
            self._devices.keep(gang.sent)
            for follower in gang.followers:
                self.start(follower)

    def _take_back(self, gang: _Gang) -> None:
        """Gives back the pods that were not bound, all in one step, so that no cycle builds on a part of the gang."""
        placements = [each for part in (gang.preconditions, *gang.followers) for each in part.start.placements]
        # Claims are undone first, but never under a pod that may be on its node. More followers may come meanwhile.
        if self._devices.undo((pod for pod, _ in placements if pod not in gang.sent), partial(self._take_back, gang)):
            self._gangs_ahead.setdefault(gang.start.job, gang)
            return
        self._devices.keep(gang.sent, may_wait=True)
        self._dismiss(gang)
        cluster, is_dry_run = self._cluster, gang.steps[0].is_dry_run
        for placement in placements:
            (pod, node), error = placement, gang.refusals.get(placement)
            if error is not None:
                cluster.apply(refusal_event(cluster, pod.metadata, node, error, was_dry_run=is_dry_run))
            elif pod not in gang.sent:
                cluster.apply(BindCalledOff(pod.key, pod.uid))
        if gang.refusals:
            self._dry_run_policy.note_refusal(gang.start.job)

    def _dismiss(self, gang: _Gang) -> None:
        if self._gangs_ahead.get(gang.start.job) is gang:
            del self._gangs_ahead[gang.start.job]
