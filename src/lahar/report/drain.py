"""Previews `kubectl drain`, for `lahar plan --without-node`.

`Drain` changes a cluster as the drain would, and finds what the Eviction API would refuse. After a cycle on that
cluster, `DrainReport` says where the displaced pods went and which gangs stay broken.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from lahar import objects
from lahar.cluster import Cluster, Reason
from lahar.cluster.devices.claim_controller import ClaimController
from lahar.cluster.events import ObjectDeleted
from lahar.cluster.reason import counted
from lahar.cluster.shape import is_resident
from lahar.objects import Node, Object, Pod, PodDisruptionBudget, Unreadable
from lahar.objects.disruption_budget import Budgets, is_active, is_healthy
from lahar.objects.pod import PodStatus
from lahar.objects.podgroups import job_key_of
from lahar.objects.quantity import PODS
from lahar.objects.resources import Resources
from lahar.report.plan import Plan
from lahar.report.text import Listing, abridged, spread_over
from lahar.scheduler import Scheduler
from lahar.scheduler.evictions import Guards


class OverBudget(Reason, frozen=True):
    """A disruption budget allows fewer evictions than the drain needs."""

    code = "DisruptionBudget"

    budget: str
    allowed: int
    needed: int

    def __str__(self) -> str:
        if not self.allowed:
            return f"disruption budget {self.budget} allows no eviction"
        evictions = f"{self.allowed:,} of the {counted(self.needed, 'eviction')}"
        return f"disruption budget {self.budget} allows {evictions}; the rest wait until replacements are Ready"


class SeveralBudgets(Reason, frozen=True):
    """More than one disruption budget covers the pod, so the Eviction API refuses to evict it."""

    code = "DisruptionBudget"

    budgets: tuple[str, ...]

    def __str__(self) -> str:
        return f"the API evicts no pod that has several disruption budgets: {', '.join(self.budgets)}"


class NoController(Reason, frozen=True):
    """The pod has no controller, so nothing would replace it."""

    code = "NoController"

    def __str__(self) -> str:
        return "no controller would make it again, so kubectl drain asks for --force"


class Drain:
    """The draining of some nodes: the pods that it displaces, and the disruption budgets that cover them."""

    def __init__(self, objects: Sequence[Object | Unreadable], names: Collection[str]) -> None:
        self.nodes = [each for each in objects if isinstance(each, Node) and each.metadata.name in names]
        there = (each for each in objects if isinstance(each, Pod) and each.spec.node_name in names)
        self._leaving = [pod for pod in there if not is_resident(pod)]
        self.displaced = [pod for pod in self._leaving if is_active(pod)]
        self._claim_events = ClaimController(objects).release(pod.metadata.key for pod in self._leaving)
        budgets = Budgets(each for each in objects if isinstance(each, PodDisruptionBudget))
        # A pod that has not started is evicted whatever its budgets say.
        started = (pod for pod in self.displaced if is_healthy(pod) or pod.status.phase != "Pending")
        self._budgets_of = [(pod, budgets.covering(pod.metadata.namespace, pod.metadata.labels)) for pod in started]

    def obstacles(self) -> Iterator[tuple[Pod, Reason]]:
        """Yields each pod that `kubectl drain` could not evict at once, with the reason."""
        for budget, pods in self._charges():
            if len(pods) > (allowed := max(budget.status.disruptions_allowed, 0)):
                yield from ((pod, OverBudget(budget.metadata.key, allowed, len(pods))) for pod in pods)
        for pod, budgets in self._budgets_of:
            if len(budgets) > 1:
                yield pod, SeveralBudgets(tuple(each.metadata.key for each in budgets))
        yield from ((pod, NoController()) for pod in self.displaced if not pod.metadata.controller)

    def carry_out(self, cluster: Cluster, now: float) -> None:
        """Drains the nodes as if nothing stood in the way. A pod with a controller is replaced under its own name."""
        for node in self.nodes:
            # A pod may tolerate a cordon, so also leave the node no room for pods.
            status = replace(node.status, allocatable=Resources(node.status.allocatable | {PODS: 0}))
            cluster.apply(replace(node, spec=replace(node.spec, unschedulable=True), status=status))
        for pod in self._leaving:
            cluster.apply(ObjectDeleted(Pod, pod.metadata.key))
        for event in self._claim_events:
            cluster.apply(event)
        for pod in self.displaced:
            if pod.metadata.controller:
                # A pod without a UID has not been submitted, so its claims are planned from their templates.
                metadata = replace(pod.metadata, uid="", creation_timestamp=datetime.fromtimestamp(now, UTC))
                cluster.apply(replace(pod, metadata=metadata, spec=replace(pod.spec, node_name=""), status=PodStatus()))
        for budget, pods in self._charges():
            left = max(budget.status.disruptions_allowed - len(pods), 0)
            cluster.apply(replace(budget, status=replace(budget.status, disruptions_allowed=left)))

    def _charges(self) -> Collection[tuple[PodDisruptionBudget, list[Pod]]]:
        """Returns each budget with the pods whose eviction it must allow."""
        charges: dict[str, tuple[PodDisruptionBudget, list[Pod]]] = {}
        for pod, budgets in self._budgets_of:
            if len(budgets) == 1 and (is_healthy(pod) or not _may_evict_unhealthy(budgets[0])):
                charges.setdefault(budgets[0].metadata.key, (budgets[0], []))[1].append(pod)
        return charges.values()


def _may_evict_unhealthy(budget: PodDisruptionBudget) -> bool:
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


class PodOutcome(StrEnum):
    """Says what becomes of a displaced pod, from the worst to the best."""

    LOST = "Lost"
    PENDING = "Pending"
    NOMINATED = "Nominated"
    OTHER_SCHEDULER = "OtherScheduler"
    BOUND = "Bound"


_Result = tuple[PodOutcome, str | None, Reason | str]


class Displaced(NamedTuple):
    """A pod that had to leave the node `left`, and what became of it."""

    pod: str
    job: str | None
    left: str
    outcome: PodOutcome
    node: str | None
    message: Reason | str


class BrokenGang(NamedTuple):
    """A gang that has fewer pods than its minimum after the drain and the cycle."""

    job: str
    ready: int
    needed: int
    message: str


class Guarded(Reason, frozen=True):
    """A guard would keep Lahar from evicting the pod, but a drain does not ask the guards."""

    code = "Guard"

    why: Reason

    def __str__(self) -> str:
        return f"Lahar would not evict it, though kubectl drain does: {self.why}"


def obstacles_to(drain: Drain, cluster: Cluster, scheduler: Scheduler) -> dict[Reason, list[str]]:
    """Returns each obstacle to the drain, with the keys of the pods that it concerns.

    The scheduler must have surveyed the cluster, and the drain must not have been carried out yet.
    """
    found: dict[Reason, list[str]] = {}
    for pod, reason in drain.obstacles():
        found.setdefault(reason, []).append(pod.metadata.key)
    guards = Guards(scheduler.inspect(cluster).policy)
    for record in (cluster.pods[pod.metadata.key] for pod in drain.displaced):
        why = guards.against([record], None) if record.job and record.job.queue else None
        if why and why.code != OverBudget.code:
            found.setdefault(Guarded(why), []).append(record.key)
    return found


@dataclass
class DrainReport:
    """The result of a drain and of the cycle after it."""

    nodes: list[str]
    displaced: list[Displaced]
    broken: list[BrokenGang]
    obstacles: dict[Reason, list[str]]
    title_of: Callable[[str], str]

    @classmethod
    def of(cls, drain: Drain, obstacles: dict[Reason, list[str]], cluster: Cluster, plan: Plan) -> "DrainReport":
        evicted_jobs = _evicted_jobs(plan)
        results = dict(_results(plan, evicted_jobs))
        displaced = [_displaced(pod, cluster, results) for pod in drain.displaced]
        displaced.sort(key=lambda each: list(PodOutcome).index(each.outcome))
        broken = [
            BrokenGang(key, cluster.jobs[key].ready(), needed, evicted_jobs.get(key) or str(status.reason or ""))
            for key in sorted({each.job for each in displaced if each.job})
            if (status := plan.jobs.get(key)) and not (status.has_minimum or status.nominations)
            if (needed := cluster.jobs[key].spec.min_member) > 1
        ]
        return cls([node.metadata.name for node in drain.nodes], displaced, broken, obstacles, cluster.title_of)

    def document(self) -> dict[str, object]:
        return {
            "nodes": self.nodes,
            "displaced": [
                {"pod": each.pod, "podGroup": each.job, "from": each.left, "outcome": each.outcome, "node": each.node}
                for each in self.displaced
            ],
            "brokenGangs": [
                {"podGroup": each.job, "ready": each.ready, "minMember": each.needed, "message": each.message}
                for each in self.broken
            ],
            "obstacles": [
                {"pods": pods, "reason": why.code, "message": str(why)} for why, pods in self.obstacles.items()
            ],
        }

    def listings(self) -> Iterator[Listing]:
        yield self._moves()
        if self.broken:
            gangs = (
                (self.title_of(each.job), f"{each.ready:,} of {each.needed:,}", each.message) for each in self.broken
            )
            count = len(self.broken)
            yield Listing("Cannot be made whole", counted(count, "gang"), "bad", ("Job", "Pods", "Why"), gangs, count)
        if self.obstacles:
            rows = ((why.code, abridged(pods), str(why)) for why, pods in self.obstacles.items())
            summary = counted(len({pod for pods in self.obstacles.values() for pod in pods}), "pod")
            columns = ("Obstacle", "For", "Why")
            yield Listing("In the drain's way", summary, "bad", columns, rows, len(self.obstacles), "obstacle")

    def _moves(self) -> Listing:
        alike: dict[tuple[str, PodOutcome], list[Displaced]] = {}
        for each in self.displaced:
            alike.setdefault((each.job or each.pod, each.outcome), []).append(each)
        rows = (
            (
                self.title_of(name),
                f"{len(pods):,}",
                spread_over(each.left for each in pods),
                _destination(outcome, pods),
            )
            for (name, outcome), pods in alike.items()
        )
        placed = sum(each.node is not None for each in self.displaced)
        summary = f"{abridged(self.nodes)}: {counted(len(self.displaced), 'pod')} displaced"
        if self.displaced:
            summary += f", {placed:,} placed again"
        return Listing("Drains", summary, "plain", ("Job", "Pods", "From", "To"), rows, len(alike))


def _evicted_jobs(plan: Plan) -> dict[str, str]:
    """Returns a message for each job that this cycle evicts whole. It replaces the reasons of its displaced pods."""
    return {
        victim.job: f"the rest of its job is evicted by {eviction.action}"
        for eviction in plan.evictions
        for victim in eviction.victims
        if victim.mark
    }


def _results(plan: Plan, evicted_jobs: dict[str, str]) -> Iterator[tuple[str, _Result]]:
    """Yields each pod's key with what the plan does for it. A later entry for a pod overrides an earlier one."""
    for key, job in plan.jobs.items():
        yield from ((pod.key, (PodOutcome.PENDING, None, evicted_jobs.get(key, why))) for pod, why in job.waiting)
        yield from ((pod.key, (PodOutcome.NOMINATED, node, "")) for pod, node in job.nominations)
        yield from ((pod.key, (PodOutcome.BOUND, node, "")) for pod, node in plan.starts.get(key, ()))


def _displaced(pod: objects.Pod, cluster: Cluster, results: dict[str, _Result]) -> Displaced:
    meta = pod.metadata
    if not meta.controller:
        result: _Result = (PodOutcome.LOST, None, "it has no controller")
    elif meta.key not in cluster.pods:
        result = (PodOutcome.OTHER_SCHEDULER, None, pod.spec.scheduler_name)
    else:
        result = results.get(meta.key, (PodOutcome.PENDING, None, "its job is not scheduled"))
    return Displaced(meta.key, job_key_of(pod), pod.spec.node_name, *result)


def _destination(outcome: PodOutcome, pods: list[Displaced]) -> str:
    nodes, message = spread_over(each.node for each in pods if each.node), pods[0].message
    return {
        PodOutcome.BOUND: nodes,
        PodOutcome.NOMINATED: f"{nodes}, once the room is freed",
        PodOutcome.PENDING: f"waits: {message}",
        PodOutcome.LOST: f"lost: {message}",
        PodOutcome.OTHER_SCHEDULER: f"left to {message}",
    }[outcome]
