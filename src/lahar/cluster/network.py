"""The network as a list of domains, and how it is read from node labels or from HyperNodes.

A domain is a set of nodes that are close to each other. It has a tier, and a lower tier means closer nodes. A member of
a HyperNode that is in doubt is left out, so that a domain is never too wide.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar import limits
from lahar.cluster.nodes import Mask, Nodes
from lahar.objects.hypernode import HyperNodeSpec, Member

Places = NDArray[np.intp]
"""These are indexes, either of nodes or of domains."""

ABOVE_ALL = 2**31
"""This is a tier that no limit can name."""

_name = attrgetter("name")

_TOO_LARGE = f"it is larger than the limit of {limits.PATTERN_INSTRUCTIONS:,} instructions"
_MEMORY_OF_ONE = 64 * limits.PATTERN_INSTRUCTIONS
"""So many bytes are ample for a pattern within the limit. They make RE2 give up early on a far larger one."""
_MEMORY = 2**28
"""All the patterns together may use at most so many bytes."""


class Domain(NamedTuple):
    """A set of nodes that are close to each other, such as a rack."""

    tier: int
    name: str
    nodes: Places


class Fault(NamedTuple):
    """Something that is wrong with a HyperNode. Whatever is in doubt has been left out of its domain."""

    tier: int
    hypernode: str
    problem: str

    def __str__(self) -> str:
        return f"HyperNode {self.hypernode} {self.problem}"


class Network:
    """The domains of a cluster, in order of tier and then of name. The last domain is the whole cluster.

    Arrays over the domains have that order too. Domains are plain sets, so nothing relies on their forming a tree.
    """

    def __init__(
        self,
        nodes: int,
        domains: Sequence[Domain] = (),
        tiers_by_name: Mapping[str, int] | None = None,
        faults: Iterable[Fault] = (),
        top: int = 1,
    ) -> None:
        """Makes a network over so many nodes, in which `top` is the tier of the whole cluster."""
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
        """Makes a network from node labels. The first key makes tier 1, and so on.

        Racks that have the same name in different rows are different racks.
        """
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
        """Returns the sum of an array over each domain."""
        return np.add.reduceat(per_node.take(self._members), self._starts) if self._nodes else np.zeros(1, np.int64)

    def mask(self, *domains: int) -> Mask:
        """Returns the nodes of these domains."""
        mask = np.zeros(self._nodes, np.bool_)
        for domain in domains:
            mask[self.domains[domain].nodes] = True
        return mask

    def count_of(self, nodes: Sequence[int]) -> NDArray[np.int64]:
        """Returns how many of these nodes each domain has."""
        marked = np.zeros(self._nodes, np.int64)
        marked[nodes] = 1
        return self.totals(marked)

    def widest(self, limit: int) -> Mask:
        """Returns the domains up to this tier that lie within no other such domain."""
        widest: Mask = (self.tiers <= limit) & (self._enclosing_tiers > limit)
        return widest

    def describe(self, tier: int) -> str:
        names = sorted(name for name, its in self.tiers_by_name.items() if its == tier)
        return f"tier {tier} ({names[0]})" if names else f"tier {tier}"

    @cached_property
    def levels(self) -> list[Places]:
        """Returns the domains of each tier below that of the whole cluster, the lowest tier first."""
        return [np.array(list(level)) for _, level in groupby(range(self.whole), lambda domain: self.tiers[domain])]

    @cached_property
    def homes(self) -> list[Places]:
        """Returns each node's domain at each level. A node that has none at a level gets the whole cluster."""
        homes = [np.full(self._nodes, self.whole) for _ in self.levels]
        for home, level in zip(homes, self.levels, strict=True):
            for domain in level:
                home[self.domains[domain].nodes] = domain
        return homes

    @cached_property
    def _enclosing_tiers(self) -> NDArray[np.int64]:
        """Returns, for each domain, the lowest tier above its own at which one domain has all its nodes."""
        enclosing = np.full(len(self.domains), self.tiers[-1])
        enclosing[-1] = ABOVE_ALL + 1
        for home, level in zip(reversed(self.homes), reversed(self.levels), strict=True):
            first, last = (pick.reduceat(home[self._members], self._starts) for pick in (np.minimum, np.maximum))
            tier = self.tiers[level[0]]
            enclosing[(first == last) & (last != self.whole) & (self.tiers < tier)] = tier
        return enclosing


def network_of_hypernodes(nodes: Nodes) -> Network:
    """Returns the network that the cluster's HyperNodes describe."""
    return _Reader(nodes).network()


