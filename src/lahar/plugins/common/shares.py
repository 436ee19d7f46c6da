"""Provides what `proportion` and `capacity` have in common: limits, and reclaim between queues that have shares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

from lahar.plugin import (
    DEFAULT_QUEUE,
    MODEL_LABEL,
    MODEL_PREFIX,
    PODS,
    ROOT_QUEUE,
    ChargesByLabel,
    Claim,
    Commitments,
    Ground,
    Job,
    Key,
    LabelCharge,
    Overview,
    Plugin,
    Pod,
    Queue,
    Reason,
    Resources,
    Vote,
    depends_on_node,
    describe_amount,
    is_gpu,
    request_of,
)
from lahar.plugins.common.queue_limits import QueueLimits

Shares = Mapping[Queue, Mapping[str, int]]


class OverItsShare(Ground, frozen=True):
    """The victims' queue holds more than its share."""

    code = "OverShare"

    queue: str
    resource: str
    held: int
    share: int

    def __str__(self) -> str:
        held, share = (describe_amount(self.resource, amount) for amount in (self.held, self.share))
        return f"queue {self.queue} holds {held} {self.resource}, and its share is {share}"


class LowerPriorityOnLoan(Ground, frozen=True):
    """The victims run on room that their queue has borrowed, and have a lower priority than the preemptor."""

    code = "LowerPriority"

    queue: str
    victim: int
    preemptor: int

    def __str__(self) -> str:
        return f"queue {self.queue} has borrowed its room, and its job priority {self.victim} is below {self.preemptor}"


def may_be_busy(queue: Queue) -> bool:
    """Says whether the queue may want a share. All clusters have `root` and `default`, so those must have jobs."""
    return queue.is_open and (bool(queue.jobs) or queue.name not in (ROOT_QUEUE, DEFAULT_QUEUE))


