"""Figures as Markdown: a column for each contender, and in each cell the median of its runs."""

from collections.abc import Iterator, Mapping
from math import inf
from statistics import median
from typing import NamedTuple


class Figure(NamedTuple):
    """One measurement of one contender."""

    title: str
    form: str
    value: float


def table(title: str, results: Mapping[str, list[Figure]]) -> Iterator[str]:
    yield f"| {title} | {' | '.join(results)} |"
    yield "|---|" + "--:|" * len(results)
    forms = {figure.title: figure.form for figures in results.values() for figure in figures}
    for row, form in forms.items():
        cells = (_cell(form, [each.value for each in figures if each.title == row]) for figures in results.values())
        yield f"| {row} | {' | '.join(cells)} |"
    yield ""


def _cell(form: str, values: list[float]) -> str:
    if not values:
        return "not measured"
    return "given up" if median(values) == inf else form.format(median(values))
