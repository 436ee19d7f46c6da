"""The manual says what the chart does."""

import yaml

from testbed.helm import CHART
from tests.manual.pages import quoted, rows


def cells(page, heading):
    """Each as the words that it has in backquotes."""
    return [list(map(quoted, row)) for row in rows(page, heading)]


def test_every_value_is_listed():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert {name for names, *_ in cells("installing.md", "The chart") for name in names} == values.keys()
