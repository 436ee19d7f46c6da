"""A `Need` says what a job must be given for its next step. It names no job, so equal jobs can share one answer.

For a gang that has not started, the step is its whole minimum. For a job that has its minimum, it is one more pod.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, reduce
from typing import NamedTuple

import msgspec

from lahar.cluster import Node, Pod, Shape, State
from lahar.cluster.job import Subgroup, SubgroupPolicy
from lahar.framework.answers import Minimum
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.volcano import NetworkTopology

_UNTIED = (State.TENTATIVE, State.STUCK, State.LINGERING)
"""A pod in one of these states does not tie its job to the domain that it is in."""

PodKind = tuple[Shape, str, Subgroup | None]
"""Pods of one shape, role and subgroup can stand in for each other."""


class PodSet(NamedTuple):
    """Counts equal pods that stand next to each other in the job's order."""

    shape: Shape
    role: str
    pods: int
    subgroup: Subgroup | None = None

    @property
    def kind(self) -> PodKind:
        return (self.shape, self.role, self.subgroup)


def pods_by_shape(pod_sets: Iterable[PodSet]) -> Counter[Shape]:
    pods = Counter[Shape]()
    for pod_set in pod_sets:
        pods[pod_set.shape] += pod_set.pods
    return pods


class TopologyConstraint(NamedTuple):
    """Keeps the pods of a job, or of a subgroup, close to each other in the network."""

    topology: NetworkTopology
    occupied: frozenset[Node]
    """The job or the subgroup already has pods on these nodes."""
    waiting: tuple[PodSet, ...]
    """All its pending pods are counted by shape, even those that this step does not need."""

    @classmethod
    def of(
        cls, topology: NetworkTopology, occupied: frozenset[Node], waiting: Iterable[PodSet]
    ) -> "TopologyConstraint":
        return cls(
            topology, occupied, tuple([PodSet(shape, "", pods) for shape, pods in pods_by_shape(waiting).items()])
        )

    @property
    def node_indexes(self) -> list[int]:
        return [node.index for node in self.occupied if node.facts]

    @property
    def without_limit(self) -> "TopologyConstraint":
        return self._replace(topology=NetworkTopology())


def topology_constraint_of(
    topology: NetworkTopology | None, pods: Iterable[Pod], waiting: Iterable[PodSet] = ()
) -> TopologyConstraint | None:
    return None if topology is None else TopologyConstraint.of(topology, occupied_by(pods), waiting)


def occupied_by(pods: Iterable[Pod]) -> frozenset[Node]:
    """Returns the nodes that tie a job to a domain.

    A victim that may yet be reprieved counts, and a deleted pod does not.
    """
    return frozenset(
        [pod.node for pod in pods if pod.node and pod.deletion_deadline is None and pod.state not in _UNTIED]
    )


class Part(NamedTuple):
    """Describes one subgroup that has pods in a need."""

    subgroup: Subgroup
    lacking: int
    """This many of its pods must start in one step."""
    topology_constraint: TopologyConstraint | None


class Shortfall:
    """Counts down how many more pods a job's minimums call for, as pods are found for it."""

    def __init__(self, missing: Iterable[Minimum]) -> None:
        most: dict[str | None, int] = {}
        for role, pods in missing:
            if not isinstance(role, SubgroupPolicy):
                most[role] = max(pods, most.get(role, 0))
        self._of_any_role = max(0, most.pop(None, 0) - sum(most.values()))
        self._by_role = most
        self.pods = self._of_any_role + sum(most.values())

    def wants(self, role: str) -> int:
        return self._by_role.get(role, 0) + self._of_any_role

    def fill(self, role: str, pods: int) -> int:
        """Counts up to so many pods of this role, and returns how many of them were of use."""
        pods = min(pods, self.wants(role))
        if own := min(pods, self._by_role.get(role, 0)):
            self._by_role[role] -= own
        self._of_any_role -= pods - own
        self.pods -= pods
        return pods

    def of_use(self, pod_sets: Iterable[PodSet]) -> int:
        """Returns how many of these pods `fill` would count."""
        supposed = copy(self)
        supposed._by_role = dict(self._by_role)
        return sum(supposed.fill(pod_set.role, pod_set.pods) for pod_set in pod_sets)


