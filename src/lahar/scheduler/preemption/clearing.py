"""Works out the cheapest set of units that would free what is lacking on one node."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from lahar.cluster import Job, Node, Pod, Shape
from lahar.cluster.allocator import Allocator
from lahar.cluster.job import Subgroups
from lahar.cluster.pod import PLACED
from lahar.scheduler.preemption.cover import Lack, Option, cost_of, cover, cover_by_trial, coverage
from lahar.scheduler.preemption.pool import Pool
from lahar.scheduler.preemption.units import Cost, Unit

_NO_PODS = frozenset[Pod]()


class Candidate(NamedTuple):
    """A set of victims that would make room for one pod."""

    cost: Cost
    units: Sequence[Unit]
    short: Collection[str]
    """They would go for lack of these resources."""


class Clearing:
    """One node, with what must be freed on it."""

    def __init__(
        self,
        pool: Pool,
        node: Node,
        short: dict[str, int],
        shape: Shape | None = None,
        clashes: Collection[Pod] = (),
        pods: int = 1,
    ) -> None:
        """With a `shape`, what its allocators lack for so many `pods` must be freed too. All the `clashes` must go."""
        self.considered_whole: list[Job] = []
        """These jobs could free room here only by stopping, so the cost depends on their pods on other nodes."""
        self._pool, self._node, self._shape, self._short, self._pods = pool, node, shape, short, pods
        self._clashes = frozenset(clashes) if clashes else _NO_PODS
        self._may_take: Callable[[Unit], bool] | None = None
        self._lack: dict[Hashable, int] = dict.fromkeys(clashes, 1)
        self._lack.update(short.items())
        self._names: Collection[str] = short.keys()
        self._allocators: list[Allocator] = []
        """The allocators that lack something for the pod on this node."""
        self._holders: dict[Pod, None] = {}
        if shape:
            for allocator in shape.allocators:
                if lacking := allocator.shortage(shape, node, (), pods):
                    self._allocators.append(allocator)
                    self._holders |= dict.fromkeys(allocator.holders(shape, node))
                    # Only what a queue can be charged for can be a ground.
                    self._names = {*self._names, *(name for name in lacking if "/" in name)}

    @property
    def is_clear(self) -> bool:
        return not (self._lack or self._allocators)

    def cheapest(self, may_take: Callable[[Unit], bool] | None = None) -> Candidate | None:
        """Returns the cheapest victims. Without `may_take` every unit is allowed, which gives a lower bound."""
        self._may_take = may_take
        chosen = self._choose()
        return Candidate(cost_of(chosen), [option.unit for option in chosen], self._names) if chosen else None

    def _choose(self) -> list[Option] | None:
        useful: dict[Job, list[Pod]] = {}
        short = self._short.keys()
        elsewhere = {pod: None for pod in (*self._clashes, *self._holders) if pod.node is not self._node}
        for pod in (*self._node.pods, *elsewhere):
            is_useful = not short.isdisjoint(pod.shape.request) or pod in self._clashes or pod in self._holders
            if pod.job and pod.state in PLACED and is_useful:
                useful.setdefault(pod.job, []).append(pod)
        surplus, wholes = [], []
        for job, pods in useful.items():
            if (rank := self._pool.rank(job)) is None:
                continue
            is_alone = len(job.pods) == 1
            own = [] if is_alone else self._surplus_options(job, pods, rank)
            surplus += own
            if len(own) < len(pods):
                if not is_alone:
                    self.considered_whole.append(job)
                unit = Unit(job, pods, True) if is_alone else self._pool.units.whole(job)
                if whole := self._option(unit, pods, rank):
                    wholes.append(whole)
        return self._cover(surplus, wholes)

    def _cover(self, surplus: Sequence[Option], wholes: Sequence[Option]) -> list[Option] | None:
        chosen = cover(self._lack, surplus, wholes)
        # Those who free the plain resources often free all else too, as when a class serves an extended resource.
        if chosen is None or not self._allocators or (chosen and self._satisfies_allocators(chosen)):
            return chosen
        return cover_by_trial(self._lack, surplus, wholes, self._satisfies_allocators)

    def _satisfies_allocators(self, options: Sequence[Option]) -> bool:
        assert self._shape
        victims = {pod for option in options for pod in option.unit.pods if pod in self._holders}
        return not any(each.shortage(self._shape, self._node, victims, self._pods) for each in self._allocators)

    def _surplus_options(self, job: Job, pods: list[Pod], rank: int) -> list[Option]:
        """Returns an option for each surplus pod. If not all can go, those that free the most are listed."""
        if job.subgroups:
            return self._subgroup_options(job, job.subgroups, pods, rank)
        if not self._pool.units.surplus_pods(job, pods):
            return []
        options = {pod: option for pod in pods if (option := self._option(Unit(job, [pod], False), [pod], rank))}
        order = sorted(options, key=lambda pod: (-self._use_of(pod, options[pod].frees), options[pod].cost))
        return [options[pod] for pod in self._pool.units.surplus_pods(job, order)]

    def _subgroup_options(self, job: Job, subgroups: Subgroups, pods: list[Pod], rank: int) -> list[Option]:
        """Returns the options of a job with subgroups. Whole subgroups come in only if single pods free too little."""
        order = sorted(pods, key=lambda pod: (-self._use_of(pod, self._freed_by([pod])), pod.key))
        options: list[Option] = []
        for whole_subgroups in (False, True):
            if self._cover(options, ()) is None:
                units = self._pool.units.surplus_units(job, subgroups, order, whole_subgroups=whole_subgroups)
                listed = (self._option(unit, [pod for pod in pods if pod in unit.pods], rank) for unit in units)
                options = list(filter(None, listed))
        return options

    def _use_of(self, pod: Pod, frees: Lack) -> float:
        """Returns how much of what is lacking the pod would free by itself."""
        is_enough = pod in self._holders and not any(
            self._shape and each.shortage(self._shape, self._node, [pod], self._pods) for each in self._allocators
        )
        return coverage(frees, self._lack) + is_enough + (pod in self._holders)

    def _option(self, unit: Unit, here: Sequence[Pod], rank: int) -> Option | None:
        if self._may_take and not self._may_take(unit):
            return None
        return Option(self._pool.units.cost(unit, rank), unit, self._freed_by(here))

    def _freed_by(self, pods: Sequence[Pod]) -> Lack:
        if len(pods) == 1 and not (self._clashes or self._holders):
            return pods[0].shape.request
        freed: dict[Hashable, int] = dict.fromkeys(self._clashes.intersection(pods), 1)
        for pod in pods:
            if pod.node is self._node:
                for resource in self._short:
                    if amount := pod.shape.request[resource]:
                        freed[resource] = freed.get(resource, 0) + amount
        return freed
