"""All that `lahar plan` finds under one configuration, and the differences between two such previews."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from lahar.cluster import Cluster
from lahar.cluster.reason import counted
from lahar.report.drain import DrainReport
from lahar.report.plan import Plan, plan_document
from lahar.report.text import Best, Listing, Tone, abridged, as_json, spread_over
from lahar.scheduler import Scheduler


class Preview(NamedTuple):
    """The result of one cycle under one configuration, and of any drain before it."""

    name: str
    """The name of the configuration's file, if one was given."""
    cluster: Cluster
    """The cluster as the cycle left it."""
    scheduler: Scheduler
    plan: Plan
    drain: DrainReport | None
    seconds: dict[str, float]
    left_out: Collection[str]
    """The titles of the objects in the input that may have pods which were not planned."""

    @property
    def omissions(self) -> str:
        """A sentence that names what was not planned. It is empty if the plan covers all of its input."""
        return f"Not planned: {abridged(sorted(self.left_out))}. The warnings say why." if self.left_out else ""

    def document(self) -> dict[str, object]:
        whole = plan_document(self.plan, self.seconds) | {"notPlanned": sorted(self.left_out)}
        return whole | ({"drain": self.drain.document()} if self.drain else {})


def comparison(first: Preview, second: Preview) -> Iterator[Listing]:
    """Yields the totals of both plans, and then the jobs that fare differently."""
    found = differences(first.plan, second.plan)
    rows = [(one.name, *_totals(one.plan, other.plan)) for one, other in ((first, second), (second, first))]
    summary = "" if found else "both do the same with every job"
    yield Listing("Compares", summary, "plain", ("Configuration", "Starts", "Evicts", "Waits"), rows, len(rows))
    yield from difference_listings(found, (first.name, second.name))


def _totals(plan: Plan, other: Plan) -> Iterator[str]:
    """Yields the plan's totals. It has the better one if it starts more pods, or evicts fewer, or lets fewer wait."""

    def merits(of: Plan) -> tuple[int, int, int]:
        evicted, waiting = (each.victims for each in of.evictions), (job.waiting for job, _ in of.waiting)
        return sum(map(len, of.starts.values())), -sum(map(len, evicted)), -sum(map(len, waiting))

    for words, own, theirs in zip(plan.totals, merits(plan), merits(other), strict=True):
        yield Best(words) if own > theirs else words


def previews_as_json(previews: Sequence[Preview]) -> bytes:
    if len(previews) == 1:
        return as_json(previews[0].document())
    found = differences(*(each.plan for each in previews))
    return as_json(
        {
            "differences": [{"podGroup": each.job, "kind": each.kind} for each in found],
            "plans": [{"config": each.name} | each.document() for each in previews],
        }
    )


class Difference(NamedTuple):
    """One job that two plans treat differently: the kind of difference, and what each does in words."""

    job: str
    kind: str
    first: str
    second: str
    title: str


class _JobPlan(NamedTuple):
    """Says what one plan does with a job."""

    starts: list[str]
    """The node of each pod that starts, sorted. It does not matter which of a job's pods goes where."""
    nominations: list[str]
    evictions: dict[str, tuple[str, str]]
    """For each evicted pod, its node and the action that evicts it."""
    phase: str
    reason: str
    message: str

    def differs_in(self, other: "_JobPlan") -> str | None:
        """Returns the most important kind of difference between the two, or None if there is none."""
        if self.evictions.keys() != other.evictions.keys():
            return "evictions"
        if (len(self.starts), len(self.nominations)) != (len(other.starts), len(other.nominations)):
            return "starts"
        if (self.starts, self.nominations) != (other.starts, other.nominations):
            return "nodes"
        return "waits" if (self.phase, self.reason) != (other.phase, other.reason) else None

    def __str__(self) -> str:
        parts = []
        if self.evictions:
            nodes, causes = zip(*self.evictions.values(), strict=True)
            parts.append(f"loses {_pods_on(nodes)} to {', '.join(sorted(set(causes)))}")
        if self.starts:
            parts.append(f"starts {_pods_on(self.starts)}")
        if self.nominations:
            parts.append(f"has nominations for {_pods_on(self.nominations)}")
        elif self.reason and not self.evictions:
            parts.append(f"waits ({self.phase}, {self.reason}): {self.message}")
        return "; ".join(parts) or "is left alone"


_KINDS: dict[str, tuple[str, Tone]] = {
    "evictions": ("Evictions differ", "bad"),
    "starts": ("Starts differ", "good"),
    "nodes": ("Only the nodes differ", "plain"),
    "waits": ("Only the wait differs", "wary"),
}


def differences(first: Plan, second: Plan) -> list[Difference]:
    ones, others = dict(_job_plans(first)), dict(_job_plans(second))
    return [
        Difference(job, kind, str(one), str(others[job]), first.title_of(job))
        for job, one in sorted(ones.items())
        if job in others and (kind := one.differs_in(others[job]))
    ]


def difference_listings(found: Sequence[Difference], names: Sequence[str]) -> Iterator[Listing]:
    for kind, (title, tone) in _KINDS.items():
        if rows := [(each.title, each.first, each.second) for each in found if each.kind == kind]:
            yield Listing(title, counted(len(rows), "job"), tone, ("Job", *names), rows, len(rows))


def _job_plans(plan: Plan) -> Iterator[tuple[str, _JobPlan]]:
    evictions: defaultdict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for eviction in plan.evictions:
        for victim in eviction.victims:
            evictions[victim.job][victim.pod.key] = (victim.node, eviction.action)
    for key, job in plan.jobs.items():
        starts, nominations = (sorted(node for _, node in each) for each in (plan.starts.get(key, ()), job.nominations))
        code, message = (job.reason.code, str(job.reason)) if job.reason else ("", "")
        yield key, _JobPlan(starts, nominations, evictions[key], job.phase, code, message)


def _pods_on(nodes: Sequence[str]) -> str:
    return f"{counted(len(nodes), 'pod')} on {spread_over(nodes)}"
