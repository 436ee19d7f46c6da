"""Topology spread constraints, which keep matching pods evenly divided between the values of a node label."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import inf, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lahar.plugin import HOSTNAME_LABEL, Mask, Nodes, Pod, Scores, Shape, Spread, State
from lahar.plugins.rules.node_properties import passes_node_affinity, passes_readiness, passes_taints

_SETTLED = (State.BOUND, State.RUNNING)


def requires_spread(shape: Shape, nodes: Nodes) -> bool:
    return bool(_rules(shape, "DoNotSchedule"))


def prefers_spread(shape: Shape, nodes: Nodes) -> bool:
    return bool(_rules(shape, "ScheduleAnyway"))


def passes_spread(shape: Shape, nodes: Nodes) -> Mask | None:
    if not shape.terms.spread or not (rules := _rules(shape, "DoNotSchedule")):
        return None
    mask = _labelled(nodes, rules)
    for rule in rules:
        mask = mask & (_excess(shape, nodes, rule, rules) <= 0).take(nodes.domains(rule.constraint.topology_key).codes)
    return mask


def pods_in_excess(shape: Shape, node: Nodes) -> Iterator[Pod]:
    """Yields as many matching pods as put the node's domain over the skew.

    Those of the jobs of lowest priority come first, and among them those on the node itself.
    """
    everywhere, rules = node.everywhere, _rules(shape, "DoNotSchedule")
    for rule in rules:
        key = rule.constraint.topology_key
        excess = int(_excess(shape, everywhere, rule, rules)[node.pick(node.domains(key).codes)[0]])
        if excess > 0:
            here, around = set(node.pods_on(0)), node.pods_around(0, key, everywhere.pods_matching(rule.selector))
            matching = [pod for pod in around if pod.state in _SETTLED and node.selects(rule.selector, pod)]
            matching.sort(
                key=lambda pod: (pod.job.priority if pod.job else inf, pod not in here, pod.shape.priority, pod.key)
            )
            yield from matching[:excess]


def score_spread(shape: Shape, nodes: Nodes) -> Scores | None:
    """Fewer matching pods in the node's domains are better, and count for more where there are many domains."""
    if not shape.terms.spread or not (rules := _rules(shape, "ScheduleAnyway")):
        return None
    everywhere = nodes.everywhere
    # Under the default constraints, a node with no zone is still scored by its host.
    required = () if rules[0].is_default else rules
    scored = nodes.pick(_labelled(everywhere, required))
    if not (hosts := int(np.count_nonzero(scored))):
        return None
    crowding = reduce(np.add, [_crowding(shape, nodes, rule, required, scored) for rule in rules])
    rounded = np.floor(crowding + 0.5)
    compared = rounded if hosts == len(scored) else rounded[scored]
    most, least = compared.max(), compared.min()
    scores: Scores = np.floor((most + least - rounded) * 100 / most) if most else np.full(len(scored), 100.0)
    return scores if hosts == len(scored) else scores * scored


def _crowding(shape: Shape, nodes: Nodes, rule: Spread, required: Sequence[Spread], scored: Mask) -> Scores:
    """Returns how many matching pods share each node's domain, weighted by the number of domains that are scored."""
    key, pods = rule.constraint.topology_key, nodes.everywhere.pods_matching(rule.selector)
    if key == HOSTNAME_LABEL:
        beside, domains = nodes.pick(pods).astype(np.float64), np.count_nonzero(scored)
    else:
        beside = nodes.sum_by_domain(key, pods * _counted(shape, nodes.everywhere, rule, required).nodes)
        domains = np.count_nonzero(np.bincount(nodes.pick(nodes.domains(key).codes)[scored]))
    crowding = beside * log(domains + 2) + (rule.constraint.max_skew - 1.0)
    return crowding if required else crowding * nodes.has_label(key)


def _excess(shape: Shape, everywhere: Nodes, rule: Spread, rules: Sequence[Spread]) -> Scores:
    """Says for each domain by how many pods the skew would be too large with this one in it."""
    constraint, (counted, eligible) = rule.constraint, _counted(shape, everywhere, rule, rules)
    domains = everywhere.domains(constraint.topology_key)
    pods = domains.totals(everywhere.pods_matching(rule.selector) * counted)
    fewest = float(pods[eligible].min()) if len(eligible) >= max(constraint.min_domains, 1) else 0
    return pods + ((rule.selector in shape.selected_by) - fewest - constraint.max_skew)


def _rules(shape: Shape, when_unsatisfiable: str) -> tuple[Spread, ...]:
    return tuple([rule for rule in shape.terms.spread if rule.constraint.when_unsatisfiable == when_unsatisfiable])


def _labelled(everywhere: Nodes, rules: Sequence[Spread]) -> Mask:
    keys = tuple([rule.constraint.topology_key for rule in rules])

    def compute() -> Mask:
        return reduce(np.logical_and, map(everywhere.has_label, keys), np.ones(len(everywhere), np.bool_))

    return everywhere.remember(("labelled", keys), compute)


class _Counted(NamedTuple):
    """The nodes and the domains that a constraint takes into account."""

    nodes: Mask
    domains: NDArray[np.intp]


def _counted(shape: Shape, everywhere: Nodes, rule: Spread, required: Sequence[Spread]) -> _Counted:
    constraint = rule.constraint
    selected = (
        (shape.node_selector, shape.node_affinity.required) if constraint.node_affinity_policy == "Honor" else None
    )
    tolerations = shape.tolerations if constraint.node_taints_policy == "Honor" else None

    def compute() -> _Counted:
        checks = [] if selected is None else [passes_node_affinity]
        if tolerations is not None:
            # A node that is not Ready counts as tainted. If it were left in, its empty domain would block all others.
            checks += [passes_taints, passes_readiness]
        mask = _labelled(everywhere, required)
        for check in checks:
            if (passes := check(shape, everywhere)) is not None:
                mask = mask & passes
        return _Counted(mask, np.flatnonzero(everywhere.domains(constraint.topology_key).totals(mask)))

    keys = tuple([each.constraint.topology_key for each in (rule, *required)])
    return everywhere.remember(("counted", keys, selected, tolerations), compute)
