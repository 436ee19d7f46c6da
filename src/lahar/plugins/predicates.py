"""`predicates`: the nodes on which Kubernetes' own rules let a pod run. Resource fit is always checked."""

from collections.abc import Iterator
from typing import Annotated

from lahar.plugin import Depends, Filter, Key, Plugin
from lahar.plugins.rules import node_affinity, pod_affinity, ports, spread, taints

_NO_CLAIMS = "pods with volume or resource claims stay pending"


class Predicates(Plugin):
    """Filters by cordon, readiness, selectors and node affinity, taints, host ports, pod affinity and spread."""

    name = "predicates"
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

    inert_arguments = {
        "predicate.CacheEnable": "filters' answers are always kept, for each shape of pod",
        "predicate.NodeVolumeLimitsEnable": _NO_CLAIMS,
        "predicate.VolumeZoneEnable": _NO_CLAIMS,
        "predicate.VolumeBindingEnable": _NO_CLAIMS,
        "predicate.DynamicResourceAllocationEnable": _NO_CLAIMS,
        "volumebinding.bindTimeoutSeconds": _NO_CLAIMS,
        "volumebinding.weight": _NO_CLAIMS,
        "volumebinding.shape": _NO_CLAIMS,
        "dynamicresources.filterTimeoutSeconds": _NO_CLAIMS,
    }

    def filters(self) -> Iterator[Filter]:
        yield Filter("cordoned", taints.passes_cordon, Depends.NODE)
        if self.node_affinity:
            yield Filter("outside its node selector or affinity", node_affinity.passes_node_affinity, Depends.NODE)
        if self.taints:
            yield Filter("not Ready", taints.passes_readiness, Depends.NODE)
            yield Filter("with a taint it does not tolerate", taints.passes_taints, Depends.NODE)
        if self.ports:
            yield Filter("with its host port taken", ports.passes_ports, Depends.LOAD, ports.port_clashes)
        if self.pod_affinity:
            yield Filter("away from the pods it must be near", pod_affinity.passes_affinity, Depends.CLUSTER)
            yield Filter(
                "near pods it must avoid",
                pod_affinity.passes_anti_affinity,
                Depends.CLUSTER,
                pod_affinity.pods_to_avoid,
            )
            yield Filter(
                "near pods that must avoid it",
                pod_affinity.passes_others_anti_affinity,
                Depends.CLUSTER,
                pod_affinity.pods_that_avoid,
            )
        if self.spread:
            yield Filter("against its spread constraints", spread.passes_spread, Depends.CLUSTER, spread.pods_in_excess)
