"""The manual's tables list what the code has, and nothing else."""

import re

import msgspec
import pytest
import yaml
from typer.testing import CliRunner

from lahar.cli.app import new_app
from lahar.plugins import BUILT_IN
from lahar.report.jobs import JobRow, PastEviction, PodCounts
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import DEFAULT
from lahar.service.redaction import ANNOTATIONS_READ
from tests.manual import generator
from tests.manual.pages import PAGES, ROOT, SOURCE, prose, quoted, rows, section

BUSY = ROOT / "examples/busy"
CODE = {file.relative_to(SOURCE): file.read_text() for file in SOURCE.rglob("*.py")}
AGENT = {"agent", "agent_plugins", "pressure"}


def listed(page, heading, table=0):
    return {name for names, *_ in rows(page, heading, table) for name in quoted(names)}


def in_code(pattern, *, of_agent=False):
    sources = (text for file, text in CODE.items() if (file.parts[0] in AGENT) == of_agent)
    return {found for text in sources for found in re.findall(pattern, text, re.MULTILINE)}


@pytest.mark.parametrize("page", sorted(page for page, text in PAGES.items() if "<!-- generated" in text))
def test_the_generated_parts_are_current(page):
    assert PAGES[page] == generator.current(page), "run `make manual`"


def test_every_configuration_that_is_shown_loads_without_a_warning():
    texts = re.findall(r"```yaml\n((?:actions|evictions|- name):.*?)```", "".join(PAGES.values()), re.DOTALL)
    shown = [yaml.safe_load(text) for text in texts if "express" not in text]  # That needs the tutorial's plugin.
    assert len(shown) > 4
    for each in shown:
        document = DEFAULT | ({"tiers": [{"plugins": each}]} if isinstance(each, list) else each)
        assert load_configuration(document, BUILT_IN).warnings == []


@pytest.mark.parametrize(
    "command",
    [["plan", "--without-node=gpu-b1"], ["plan", "--config=default", f"--config={BUSY}/scheduler.yaml"], ["queues"]],
    ids=["drain", "comparison", "queues"],
)
def test_json_keys(command):
    printed = CliRunner().invoke(new_app(), [*command, str(BUSY), "-o", "json"]).stdout
    keys = set(re.findall(r'"(\w+)":', printed)) - {"cpu", "memory"}
    assert keys
    assert keys <= set(quoted(prose(PAGES["output.md"])))


def test_the_json_keys_of_jobs():
    keys = {field.encode_name for part in (JobRow, PodCounts, PastEviction) for field in msgspec.structs.fields(part)}
    assert keys <= set(quoted(section("researchers.md", "Use the list in a script")))


def test_annotations_and_labels():
    """Those that are only given to the pods of a Volcano Job in a file are its controller's, and not read."""
    key = r"(?:[a-z.]*(?:volcano|lahar)\.sh|scheduling\.k8s\.io|katalyst\.kubewharf\.io)/(?!v\d)[a-z_-]*[a-z]"
    sources = (text for file, text in CODE.items() if file.name != "volcano_job.py")
    used = {found for text in sources for found in re.findall(f'"({key})"', text)}
    used |= {each for each in ANNOTATIONS_READ if re.fullmatch(key, each)}
    elsewhere = set(re.findall(key, PAGES["agent.md"] + PAGES["input.md"] + PAGES["devices.md"]))
    elsewhere |= set(re.findall(key, PAGES["controller.md"]))
    shown = {name for table in (0, 1) for name in listed("jobs.md", "Annotations and labels", table)}
    assert used - elsewhere <= shown <= used


def test_events():
    event = r'Notice(?:\.cut_to_fit)?\(\s*"(\w+)"'
    sources = [text for file, text in CODE.items() if file.parts[0] in ("service", "runtime")]
    recorded = {reason for text in sources for reason in re.findall(event, text)}
    assert "Evict" in recorded
    assert recorded - set(quoted(PAGES["controller.md"])) <= listed("jobs.md", "Status and Events", table=1)
    assert {"WouldEvict"} <= in_code(event, of_agent=True) <= set(quoted(section("agent.md", "Monitoring")))


def test_the_generator_finds_every_metric():
    """Those with Volcano's names are compared with what a live process serves."""
    shown = {
        name
        for part in ("The scheduler", "The Job controller", "The node agent")
        for name in listed("metrics.md", part)
    }
    named = in_code(r'"(lahar_\w+)",') | in_code(r'"(lahar_\w+)",', of_agent=True)
    assert {name.removesuffix("_total") for name in shown} == named
