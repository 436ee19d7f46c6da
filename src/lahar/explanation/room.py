"""Works out what a waiting job needs, how much of that the nodes have, and who takes up the rest."""

from collections import Counter
from collections.abc import Iterator
from math import inf

import numpy as np

from lahar.cluster import Horizon, Job, Pod, Queue, Reason, State
from lahar.cluster.nodes import Mask
from lahar.cluster.queue import NO_QUEUE
from lahar.cluster.reason import counted
from lahar.explanation.answer import Fit, Holder, Needs, Room, RuledOut, moment
from lahar.objects import vgpu
from lahar.objects.devices import CLASS_PREFIX
from lahar.objects.quantity import IN_GROUP, PODS, describe_amount, resource_of
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import Phase
from lahar.plugins.nodegroup import NodeGroupLimit
from lahar.report.node_devices import use_on
from lahar.scheduler.inspection import Inspection
from lahar.scheduler.model.reasons import NoNodeFits
from lahar.scheduler.placement.reasons import NoDomainFits

RESIDENTS = "DaemonSets and static pods"

_Holding = tuple[Job | str, str, int]
"""This is a job or a name for pods without one, its state, and the amount that it takes up."""


def cause_of(reason: Reason) -> Reason:
    """Returns the innermost reason. Others are wrapped around it to add context, and keep it as their `why`."""
    inner = getattr(reason, "why", None)
    return cause_of(inner) if isinstance(inner, Reason) else reason


def short_resources(reason: Reason) -> list[str]:
    """Returns the resources that a reason says are short. The one that rules out the most nodes comes first."""
    cause = cause_of(reason)
    if isinstance(cause, NoNodeFits):
        return [each.cause for each in cause.obstacles if each.most_free is not None]
    return [shortage.resource] if (shortage := cause.short_of) else []


