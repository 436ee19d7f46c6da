"""The manual says what the chart does."""

import yaml

from lahar.service.permissions import RIGHTS
from testbed.helm import CHART, render
from tests.manual.pages import quoted, rows


def cells(page, heading):
    """Each as the words that it has in backquotes."""
    return [list(map(quoted, row)) for row in rows(page, heading)]


def test_every_value_is_listed():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert {name for names, *_ in cells("installing.md", "The chart") for name in names} == values.keys()


def test_every_right_is_listed():
    table = cells("installing.md", "Permissions")
    listed = [(name, verb) for _, names, verbs, *_ in table for name in names for verb in verbs]
    assert sorted(listed) == sorted((right.resource, verb) for right in RIGHTS for verb in right.verbs)


def test_every_alert_is_listed(binaries):
    [group] = render(monitoring={"enabled": True})["PrometheusRule"]["spec"]["groups"]
    assert [name for [name], *_ in cells("operating.md", "Alerts")] == [rule["alert"] for rule in group["rules"]]
