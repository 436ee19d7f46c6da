"""`nodeorder`: Kubernetes' own scores, each from 0 to 100 before its weight."""

from collections.abc import Iterator
from typing import Annotated

from lahar.plugin import Depends, Key, Plugin, Scorer
from lahar.plugins.common.weights import SignedWeight
from lahar.plugins.rules import load, node_properties, pod_affinity, spread


class NodeOrder(Plugin):
    """Adds eight weighted scores. A weight of 0 turns one off."""

    name = "nodeorder"
    skips_checks = True
    least_requested: Annotated[SignedWeight, Key("leastrequested.weight")] = 1
    """Prefers nodes with more CPU and memory free."""
    most_requested: Annotated[SignedWeight, Key("mostrequested.weight")] = 0
    """Prefers nodes with less free."""
    balance: Annotated[SignedWeight, Key("balancedresource.weight")] = 1
    """Prefers nodes whose CPU, memory and GPUs would be equally full."""
    node_affinity: Annotated[SignedWeight, Key("nodeaffinity.weight")] = 2
    """Preferred node affinity."""
    pod_affinity: Annotated[SignedWeight, Key("podaffinity.weight")] = 2
    """Preferred affinity and anti-affinity between pods."""
    taints: Annotated[SignedWeight, Key("tainttoleration.weight")] = 3
    """Avoids `PreferNoSchedule` taints."""
    images: Annotated[SignedWeight, Key("imagelocality.weight")] = 1
    """Prefers nodes that have the pod's images."""
    spread: Annotated[SignedWeight, Key("podtopologyspread.weight")] = 2
    """`ScheduleAnyway` spread constraints."""

    def scorers(self) -> Iterator[Scorer]:
        yield Scorer(node_properties.score_images, Depends.NODE, self.images)
        yield Scorer(load.score_least_requested, Depends.LOAD, self.least_requested)
        yield Scorer(load.score_most_requested, Depends.LOAD, self.most_requested)
        yield Scorer(load.score_balance, Depends.LOAD, self.balance)
        yield Scorer(
            node_properties.score_node_affinity, Depends.CLUSTER, self.node_affinity, node_properties.has_preferences
        )
        yield Scorer(pod_affinity.score_pod_affinity, Depends.CLUSTER, self.pod_affinity, pod_affinity.may_be_drawn)
        yield Scorer(node_properties.score_taints, Depends.CLUSTER, self.taints, node_properties.any_soft_taint)
        yield Scorer(spread.score_spread, Depends.CLUSTER, self.spread, spread.prefers_spread)
