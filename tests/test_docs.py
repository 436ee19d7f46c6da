"""The manual says what the code does."""

import re
from pathlib import Path

import pytest
import yaml

from lahar import plugin
from lahar.configurable.arguments import arguments_of
from lahar.plugins import BUILT_IN
from lahar.scheduler.config.loader import ACTIONS, DEFAULT, UNSUPPORTED_PLUGINS
from lahar.scheduler.config.settings import Evictions, Metrics
from lahar.scheduler.config.switches import Switch
from testbed.builders import gang, node
from tests.scheduler.harness import config, plan

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)[1]


def shown(default):
    if isinstance(default, list):
        return ", ".join(map(str, default)) or "none"
    return "none" if default in (None, "", {}) else str(default).replace("True", "true").replace("False", "false")


def test_every_argument_is_listed_with_its_default():
    listed = set(re.findall(r"^\| `(\S+)` \| `(\S+?)(?:NAME)?` \| (.+?) \| ", PAGES["configuration.md"], re.MULTILINE))
    kinds = (*ACTIONS.values(), *BUILT_IN, Evictions, Metrics)
    assert listed == {(kind.name, each.key, shown(each.default)) for kind in kinds for each in arguments_of(kind)}


def test_every_action_plugin_and_switch_is_named_and_the_default_is_shown():
    names = {*ACTIONS, *(kind.name for kind in BUILT_IN), *UNSUPPORTED_PLUGINS, *Switch}
    assert names <= set(re.findall(r"`([\w-]+)`", PAGES["configuration.md"]))
    assert yaml.safe_load(block("configuration.md", "yaml")) == DEFAULT


def test_the_example_plugin_changes_a_plan():
    scope = {}
    exec(block("plugins.md", "python"), scope)
    nodes = [node(name, labels={"example.com/price": price}) for name, price in (("a", "3"), ("b", "0.5"), ("c", "2"))]
    for weight, chosen in ((1, "b"), ("-1", "a")):
        layout = config([{"name": "cheap", "arguments": {"weight": weight}}])
        assert plan(nodes, gang("g", 1, cpu=1), config=layout, plugins=[scope["PreferCheap"]]).binds == {"g-0": chosen}


def test_the_public_names_and_hooks_are_those_that_are_listed():
    hooks, public = PAGES["plugins.md"].split("## What is public")
    rows = [
        [re.findall(r"`(\w+)`", cell) for cell in row] for row in re.findall(r"^\|(.+)\|(.+)\|$", public, re.MULTILINE)
    ]
    assert {name for names, _ in rows for name in names} == set(plugin.__all__)
    for [name], attributes in (row for row in rows if len(row[0]) == 1):
        kind = getattr(plugin, name)
        declared = {field for each in kind.__mro__ for field in getattr(each, "__annotations__", {})}
        assert set(attributes) <= declared | set(dir(kind))
    methods = {
        name for name in dir(plugin.Plugin) if not name.startswith("_") and callable(getattr(plugin.Plugin, name))
    }
    assert methods <= set(re.findall(r"`(\w+)`", hooks))


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    links = re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page])
    for target, anchor in links:
        text = (folder / target).read_text() if target else PAGES[page]
        headings = {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.+)", text, re.M)
        }
        assert anchor in {"", *headings}
