"""`network-topology-aware`: keeps a job's pods close to each other, and other pods out of the emptiest domains."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from lahar.plugin import (
    Depends,
    Key,
    KnowsNetwork,
    Network,
    Nodes,
    Plugin,
    Resources,
    Scorer,
    Scores,
    Shape,
    network_of_hypernodes,
)
from lahar.plugins.common.weights import Weight, unlisted_weights, weights_for


class NetworkTopologyAware(Plugin, KnowsNetwork):
    """Puts a job with a `networkTopology` in the tightest domain that holds it, and packs other pods into domains."""

    name = "network-topology-aware"
    skips_checks = True
    labels: Annotated[list[str], Key("hypernode.labels")] = []
    """Node label keys that stand for tier 1, tier 2 and so on, in place of HyperNodes."""
    weight: Weight = 1
    """A full domain scores 100 times this."""
    cpu: Annotated[Weight, Key("hypernode.binpack.cpu")] = 1
    """The weight of CPU in how full a domain is."""
    memory: Annotated[Weight, Key("hypernode.binpack.memory")] = 1
    """The weight of memory."""
    resources: Annotated[list[str], Key("hypernode.binpack.resources")] = []
    """Other resources that count."""
    resource_weights: Annotated[dict[str, Weight], Key("hypernode.binpack.resources.")] = {}
    """The weight of each listed resource, 1 unless given."""
    packs_others: Annotated[bool, Key("hypernode.binpack.normal-pod.enable")] = True
    """Whether pods without a topology prefer nodes in fuller domains."""
    fading: Annotated[float, Key("hypernode.binpack.normal-pod.fading"), Meta(ge=0, le=1)] = 0.8
    """For those, how much a tier counts beside the one below it."""

    inert_arguments = {"hypernode.gradient.evict.max-hypernodes": "the search for victims considers every domain"}

    def argument_warnings(self) -> Iterator[str]:
        return unlisted_weights(self, "hypernode.binpack.resources")

    def network(self, nodes: Nodes) -> Network:
        def read() -> Network:
            everywhere = nodes.everywhere
            return Network.of_labels(everywhere, self.labels) if self.labels else network_of_hypernodes(everywhere)

        return nodes.remember((Network, *self.labels), read)

    def domain_scores(self, request: Resources, nodes: Nodes) -> Scores:
        return self._fullness(request, nodes) * (100 * self.weight)

    def scorers_without_topology(self) -> Iterator[Scorer]:
        if self.packs_others and self.weight:
            yield Scorer(self._pack, Depends.CLUSTER, 100 * self.weight, lambda _, nodes: self.network(nodes).levels)

    def _pack(self, shape: Shape, nodes: Nodes) -> Scores:
        """Scores a node by how full its domains are, as a weighted mean over the tiers.

        A node in no domain counts as in a full one, since it is of no use to a gang.
        """
        network, fullness = self.network(nodes), self._fullness(shape.request, nodes)
        weights = self.fading ** (network.tiers - network.tiers[0])
        fullness[network.whole] = 1
        total, counted = np.zeros(len(nodes)), weights[network.whole]
        for home, level in zip(network.homes, network.levels, strict=True):
            total += (fullness * weights[level[0]]).take(nodes.pick(home))
            counted += weights[level[0]]
        scores: Scores = total / counted
        return scores

    def _fullness(self, request: Resources, nodes: Nodes) -> Scores:
        """Says how full each domain would be: the weighted mean over the resources asked for, or 0 if one overflows."""
        network, nodes = self.network(nodes), nodes.everywhere
        weights = weights_for(request, self)
        fullness, fits = np.zeros(len(network.domains)), np.ones(len(network.domains), np.bool_)
        for name, weight in weights.items():
            used = network.totals(nodes.used(name).astype(np.float64)) + float(request[name])
            fraction = used / self._allocatable(name, nodes)
            fullness += weight * fraction
            fits &= fraction <= 1
        return fullness * fits / (sum(weights.values()) or 1)

    def _allocatable(self, resource: str, nodes: Nodes) -> Scores:
        def read() -> Scores:
            return self.network(nodes).totals(nodes.allocatable(resource).astype(np.float64)).clip(1)

        return nodes.remember((Network, *self.labels, None, resource), read)
