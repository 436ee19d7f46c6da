"""Puts added nodes into racks, and lets a configuration keep the jobs of a trace to one rack each."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from lahar.framework.hooks import ON_BY_DEFAULT
from lahar.framework.policy import PluginEntry
from lahar.objects import Metadata, Node
from lahar.objects.hypernode import ExactMatch, HyperNode, HyperNodeSpec, Member, MemberSelector
from lahar.plugins.network_topology import NetworkTopologyAware
from lahar.scheduler import Configuration
from lahar.simulation.scenario import Scenario
from lahar.simulation.traces.rows import RACK_TIER


def racks_of(nodes: Sequence[Node], size: int, model_label: str) -> Iterator[HyperNode]:
    """Yields racks of `size` nodes. Each has one model of GPU, so the last rack of a model may be smaller."""
    for _, equal in groupby(nodes, lambda node: node.metadata.labels.get(model_label)):
        names = [node.metadata.name for node in equal]
        for first in range(0, len(names), size):
            members = (Member("Node", MemberSelector(ExactMatch(name))) for name in names[first : first + size])
            yield HyperNode(Metadata(f"rack-of-{names[first]}"), HyperNodeSpec(RACK_TIER, "rack", tuple(members)))


def with_racks(
    name: str, configuration: Configuration, scenario: Scenario, tell: Callable[[str, str], None]
) -> Configuration:
    """Returns the configuration with the plugin that knows racks. `tell` is given a level and a message."""
    entries = (entry for tier in configuration.tiers for entry in tier)
    stated = next((entry for entry in entries if entry.kind is NetworkTopologyAware), None)
    if stated and isinstance(labels := stated.arguments.get("labels"), list) and labels:
        if not any(isinstance(each, Node) and labels[0] in each.metadata.labels for each in scenario.initial):
            tell("warning", f"{name}: there are no racks, as no node has the label {labels[0]} of hypernode.labels")
    elif not any(isinstance(each, HyperNode) and each.spec.tier <= RACK_TIER for each in scenario.initial):
        tell("warning", f"{name}: there are no racks: give --rack-size, HyperNodes, or hypernode.labels")
    if stated:
        return configuration
    tell("note", f"{name}: {NetworkTopologyAware.name} is added, as the trace's jobs ask for racks")
    entry = PluginEntry(NetworkTopologyAware, {}, frozenset(ON_BY_DEFAULT))
    return configuration._replace(tiers=(*configuration.tiers, (entry,)))
