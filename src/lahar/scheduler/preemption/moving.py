"""Says which pods `consolidate` may move, so that the one victim search can choose among them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

import numpy as np

from lahar.cluster import Cluster, Horizon, Pod, Queue, Reason, Shape
from lahar.cluster.moves import CONSOLIDATE
from lahar.cluster.node import LARGEST
from lahar.cluster.pod import LONGEST_WAIT
from lahar.cluster.priority_bands import Bands, PriorityBand
from lahar.cluster.reason import counted
from lahar.framework.answers import Ground
from lahar.framework.policy import Policy
from lahar.framework.views import Claim
from lahar.objects.duration import Duration
from lahar.objects.quantity import describe_amount
from lahar.scheduler.evictions import Guard, Guards
from lahar.scheduler.pending.blocked import could_start_again
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.preemption.reasons import NOT_RECLAIMABLE
from lahar.scheduler.preemption.rules import PreemptionRules

NO_CONTROLLER = Guard("no controller would create it again")
NOT_OURS = Guard("its replacement would not be placed by Lahar")
WOULD_NOT_START = Guard("its job may start no new pods")
ALREADY_MOVED = Guard("it has been moved once")
SLOW_TO_MOVE = Guard(f"its grace period is over {Duration(LONGEST_WAIT)}")
FITS_NOWHERE_ELSE = Guard("it fits no other node")


class Moved(Ground, frozen=True):
    """The ground for evicting a pod whose replacement has room."""

    code = "Moved"

    node: str = ""

    def __str__(self) -> str:
        return f"it is moved, and room is kept for its replacement on {self.node}"


class TooLittleFree(Reason, frozen=True):
    """Moves free nothing, and all the idle room together is less than the job needs."""

    code = "NoVictims"

    resource: str
    needed: int
    free: int

    def __str__(self) -> str:
        needed, free = (describe_amount(self.resource, amount) for amount in (self.needed, self.free))
        return f"it needs {needed} {self.resource}, and all nodes together have {free} free"


class NoRoomElsewhere(Reason, frozen=True):
    """Moves would let the job start, but not all of the moved pods would find room."""

    code = "NoVictims"

    tries: int
    victims: int

    def __str__(self) -> str:
        tried, victims = counted(self.tries, "set"), counted(self.victims, "pod")
        return f"tried {tried} of pods to move, the cheapest of {victims}, and none would all fit elsewhere"


class MovesQueued(Reason, frozen=True):
    """Earlier moves still wait in the eviction queue. Further ones would only keep more room idle for longer."""

    code = "NoVictims"

    victims: int

    def __str__(self) -> str:
        return f"waits for the eviction queue, which still holds {counted(self.victims, 'pod')} of earlier moves"


class MovingRules(PreemptionRules):
    """A pod of any queue may be moved, if its job's priority is not above the waiting job's.

    The rules read the idle room when they are made, so they hold only until a pod is next moved or started.
    """

    def __init__(self, cluster: Cluster, policy: Policy, placer: Placer) -> None:
        super().__init__(policy, CONSOLIDATE, "preempt", whole_bundles=True)
        self.guards = _MovingGuards(cluster, policy, placer)
        self.ruled_out: set[Pod] = set()
        """The pods that have found no room in the plans for the job whose turn it is."""

    def ground(self, claim: Claim, victims: Sequence[Pod]) -> Ground | None:
        return Moved() if victims[0].job is not claim.job and self.ruled_out.isdisjoint(victims) else None

    def bands(self, claim: Claim, queues: Iterable[Queue]) -> Iterator[PriorityBand]:
        placed = (
            PriorityBand(queue, priority)
            for queue in queues
            for priority, pods in queue.placed.items()
            if pods and queue.exists and priority <= claim.job.priority
        )
        return iter(sorted(placed, key=lambda band: (band.priority, band.queue.name)))

    def with_equals(self, searched: tuple[PriorityBand, ...], bands: Bands) -> tuple[PriorityBand, ...]:
        return tuple(takewhile(lambda band: band.priority <= searched[-1].priority, bands)) if searched else ()

    def ranks(self, claim: Claim, bands: Sequence[PriorityBand]) -> dict[Queue, int]:
        return {band.queue: 0 for band in bands}

    def why_nobody(self, claim: Claim, queues: Iterable[Queue]) -> str:
        return f"no job of a priority up to {claim.job.priority} runs"


class _MovingGuards(Guards):
    """Adds to every action's guards the ones that keep a pod from being lost, or from being moved again and again."""

    def __init__(self, cluster: Cluster, policy: Policy, placer: Placer) -> None:
        super().__init__(policy, for_job=True)
        self._cluster, self._placer, self._knows_network = cluster, placer, policy.network is not None
        nodes = cluster.view(Horizon.LATER)
        self._free = {name: nodes.free(name).copy() for name in cluster.nodes.total}
        self._with_room: dict[Shape, list[int]] = {}

    def against(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        job = victims[0].job
        if job and job.queue and job.queue is not for_queue and not job.queue.spec.reclaimable:
            return NOT_RECLAIMABLE
        if guard := next(filter(None, map(self._against_pod, victims)), None) or super().against(victims, for_queue):
            return guard
        if job and not could_start_again(job, knows_network=self._knows_network):
            return WOULD_NOT_START
        return None if self._could_fit_elsewhere(victims) else FITS_NOWHERE_ELSE

    def _against_pod(self, pod: Pod) -> Reason | None:
        if not pod.has_controller:
            return NO_CONTROLLER
        if not (pod.is_ours and pod.job and pod.job.source) or pod.obstacle:
            return NOT_OURS
        if pod.was_moved:
            return ALREADY_MOVED
        return SLOW_TO_MOVE if min(pod.grace_seconds, self._cluster.max_grace) > LONGEST_WAIT else None

    def _could_fit_elsewhere(self, victims: Sequence[Pod]) -> bool:
        """Returns whether the idle room could take any of the pods. The rest of a gang may take each other's places."""
        own = victims[0].node.index if len(victims) == 1 and victims[0].node else None
        return any(index != own for pod in victims for index in self._two_nodes_with_room(pod))

    def _two_nodes_with_room(self, pod: Pod) -> list[int]:
        if (found := self._with_room.get(shape := self._cluster.shape_of(pod))) is None:
            has_room = np.ones(len(self._cluster.nodes.ordered), np.bool_)
            for name, amount in shape.request.items():
                has_room &= self._free.get(name, 0) >= min(amount, LARGEST)
            if has_room.any():
                has_room &= self._placer.rankings.allowed(shape)
            found = self._with_room[shape] = np.flatnonzero(has_room)[:2].tolist()
        return found