class Need(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    """A job's next step: pods must be taken from `pod_sets` until nothing is `missing`."""

    pod_sets: tuple[PodSet, ...]
    missing: tuple[Minimum, ...]
    topology_constraint: TopologyConstraint | None = None
    parts: tuple[Part, ...] = ()
    """These are the subgroups to which its pod sets belong."""

    @cached_property
    def has_layout(self) -> bool:
        """Returns whether it has a network topology or subgroups, and so needs the search for a domain."""
        return bool(self.topology_constraint or self.parts)

    @property
    def is_limited(self) -> bool:
        """Returns whether its network topology is a hard limit, and not only a wish."""
        return self.topology_constraint is not None and self.topology_constraint.topology.is_limit

    @property
    def is_tied_to_nodes(self) -> bool:
        """Returns whether its pods must stay near others of the job that already have nodes."""
        return self.topology_constraint is not None and bool(self.topology_constraint.occupied)

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple({pod_set.shape: None for pod_set in self.pod_sets})

    @cached_property
    def pod_sets_by_subgroup(self) -> Mapping[Subgroup | None, list[PodSet]]:
        pod_sets: dict[Subgroup | None, list[PodSet]] = {}
        for pod_set in self.pod_sets:
            pod_sets.setdefault(pod_set.subgroup, []).append(pod_set)
        return pod_sets

    @cached_property
    def is_best_effort(self) -> bool:
        return all(pod_set.shape.is_best_effort for pod_set in self.pod_sets)

    @cached_property
    def size(self) -> int:
        """Returns the number of pods that the step places."""
        return self.missing[0].pods if len(self.missing) == 1 else Shortfall(self.missing).pods

    @cached_property
    def fewest(self) -> int:
        """Returns a number of pods that no choice goes below. Only subgroups can make it differ from `size`."""
        return self.size

    @cached_property
    def leaves_choice(self) -> bool:
        """Returns whether it lists more pods than it needs, so that the search may choose among them."""
        return len(self.pod_sets) > 1 and sum(pod_set.pods for pod_set in self.pod_sets) > self.size

    def first_choice(self) -> Resources:
        """Returns the least that the pods which are tried first would be charged."""
        if len(self.pod_sets) == len(self.missing) == 1 and self.missing[0].role is None:
            return self.pod_sets[0].shape.charge * min(self.pod_sets[0].pods, self.size)
        shortfall = Shortfall(self.missing)
        return sum(
            (pod_set.shape.charge * shortfall.fill(pod_set.role, pod_set.pods) for pod_set in self.pod_sets), NOTHING
        )

    def pinned(self, order: Sequence[PodSet]) -> "Need":
        """Returns the same need without a choice: it has only the pods that this order tries first."""
        if order is self.pod_sets and not self.leaves_choice:
            return self
        shortfall = Shortfall(self.missing)
        pod_sets = [pod_set._replace(pods=shortfall.fill(pod_set.role, pod_set.pods)) for pod_set in order]
        return Need(
            tuple([pod_set for pod_set in pod_sets if pod_set.pods]), self.missing, self.topology_constraint, self.parts
        )

    def choice(self, order: Sequence[PodSet]) -> "Need | None":
        """Pins the need to an order that may lack some of its pod sets, or returns None if the rest are too few."""
        return self.pinned(order) if Shortfall(self.missing).of_use(order) == self.size else None

    def pieces(self) -> list["Need"]:
        """Splits a pinned need into the subgroups that need a domain each, the least free first, and the rest."""
        near = {part.subgroup: part.topology_constraint for part in self.parts if part.topology_constraint}
        pieces = [Need.of_all(self.pod_sets_by_subgroup[subgroup], constraint) for subgroup, constraint in near.items()]
        pieces.sort(key=lambda piece: (not piece.is_tied_to_nodes, -piece.size))
        rest = [pod_set for pod_set in self.pod_sets if pod_set.subgroup not in near]
        return [*pieces, Need.of_all(rest)] if rest else pieces

    @staticmethod
    def of_all(
        pod_sets: Sequence[PodSet], topology_constraint: TopologyConstraint | None = None, parts: tuple[Part, ...] = ()
    ) -> "Need":
        """Returns a need for every one of these pods."""
        return Need(
            tuple(pod_sets), (Minimum(None, sum(pod_set.pods for pod_set in pod_sets)),), topology_constraint, parts
        )

    @cached_property
    def least(self) -> Resources:
        """Returns a request that no choice of pods goes below, in any resource."""
        if not self.leaves_choice:
            return self.first_choice()
        return reduce(Resources.at_most, (pod_set.shape.charge for pod_set in self.pod_sets)) * self.fewest

    @property
    def bottleneck(self) -> tuple[Resources, int, Shape | None]:
        """Returns a request, how many pods at least that large must be placed, and their shape if they share one."""
        if len(self.shapes) == 1:
            return self.shapes[0].request, self.fewest, self.shapes[0]
        if self.leaves_choice:
            return reduce(Resources.at_most, (shape.request for shape in self.shapes)), self.fewest, None
        # A launcher fits nearly anywhere, so the pods with the most devices stand for the job.
        pods = pods_by_shape(self.pinned(self.pod_sets).pod_sets)
        shape = max(pods, key=lambda each: (len(each.request), each.request.scarce_first()[0][1]))
        return shape.request, pods[shape], shape

    def could_be_met(self, room: Mapping[Shape, int] | None = None) -> bool:
        """Returns False if `room` for so many pods of each shape is too little. Without it, room is unlimited."""
        if len(self.pod_sets) == 1 and self.missing[0].role is None and len(self.missing) == 1:
            pod_set = self.pod_sets[0]
            return (pod_set.pods if room is None else min(pod_set.pods, room[pod_set.shape])) >= self.size
        shortfall, taken = Shortfall(self.missing), Counter[Shape]()
        for pod_set in self.pod_sets:
            pods = pod_set.pods if room is None else min(pod_set.pods, room[pod_set.shape])
            shortfall.fill(pod_set.role, pods)
            taken[pod_set.shape] += pod_set.pods
        most = sum(pods if room is None else min(pods, room[shape]) for shape, pods in taken.items())
        return not shortfall.pods and most >= self.fewest
