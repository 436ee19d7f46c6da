"""`drf`: dominant resource fairness between the jobs of a queue.

A job's dominant share is the largest fraction that it holds of any resource. Under `enableHierarchy`, `DrfTree` takes
the plugin's place, and also orders queues by their shares in a weighted tree that their annotations draw.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from math import fsum, isfinite
from typing import NamedTuple

from lahar.plugin import (
    QUEUE_DEPTH,
    Claim,
    Ground,
    Job,
    Overview,
    Plugin,
    Pod,
    Queue,
    Resources,
    Vote,
    dominant_share,
    request_of,
)
from lahar.plugins.common.shares import may_be_busy

_TOLERANCE = 1e-6

Path = tuple[str, ...]

_PATH_KEY = "volcano.sh/hierarchy"
_WEIGHTS_KEY = "volcano.sh/hierarchy-weights"
ANNOTATIONS = (_PATH_KEY, _WEIGHTS_KEY)


class LargerShare(Ground, frozen=True):
    """The victims' job would still hold as large a share as the preemptor."""

    code = "LargerShare"

    of: str
    victim: float
    preemptor: float

    def __str__(self) -> str:
        return f"its {self.of} keeps a share of {self.victim:.1%}, and the preemptor's comes to {self.preemptor:.1%}"


class Drf(Plugin):
    """Serves first the job whose largest share of any resource is smallest, and lets it preempt jobs that hold more."""

    name = "drf"
    skips_checks = True
    has_steady_order = True
    shares_claim_answers = True

    @classmethod
    def with_hierarchy(cls) -> type[Plugin]:
        return DrfTree

    def begin(self, cluster: Overview) -> None:
        self._total = cluster.total

    def job_order(self, job: Job) -> float:
        return dominant_share(job.allocated, self._total)

    def preempt_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Pods of a job that keeps at least the preemptor's share without them."""
        assert victims[0].job
        ours = dominant_share(claim.request + claim.job.allocated, self._total)
        theirs = dominant_share(Resources(victims[0].job.allocated).beyond(request_of(victims)), self._total)
        return LargerShare("job", theirs, ours) if theirs and ours <= theirs * (1 + _TOLERANCE) else Vote.REJECT


class BranchShare(NamedTuple):
    """The dominant share of all the queues under one path of the tree."""

    path: Path
    share: float
    weight: float

    @property
    def weighted(self) -> float:
        return self.share / self.weight

    def __str__(self) -> str:
        return f"{self.share:.1%} for branch {'/'.join(self.path)} of weight {self.weight:g}"


class LargerBranch(Ground, frozen=True):
    """The victims' branch would still hold a larger weighted share than the preemptor's."""

    code = "LargerShare"

    victim: BranchShare
    preemptor: BranchShare

    def __str__(self) -> str:
        return f"the shares come to {self.victim}, and {self.preemptor}"


class _Usage(NamedTuple):
    """Holds what a job, a queue or a branch counts as holding when it is compared with its siblings."""

    held: Mapping[str, float]
    is_saturated: bool
    """This says whether it can use no more, in which case it must not delay its siblings."""
    weight: float = 1


