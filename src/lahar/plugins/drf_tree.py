"""`drf` under `enableHierarchy`: dominant resource fairness over a weighted tree that the queues' annotations draw."""

from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from typing import NamedTuple

from lahar.plugin import Claim, Ground, Job, Overview, Pod, Queue, Resources, Vote, dominant_share, request_of
from lahar.plugins.drf import Drf, LargerShare

Path = tuple[str, ...]


class _Usage(NamedTuple):
    held: Mapping[str, float]
    is_saturated: bool
    """It can use no more, so it must not hold back its siblings."""


class DrfTree(Drf):
    """Serves first the branch whose weighted dominant share is smallest, and lets it reclaim from larger ones."""

    queues_interact = True

    def begin(self, cluster: Overview) -> None:
        super().begin(cluster)
        self._paths: dict[Queue, list[Path]] = {}
        self._weights: dict[Path, float] = {}
        self._queues_in: dict[Path, list[Queue]] = {}
        for queue in cluster.queues:
            names = tuple(queue.annotations.get("volcano.sh/hierarchy", queue.name).removeprefix("root/").split("/"))
            weights = queue.annotations.get("volcano.sh/hierarchy-weights", "").split("/")[::-1]
            self._paths[queue] = [names[:depth] for depth in range(1, len(names) + 1)]
            for path, weight in zip(reversed(self._paths[queue]), [*weights, *[""] * len(names)], strict=False):
                self._weights.setdefault(path, _weight(weight))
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
        payer = victims[0].job and victims[0].job.queue
        paths = zip(self._paths[claim.queue], self._paths.get(payer, ()) if payer else (), strict=False)
        for our_path, their_path in paths:
            if our_path != their_path:
                ours = dominant_share(self._held(our_path) + claim.request, self._total)
                theirs = dominant_share(self._held(their_path).beyond(request_of(victims)), self._total)
                is_fairer = ours / self._weights[our_path] < theirs / self._weights[their_path]
                return LargerShare(f"branch {'/'.join(their_path)}", theirs, ours) if is_fairer else Vote.REJECT
        return Vote.REJECT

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
            ranks[path] = (usage.is_saturated, dominant_share(usage.held, self._total) / self._weights[path])
            children.get(path[:-1], []).append(usage)
        return ranks

    def _usage_of_queue(self, queue: Queue, exhausted: frozenset[str]) -> _Usage:
        stamp = (queue.changes, exhausted)
        if queue not in self._queue_usage or self._queue_usage[queue][0] != stamp:
            jobs = sorted((job for job in queue.jobs if job.allocated), key=lambda job: job.key)
            usages = [_usage_of_job(job, exhausted) for job in jobs]
            has_waiting = any(job.demand and not job.allocated for job in queue.jobs)
            self._queue_usage[queue] = (stamp, self._combine([*usages, _Usage({}, not has_waiting)]))
        return self._queue_usage[queue][1]

    def _combine(self, children: Iterable[_Usage]) -> _Usage:
        """Unsaturated children count only up to the least of them, so one that is ahead cannot starve the others."""
        shares = [(child, dominant_share(child.held, self._total)) for child in children]
        least = min((share for child, share in shares if share and not child.is_saturated), default=0)
        held: dict[str, float] = {}
        for child, share in shares:
            for resource, amount in child.held.items():
                held[resource] = held.get(resource, 0) + amount * (1 if child.is_saturated else least / share)
        return _Usage(held, all(child.is_saturated for child, _ in shares))


def _usage_of_job(job: Job, exhausted: frozenset[str]) -> _Usage:
    is_saturated = any(name in exhausted or amount >= job.demand[name] for name, amount in job.allocated.items())
    return _Usage(job.allocated, is_saturated)


def _weight(text: str) -> float:
    try:
        return weight if isfinite(weight := float(text)) and weight > 1 else 1
    except ValueError:
        return 1