class SharePlugin(Plugin, ChargesByLabel):
    """A plugin that keeps queues within their limits, and lets one under its share reclaim from those over theirs.

    A subclass says in `_shares` what each queue deserves.
    """

    by_priority: Annotated[bool, Key("reclaimBorrowedByPriority")] = False
    """A job may take what other queues have borrowed for jobs of lower priority."""
    model_label: Annotated[str, Key("gpuModelLabel")] = MODEL_LABEL
    """The label of a node that names the model in `gpu.lahar.sh/<model>`."""

    def label_of_models(self) -> str:
        return self.model_label

    def label_charges(self, queues: Sequence[Queue]) -> Iterator[LabelCharge]:
        quotas = (each for queue in queues for each in (queue.capability, queue.deserved, queue.guarantee))
        for name in set[str]().union(*quotas, *(queue.max_per_user for queue in queues)):
            if name.startswith(MODEL_PREFIX):
                yield LabelCharge(self.model_label, name.removeprefix(MODEL_PREFIX), None, name)

    def begin(self, cluster: Overview) -> None:
        self._requests: dict[Queue, set[Resources]] = {}
        self._over: dict[Queue, tuple[int, list[str]]] = {}
        self._uncontested: set[str] = set()
        """These resources depend on a pod's node, and their shares are only what the queues happen to hold."""
        self._set_limits(cluster)
        self._deserved = self._shares(cluster)

    def twin_key(self, job: Job) -> None:
        return None

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        assert job.queue
        return self._limits.refuse_admission(job.queue, asked, commitments.committed) or Vote.PERMIT

    def over_limit(self, queue: Queue, request: Resources) -> Reason | None:
        return self._limits.refuse_placement(queue, request)

    def deserved(self, queue: Queue) -> Mapping[str, int] | None:
        return self._deserved.get(queue)

    def ceiling(self, queue: Queue, resource: str) -> int:
        return self._limits.ceiling(queue, resource)

    def queue_warning(self, queue: Queue) -> Reason | None:
        return self._limits.warning(queue)

    def guard(self, victims: Sequence[Pod], for_queue: Queue | None) -> Reason | None:
        """Pods without which a queue would fall below its guarantee, unless its own job gains."""
        queue = victims[0].job and victims[0].job.queue
        return self._limits.guard(queue, victims) if queue and queue is not for_queue else None

    def may_reclaim(self, claim: Claim) -> bool:
        asked = _contested(claim.request, claim.request, self._deserved[claim.queue])
        is_owed = any(self._within(queue, claim, asked) for queue in self._levels(claim.queue))
        return claim.queue.is_open and (is_owed or self.by_priority)

    def shields(self, claim: Claim, queue: Queue, priority: int) -> bool:
        # A queue that does not exist has no share, and its jobs have been told so.
        deserved = self._deserved.get(queue, {})
        if (over := self._over_share(queue)) and (
            self._outranks(claim, priority) or self._could_cite(claim, queue, over)
        ):
            return False
        if claim.request.keys() <= deserved.keys():
            return True
        holds_unnamed = any(name != PODS and name not in deserved and queue.allocated[name] for name in claim.request)
        return not (holds_unnamed and any(map((deserved.keys() - {PODS}).isdisjoint, queue.kinds)))

    def shields_from_reclaim(self, pod: Pod) -> bool:
        # What the share does not name comes with what it names, so only a job that has borrowed can lose such a pod.
        job = pod.job
        assert job
        assert job.queue
        has_named = any(name != PODS and name in self._deserved.get(job.queue, ()) for name in pod.kind)
        return has_named and not any(job.allocated[name] for name in self._over_share(job.queue))

    def reclaim_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Pods of a queue over its share of something short, for a preemptor that stays within its own.

        The preemptor may pass its share of another short resource only if the victims' queue is over in that one too.
        """
        victim_queue = victims[0].job and victims[0].job.queue
        assert victim_queue
        # A queue's levels are itself and, in a tree, the ancestors whose shares count.
        ours, theirs, taken = self._levels(claim.queue), self._levels(victim_queue), request_of(victims)
        victim_queues = [victim_queue, *(queue for queue in theirs[1:] if queue not in claim.queue.ancestors)]
        short = _contested(claim.short, claim.request, self._deserved[claim.queue])
        short = self._as_named(short, claim.request, victim_queue)
        freed = [resource for resource in short if taken[resource]] or short
        over = [resource for resource in freed if all(self._is_over(queue, resource, taken) for queue in victim_queues)]
        # A share that both draw on gives neither a right to reclaim from the other.
        for backer in [ours[0], *(queue for queue in ours[1:] if queue not in victim_queue.ancestors)]:
            if not (within := self._within(backer, claim, short)):
                continue
            regained = [resource for resource in freed if resource in within]
            passed = [resource for resource in freed if resource not in within]
            is_fair = all(
                each in over and not self._would_reclaim_in_turn(victim_queue, each, taken) for each in passed
            )
            if is_fair and (cited := [resource for resource in regained or freed if resource in over]):
                share = self._deserved.get(victim_queue, {}).get(cited[0], 0)
                return OverItsShare(victim_queue.name, cited[0], self._held(victim_queue, cited[0]), share)
        return self._ground_by_priority(claim, victims, freed)

    def _as_named(self, short: list[str], request: Resources, victim_queue: Queue) -> list[str]:
        """Lists what is short under the names that the victims' share has for it.

        One GPU can count as `nvidia.com/gpu`, under its model, and in several device classes. A name that the share
        leaves out must not be a ground against a queue which is within its share under another.
        """
        if not (devices := [name for name in short if is_gpu(name) or depends_on_node(name)]):
            return short
        models = [name for name in request if name.startswith(MODEL_PREFIX) and name not in devices]
        deserved = self._deserved.get(victim_queue, {})
        named = [name for name in (*devices, *models) if name in deserved and name not in self._uncontested]
        return sorted(set(short).difference(devices).union(named)) if named else short

    def _outranks(self, claim: Claim, priority: int) -> bool:
        return self.by_priority and priority < claim.job.priority

    def _ground_by_priority(self, claim: Claim, victims: Sequence[Pod], freed: Sequence[str]) -> Vote | Ground:
        """Permits victims of lower priority that stand wholly on borrowed room.

        Their queue keeps its share, and so has no right to take the room back.
        """
        job = victims[0].job
        assert job
        assert job.queue
        if not self._outranks(claim, job.priority):
            return Vote.REJECT
        taken, ancestors = request_of(victims), claim.queue.ancestors
        for queue in [job.queue, *(each for each in self._levels(job.queue)[1:] if each not in ancestors)]:
            deserved = self._deserved.get(queue, {})
            named = [name for name, _ in taken.scarce_first() if name != PODS and name in deserved]
            # What the share does not name comes with what it names, so the scarcest of those counts too.
            for name in (*named[:1], *(name for name in named if name in freed)):
                if self._held(queue, name) - queue.lingering[name] - taken[name] < deserved[name]:
                    return Vote.REJECT
        return LowerPriorityOnLoan(job.queue.name, job.priority, claim.job.priority)

    def _set_limits(self, cluster: Overview) -> None:
        self._limits = QueueLimits(cluster.queues, cluster.total.__getitem__, outside=cluster.used_outside_queues)

    def _shares(self, cluster: Overview) -> Shares:
        raise NotImplementedError

    def _levels(self, queue: Queue) -> Sequence[Queue]:
        """Lists the queue, and the ancestors whose shares count in reclaim."""
        return (queue,)

    def _held(self, queue: Queue, resource: str) -> int:
        return queue.allocated[resource]

    def _within(self, queue: Queue, claim: Claim, resources: Iterable[str]) -> list[str]:
        """Lists those of the resources in which the queue would stay within its share.

        One that the share does not name comes with those that it does, so that a GPU pod gets its CPUs too.
        """
        deserved = self._deserved[queue]
        fits = {
            name: self._held(queue, name) + asked <= deserved[name]
            for name, asked in claim.request.items()
            if name in deserved
        }
        named = [is_within for name, is_within in fits.items() if name != PODS]
        comes_along = bool(named) and all(named)
        return [name for name in resources if fits.get(name, comes_along and name != PODS)]

    def _over_share(self, queue: Queue) -> list[str]:
        """Lists the resources of which the queue holds more than its share."""
        known = self._over.get(queue)
        if known is None or known[0] != queue.branch_changes:
            over = [name for name, amount in self._deserved.get(queue, {}).items() if self._held(queue, name) > amount]
            known = self._over[queue] = (queue.branch_changes, over)
        return known[1]

    def _could_cite(self, claim: Claim, victim_queue: Queue, over: Sequence[str]) -> bool:
        """Returns False if none of the resources in which that queue is over its share could be a ground.

        A queue at its share of GPUs is often far below its share of CPUs. That gives it no right to anybody's GPUs.
        """
        deserved = self._deserved[victim_queue]
        if len(self._levels(claim.queue)) > 1:
            return True
        asked = _contested(claim.request, claim.request, self._deserved[claim.queue])
        within = self._within(claim.queue, claim, asked)
        if any(name in over or name not in deserved for name in within):
            return True
        # A victim that has none of what the preemptor is owed is judged by its other resources.
        return any(not kind.issuperset(within) and not kind.isdisjoint(asked) for kind in victim_queue.kinds)

    def _requests_in(self, queue: Queue) -> set[Resources]:
        """Returns the distinct requests of the queue's pods. They are gathered once a cycle."""
        if queue not in (known := self._requests):
            known[queue] = {request_of([pod]) for job in queue.jobs for pod in job.pods}
        return known[queue]

    def _would_reclaim_in_turn(self, victim_queue: Queue, resource: str, taken: Resources) -> bool:
        """Says whether a pod of the victims' queue would then fit its share.

        With the preemptor over its own share, such a pod could reclaim in turn and so undo the eviction.
        """
        left = (
            self._deserved.get(victim_queue, {}).get(resource, 0) - self._held(victim_queue, resource) + taken[resource]
        )
        return left > 0 and any(0 < request[resource] <= left for request in self._requests_in(victim_queue))

    def _is_over(self, queue: Queue, resource: str, taken: Resources) -> bool:
        """Says whether the queue holds more than its share of the resource.

        One that the share does not name comes with those that it does, so that a GPU pod may keep its CPUs.
        """
        deserved = self._deserved.get(queue, {})
        named = [resource] if resource in deserved else [name for name in taken if name != PODS and name in deserved]
        # Pods that have been deleted are still charged while they linger, but must not cost the queue any more.
        return not named or any(self._held(queue, name) - queue.lingering[name] > deserved[name] for name in named)


def _contested(short: Iterable[str], request: Resources, deserved: Mapping[str, int]) -> list[str]:
    """Lists the resources at issue. If only a pod slot or a clash is in the way, that is all that the job asks."""
    resources = sorted(name for name in short if name != PODS)
    return resources or ([PODS] if request.keys() == {PODS} and PODS in deserved else [n for n in request if n != PODS])
