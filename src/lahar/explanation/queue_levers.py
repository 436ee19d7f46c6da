"""The limits of queues that could be in a job's way. None is moved to where the CRD would refuse."""

from collections.abc import Iterator
from heapq import nlargest

from lahar import objects
from lahar.cluster import Queue, Reason
from lahar.explanation.causes import cause_of, is_about_room, short_resources
from lahar.explanation.changes import Change, Edit, Kubectl, Patch, create_command
from lahar.explanation.levers import Lever, amounts, switch
from lahar.explanation.trials import Trials
from lahar.objects.quantity import PODS, describe_amount, format_quantity
from lahar.objects.resources import Resources
from lahar.objects.volcano import CLOSED_BY_PARENT_ANNOTATION, NAMESPACES_ANNOTATION, ROOT_QUEUE, Command
from lahar.plugins.capacity import Capacity
from lahar.plugins.common.queue_limits import QueueClosed, QueueLimit
from lahar.plugins.proportion import Proportion
from lahar.scheduler.model.reasons import NamespaceNotAllowed, OverShare
from lahar.scheduler.reservations.reasons import HeldBack

_MOST_RIVALS = 2
_HEAVIEST = 65535


class QueueLevers:
    """Made before the first trial, while the cluster is as it stands."""

    def __init__(self, trials: Trials, asked: Resources) -> None:
        assert trials.job.queue
        self._queue, self._asked = trials.job.queue, asked
        self._lineage = (self._queue, *self._queue.ancestors)
        self._capability = {queue: queue.capability for queue in self._lineage}
        self._closed = [queue.name for queue in reversed(self._lineage) if not queue.is_open]
        self._total = Resources(trials.cluster.nodes.total)
        configuration = trials.inputs.configuration
        self._plugins = [entry.kind for tier in configuration.tiers for entry in tier]
        self._reclaims = any(action.kind.name.endswith("reclaim") for action in configuration.actions)
        self._objects = {each.metadata.name: each for each in trials.inputs.objects if isinstance(each, objects.Queue)}
        self._others = {
            queue: Resources(queue.allocated) + queue.below
            for name, queue in sorted(trials.cluster.queues.items())
            if name in self._objects and queue not in self._lineage
        }
        self._held = Resources(self._queue.allocated)

    def against(self, reason: Reason) -> Iterator[Lever]:
        cause = cause_of(reason)
        if isinstance(cause, QueueClosed):
            yield self._opening()
        elif isinstance(cause, NamespaceNotAllowed):
            yield self._invitation(cause)
        elif isinstance(cause, QueueLimit) and reason.code == QueueLimit.code:
            short = cause.needed - cause.left
            # Unless it is a queue's own capability, a ceiling may be cut from any above.
            yield from self._capabilities(cause.resource, short, cause.queue if cause.is_capability else None)
            yield from () if cause.is_capability else self._unused_guarantees(cause.resource, short)
        elif isinstance(cause, HeldBack) and cause.queue:
            for resource, amount in self._asked.scarce_first():
                yield from self._capabilities(resource, amount, cause.queue)
        if reason.code == OverShare.code or (self._reclaims and is_about_room(reason)):
            for resource in (short_resources(reason) or [name for name, _ in self._asked.scarce_first()])[:1]:
                yield from self._own_share(resource)
                yield from self._rivals_shares(resource)

    def _capabilities(self, resource: str, short: int, only: str | None) -> Iterator[Lever]:
        for queue in self._lineage:
            stated = self._capability[queue].get(resource)
            if stated is not None and only in (None, queue.name) and queue.name != ROOT_QUEUE:
                farthest = stated + short + self._total[resource]
                yield self._amount(queue, "capability", resource, stated, stated + short, farthest)

    def _unused_guarantees(self, resource: str, short: int) -> Iterator[Lever]:
        unused = {
            queue: spare
            for queue, held in self._others.items()
            if (spare := self._objects[queue.name].spec.guarantee.resource[resource] - held[resource]) > 0
        }
        for queue in nlargest(_MOST_RIVALS, unused, key=unused.__getitem__):
            stated = self._objects[queue.name].spec.guarantee.resource[resource]
            yield self._amount(queue, "guarantee", resource, stated, stated - short, 0)

    def _own_share(self, resource: str) -> Iterator[Lever]:
        queue, item = self._queue, self._objects[self._queue.name]
        if Proportion in self._plugins and (weight := item.spec.weight) < _HEAVIEST:

            def change(value: int) -> Change:
                words = f"Raise the weight of queue {queue.name} from {weight} to {value}"
                return Change.by_patch(words, item, {"spec": {"weight": value}})

            yield Lever(f"the weight of queue {queue.name}", range(weight + 1, _HEAVIEST + 1), weight + 1, change)
        stated, wanted = item.spec.deserved[resource], self._held[resource] + self._asked[resource]
        farthest = item.spec.capability.get(resource, self._total[resource])
        if self._uses_deserved and resource != PODS and stated < farthest:
            yield self._amount(queue, "deserved", resource, stated, wanted, farthest)

    def _rivals_shares(self, resource: str) -> Iterator[Lever]:
        holders = [queue for queue, held in self._others.items() if held[resource] and queue.jobs]
        for queue in nlargest(_MOST_RIVALS, holders, key=lambda queue: self._others[queue][resource]):
            item, left = self._objects[queue.name], self._others[queue][resource] - self._asked[resource]
            guarantee, deserved = item.spec.guarantee.resource[resource], item.spec.deserved[resource]
            if self._reclaims and not item.spec.reclaimable:
                change = Change.by_patch(f"Make queue {queue.name} reclaimable", item, {"spec": {"reclaimable": True}})
                yield switch(f"the reclaimable setting of queue {queue.name}", change)
            if guarantee > max(left, 0):
                yield self._amount(queue, "guarantee", resource, guarantee, left, 0)
            if self._uses_deserved and deserved > guarantee:
                yield self._amount(queue, "deserved", resource, deserved, left, guarantee)

    @property
    def _uses_deserved(self) -> bool:
        return any(issubclass(kind, Capacity) for kind in self._plugins)

    def _amount(self, queue: Queue, field: str, resource: str, stated: int, guess: int, farthest: int) -> Lever:
        name = f"the {resource} {'deserved share' if field == 'deserved' else field} of queue {queue.name}"

        def change(value: int) -> Change:
            before, after = describe_amount(resource, stated), format_quantity(resource, value)
            amount: Patch = {"resource": {resource: after}} if field == "guarantee" else {resource: after}
            words = f"{'Raise' if value > stated else 'Lower'} {name} from {before} to {after}"
            return Change.by_patch(words, self._objects[queue.name], {"spec": {field: amount}})

        return Lever(name, *amounts(resource, stated, guess, farthest), change)

    def _opening(self) -> Lever:
        """A queue opens only below an open parent, and with it do those that closed only because it did."""
        closed = [self._objects[name] for name in self._closed]
        opened = {item.metadata.name: item for item in closed}
        for queue in sorted(self._others, key=lambda queue: len(queue.ancestors)):
            if queue.parent_name in opened and queue.annotations.get(CLOSED_BY_PARENT_ANNOTATION) == "true":
                opened[queue.name] = self._objects[queue.name]
        words = "Open queue " + ", then ".join(item.metadata.name for item in closed)
        edits = [Edit(item, {"status": {"state": "Open"}}) for item in opened.values()]
        return switch(f"the state of queue {self._queue.name}", Change(words, list(map(_open_command, closed)), edits))

    def _invitation(self, refusal: NamespaceNotAllowed) -> Lever:
        listed = ", ".join(sorted({*refusal.allowed, refusal.namespace}))
        words = f"Add {refusal.namespace} to the namespaces of queue {refusal.queue}"
        patch = {"metadata": {"annotations": {NAMESPACES_ANNOTATION: listed}}}
        change = Change.by_patch(words, self._objects[refusal.queue], patch)
        return switch(f"the namespaces of queue {refusal.queue}", change)


def _open_command(queue: objects.Queue) -> Kubectl:
    meta = queue.metadata
    target = {"apiVersion": queue.api.api_version, "kind": queue.api.kind, "name": meta.name, "uid": meta.uid}
    command = {"apiVersion": Command.api.api_version, "kind": Command.api.kind, "metadata": {"generateName": "open-"}}
    return create_command(command | {"action": "OpenQueue", "target": target})
