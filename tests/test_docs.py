"""The manual says what the code does."""

import re
from pathlib import Path

import pytest
import yaml

from lahar.plugins import BUILT_IN
from lahar.report.plugins import describe_arguments
from lahar.scheduler.config.loader import ACTIONS, DEFAULT
from lahar.scheduler.config.settings import Evictions, Metrics
from lahar.scheduler.config.switches import Switch

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)[1]


def test_every_argument_is_listed_with_its_default_and_a_plugin_s_with_its_docstring():
    rows = re.findall(r"^\| `(\S+)` \| `(\S+)` \| (.+?) \| (.+) \|$", PAGES["configuration.md"], re.MULTILINE)
    listed = {(owner, name): (default, meaning) for owner, name, default, meaning in rows}
    for kind in (*ACTIONS.values(), *BUILT_IN, Evictions, Metrics):
        for each in describe_arguments(kind):
            default, meaning = listed.pop((kind.name, each.name))
            assert default == each.default
            assert meaning.startswith(each.meaning.rstrip(".")) or kind in (Evictions, Metrics)
    assert listed == {}


def test_every_action_plugin_and_switch_is_named_and_the_default_is_shown():
    names = {*ACTIONS, *(kind.name for kind in BUILT_IN), *Switch}
    assert names <= set(re.findall(r"`([\w-]+)`", PAGES["configuration.md"]))
    assert yaml.safe_load(block("configuration.md", "yaml")) == DEFAULT


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    links = re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page])
    for target, anchor in links:
        text = (folder / target).read_text(errors="ignore") if target else PAGES[page]
        headings = {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.+)", text, re.M)
        }
        assert anchor in {"", *headings}
