"""The parts of a pod's spec that say where it may run and where it would like to."""

import re
from typing import Literal

from msgspec import field

from lahar.objects.meta import Count, Struct
from lahar.objects.selectors import LabelSelector, NodeSelector, NodeSelectorTerm

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Taint(Struct, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(taint.value, self.operator, self.value)
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def _compares(value: str, operator: str, bound: str) -> bool:
    """Applies `Gt` or `Lt`. Kubernetes compares only plain decimal numbers of 64 bits, so `007` matches nothing."""
    if not all(_DECIMAL.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in (value, bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


class NodePreference(Struct, frozen=True):
    weight: Count
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Struct, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[NodePreference, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Struct, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodPreference(Struct, frozen=True):
    weight: Count
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Struct, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PodPreference, ...] = field(default=(), name=_PREFERRED)


class Affinity(Struct, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Struct, frozen=True):
    max_skew: Count
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Count = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
