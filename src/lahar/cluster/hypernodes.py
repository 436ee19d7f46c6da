"""The network that the HyperNodes describe. A member that is in doubt is left out, so a domain is never too wide."""

from collections.abc import Iterator, Mapping
from operator import attrgetter

import numpy as np

from lahar import limits
from lahar.cluster.name_patterns import NamePatterns
from lahar.cluster.network import ABOVE_ALL, Domain, Fault, Network
from lahar.cluster.nodes import Nodes
from lahar.objects.hypernode import HyperNodeSpec, Member

_name = attrgetter("name")


def network_of_hypernodes(nodes: Nodes) -> Network:
    return _Reader(nodes).network()


class _Reader:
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
            faults += [Fault(spec.tier, name, problem) for problem in problems[:1]]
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
            yield from self._gather_child(exact.name, tier, found) if exact else ["selects HyperNodes by no exact name"]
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
        elif self._specs[name].tier >= tier:  # As every loop does somewhere.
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
