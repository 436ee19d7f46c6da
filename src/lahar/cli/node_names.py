"""Finds the nodes that a command line names, by their names or by a label selector."""

import re
from collections.abc import Iterable, Mapping

from lahar.configurable.spelling import nearest
from lahar.manifests import InputError
from lahar.objects.selectors import all_accept, parse_selector

NodeLabels = Mapping[str, Mapping[str, str]]
"""This has the labels of each node, by its name."""


def is_selector(text: str) -> bool:
    """Returns whether the text cannot be names of nodes. A bare word counts as a name, and not as a label's key."""
    return bool(re.search(r"[=!()<>]|(?<!\bnode)/", text))


def nodes_named(flag: str, given: Iterable[str], nodes: NodeLabels) -> set[str]:
    """Returns these names, all of which must exist. A value may list several, also as `kubectl get -o name` does."""
    names = {name.removeprefix("node/") for text in given for name in text.replace(",", " ").split() or [""]}
    if unknown := names - nodes.keys():
        hint = f"the nearest is {nearest(min(unknown), sorted(nodes))!r}" if nodes else "the input has no nodes"
        raise InputError(f"{flag}: there is no node {min(unknown)!r}; {hint}")
    return names


def nodes_selected(flag: str, selector: str, nodes: NodeLabels) -> set[str]:
    """Returns the nodes that the selector matches. It is an error if there is none, as that is most likely a slip."""
    try:
        requirements = parse_selector(selector)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from error
    if not (names := {name for name, labels in nodes.items() if all_accept(requirements, labels)}):
        raise InputError(f"{flag}: no node matches {selector!r:.200}")
    return names
