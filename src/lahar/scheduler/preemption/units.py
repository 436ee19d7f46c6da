"""Says what can be taken from a job, and what it costs to take it. A job loses surplus pods, or else it goes whole."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import fsum, inf

from msgspec import Struct
from msgspec.structs import astuple

from lahar.cluster import Job, Pod, State
from lahar.cluster.job import SubgroupPolicy, Subgroups
from lahar.cluster.pod import PLACED
from lahar.framework.policy import Policy
from lahar.objects.resources import Resources, dominant_share

_Subject = str | SubgroupPolicy | None


class Cost(Struct, frozen=True, order=True, gc=False):
    """Says what an eviction costs. Less is better, field by field. The bands searched have settled job priority."""

    queue_rank: int
    jobs_stopped: int
    pod_priority: float
    work_lost: float
    """This is the pods' dominant share of the cluster, times the seconds for which they have run."""
    pods: int
    first_name: str
    """The name settles ties, so that the order in which pods arrived does not."""

    @classmethod
    def of(cls, parts: Sequence["Cost"]) -> "Cost":
        if len(parts) < 2:
            return parts[0] if parts else NO_COST
        ranks, stopped, priorities, work, pods, names = zip(*map(astuple, parts), strict=True)
        return cls(max(ranks), sum(stopped), max(priorities), fsum(work), sum(pods), min(names))


NO_COST = Cost(0, 0, float("-inf"), 0, 0, "")


class Unit(Struct, frozen=True):
    """Pods of one job that are evicted together, or not at all."""

    job: Job
    pods: Sequence[Pod]
    is_whole: bool