class _Reader:
    """Turns HyperNodes into domains, from the lowest tier up, so that each can take over its children's nodes."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._given = nodes.hypernodes
        self._specs = {name: spec for name, spec in sorted(self._given.items()) if isinstance(spec, HyperNodeSpec)}
        self._indexes = {name: code - 1 for name, code in nodes.classes(_name).values.items() if code}
        selectors = [member.selector for spec in self._specs.values() for member in spec.members]
        self._patterns = NamePatterns(
            {each.regex_match.pattern for each in selectors if each.regex_match}, self._indexes
        )
        self._parents = _parents_by_tier(self._specs)
        self._members: dict[str, set[int]] = {}

    def network(self) -> Network:
        faults = [Fault(0, name, f"cannot be read: {why}") for name, why in self._given.items() if isinstance(why, str)]
        # One that cannot be read may be of the highest tier, and a limit at that tier must not then span the cluster.
        top = ABOVE_ALL if faults else max((spec.tier for spec in self._specs.values()), default=0) + 1
        domains, tiers_by_name = [], dict[str, int]()
        lowest = sorted({spec.tier for spec in self._specs.values()})[: limits.TIERS]
        for name, spec in sorted(self._specs.items(), key=lambda each: each[1].tier):
            if spec.tier > lowest[-1]:
                faults.append(Fault(spec.tier, name, f"is above the limit of {limits.TIERS} tiers"))
                continue
            found = self._members[name] = set()
            problems = [problem for member in spec.members for problem in self._gather(member, spec.tier, found)]
            if not (found or problems):
                problems.append("has no node")
            if problems:
                faults.append(Fault(spec.tier, name, problems[0]))
            domains.append(Domain(spec.tier, name, np.array(sorted(found), np.intp)))
            if spec.tier_name:
                tiers_by_name.setdefault(spec.tier_name, spec.tier)
        return Network(len(self._nodes), domains, tiers_by_name, faults, top)

    def _gather(self, member: Member, tier: int, found: set[int]) -> Iterator[str]:
        """Adds the member's nodes, or yields why it cannot."""
        exact, regex, labels = member.selector.exact_match, member.selector.regex_match, member.selector.label_match
        if [exact, regex, labels].count(None) != 2:
            yield "has a member without exactly one of exactMatch, regexMatch and labelMatch"
        elif member.type == "HyperNode":
            if exact:
                yield from self._gather_child(exact.name, tier, found)
            else:
                yield "selects HyperNodes by no exact name"
        elif exact and exact.name in self._indexes:
            found.add(self._indexes[exact.name])
        elif exact:
            yield f"lists the node {exact.name:.253}, which does not exist"
        elif regex and regex.pattern in self._patterns.problems:
            yield f"has the unusable pattern {regex.pattern!r:.60}: {self._patterns.problems[regex.pattern]}"
        elif regex:
            found.update(self._patterns.matches[regex.pattern])
        elif labels and labels.requirements:
            found.update(np.flatnonzero(self._nodes.matching(labels.requirements)).tolist())

    def _gather_child(self, name: str, tier: int, found: set[int]) -> Iterator[str]:
        if name not in self._specs:
            problem = "cannot be read" if name in self._given else "does not exist"
            yield f"lists the HyperNode {name:.253}, which {problem}"
        elif self._specs[name].tier >= tier:  # This also catches every loop of HyperNodes.
            yield f"lists the HyperNode {name}, whose tier {self._specs[name].tier} is not below its own"
        elif len(parents := self._parents[name, tier]) > 1:
            yield f"lists the HyperNode {name}, which has two parents: {' and '.join(list(parents)[:2])}"
        else:
            found |= self._members[name]


def _parents_by_tier(specs: Mapping[str, HyperNodeSpec]) -> dict[tuple[str, int], dict[str, None]]:
    parents: dict[tuple[str, int], dict[str, None]] = {}
    for name, spec in specs.items():
        for member in spec.members:
            if member.type == "HyperNode" and member.selector.exact_match:
                parents.setdefault((member.selector.exact_match.name, spec.tier), {})[name] = None
    return parents


class NamePatterns:
    """The nodes whose names match each of the HyperNodes' patterns.

    The patterns are RE2, as in Volcano, and all are run over a name at once. So the time is linear in its length.
    """

    def __init__(self, patterns: Collection[str], indexes: Mapping[str, int]) -> None:
        self.matches: defaultdict[str, list[int]] = defaultdict(list)
        self.problems: Mapping[str, str] = {}
        if patterns:
            automaton, usable, self.problems = _compiled(frozenset(patterns))
            if usable:
                for name, index in indexes.items():
                    for position in automaton.Match(name) or ():
                        self.matches[usable[position]].append(index)


@lru_cache(maxsize=1)
def _compiled(patterns: frozenset[str]) -> tuple[Any, list[str], dict[str, str]]:
    """Returns one automaton for all the usable patterns, those patterns in its order, and what ails each other one."""
    import re2  # It is imported late, since few clusters need it.

    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY_OF_ONE
    problems = {}
    for pattern in patterns:
        try:
            if re2.compile(pattern, options).programsize > limits.PATTERN_INSTRUCTIONS:
                problems[pattern] = _TOO_LARGE
        except re2.error as error:
            problem = error.args[0].decode(errors="replace")
            problems[pattern] = _TOO_LARGE if problem.startswith("pattern too large") else problem[:100]
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY
    automaton, usable = re2.Set.SearchSet(options), sorted(patterns - problems.keys())
    for pattern in usable:
        automaton.Add(pattern)
    try:
        automaton.Compile()
    except re2.error:
        return None, [], dict.fromkeys(usable, "all the patterns together are too large") | problems
    return automaton, usable, problems