class DrfTree(Drf):
    """Serves first the branch whose weighted dominant share is smallest, and lets it reclaim from larger ones."""

    queues_interact = True
    skips_checks = True
    has_steady_order = True
    shares_claim_answers = True

    def begin(self, cluster: Overview) -> None:
        super().begin(cluster)
        self._paths: dict[Queue, list[Path]] = {}
        self._weights: dict[Path, float] = {}
        self._queues_in: dict[Path, list[Queue]] = {}
        for queue in cluster.queues:
            weights = _weights_along_path(queue)
            self._paths[queue] = list(weights)
            for path, weight in weights.items():
                self._weights.setdefault(path, weight)
                self._queues_in.setdefault(path, []).append(queue)
        self._queue_usage: dict[Queue, tuple[object, _Usage]] = {}
        self._ranks: dict[Path, tuple[bool, float]] = {}
        self._ranked_at: int | None = None

    def queue_order(self, queue: Queue) -> list[tuple[bool, float]]:
        if self._ranked_at != (changes := sum(each.changes for each in self._paths)):
            self._ranked_at, self._ranks = changes, self._rank_paths()
        return [self._ranks[path] for path in self._paths.get(queue, ())]

    def reclaim_ground(self, claim: Claim, victims: Sequence[Pod]) -> Vote | Ground:
        """Pods of a branch that, where the two paths part, keeps the larger weighted share without them."""
        victim_queue = victims[0].job and victims[0].job.queue
        if victim_queue not in self._paths:  # A queue that does not exist has no share.
            return Vote.PERMIT
        for our_path, their_path in zip(self._paths[claim.queue], self._paths[victim_queue], strict=False):
            if our_path != their_path:
                ours = self._share(our_path, self._held(our_path) + claim.request)
                theirs = self._share(their_path, self._held(their_path).beyond(request_of(victims)))
                return LargerBranch(theirs, ours) if ours.weighted < theirs.weighted else Vote.REJECT
        return Vote.REJECT

    def assured(self, queue: Queue) -> Mapping[str, int]:
        part, busy = 1.0, {path for each, paths in self._paths.items() if may_be_busy(each) for path in paths}
        for path in self._paths.get(queue, ()):
            siblings = {path, *[other for other in busy if other[:-1] == path[:-1]]}
            part *= self._weights[path] / fsum(self._weights[each] for each in siblings)
        return {resource: round(amount * part) for resource, amount in self._total.items()}

    def _share(self, path: Path, held: Mapping[str, float]) -> BranchShare:
        return BranchShare(path, dominant_share(held, self._total), self._weights[path])

    def _held(self, path: Path) -> Resources:
        return sum((Resources(queue.allocated) for queue in self._queues_in[path]), Resources())

    def _rank_paths(self) -> dict[Path, tuple[bool, float]]:
        held = sum((Resources(queue.allocated) for queue in self._paths), Resources())
        exhausted = frozenset(resource for resource, amount in held.items() if amount >= self._total[resource])
        children: dict[Path, list[_Usage]] = {path: [] for path in self._weights}
        for queue, paths in self._paths.items():
            children[paths[-1]].append(self._usage_of_queue(queue, exhausted))
        ranks = {}
        for path in sorted(children, key=len, reverse=True):
            usage = self._combine(children[path])
            ranks[path] = (usage.is_saturated, self._share(path, usage.held).weighted)
            children.get(path[:-1], []).append(usage._replace(weight=self._weights[path]))
        return ranks

    def _usage_of_queue(self, queue: Queue, exhausted: frozenset[str]) -> _Usage:
        stamp = (queue.changes, exhausted)
        if queue not in self._queue_usage or self._queue_usage[queue][0] != stamp:
            jobs = sorted((job for job in queue.jobs if job.allocated), key=lambda job: job.key)
            usages = [_usage_of_job(job, exhausted) for job in jobs]
            has_waiting = any(job.asks_of_queue and not job.allocated for job in queue.jobs)
            self._queue_usage[queue] = (stamp, self._combine([*usages, _Usage({}, not has_waiting)]))
        return self._queue_usage[queue][1]

    def _combine(self, children: Iterable[_Usage]) -> _Usage:
        """Unsaturated children count only up to the least weighted share, so one that is ahead starves no other."""
        shares = [(child, dominant_share(child.held, self._total) / child.weight) for child in children]
        least = min((share for child, share in shares if share and not child.is_saturated), default=0)
        held: dict[str, float] = {}
        for child, share in shares:
            for resource, amount in child.held.items():
                held[resource] = held.get(resource, 0) + amount * (1 if child.is_saturated else least / share)
        return _Usage(held, all(child.is_saturated for child, _ in shares))


def _usage_of_job(job: Job, exhausted: frozenset[str]) -> _Usage:
    asked = job.asks_of_queue
    is_saturated = any(name in exhausted or amount >= asked[name] for name, amount in job.allocated.items())
    return _Usage(job.allocated, is_saturated)


def _weights_along_path(queue: Queue) -> dict[Path, float]:
    """Returns the weight of each step of the queue's path, from the top.

    A queue that names no place stands under the root by itself.
    """
    names = queue.annotations.get(_PATH_KEY, "").split("/")[:QUEUE_DEPTH]
    weights = queue.annotations.get(_WEIGHTS_KEY, "").split("/")[: len(names)]
    steps = [(name, _weight(weight)) for name, weight in zip_longest(names, weights, fillvalue="") if name]
    if steps and steps[0][0] == "root":
        del steps[0]
    path = tuple(name for name, _ in steps)
    return {path[:depth]: weight for depth, (_, weight) in enumerate(steps, 1)} or {(queue.name,): 1}


def _weight(text: str) -> float:
    try:
        return weight if isfinite(weight := float(text)) and weight > 1 else 1
    except ValueError:
        return 1