class RoomAnalysis:
    """Answers questions about the room for one waiting job, in the cluster as the latest cycle left it."""

    def __init__(self, job: Job, reason: Reason, inspection: Inspection) -> None:
        self._job, self._reason, self._cause = job, reason, cause_of(reason)
        self._inspection = inspection
        self._need = need = inspection.need_of(job)
        self.needs = (
            Needs(need.size, need.first_choice()) if need else Needs(job.spec.min_member, job.min_resources or NOTHING)
        )

    def lacks(self) -> Resources | None:
        """Returns how much more the job would need under its limit or on the nodes, if one amount can say that."""
        cause = self._cause
        if shortage := cause.short_of:
            return Resources({shortage.resource: shortage.amount})
        if isinstance(cause, NoNodeFits) and self._need and len(self._need.shapes) == 1:
            [shape] = self._need.shapes
            return (cause.request.at_least(shape.charge)) * (cause.needed - cause.placed)
        return None

    def fit(self) -> Fit | None:
        """Returns what the nodes say to the job, or None if it has no pods to try.

        If its reason is already about the nodes, the message does not repeat that. It says how much is free in all.
        """
        if not (need := self._need):
            return None
        is_about_nodes = isinstance(self._cause, NoNodeFits)
        outcome = self._cause if is_about_nodes else self._inspection.try_nodes(self._job, need)
        if isinstance(outcome, Horizon):
            later = "" if outcome is Horizon.NOW else " once terminating pods have gone"
            return Fit(need.size, (), f"they have room for it{later}")
        if not isinstance(outcome, NoNodeFits):
            return Fit(0, (), str(outcome))
        ruled_out = [RuledOut(each.nodes, each.words) for each in outcome.obstacles]
        return Fit(outcome.placed, ruled_out, self._free_in_all(outcome) if is_about_nodes else str(outcome))

    def room(self) -> Room | None:
        """Returns who takes up the resource that is short.

        If no node fits although none lacks a resource, the pods on them are in the way, so those are counted.
        """
        asked = [] if isinstance(self._cause, NoNodeFits) else [name for name, _ in self.needs.resources.scarce_first()]
        return self.holders_of([*short_resources(self._reason), *self._devices_by_name(), *asked, PODS][0])

    def _devices_by_name(self) -> list[str]:
        """Returns the keys that count the job's claims and cards, with the class that has the fewest devices first."""
        asked, total = self.needs.resources, self._inspection.cluster.nodes.total
        classes = sorted(
            (name for name in asked if name.startswith(CLASS_PREFIX)), key=lambda name: (total[name], name)
        )
        return [*classes, *([vgpu.MEMORY] if vgpu.MEMORY in asked else [])]

    def holders_of(self, resource: str) -> Room | None:
        """Returns who takes up a resource where the job needs it.

        That is in the queue or namespace whose limit it has run into, or else on the nodes that it could use.
        """
        shortage, cluster = self._cause.short_of, self._inspection.cluster
        if shortage and shortage.is_of_namespace:
            where, holdings = f"in namespace {self._job.namespace}", list(self._in_namespace(resource))
        elif isinstance(limit := self._cause, NodeGroupLimit) and resource == limit.resource:
            where = f"in queue {limit.queue} and node group {limit.group}"
            holdings = list(self._in_queue(cluster.queues[limit.queue], resource + IN_GROUP + limit.group))
        elif shortage and shortage.queue and (queue := cluster.queues.get(shortage.queue)):
            where, holdings = f"in queue {queue.name}", [*self._in_queue(queue, resource), *self._owed(resource, queue)]
        else:
            where, nodes = self._nodes_at_issue()
            holdings = [*self._on_nodes(nodes, resource), *self._owed(resource, None)]
        return _gathered(resource, where, [each for each in holdings if each[0] is not self._job and each[2]])

    def _nodes_at_issue(self) -> tuple[str, Mask]:
        """Returns the nodes that the job could use, in words and as a mask.

        For a job that must fit one network domain, they are those of the domain that comes nearest to having room.
        """
        usable, network = self._usable(), self._inspection.network
        if isinstance(self._cause, NoDomainFits) and self._cause.confinements:
            confinement = self._cause.confinements[-1]
            best = [at for at, domain in enumerate(network.domains) if domain.name == confinement.best]
            return f"in {confinement.best}", usable & network.mask(*best)
        return f"on the {counted(int(usable.sum()), 'node')} that it could use", usable

    def _usable(self) -> Mask:
        if not (need := self._need):
            return self._inspection.cluster.view(Horizon.LATER).is_open()
        return self._inspection.nodes_suited_to(need)

    def _free_in_all(self, failure: NoNodeFits) -> str:
        """Says how many nodes suit the job, and whether they have too little free or only have it in pieces."""
        usable, cluster = self._usable(), self._inspection.cluster
        if not usable.any():
            return "none suits its pods"
        suitable = f"{int(usable.sum()):,} of {len(usable):,} suit its pods"
        is_short_of_devices = any(each.cause.startswith("short of") for each in failure.obstacles)
        if short := short_resources(failure) or (self._devices_by_name() if is_short_of_devices else []):
            resource, nodes = short[0], cluster.nodes.ordered
            uses = (use_on(cluster, nodes[index], resource, Horizon.LATER) for index in np.flatnonzero(usable).tolist())
            free, needed = sum(max(whole - used, 0) for used, whole in uses), self.needs.resources[resource]
            verdict = "enough in all, but in pieces that it cannot use" if free >= needed else "too little"
            return f"{suitable}, with {describe_amount(resource, free)} {resource} free: {verdict}"
        return suitable

    def _in_namespace(self, key: str) -> Iterator[_Holding]:
        """Yields what each job counts against a quota, which counts a pod as soon as it is created."""
        for job in self._inspection.cluster.jobs.values():
            if job.namespace == self._job.namespace:
                granted = job.spec.quota_resources if job.phase is Phase.INQUEUE else None
                if job.allocated:
                    state = _state_of(job)
                elif job.phase is Phase.INQUEUE:
                    state = "admitted"
                else:
                    state = "waiting"
                yield job, state, max(job.demand[resource_of(key)], granted[key] if granted else 0)

    def _in_queue(self, top: Queue, resource: str) -> Iterator[_Holding]:
        for queue in self._inspection.cluster.queues.values():
            if top in (queue, *queue.ancestors):
                yield from ((job, _state_of(job), job.allocated[resource]) for job in queue.jobs)

    def _on_nodes(self, usable: Mask, resource: str) -> Iterator[_Holding]:
        """Returns who uses the resource on these nodes. Terminating pods are left out, as their room is coming free."""
        used, nodes = Counter[Job | str](), self._inspection.cluster.nodes.ordered
        for index in np.flatnonzero(usable).tolist():
            for pod in nodes[index].pods:
                if pod.state is not State.RELEASING:
                    used[_holder_of(pod)] += pod.shape.request[resource] + pod.surcharge[resource]
        return ((each, _state_of(each) if isinstance(each, Job) else "running", n) for each, n in used.items())

    def _owed(self, resource: str, top: Queue | None) -> Iterator[_Holding]:
        """Yields what other jobs were admitted for and do not use yet. It counts only against a job's admission."""
        if self._job.phase is not Phase.PENDING or isinstance(self._cause, NoNodeFits):
            return
        for job in self._inspection.owed_jobs():
            is_counted = job.queue and (top is None or top in (job.queue, *job.queue.ancestors))
            if is_counted and job.min_resources:
                yield job, "admitted", job.min_resources.beyond(job.allocated)[resource]


def _holder_of(pod: Pod) -> Job | str:
    return pod.job or (RESIDENTS if pod.shape.is_resident else f"other pods of {pod.namespace}")


def _state_of(job: Job) -> str:
    """Returns the `state` of a job that takes up room. These words are values in the JSON output."""
    if job.count(State.BOUND, State.RUNNING):
        return "running"
    if job.count(State.BINDING):
        return "starting"
    return "promised" if job.count(State.PROMISED) else "stuck"


def _gathered(resource: str, where: str, holdings: list[_Holding]) -> Room | None:
    """Sorts the holders and adds them up by queue, the largest first. Returns None if there are none."""
    holders, by_queue = [], Counter[str]()
    for owner, state, amount in holdings:
        holds = Resources({resource: amount})
        if isinstance(owner, Job):
            queue, end = owner.queue.name if owner.queue else None, owner.started + (owner.runtime or inf)
            holders.append(Holder(owner.key, queue, owner.priority, holds, state, moment(end) if end < inf else None))
        else:
            holders.append(Holder(owner, None, None, holds, state))
        by_queue[holders[-1].queue or NO_QUEUE] += amount
    holders.sort(key=lambda holder: (-holder.holds[resource], holder.ends_at or moment(inf), holder.name))
    totals = {
        queue: Resources({resource: n}) for queue, n in sorted(by_queue.items(), key=lambda each: (-each[1], each[0]))
    }
    return Room(resource, where, totals, holders) if holders else None
