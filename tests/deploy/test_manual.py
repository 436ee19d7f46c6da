"""The manual says what the chart does."""

import re

import yaml

from lahar.service.permissions import RIGHTS
from testbed.helm import CHART, render

PAGE = "".join((CHART.parents[1] / "docs" / page).read_text() for page in ("installing.md", "operating.md"))


def rows(heading):
    """Each cell as the words that it has in backquotes."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n#")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [[re.findall(r"`(.+?)`", cell) for cell in line.split("|")[1:]] for line in lines]


def test_every_value_is_listed():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert {name for names, *_ in rows("The chart") for name in names} == values.keys()


def test_every_right_is_listed():
    listed = [(name, verb) for _, names, verbs, *_ in rows("Permissions") for name in names for verb in verbs]
    assert sorted(listed) == sorted((right.resource, verb) for right in RIGHTS for verb in right.verbs)


def test_every_alert_is_listed(binaries):
    [group] = render(monitoring={"enabled": True})["PrometheusRule"]["spec"]["groups"]
    assert [name for [name], *_ in rows("Alerts")] == [rule["alert"] for rule in group["rules"]]
