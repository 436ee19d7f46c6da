"""One cycle's decisions, gathered."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from lahar.cluster import Reason
from lahar.cluster.volumes.ledger import ClaimBinding
from lahar.scheduler.decisions import Decision, Evict, JobStatus, Placement, QueueStatus, Start, WouldEvict


@dataclass
class Plan:
    starts: dict[str, list[Placement]] = field(default_factory=dict)
    """By job, in the order in which they were first served."""
    claims: dict[str, ClaimBinding] = field(default_factory=dict)
    """Those that would be bound first."""
    evictions: list[Evict] = field(default_factory=list)
    reported: list[Evict] = field(default_factory=list)
    """Those that the `report` brake holds back."""
    jobs: dict[str, JobStatus] = field(default_factory=dict)
    queues: list[QueueStatus] = field(default_factory=list)

    @classmethod
    def of(cls, decisions: Iterable[Decision]) -> "Plan":
        plan = cls()
        for decision in decisions:
            match decision:
                case JobStatus():
                    plan.jobs[decision.key] = decision
                case Start():
                    plan.starts.setdefault(decision.job, []).extend(decision.placements)
                    for binding in decision.claims.bindings if decision.claims else ():
                        plan.claims[binding.claim] = binding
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


def plan_as_json(plan: Plan, seconds: dict[str, float]) -> bytes:
    def rows(placements: Iterable[Placement]) -> list[dict[str, str]]:
        return [{"pod": each.pod.key, "node": each.node} for each in placements]

    def victims(evictions: Iterable[Evict]) -> list[dict[str, str | None]]:
        return [
            {
                "pod": victim.pod.key,
                "node": victim.node,
                "action": each.action,
                "for": each.claimant,
                "reason": victim.ground,
            }
            for each in evictions
            for victim in each.victims
        ]

    document = {
        "binds": rows(each for placements in plan.starts.values() for each in placements),
        "claims": [
            {"claim": key, "node": node, "volume": volume or None} for key, node, volume in plan.claims.values()
        ],
        "evictions": victims(plan.evictions),
        "reportedEvictions": victims(plan.reported),
        "nominations": rows(each for job in plan.jobs.values() for each in job.promised),
        "podGroups": [{"name": job.key, "phase": job.phase} for job in plan.jobs.values() if job.uid is not None],
        "pending": [{"podGroup": job.key, "reason": why.code, "message": str(why)} for job, why in plan.waiting],
        "seconds": {step: round(taken, 4) for step, taken in seconds.items()},
    }
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"
