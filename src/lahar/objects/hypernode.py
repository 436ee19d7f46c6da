"""Volcano's HyperNode: nodes that are close to each other in the network."""

from typing import Literal

from lahar.objects.meta import Api, Count, Object, Struct
from lahar.objects.selectors import LabelSelector


class ExactMatch(Struct, frozen=True):
    name: str


class RegexMatch(Struct, frozen=True):
    pattern: str


class MemberSelector(Struct, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class Member(Struct, frozen=True):
    type: Literal["Node", "HyperNode"]
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Struct, frozen=True):
    tier: Count
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNode(Object, frozen=True):
    api = Api("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", is_optional=True)

    spec: HyperNodeSpec
