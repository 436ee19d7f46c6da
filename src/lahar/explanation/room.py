"""What a job needs, how much of that the nodes have, and who holds the rest."""

from collections import Counter
from collections.abc import Iterator
from math import inf

import numpy as np

from lahar.cluster import Horizon, Job, Pod, Queue, Reason, State
from lahar.cluster.nodes import Mask
from lahar.cluster.reason import counted
from lahar.explanation.answer import Fit, Holder, Needs, Room, RuledOut, moment
from lahar.explanation.causes import cause_of, short_resources
from lahar.objects.quantity import describe_amount
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import Phase
from lahar.plugins.overcommit import ClusterFull
from lahar.plugins.queue_limits import QueueLimit
from lahar.report.plan import Plan
from lahar.scheduler.context import Context
from lahar.scheduler.reasons import NoNodeFits
from lahar.scheduler.search import Found

NO_QUEUE = ""

_Holding = tuple[Job | str, str, int]
"""A job or the name of pods without one, how it holds the room, and how much."""


class Survey:
    """Of one waiting job, as the cycle left the cluster."""

    def __init__(self, job: Job, reason: Reason, plan: Plan, context: Context) -> None:
        self._job, self._reason, self._cause = job, reason, cause_of(reason)
        self._plan, self._context = plan, context
        self._lineup = context.backlog.lineup(job)
        self._need = need = next(iter(self._lineup.needs()), None)
        self.needs = (
            Needs(need.size, need.first_choice()) if need else Needs(job.spec.min_member, job.min_resources or NOTHING)
        )

    def lacks(self) -> Resources | None:
        match self._cause:
            case QueueLimit(resource=resource, needed=needed, left=left):
                return Resources({resource: needed - left})
            case ClusterFull() as full:
                return Resources({full.resource: full.needed + full.used + full.owed - int(full.total * full.factor)})
            case NoNodeFits() as failure if self._need and len(self._need.runs) == 1:
                return failure.request * (failure.needed - failure.placed)
        return None

    def fit(self) -> Fit | None:
        if not (need := self._need):
            return None
        is_told = isinstance(self._cause, NoNodeFits)
        outcome = self._cause if is_told else self._context.search.run(self._lineup, need, lambda _: None)
        if isinstance(outcome, Found):
            outcome.trial.undo()
            later = "" if outcome.horizon is Horizon.NOW else " once terminating pods have gone"
            return Fit(need.size, (), f"they have room for it{later}")
        if not isinstance(outcome, NoNodeFits):
            return Fit(0, (), str(outcome))
        ruled_out = [RuledOut(each.nodes, each.words) for each in outcome.obstacles]
        return Fit(outcome.placed, ruled_out, self._free_in_all(outcome) if is_told else str(outcome))

    def room(self) -> Room | None:
        """Who holds what is short: of the queue whose limit it is, or else on the nodes that the job could use."""
        names = short_resources(self._reason) or [name for name, _ in self.needs.resources.scarce_first()]
        if not names:
            return None
        resource, cause = names[0], self._cause
        queue = (
            self._context.cluster.queues[cause.queue] if isinstance(cause, QueueLimit) and cause.is_capability else None
        )
        if queue:
            where, holdings = f"in queue {queue.name}", [*self._in_queue(queue, resource), *self._owed(resource, queue)]
        else:
            usable = self._usable()
            where = f"on the {counted(int(usable.sum()), 'node')} that it could use"
            holdings = [*self._on_nodes(usable, resource), *self._owed(resource, None)]
        return _gathered(resource, where, [each for each in holdings if each[0] is not self._job and each[2]])

    def _usable(self) -> Mask:
        if not self._need:
            return self._context.cluster.view(Horizon.LATER).is_open()
        usable: Mask = np.logical_or.reduce(
            [self._context.placer.room_when_empty(run.shape) > 0 for run in self._need.runs]
        )
        return usable

    def _free_in_all(self, failure: NoNodeFits) -> str:
        usable, nodes = self._usable(), self._context.cluster.view(Horizon.LATER)
        if not usable.any():
            return "none could take its pods, even if it were empty"
        suitable = f"{int(usable.sum()):,} of {len(usable):,} could take its pods if they were empty"
        for resource in short_resources(failure)[:1]:
            free, needed = sum(nodes.free(resource)[usable].clip(0).tolist()), self.needs.resources[resource]
            verdict = "enough in all, but in pieces that it cannot use" if free >= needed else "too little"
            return f"{suitable}, and have {describe_amount(resource, free)} {resource} free: {verdict}"
        return suitable

    def _in_queue(self, top: Queue, resource: str) -> Iterator[_Holding]:
        branch = [queue for queue in self._context.cluster.queues.values() if top in (queue, *queue.ancestors)]
        for job in (job for queue in branch for job in queue.jobs):
            yield job, _state_of(job), job.allocated[resource]
        yield from (
            each for each in self._promised(resource, None) if isinstance(each[0], Job) and each[0].queue in branch
        )

    def _on_nodes(self, usable: Mask, resource: str) -> Iterator[_Holding]:
        held, nodes = Counter[Job | str](), self._context.cluster.nodes.ordered
        leaving = Counter[Job | str]()
        for index in np.flatnonzero(usable).tolist():
            for pod in nodes[index].pods:
                (leaving if pod.state is State.RELEASING else held)[_holder_of(pod)] += pod.shape.request[resource]
        yield from ((each, _state_of(each) if isinstance(each, Job) else "running", n) for each, n in held.items())
        yield from self._promised(resource, usable)
        if not any(status.promised for status in self._plan.jobs.values()):
            yield from ((each, "leaving", amount) for each, amount in leaving.items())

    def _promised(self, resource: str, on: Mask | None) -> Iterator[_Holding]:
        cluster = self._context.cluster
        for status in (status for status in self._plan.jobs.values() if status.promised):
            here = [pod for pod, node in status.promised if on is None or on[cluster.nodes.named(node).index]]
            yield (
                cluster.jobs[status.key],
                "promised",
                sum(cluster.pods[pod.key].shape.request[resource] for pod in here),
            )

    def _owed(self, resource: str, top: Queue | None) -> Iterator[_Holding]:
        """At admission, what was granted to others counts although they do not use it yet."""
        if self._job.phase is not Phase.PENDING or isinstance(self._cause, NoNodeFits):
            return
        for job in self._context.commitments.owed_jobs():
            is_counted = job.queue and (top is None or top in (job.queue, *job.queue.ancestors))
            if is_counted and job.min_resources and not self._plan.jobs[job.key].promised:
                yield job, "admitted", job.min_resources.beyond(job.allocated)[resource]


def _holder_of(pod: Pod) -> Job | str:
    return pod.job or ("DaemonSets and static pods" if pod.shape.is_resident else f"other pods of {pod.namespace}")


def _state_of(job: Job) -> str:
    return "starting" if job.count(State.BINDING) and not job.count(State.BOUND, State.RUNNING) else "running"


def _gathered(resource: str, where: str, holdings: list[_Holding]) -> Room | None:
    holders, by_queue = [], Counter[str]()
    for owner, state, amount in holdings:
        holds = Resources({resource: amount})
        if isinstance(owner, Job):
            queue, end = owner.queue.name if owner.queue else None, owner.started + (owner.runtime or inf)
            holders.append(Holder(owner.key, queue, owner.priority, holds, state, moment(end) if end < inf else None))
        else:
            holders.append(Holder(owner, None, None, holds, state))
        by_queue[holders[-1].queue or NO_QUEUE] += amount
    holders.sort(key=lambda holder: (-holder.holds[resource], holder.name))
    totals = {
        queue: Resources({resource: n}) for queue, n in sorted(by_queue.items(), key=lambda each: (-each[1], each[0]))
    }
    return Room(resource, where, totals, holders) if holders else None
