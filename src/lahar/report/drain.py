"""What would come of a drain: where its pods would land, which gangs would stay broken, and what is in its way."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from lahar import objects
from lahar.cluster import Cluster, Reason
from lahar.cluster.reason import counted
from lahar.objects.volcano import group_key_of
from lahar.report.draining import Drain, OverBudget
from lahar.report.listing import Listing, spread_over
from lahar.report.plan import Plan
from lahar.report.text import abridged
from lahar.scheduler import Scheduler
from lahar.scheduler.evictions import Guards


class Fate(StrEnum):
    """The worst first."""

    LOST = "Lost"
    PENDING = "Pending"
    NOMINATED = "Nominated"
    OTHER_SCHEDULER = "OtherScheduler"
    BOUND = "Bound"


_Landing = tuple[Fate, str | None, Reason | str]


class Displaced(NamedTuple):
    pod: str
    job: str | None
    left: str
    fate: Fate
    node: str | None
    message: Reason | str


class BrokenGang(NamedTuple):
    job: str
    ready: int
    needed: int
    message: str


class Guarded(Reason, frozen=True):
    code = "Guard"

    why: Reason

    def __str__(self) -> str:
        return f"Lahar would spare it, though kubectl drain does not: {self.why}"


def obstacles_to(drain: Drain, cluster: Cluster, scheduler: Scheduler) -> dict[Reason, list[str]]:
    """With the pods that each concerns. The scheduler has surveyed the cluster, which is not drained yet."""
    found: dict[Reason, list[str]] = {}
    for pod, reason in drain.obstacles():
        found.setdefault(reason, []).append(pod.metadata.key)
    guards = Guards(scheduler.inspect().policy)
    for record in (cluster.pods[pod.metadata.key] for pod in drain.displaced):
        why = guards.against([record], None) if record.job and record.job.queue else None
        if why and why.code != OverBudget.code:
            found.setdefault(Guarded(why), []).append(record.key)
    return found


@dataclass
class DrainReport:
    nodes: list[str]
    displaced: list[Displaced]
    broken: list[BrokenGang]
    obstacles: dict[Reason, list[str]]

    @classmethod
    def of(cls, drain: Drain, obstacles: dict[Reason, list[str]], cluster: Cluster, plan: Plan) -> "DrainReport":
        fallen = _fallen(plan)
        landings = dict(_landings(plan, fallen))
        displaced = [_displaced(pod, cluster, landings) for pod in drain.displaced]
        displaced.sort(key=lambda each: list(Fate).index(each.fate))
        broken = [
            BrokenGang(key, cluster.jobs[key].ready(), needed, fallen.get(key) or str(status.reason or ""))
            for key in sorted({each.job for each in displaced if each.job})
            if (status := plan.jobs.get(key)) and not (status.has_minimum or status.promised)
            if (needed := cluster.jobs[key].spec.min_member) > 1
        ]
        return cls([node.metadata.name for node in drain.nodes], displaced, broken, obstacles)

    def document(self) -> dict[str, object]:
        return {
            "nodes": self.nodes,
            "displaced": [
                {"pod": each.pod, "podGroup": each.job, "from": each.left, "outcome": each.fate, "node": each.node}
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
            gangs = ((each.job, f"{each.ready:,} of {each.needed:,}", each.message) for each in self.broken)
            count = len(self.broken)
            yield Listing("Cannot be made whole", counted(count, "gang"), "bad", ("Job", "Pods", "Why"), gangs, count)
        if self.obstacles:
            rows = ((why.code, abridged(pods), str(why)) for why, pods in self.obstacles.items())
            summary = counted(len({pod for pods in self.obstacles.values() for pod in pods}), "pod")
            columns = ("Obstacle", "For", "Why")
            yield Listing("In the drain's way", summary, "bad", columns, rows, len(self.obstacles), "obstacle")

    def _moves(self) -> Listing:
        alike: dict[tuple[str, Fate], list[Displaced]] = {}
        for each in self.displaced:
            alike.setdefault((each.job or each.pod, each.fate), []).append(each)
        rows = (
            (name, f"{len(pods):,}", spread_over(each.left for each in pods), _whither(fate, pods))
            for (name, fate), pods in alike.items()
        )
        landed = sum(each.node is not None for each in self.displaced)
        summary = f"{abridged(self.nodes)}: {counted(len(self.displaced), 'pod')} displaced"
        summary += f", {landed:,} placed again" if self.displaced else ""
        return Listing("Drains", summary, "plain", ("Job", "Pods", "From", "To"), rows, len(alike))


def _fallen(plan: Plan) -> dict[str, str]:
    """The jobs that go whole in the same cycle, which is all there is to say of their displaced pods."""
    return {
        victim.job: f"the rest of its job is evicted by {eviction.action}"
        for eviction in plan.evictions
        for victim in eviction.victims
        if victim.mark
    }


def _landings(plan: Plan, fallen: dict[str, str]) -> Iterator[tuple[str, _Landing]]:
    """The last word on a pod stands."""
    for key, job in plan.jobs.items():
        yield from ((pod.key, (Fate.PENDING, None, fallen.get(key, why))) for pod, why in job.waiting)
        yield from ((pod.key, (Fate.NOMINATED, node, "")) for pod, node in job.promised)
        yield from ((pod.key, (Fate.BOUND, node, "")) for pod, node in plan.starts.get(key, ()))


def _displaced(pod: objects.Pod, cluster: Cluster, landings: dict[str, _Landing]) -> Displaced:
    meta = pod.metadata
    if not meta.controller:
        landing: _Landing = (Fate.LOST, None, "it has no controller")
    elif meta.key not in cluster.pods:
        landing = (Fate.OTHER_SCHEDULER, None, pod.spec.scheduler_name)
    else:
        landing = landings.get(meta.key, (Fate.PENDING, None, "its job is not scheduled"))
    return Displaced(meta.key, group_key_of(meta), pod.spec.node_name, *landing)


def _whither(fate: Fate, pods: list[Displaced]) -> str:
    nodes, message = spread_over(each.node for each in pods if each.node), pods[0].message
    return {
        Fate.BOUND: nodes,
        Fate.NOMINATED: f"{nodes}, once the room is freed",
        Fate.PENDING: f"waits: {message}",
        Fate.LOST: f"lost: {message}",
        Fate.OTHER_SCHEDULER: f"left to {message}",
    }[fate]
