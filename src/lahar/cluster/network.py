"""The network as domains: sets of nodes that are close to each other, each of some tier. Lower is closer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.cluster.nodes import Mask, Nodes

Places = NDArray[np.intp]
"""Indexes, of nodes or of domains."""

ABOVE_ALL = 2**31
"""A tier that no limit can name."""


class Domain(NamedTuple):
    tier: int
    name: str
    nodes: Places


class Fault(NamedTuple):
    """What is wrong with a HyperNode. Whatever is in doubt has been left out of its domain."""

    tier: int
    hypernode: str
    problem: str

    def __str__(self) -> str:
        return f"HyperNode {self.hypernode} {self.problem}"


class Network:
    """Arrays over its domains are in order of tier and then of name. The last domain is the whole cluster.

    Domains are plain sets, so nothing relies on their forming a tree.
    """

    def __init__(
        self,
        nodes: int,
        domains: Sequence[Domain] = (),
        tiers_by_name: Mapping[str, int] | None = None,
        faults: Iterable[Fault] = (),
        top: int = 1,
    ) -> None:
        """`top` is the tier of the whole cluster."""
        self.domains = sorted((domain for domain in domains if len(domain.nodes)), key=lambda domain: domain[:2])
        self.domains.append(Domain(top, "the cluster", np.arange(nodes)))
        self.whole = len(self.domains) - 1
        self.tiers = np.array([domain.tier for domain in self.domains])
        self.tiers_by_name = tiers_by_name or {}
        self.faults = sorted(faults)
        self._nodes = nodes
        self._members = np.concatenate([domain.nodes for domain in self.domains])
        self._starts = np.cumsum([0, *(len(domain.nodes) for domain in self.domains[:-1])])

    @classmethod
    def of_labels(cls, nodes: Nodes, keys: Sequence[str]) -> "Network":
        """The first key makes tier 1, and so on. Racks of one name in different rows are different racks."""
        domains, paths = [], [""] * len(nodes)
        for tier, key in reversed(list(enumerate(keys, 1))):
            classes, members = nodes.domains(key), dict[str, list[int]]()
            values = list(classes.values)
            for index, code in enumerate(classes.codes.tolist()):
                if values[code]:
                    paths[index] = f"{paths[index]}/{values[code]}"
                    members.setdefault(paths[index], []).append(index)
            domains += [Domain(tier, path[1:], np.array(indexes, np.intp)) for path, indexes in members.items()]
        by_name = {key: keys.index(key) + 1 for key in keys}
        return cls(len(nodes), domains, by_name, top=len(keys) + 1)

    def totals(self, per_node: NDArray[Any]) -> NDArray[Any]:
        """The sum over each domain."""
        return np.add.reduceat(per_node.take(self._members), self._starts) if self._nodes else np.zeros(1, np.int64)

    def mask(self, *domains: int) -> Mask:
        """The nodes of these domains."""
        mask = np.zeros(self._nodes, np.bool_)
        for domain in domains:
            mask[self.domains[domain].nodes] = True
        return mask

    def count_of(self, nodes: Sequence[int]) -> NDArray[np.int64]:
        """How many of these nodes each domain has."""
        marked = np.zeros(self._nodes, np.int64)
        marked[nodes] = 1
        return self.totals(marked)

    def widest(self, limit: int) -> Mask:
        """The domains up to this tier that lie within no other such."""
        widest: Mask = (self.tiers <= limit) & (self._enclosing_tiers > limit)
        return widest

    def describe(self, tier: int) -> str:
        names = sorted(name for name, its in self.tiers_by_name.items() if its == tier)
        return f"tier {tier} ({names[0]})" if names else f"tier {tier}"

    @cached_property
    def levels(self) -> list[Places]:
        """The domains of each tier below the whole cluster's, the lowest first."""
        return [np.array(list(level)) for _, level in groupby(range(self.whole), lambda domain: self.tiers[domain])]

    @cached_property
    def homes(self) -> list[Places]:
        """For each level, each node's domain. One that has none there gets the whole cluster."""
        homes = [np.full(self._nodes, self.whole) for _ in self.levels]
        for home, level in zip(homes, self.levels, strict=True):
            for domain in level:
                home[self.domains[domain].nodes] = domain
        return homes

    @cached_property
    def _enclosing_tiers(self) -> NDArray[np.int64]:
        """For each domain, the lowest tier above its own at which one domain has all its nodes."""
        enclosing = np.full(len(self.domains), self.tiers[-1])
        enclosing[-1] = ABOVE_ALL + 1
        for home, level in zip(reversed(self.homes), reversed(self.levels), strict=True):
            first, last = (pick.reduceat(home[self._members], self._starts) for pick in (np.minimum, np.maximum))
            tier = self.tiers[level[0]]
            enclosing[(first == last) & (last != self.whole) & (self.tiers < tier)] = tier
        return enclosing
