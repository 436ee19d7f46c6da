"""What a job must be given for its next step, said without naming the job, so that twins can share the answer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, reduce
from typing import NamedTuple

import msgspec

from lahar.cluster import Node, Shape
from lahar.cluster.subgroups import Division, Subgroup
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import NetworkTopology
from lahar.scheduler.contracts.answers import Minimum

Kind = tuple[Shape, str, Subgroup | None]


class Run(NamedTuple):
    """Equal pods that stand next to each other in the job's order."""

    shape: Shape
    role: str
    pods: int
    subgroup: Subgroup | None = None

    @property
    def kind(self) -> Kind:
        return (self.shape, self.role, self.subgroup)


def pods_by_shape(runs: Iterable[Run]) -> Counter[Shape]:
    pods = Counter[Shape]()
    for run in runs:
        pods[run.shape] += run.pods
    return pods


class Tether(NamedTuple):
    """What keeps the pods of a job, or of a subgroup, close to each other in the network."""

    topology: NetworkTopology
    occupied: frozenset[Node]
    """Where it has pods already."""
    waiting: tuple[Run, ...]
    """All its pending pods by shape, those that this step does not need too."""

    @classmethod
    def of(cls, topology: NetworkTopology, occupied: frozenset[Node], waiting: Iterable[Run]) -> "Tether":
        return cls(topology, occupied, tuple([Run(shape, "", pods) for shape, pods in pods_by_shape(waiting).items()]))

    @property
    def places(self) -> list[int]:
        return [node.index for node in self.occupied if node.facts]

    @property
    def without_limit(self) -> "Tether":
        return self._replace(topology=NetworkTopology())


class Part(NamedTuple):
    subgroup: Subgroup
    lacking: int
    """So many of its pods must start in one step."""
    tether: Tether | None


class Shortfall:
    """How many more pods a job's minimums call for, as pods are found for it."""

    def __init__(self, missing: Iterable[Minimum]) -> None:
        most: dict[str | None, int] = {}
        for role, pods in missing:
            if not isinstance(role, Division):
                most[role] = max(pods, most.get(role, 0))
        self._of_any_role = max(0, most.pop(None, 0) - sum(most.values()))
        self._by_role = most
        self.pods = self._of_any_role + sum(most.values())

    def wants(self, role: str) -> int:
        return self._by_role.get(role, 0) + self._of_any_role

    def fill(self, role: str, pods: int) -> int:
        """Counts up to so many pods of this role, and says how many of them were of use."""
        pods = min(pods, self.wants(role))
        if own := min(pods, self._by_role.get(role, 0)):
            self._by_role[role] -= own
        self._of_any_role -= pods - own
        self.pods -= pods
        return pods

    def of_use(self, runs: Iterable[Run]) -> int:
        """How many of these pods `fill` would count."""
        supposed = copy(self)
        supposed._by_role = dict(self._by_role)
        return sum(supposed.fill(run.role, run.pods) for run in runs)


class Need(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    """Pods must be taken from `runs` until nothing is `missing`."""

    runs: tuple[Run, ...]
    missing: tuple[Minimum, ...]
    tether: Tether | None = None
    parts: tuple[Part, ...] = ()
    """The subgroups to which its runs belong."""

    @property
    def is_limited(self) -> bool:
        return self.tether is not None and self.tether.topology.is_limit

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple({run.shape: None for run in self.runs})

    @cached_property
    def runs_by_subgroup(self) -> Mapping[Subgroup | None, list[Run]]:
        runs: dict[Subgroup | None, list[Run]] = {}
        for run in self.runs:
            runs.setdefault(run.subgroup, []).append(run)
        return runs

    @cached_property
    def is_best_effort(self) -> bool:
        return all(run.shape.is_best_effort for run in self.runs)

    @cached_property
    def size(self) -> int:
        return self.missing[0].pods if len(self.missing) == 1 else Shortfall(self.missing).pods

    @cached_property
    def fewest(self) -> int:
        """No choice has fewer pods than this."""
        return self.size

    @cached_property
    def leaves_choice(self) -> bool:
        return len(self.runs) > 1 and sum(run.pods for run in self.runs) > self.size

    def first_choice(self) -> Resources:
        """The request of the pods that are tried first."""
        shortfall = Shortfall(self.missing)
        return sum((run.shape.request * shortfall.fill(run.role, run.pods) for run in self.runs), NOTHING)

    def pinned(self, order: Sequence[Run]) -> "Need":
        """The same need, with only the pods that this order tries first."""
        if order is self.runs and not self.leaves_choice:
            return self
        shortfall = Shortfall(self.missing)
        runs = [run._replace(pods=shortfall.fill(run.role, run.pods)) for run in order]
        return Need(tuple([run for run in runs if run.pods]), self.missing, self.tether, self.parts)

    def choice(self, order: Sequence[Run]) -> "Need | None":
        """The same for an order that may lack some of its runs. None if those that are left are not enough."""
        return self.pinned(order) if Shortfall(self.missing).of_use(order) == self.size else None

    def pieces(self) -> list["Need"]:
        """Of a need that leaves no choice: each subgroup with a tether, the least free first, and then the rest."""
        tethers = {part.subgroup: part.tether for part in self.parts if part.tether}
        pieces = [Need.of_all(self.runs_by_subgroup[subgroup], tether) for subgroup, tether in tethers.items()]
        pieces.sort(key=lambda piece: (not (piece.tether and piece.tether.occupied), -piece.size))
        rest = [run for run in self.runs if run.subgroup not in tethers]
        return [*pieces, Need.of_all(rest)] if rest else pieces

    @staticmethod
    def of_all(runs: Sequence[Run], tether: Tether | None = None, parts: tuple[Part, ...] = ()) -> "Need":
        return Need(tuple(runs), (Minimum(None, sum(run.pods for run in runs)),), tether, parts)

    @cached_property
    def least(self) -> Resources:
        """No choice of pods asks for less than this."""
        if not self.leaves_choice:
            return self.first_choice()
        return reduce(Resources.at_most, (run.shape.request for run in self.runs)) * self.fewest

    def could_be_met(self, room: Mapping[Shape, int] | None = None) -> bool:
        """False proves that it cannot be, given `room` for so many pods of each shape (or for all of them)."""
        if len(self.runs) == 1 and self.missing[0].role is None and len(self.missing) == 1:
            run = self.runs[0]
            return (run.pods if room is None else min(run.pods, room[run.shape])) >= self.size
        shortfall, taken = Shortfall(self.missing), Counter[Shape]()
        for run in self.runs:
            pods = run.pods if room is None else min(run.pods, room[run.shape])
            shortfall.fill(run.role, pods)
            taken[run.shape] += run.pods
        most = sum(pods if room is None else min(pods, room[shape]) for shape, pods in taken.items())
        return not shortfall.pods and most >= self.fewest
