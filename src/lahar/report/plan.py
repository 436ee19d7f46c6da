"""Gathers the stream of decisions from one cycle into a `Plan`, and writes that as listings or JSON."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lahar.cluster import Reason
from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.devices.allocations import DeviceId
from lahar.cluster.reason import counted
from lahar.report.text import Listing, abridged, spread_over
from lahar.scheduler.model.decisions import (
    Decision,
    Evict,
    JobStatus,
    Placement,
    QueueStatus,
    Start,
    Victim,
    WouldEvict,
)

_MOST_DEVICES = 8


@dataclass
class Plan:
    """All the decisions of one cycle, sorted by kind."""

    starts: dict[str, list[Placement]] = field(default_factory=dict)
    """The placements of each job that starts, in the order in which the jobs were first served."""
    claims: dict[str, ClaimBinding] = field(default_factory=dict)
    """The volume claims that would be bound before their pods."""
    devices: dict[str, list[DeviceId]] = field(default_factory=dict)
    """The devices that are given by name to each pod that starts, by the pod's key."""
    evictions: list[Evict] = field(default_factory=list)
    reported: list[Evict] = field(default_factory=list)
    """The evictions that are only reported, because their brake is set to `report`."""
    jobs: dict[str, JobStatus] = field(default_factory=dict)
    queues: list[QueueStatus] = field(default_factory=list)
    title_of: Callable[[str], str] = field(default=str, compare=False)
    """This gives the name under which people are shown the job with a key."""

    @classmethod
    def of(cls, decisions: Iterable[Decision], title_of: Callable[[str], str] = str) -> "Plan":
        plan = cls(title_of=title_of)
        for decision in decisions:
            match decision:
                case JobStatus():
                    plan.jobs[decision.key] = decision
                case Start():
                    plan.starts.setdefault(decision.job, []).extend(decision.placements)
                    if decision.claims:
                        plan.claims.update((binding.claim, binding) for binding in decision.claims.bindings)
                        for pod, allocations in decision.claims.devices:
                            plan.devices[pod.key] = [result.device for each in allocations for result in each.results]
                case Evict():
                    plan.evictions.append(decision)
                case WouldEvict(eviction):
                    plan.reported.append(eviction)
                case QueueStatus():
                    plan.queues.append(decision)
        return plan

    @property
    def waiting(self) -> list[tuple[JobStatus, Reason]]:
        return [(job, job.reason) for job in self.jobs.values() if job.reason]

    @property
    def warnings(self) -> list[str]:
        return [f"queue {queue.name}: {queue.warning}" for queue in self.queues if queue.warning]

    @property
    def totals(self) -> tuple[str, str, str]:
        """The numbers of jobs and pods that start, are evicted and wait, each in words."""
        return (
            _jobs_and_pods(len(self.starts), sum(map(len, self.starts.values()))),
            _victims_in_all(self.evictions),
            _jobs_and_pods(len(self.waiting), sum(len(job.waiting) for job, _ in self.waiting)),
        )

    def listings(self) -> Iterator[Listing]:
        """Yields a listing for each kind of decision. Waiting jobs are left out, as each format groups them itself."""
        if self.starts:
            starts = self.starts.items()
            rows = ((self.title_of(key), self.jobs[key].queue or "", *_pods_and_nodes(each)) for key, each in starts)
            yield Listing("Starts", self.totals[0], "good", ("Job", "Queue", "Pods", "Nodes"), rows, len(self.starts))
        if self.devices:
            yield self._given_devices()
        if count := len(self.claims):
            claims = ((claim, volume or "(provisioned)", node) for claim, node, volume in self.claims.values())
            columns = ("Claim", "Volume", "Node")
            yield Listing("Binds first", counted(count, "claim"), "good", columns, claims, count, "claim")
        if self.evictions:
            yield _evictions("Evicts", self.evictions, self.title_of)
        if self.reported:
            yield _evictions("Would evict, but only reports", self.reported, self.title_of)

    def _given_devices(self) -> Listing:
        served = [(pod.key, node) for each in self.starts.values() for pod, node in each if pod.key in self.devices]
        rows = ((key, node, _by_pool(self.devices[key])) for key, node in served)
        summary = counted(len(served), "pod")
        return Listing("Gives devices", summary, "good", ("Pod", "Node", "Devices"), rows, len(served), "pod")


def _by_pool(devices: Iterable[DeviceId]) -> str:
    """Names the devices, with the driver and the pool only once, as in `gpu.nvidia.com/gpu-1: gpu-0, gpu-1`."""
    names: dict[str, list[str]] = {}
    for device in devices:
        names.setdefault(f"{device.driver}/{device.pool}: " if device.driver else "", []).append(device.name)
    return "; ".join(pool + abridged(its, _MOST_DEVICES) for pool, its in names.items())


def _evictions(title: str, evictions: Sequence[Evict], title_of: Callable[[str], str]) -> Listing:
    by_job: dict[tuple[str, str], list[Victim]] = {}
    for each in evictions:
        by = f"{each.action} for {title_of(each.preemptor)}" if each.preemptor else each.action
        for victim in each.victims:
            by_job.setdefault((victim.job, by), []).append(victim)
    rows = ((title_of(job), *_pods_and_nodes(each), by, each[0].ground) for (job, by), each in by_job.items())
    columns = ("Job", "Pods", "Nodes", "By", "Because")
    return Listing(title, _victims_in_all(evictions), "bad", columns, rows, len(by_job))


def _victims_in_all(evictions: Sequence[Evict]) -> str:
    jobs = [victim.job for each in evictions for victim in each.victims]
    return _jobs_and_pods(len(set(jobs)), len(jobs))


def _jobs_and_pods(jobs: int, pods: int) -> str:
    return f"{counted(jobs, 'job')}, {counted(pods, 'pod')}" if jobs else "nothing"


def _pods_and_nodes(placements: Sequence[Placement | Victim]) -> tuple[str, str]:
    return f"{len(placements):,}", spread_over(each.node for each in placements)


def plan_document(plan: Plan, seconds: dict[str, float]) -> dict[str, object]:
    """Returns the plan in the form that `lahar plan -o json` prints."""

    def rows(placements: Iterable[Placement]) -> list[dict[str, str]]:
        return [{"pod": each.pod.key, "node": each.node} for each in placements]

    def victims(evictions: Iterable[Evict]) -> list[dict[str, str | None]]:
        return [
            {
                "pod": victim.pod.key,
                "node": victim.node,
                "action": each.action,
                "for": each.preemptor,
                "reason": victim.ground,
            }
            for each in evictions
            for victim in each.victims
        ]

    return {
        "binds": [
            {"pod": pod.key, "node": node, "devices": list(map(str, plan.devices.get(pod.key, ())))}
            for placements in plan.starts.values()
            for pod, node in placements
        ],
        "claims": [
            {"claim": key, "node": node, "volume": volume or None} for key, node, volume in plan.claims.values()
        ],
        "evictions": victims(plan.evictions),
        "reportedEvictions": victims(plan.reported),
        "nominations": rows(each for job in plan.jobs.values() for each in job.nominations),
        "podGroups": [{"name": job.key, "phase": job.phase} for job in plan.jobs.values() if job.uid is not None],
        "pending": [{"podGroup": job.key, "reason": why.code, "message": str(why)} for job, why in plan.waiting],
        "seconds": {step: round(taken, 4) for step, taken in seconds.items()},
    }
