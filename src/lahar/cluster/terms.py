"""A pod's rules about other pods (affinity, anti-affinity, spread), freed of the pod that states them.

Once compiled, equal rules of different pods are equal values, and so share their counts.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from lahar import objects
from lahar.objects.placement import PodAffinityTerm, SpreadConstraint
from lahar.objects.selectors import LabelSelector, Requirement, Requirements, all_accept

OWNER_LABEL = " owner"
"""This label is added to a replica's record, and names its controller. No real label can have this key."""

HOSTNAME_LABEL = "kubernetes.io/hostname"
_DEFAULT_SKEW = {HOSTNAME_LABEL: 3, "topology.kubernetes.io/zone": 5}
_NO_POD = (Requirement("", "In", ()),)


class Scope(NamedTuple):
    """A set of namespaces: those that are listed, and those whose labels match."""

    names: tuple[str, ...]
    labels: Requirements | None = None

    def includes(self, name: str, labels: Mapping[str, str]) -> bool:
        return name in self.names or (self.labels is not None and all_accept(self.labels, labels))


class PodSelector(msgspec.Struct, frozen=True, cache_hash=True):
    """Selects the pods that are in every one of the scopes, and whose labels match."""

    scopes: tuple[Scope, ...]
    labels: Requirements
    counts_terminating: bool = True


class Term(msgspec.Struct, frozen=True, cache_hash=True):
    """A rule of affinity or anti-affinity about the selected pods that share a value of the label `topology_key`."""

    selector: PodSelector
    topology_key: str
    weight: int | None = None
    """This is None for a requirement. A preference above 0 draws pods together, and one below 0 keeps them apart."""


class Spread(NamedTuple):
    """A topology spread constraint, with the selector of the pods that it counts."""

    selector: PodSelector
    constraint: SpreadConstraint
    is_default: bool = False


class Terms(NamedTuple):
    """All of one pod's rules about other pods."""

    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    preferences: tuple[Term, ...] = ()
    spread: tuple[Spread, ...] = ()

    @property
    def symmetric(self) -> tuple[Term, ...]:
        """Returns the terms that also bear on later pods, once this pod is placed."""
        return self.anti_affinity + self.preferences

    @property
    def required_spread(self) -> list[Spread]:
        return [each for each in self.spread if each.constraint.when_unsatisfiable == "DoNotSchedule"]

    @property
    def selectors(self) -> set[PodSelector]:
        return {rule.selector for rules in self for rule in rules}


NO_TERMS = Terms()


def compile_terms(pod: objects.Pod, labels: Mapping[str, str]) -> Terms:
    """Returns the pod's rules about other pods, with its own namespace and labels filled in."""
    near, apart = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    constraints = pod.spec.topology_spread_constraints
    if not (near.required or near.preferred or apart.required or apart.preferred or constraints):
        return Terms(spread=_default_spread(pod, labels)) if OWNER_LABEL in labels else NO_TERMS

    def term(given: PodAffinityTerm, weight: int | None = None) -> Term:
        return Term(_affinity_selector(given, pod.metadata.namespace, labels), given.topology_key, weight)

    # Kubernetes counts a neighbour for required affinity only if it matches every term.
    wanted = [term(given) for given in near.required]
    matches_all = PodSelector(
        tuple(scope for each in wanted for scope in each.selector.scopes),
        tuple(requirement for each in wanted for requirement in each.selector.labels),
    )
    preferences = [term(each.pod_affinity_term, each.weight) for each in near.preferred]
    preferences += [term(each.pod_affinity_term, -each.weight) for each in apart.preferred]
    return Terms(
        affinity=tuple(Term(matches_all, each.topology_key) for each in wanted),
        anti_affinity=tuple(map(term, apart.required)),
        preferences=tuple(preferences),
        spread=tuple(_spread(pod, each, labels) for each in constraints) or _default_spread(pod, labels),
    )


def _affinity_selector(term: PodAffinityTerm, namespace: str, labels: Mapping[str, str]) -> PodSelector:
    if term.namespace_selector is None:
        scope = Scope(term.namespaces or (namespace,))
    else:
        scope = Scope(term.namespaces, term.namespace_selector.requirements)
    return PodSelector(
        (scope,), _requirements(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys)
    )


def _spread(pod: objects.Pod, constraint: SpreadConstraint, labels: Mapping[str, str]) -> Spread:
    requirements = _requirements(constraint.label_selector, labels, constraint.match_label_keys)
    return Spread(PodSelector((Scope((pod.metadata.namespace,)),), requirements, counts_terminating=False), constraint)


def _default_spread(pod: objects.Pod, labels: Mapping[str, str]) -> tuple[Spread, ...]:
    """Returns the rules by which replicas that state no constraint still prefer different hosts and zones."""
    if OWNER_LABEL not in labels:
        return ()
    defaults = (
        SpreadConstraint(skew, key, "ScheduleAnyway", LabelSelector(), (OWNER_LABEL,))
        for key, skew in _DEFAULT_SKEW.items()
    )
    return tuple(_spread(pod, constraint, labels)._replace(is_default=True) for constraint in defaults)


def _requirements(
    selector: LabelSelector | None, own: Mapping[str, str], same: tuple[str, ...], different: tuple[str, ...] = ()
) -> Requirements:
    if selector is None:
        return _NO_POD
    added = [Requirement(key, "In", (own[key],)) for key in same if key in own]
    added += [Requirement(key, "NotIn", (own[key],)) for key in different if key in own]
    # The API server has usually merged these keys in already.
    return tuple(dict.fromkeys((*selector.requirements, *added)))
