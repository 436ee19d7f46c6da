"""`fairshare`: whoever has used least lately goes first, among a queue's users and, on request, among queues.

A user counts for their decayed usage and for what they hold now. The second part is the usage that would come of
keeping it. Without it, the lightest user would stay the lightest while taking everything that is free at one time.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf
from typing import Annotated

from msgspec import Meta

from lahar.plugin import (
    GPUS,
    ROOT_QUEUE,
    Commitments,
    Job,
    Key,
    Overview,
    Plugin,
    Queue,
    Reason,
    RemembersUsage,
    Resources,
    UsageTerms,
    Vote,
    amount_asked,
    describe_amount,
    shares_among_siblings,
)

_ALWAYS_STORED = "Lahar always stores its history, in the namespace of its Lease"


class HoldsFairShare(Reason, frozen=True):
    """The job is not admitted, since its user already holds as much as an even division would give them."""

    code = "FairShare"

    user: str
    resource: str
    held: int
    share: int

    def __str__(self) -> str:
        held, share = (describe_amount(self.resource, amount) for amount in (self.held, self.share))
        return f"user {self.user} holds {held} {self.resource}, and {share} is fair while others of its queue wait"


class FairShare(Plugin, RemembersUsage):
    """Serves first the user who has used least lately, counting what they hold now."""

    name = "fairshare"
    skips_checks = True
    is_monotonic = True
    orders_by_branch = True

    target_queues: Annotated[str, Key("fairshare.targetQueues")] = ""
    """The queues whose users are ordered, separated by commas. If empty, all."""
    resource: Annotated[str, Key("fairshare.resourceKey")] = GPUS
    """The resource whose use counts."""
    resources: Annotated[dict[str, str], Key("fairshare.resourceKey.")] = {}
    """The same for the users of one queue."""
    half_life: Annotated[float, Meta(gt=0, le=1e8), Key("fairshare.halfLifeMinutes")] = 240
    """After this long, past use counts half."""
    has_gate: Annotated[bool, Key("fairshare.enableEnqueueGate")] = False
    """Admits no job of a user who holds an even share of the queue, while others wait."""
    orders_queues: Annotated[bool, Key("fairshare.orderQueues")] = False
    """Also serves first the queue with the least usage for its share, from the top of the tree down."""

    inert_arguments = {
        f"fairshare.{key}": _ALWAYS_STORED
        for key in ("persistState", "stateNamespace", "stateConfigMap", "flushIntervalSeconds")
    }

    def __init__(self, **arguments: object) -> None:
        super().__init__(**arguments)
        self._targets = {name.strip() for name in self.target_queues.split(",")} - {""}
        vars(self)["queues_interact"] = self.orders_queues

    def usage_terms(self) -> UsageTerms:
        return UsageTerms(self.half_life * 60, frozenset({self.resource, *self.resources.values()}))

    def begin(self, cluster: Overview) -> None:
        self._usage, self._total = cluster.usage, cluster.total
        self._over_share: dict[Queue, dict[str, HoldsFairShare]] = {}
        if self.orders_queues:
            self._shares = shares_among_siblings(cluster.queues, self.resource)
            self._children: dict[Queue, list[Queue]] = {}
            for queue in cluster.queues:
                if queue.ancestors and queue not in queue.ancestors[0].ancestors:
                    self._children.setdefault(queue.ancestors[0], []).append(queue)
            self._of_branch: dict[Queue, tuple[int, float]] = {}

    def user_order(self, queue: Queue, user: str, admitted: Resources) -> float:
        if not self._is_target(queue):
            return 0
        resource = self.resources.get(queue.name, self.resource)
        return self._counts_for(queue, user, resource) + amount_asked(admitted, resource)

    def queue_order(self, queue: Queue) -> tuple[int, list[float]] | None:
        """Among equal priorities, every queue of a lighter branch goes before every queue of a heavier one."""
        if not self.orders_queues:
            return None
        path = [each for each in (*reversed(queue.ancestors), queue) if each.name != ROOT_QUEUE]
        return (-queue.priority, list(map(self._usage_over_share, path)))

    def twin_key(self, job: Job) -> str | None:
        return job.user if self.has_gate else None

    def admit(self, job: Job, asked: Resources, commitments: Commitments) -> Vote | Reason:
        queue = job.queue
        if not (self.has_gate and queue and self._is_target(queue)):
            return Vote.ABSTAIN
        if queue not in self._over_share:
            self._over_share[queue] = self._users_over_share(queue)
        refusal = self._over_share[queue].get(job.user)
        return refusal if refusal and asked[refusal.resource] else Vote.ABSTAIN

    def _is_target(self, queue: Queue) -> bool:
        return not self._targets or any(each.name in self._targets for each in (queue, *queue.ancestors))

    def _counts_for(self, queue: Queue, user: str | None, resource: str) -> float:
        usage = self._usage()
        # Rounding lets users who have done the same tie, whatever the order in which their sums were made.
        return round(usage.decayed(queue.name, user, resource) + usage.held(queue.name, user, resource), 3)

    def _usage_over_share(self, queue: Queue) -> float:
        share = self._shares.get(queue, 0)
        return self._usage_of_branch(queue) / share if share else inf

    def _usage_of_branch(self, queue: Queue) -> float:
        stamp = queue.branch_changes
        if queue not in self._of_branch or self._of_branch[queue][0] != stamp:
            below = sum(map(self._usage_of_branch, self._children.get(queue, ())))
            self._of_branch[queue] = (stamp, self._counts_for(queue, None, self.resource) + below)
        return self._of_branch[queue][1]

    def _users_over_share(self, queue: Queue) -> dict[str, HoldsFairShare]:
        resource = self.resources.get(queue.name, self.resource)
        held, wanted = _held_and_wanted(queue.jobs, resource)
        share = _even_share(queue.capability.get(resource, self._total[resource]), sorted(wanted.values()))
        return {
            user: HoldsFairShare(user, resource, amount, int(share))
            for user, amount in held.items()
            if amount >= share and amount and len(wanted) > 1
        }


def _held_and_wanted(jobs: Iterable[Job], resource: str) -> tuple[Counter[str], Counter[str]]:
    """Returns what each user holds, and that with what they wait for. A job may have no pods until it is admitted."""
    held, wanted = Counter[str](), Counter[str]()
    for job in jobs:
        held[job.user] += job.allocated[resource]
        wanted[job.user] += job.asks_of_queue[resource]
        if job.min_resources and job.awaits_pods and job.hold is None:
            wanted[job.user] += job.min_resources[resource]
    return held, +wanted


def _even_share(total: int, ascending_demands: Sequence[int]) -> float:
    """Returns the most that anybody gets if the total is divided evenly, and nobody takes more than they want."""
    for position, demand in enumerate(ascending_demands):
        if demand > (level := total / (len(ascending_demands) - position)):
            return level
        total -= demand
    return inf