class Units:
    """Divides jobs into units, and works out their costs."""

    def __init__(self, policy: Policy, total: Mapping[str, int], now: float) -> None:
        self._policy = policy
        self._total = total
        self._now = now
        self._shares: dict[Resources, float] = {}
        self._surpluses: dict[Job, tuple[int, dict[_Subject, int]]] = {}
        self._wholes: dict[Job, tuple[int, Unit, dict[int, Cost]]] = {}

    def surplus_pods(self, job: Job, pods: Iterable[Pod]) -> list[Pod]:
        """Returns those of the pods, taken in order, that the job can lose together and still go on."""
        if not (left := self._surplus(job)):
            return []
        if not (most := left[None]):
            return []
        surplus: list[Pod] = []
        for pod in pods:
            if len(surplus) < most and left.get(pod.role, 1) > 0:
                left[pod.role] = left.get(pod.role, most) - 1
                surplus.append(pod)
        return surplus

    def surplus_units(
        self, job: Job, subgroups: Subgroups, pods: Sequence[Pod], *, whole_subgroups: bool
    ) -> list[Unit]:
        """Returns the units that a job with subgroups can lose together: surplus pods, and whole subgroups."""
        left, units = self._surplus(job), list[Unit]()
        if not left:
            return []
        beyond_size = {each: subgroups.ready[each] - each.policy.size for each in map(subgroups.of, pods) if each}
        listed = Counter(map(subgroups.of, pods))

        def take(members: Sequence[Pod], *broken: SubgroupPolicy) -> bool:
            cost = Counter[_Subject]([*broken, *(role for pod in members for role in (None, pod.role))])
            if is_affordable := all(left.get(role, count) >= count for role, count in cost.items()):
                left.update({role: left[role] - cost[role] for role in cost.keys() & left.keys()})
                units.append(Unit(job, members, False))
            return is_affordable

        for pod in pods:
            subgroup = subgroups.of(pod)
            if subgroup is None or subgroup.policy not in left:
                take([pod])
                continue
            # Whether it goes whole is settled at its first pod.
            if whole_subgroups and beyond_size[subgroup] < listed.pop(subgroup, -inf):
                broken = [subgroup.policy] if beyond_size[subgroup] >= 0 else []
                if take(_holding_room(subgroups.members[subgroup]), *broken):
                    beyond_size[subgroup] = 0
            if beyond_size[subgroup] > 0 and take([pod]):
                beyond_size[subgroup] -= 1
        return units

    def can_lose(self, job: Job, pods: Sequence[Pod]) -> bool:
        """Returns whether the job can go on without all of these pods."""
        if not job.subgroups:
            return len(self.surplus_pods(job, pods)) == len(pods)
        ways = (self.surplus_units(job, job.subgroups, pods, whole_subgroups=whole) for whole in (False, True))
        return any({pod for unit in units for pod in unit.pods} == set(pods) for units in ways)

    def whole(self, job: Job) -> Unit:
        """Returns the whole job. A gang is met on each of its nodes, so this is kept until one of its pods moves."""
        known = self._wholes.get(job)
        if known is None or known[0] != job.changes:
            known = self._wholes[job] = (job.changes, Unit(job, _holding_room(job.pods), True), {})
        return known[1]

    def holding(self, pod: Pod) -> Unit:
        """Returns the least that can be taken so that this pod goes."""
        assert pod.job
        if pod.job.subgroups:
            units = self.surplus_units(pod.job, pod.job.subgroups, [pod], whole_subgroups=True)
            return units[0] if units else self.whole(pod.job)
        return Unit(pod.job, [pod], False) if self.surplus_pods(pod.job, [pod]) else self.whole(pod.job)

    def breaks_gang(self, unit: Unit) -> bool:
        """Returns whether the unit takes a job under its minimum. Finished pods may have met that already."""
        return unit.is_whole and any(
            unit.job.ready_without(role, unit.pods) < needed for role, needed in self._policy.floors(unit.job)
        )

    def cost(self, unit: Unit, queue_rank: int) -> Cost:
        if len(unit.pods) == 1:
            [pod] = unit.pods
            return Cost(queue_rank, unit.is_whole, _priority_of(pod, unit), self._work(pod), 1, pod.key)
        _, whole, costs = self._wholes.get(unit.job, (0, None, {}))
        if whole is not unit:
            return self._cost_of_several(unit, queue_rank)
        return costs.get(queue_rank) or costs.setdefault(queue_rank, self._cost_of_several(unit, queue_rank))

    def _cost_of_several(self, unit: Unit, queue_rank: int) -> Cost:
        priority, work = max(_priority_of(pod, unit) for pod in unit.pods), fsum(map(self._work, unit.pods))
        return Cost(queue_rank, unit.is_whole, priority, work, len(unit.pods), unit.job.key)

    def _surplus(self, job: Job) -> dict[_Subject, int]:
        """Returns the job's pods beyond each minimum and beyond its last pod, or nothing if it is under one."""
        known = self._surpluses.get(job)
        if known is None or known[0] != job.changes:
            known = self._surpluses[job] = (job.changes, self._count_surplus(job))
        return known[1].copy()

    def _count_surplus(self, job: Job) -> dict[_Subject, int]:
        if (most := job.count(*PLACED) - 1) < 1:
            return {}
        floors = sorted(self._policy.floors(job), key=lambda floor: floor.pods)
        left = {role: job.ready(role) - needed for role, needed in floors}
        left[None] = min(most, left.get(None, most))
        return left if min(left.values()) >= 0 else {}

    def _work(self, pod: Pod) -> float:
        if pod.started is None or pod.started >= self._now:
            return 0
        held = pod.shape.request + pod.device_charge
        if (share := self._shares.get(held)) is None:
            share = self._shares[held] = dominant_share(held, self._total)
        # Whoever may write a pod's status could otherwise make it look older than it is.
        return share * (self._now - (pod.created if pod.started < pod.created <= self._now else pod.started))


def _priority_of(pod: Pod, unit: Unit) -> int:
    """Returns the pod's priority as a victim. `volcano.sh/task-priority` ranks a job's pods, and can only lower it."""
    job = unit.job
    if unit.is_whole:
        return pod.shape.priority
    return pod.priority - job.remember(_priority_of, lambda: max(p.priority - p.shape.priority for p in job.pods))


def _holding_room(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.state in PLACED or pod.state is State.PROMISED]
