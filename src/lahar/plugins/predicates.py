"""`predicates`: the nodes on which Kubernetes' own rules let a pod run. Resource fit is always checked."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from lahar.plugin import ChecksVolumes, Depends, Filter, Key, Plugin, VolumeChecks
from lahar.plugins.rules import node_properties, pod_affinity, spread

_NO_SCORE = "nodes are not scored by their storage"


class Predicates(Plugin, ChecksVolumes):
    """Filters by cordon, readiness, selectors and node affinity, taints, host ports, pod affinity, spread, volumes."""

    name = "predicates"
    skips_checks = True
    node_affinity: Annotated[bool, Key("predicate.NodeAffinityEnable")] = True
    """`nodeSelector` and required node affinity."""
    taints: Annotated[bool, Key("predicate.TaintTolerationEnable")] = True
    """`NoSchedule` and `NoExecute` taints, and nodes that are not Ready."""
    ports: Annotated[bool, Key("predicate.NodePortsEnable")] = True
    """Host ports."""
    pod_affinity: Annotated[bool, Key("predicate.PodAffinityEnable")] = True
    """Required affinity and anti-affinity between pods."""
    spread: Annotated[bool, Key("predicate.PodTopologySpreadEnable")] = True
    """`DoNotSchedule` spread constraints."""
    volume_binding: Annotated[bool, Key("predicate.VolumeBindingEnable")] = True
    """Claims are bound before their pods, which go where the volumes can be."""
    volume_zones: Annotated[bool, Key("predicate.VolumeZoneEnable")] = True
    """The zone and region labels of volumes."""
    attach_limits: Annotated[bool, Key("predicate.NodeVolumeLimitsEnable")] = True
    """CSI drivers' limits on volumes for a node."""
    bind_timeout: Annotated[int, Meta(ge=1, le=2**31), Key("volumebinding.bindTimeoutSeconds")] = 600
    """How long a gang holds its nodes while its claims are bound."""

    inert_arguments = {
        "predicate.CacheEnable": "filters' answers are always kept, for each shape of pod",
        "predicate.DynamicResourceAllocationEnable": "resource claims are always allocated",
        "volumebinding.weight": _NO_SCORE,
        "volumebinding.shape": _NO_SCORE,
        "dynamicresources.filterTimeoutSeconds": "the search for devices is bounded by steps, and not by the clock",
    }

    def volume_checks(self) -> VolumeChecks:
        return VolumeChecks(self.volume_binding, self.volume_zones, self.attach_limits, self.bind_timeout)

    def filters(self) -> Iterator[Filter]:
        yield Filter("cordoned", node_properties.passes_cordon, Depends.NODE, ignores_size=True)
        yield Filter(
            "without a feature that it needs", node_properties.passes_features, Depends.NODE, ignores_size=True
        )
        if self.node_affinity:
            yield Filter(
                "outside its node selector or affinity",
                node_properties.passes_node_affinity,
                Depends.NODE,
                ignores_size=True,
            )
        if self.taints:
            yield Filter("not Ready", node_properties.passes_readiness, Depends.NODE, ignores_size=True)
            yield Filter(
                "with a taint it does not tolerate", node_properties.passes_taints, Depends.NODE, ignores_size=True
            )
        if self.ports:
            yield Filter(
                "with its host port taken", node_properties.passes_ports, Depends.LOAD, node_properties.port_clashes
            )
        if self.pod_affinity:
            yield Filter(
                "away from the pods it must be near",
                pod_affinity.passes_affinity,
                Depends.CLUSTER,
                applies=pod_affinity.has_affinity,
                goes_by_terms=True,
            )
            yield Filter(
                "near pods it must avoid",
                pod_affinity.passes_anti_affinity,
                Depends.CLUSTER,
                pod_affinity.pods_to_avoid,
                pod_affinity.has_anti_affinity,
                goes_by_terms=True,
            )
            yield Filter(
                "near pods that must avoid it",
                pod_affinity.passes_others_anti_affinity,
                Depends.CLUSTER,
                pod_affinity.pods_that_avoid,
                pod_affinity.is_selected,
                goes_by_terms=True,
            )
        if self.spread:
            yield Filter(
                "against its spread constraints",
                spread.passes_spread,
                Depends.CLUSTER,
                spread.pods_in_excess,
                spread.requires_spread,
                goes_by_terms=True,
            )
