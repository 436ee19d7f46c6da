"""Random networks, and plain models that know every domain as a set of names."""

import random
from collections import Counter
from itertools import product
from math import inf

from testbed import builders as b
from tests.scheduler.contests import Contest
from tests.scheduler.topology.scenes import PLUGIN

TOP = 3


def random_tree(choose, nodes):
    """Racks and rows by name, with their tiers and nodes. Some nodes are in no rack, and some racks in no row."""
    rack_of = {node: choose.choice("aaabbbccd-") for node in nodes}
    row_of = {rack: choose.choice("xxyy-") for rack in "abcd"}
    racks = {rack: (1, {node for node in nodes if rack_of[node] == rack}) for rack in "abcd"}
    rows = {row: (2, {node for node in nodes if row_of.get(rack_of[node]) == row}) for row in "xy"}
    return racks | rows


def hypernodes(tree):
    return [b.hypernode(name, tier, nodes=sorted(nodes)) for name, (tier, nodes) in tree.items()]


def span(tree, nodes):
    """The lowest tier at which one domain has them all."""
    return min((tier for tier, members in tree.values() if members >= set(nodes)), default=TOP)


def limit_of(holder):
    return holder.get("networkTopology", {}).get("highestTierAllowed", inf)


class Puzzle:
    """One gang of a few pods, perhaps in subgroups, on a few nodes that are partly taken."""

    def __init__(self, seed):
        choose = random.Random(seed)
        self.free = {f"n{i}": choose.choice([0, 1, 2, 2, 4]) for i in range(choose.randint(3, 6))}
        self.tree = random_tree(choose, self.free)
        self.limit, self.part_limit = choose.choice([1, 2, 2, None]), choose.choice([None, None, 1, 1, 2])
        sizes = choose.sample([1, 2, 3], choose.choice([1, 1, 2]))
        self.asks = [
            choose.choice(sizes) for _ in range(choose.choice([2, 4]) if self.part_limit else choose.randint(1, 4))
        ]
        self.is_uniform = len(set(self.asks)) == 1

    def manifests(self):
        policy = {"matchLabelKeys": ["part"], "subGroupSize": 2} | b.within(self.part_limit)
        spec = b.within(self.limit) | ({"subGroupPolicy": [policy]} if self.part_limit else {})
        pods = [b.pod(f"p{i}", "g", labels={"part": str(i // 2)}, gpu=gpu) for i, gpu in enumerate(self.asks)]
        nodes = [b.node(name, gpu=free) for name, free in self.free.items()]
        return nodes, hypernodes(self.tree), b.group("g", len(pods), **spec), pods

    def is_solved_by(self, places):
        load = Counter()
        for node, gpu in zip(places, self.asks, strict=True):
            load[node] += gpu
        return (
            all(gpu <= self.free[node] for node, gpu in load.items())
            and span(self.tree, places) <= (self.limit or TOP)
            and all(span(self.tree, places[i : i + 2]) <= (self.part_limit or TOP) for i in range(0, len(places), 2))
        )

    def lowest_tier(self):
        """Over every placement. None if there is none."""
        placements = product([node for node, free in self.free.items() if free], repeat=len(self.asks))
        return min((span(self.tree, places) for places in placements if self.is_solved_by(places)), default=None)


class RackContest(Contest):
    """The preemptor must be in one rack, and some of the running jobs are in pairs, of which they need one."""

    plugins = (PLUGIN,)

    def __init__(self, seed):
        super().__init__(seed)
        self.tree = {rack: (1, set(self.nodes[start::2])) for start, rack in enumerate("ab")}
        self.paired = {name for name in self.jobs if len(self._pods_of(name)) in (2, 4) and self.random.random() < 0.5}

    def manifests(self):
        manifests = super().manifests()
        for each in (each for each in manifests if isinstance(each, dict)):
            name = each["metadata"]["name"]
            if name == "new":
                each["spec"] |= b.within(1)
            elif name in self.paired:
                each["spec"]["subGroupPolicy"] = [{"matchLabelKeys": ["pair"], "subGroupSize": 2, "minSubGroups": 1}]
            elif name in self.pods:
                each["metadata"]["labels"]["pair"] = str(int(name[-1]) // 2)
        return [manifests, hypernodes(self.tree)]

    def pairs(self):
        return [set(self._pods_of(job)[i : i + 2]) for job in self.paired for i in range(0, len(self._pods_of(job)), 2)]

    def may_evict(self, victims):
        return all(len(pair & victims) != 1 for pair in self.pairs()) and super().may_evict(victims)

    def units(self, lost):
        return [pair for pair in self.pairs() if pair <= set(lost)] or super().units(lost)

    def fits(self, places, victims):
        return span(self.tree, places.values()) == 1 and super().fits(places, victims)

    def ways_to_put_back(self, victims):
        ways = [*super().ways_to_put_back(victims), *(pair for pair in self.pairs() if pair <= victims)]
        return [back for back in ways if self.may_evict(victims - back)]
