"""Rows under a heading. The terminal shows the first few, and a page all."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from lahar.report.text import abridged

Tone = Literal["good", "bad", "wary", "plain"]

COUNTS = frozenset({"Pods"})
"""The columns that hold numbers."""


class Listing(NamedTuple):
    title: str
    summary: str
    tone: Tone
    columns: Sequence[str]
    rows: Iterable[Sequence[str]]
    """Worded as they are asked for, and once only."""
    length: int
    noun: str = "job"


def spread_over(nodes: Iterable[str]) -> str:
    """Where some pods are, given the node of each."""
    pods_on = sorted(Counter(nodes).items())
    return abridged([node if pods == 1 else f"{node} ({pods})" for node, pods in pods_on])
