"""The manual's tables list what the code has, and nothing else."""

import re

import msgspec
import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from lahar.cli.app import new_app
from lahar.framework.hooks import Switch
from lahar.plugins import BUILT_IN
from lahar.report.jobs import JobRow, PastEviction, PodCounts
from lahar.report.plugins import describe_arguments
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import ACTIONS, DEFAULT
from lahar.scheduler.model.settings import Evictions, Metrics
from lahar.service.redaction import ANNOTATIONS_READ
from tests.manual.pages import PAGES, ROOT, SOURCE, block, prose, quoted, rows, section

BUSY = ROOT / "examples/busy"
COMMANDS = get_command(new_app()).commands
CODE = {file.relative_to(SOURCE): file.read_text() for file in SOURCE.rglob("*.py")}
AGENT = {"agent", "agent_plugins", "pressure"}

GROUNDS = {
    "LowerPriority",
    "LargerShare",
    "OverShare",
    "Preemptable",
    "Permitted",
    "HotNode",
    "ZoneClosed",
    "BrokenGang",
    "TimeLimit",
}
GUARDS = {"Guard", "Critical", "CoolingDown", "MinRuntime", "Guaranteed", "DisruptionBudget", "EvictionRefused"}
NOT_OF_WAITING_JOBS = GROUNDS | GUARDS | {"Moved", "NoController", "GuaranteeTooLarge", "MinimumBound"}
COMPUTED_REASONS = {"ClusterFull", "Reserved", "NoPodGroup", "NoQueue"}


def listed(page, heading, table=0):
    return {name for names, *_ in rows(page, heading, table) for name in quoted(names)}


def in_code(pattern, *, of_agent=False):
    sources = (text for file, text in CODE.items() if (file.parts[0] in AGENT) == of_agent)
    return {found for text in sources for found in re.findall(pattern, text, re.MULTILINE)}


def test_actions_plugins_switches_and_the_default():
    assert listed("configuration.md", "Actions") == ACTIONS.keys()
    assert listed("configuration.md", "Plugins") == {kind.name for kind in BUILT_IN}
    assert listed("configuration.md", "Switches") == set(Switch)
    assert yaml.safe_load(block("configuration.md", "yaml")) == DEFAULT


def test_arguments_with_their_defaults_and_a_plugin_s_with_their_docstrings():
    found = re.findall(r"^\| `(\S+)` \| `(\S+)` \| (.+?) \| (.+) \|$", PAGES["configuration.md"], re.MULTILINE)
    arguments = {(owner, name): (default, meaning) for owner, name, default, meaning in found}
    for kind in (*ACTIONS.values(), *BUILT_IN, Evictions, Metrics):
        for each in describe_arguments(kind):
            default, meaning = arguments.pop((kind.name, each.name))
            assert default == each.default
            assert meaning.startswith(each.meaning.rstrip(".")) or kind in (Evictions, Metrics)
    assert arguments == {}


def test_every_configuration_that_is_shown_loads_without_a_warning():
    texts = re.findall(r"```yaml\n((?:actions|evictions|- name):.*?)```", "".join(PAGES.values()), re.DOTALL)
    shown = [yaml.safe_load(text) for text in texts if "express" not in text]  # That needs the tutorial's plugin.
    assert len(shown) > 4
    for each in shown:
        document = DEFAULT | ({"tiers": [{"plugins": each}]} if isinstance(each, list) else each)
        assert load_configuration(document, BUILT_IN).warnings == []


def test_the_scheduler_s_flags_with_their_defaults():
    options = {each.opts[0]: each.default for each in COMMANDS["run"].params}
    assert listed("installing.md", "Flags") == options.keys()
    for names, shown, _ in rows("installing.md", "Flags"):
        defaults = [options[name] for name in quoted(names) if options[name] not in (None, []) and name != "--version"]
        words = [("On" if each else "Off") if isinstance(each, bool) else f"`{each}`" for each in defaults]
        assert not words or shown == re.sub(r"[\[\]']", "", ", ".join(words)), names


@pytest.mark.parametrize(
    ("page", "commands"),
    [
        ("planning.md", ["plan", "explain", "queues", "hold", "release", "priority"]),
        ("researchers.md", ["jobs"]),
        ("simulation.md", ["simulate"]),
        ("volcano.md", ["preflight"]),
        ("plugins.md", ["plugins"]),
        ("jobs.md", ["crds"]),
    ],
    ids=["planning", "jobs", "simulate", "preflight", "plugins", "crds"],
)
def test_the_other_commands_flags(page, commands):
    named = set(re.findall(r"(?<![\w-])-[\w-]+", PAGES[page]))
    options = [each.opts for name in commands for each in COMMANDS[name].params if each.param_type_name == "option"]
    assert options
    assert [spellings for spellings in options if named.isdisjoint(spellings)] == []


@pytest.mark.parametrize(
    "command",
    [["plan", "--without-node=gpu-b1"], ["plan", "--config=default", f"--config={BUSY}/scheduler.yaml"], ["queues"]],
    ids=["drain", "comparison", "queues"],
)
def test_json_keys(command):
    printed = CliRunner().invoke(new_app(), [*command, str(BUSY), "-o", "json"]).stdout
    keys = set(re.findall(r'"(\w+)":', printed)) - {"cpu", "memory"}
    assert keys
    assert keys <= set(quoted(prose(PAGES["planning.md"])))


def test_the_json_keys_of_jobs():
    keys = {field.encode_name for part in (JobRow, PodCounts, PastEviction) for field in msgspec.structs.fields(part)}
    assert keys <= set(quoted(section("researchers.md", "Use the list in a script")))


def test_reasons():
    codes = in_code(r'^    code = "(\w+)"')
    assert codes >= NOT_OF_WAITING_JOBS
    assert listed("scheduling.md", "Why a job waits") == codes - NOT_OF_WAITING_JOBS | COMPUTED_REASONS


def test_annotations_and_labels():
    """Those that are only given to the pods of a Volcano Job in a file are its controller's, and not read."""
    key = r"(?:[a-z.]*(?:volcano|lahar)\.sh|scheduling\.k8s\.io|katalyst\.kubewharf\.io)/(?!v\d)[a-z_-]*[a-z]"
    sources = (text for file, text in CODE.items() if file.name != "volcano_job.py")
    used = {found for text in sources for found in re.findall(f'"({key})"', text)}
    used |= {each for each in ANNOTATIONS_READ if re.fullmatch(key, each)}
    elsewhere = set(re.findall(key, PAGES["agent.md"] + PAGES["simulation.md"] + PAGES["devices.md"]))
    elsewhere |= set(re.findall(key, PAGES["controller.md"]))
    assert used - elsewhere <= listed("jobs.md", "Annotations and labels") <= used


def test_events():
    event = r'Notice(?:\.cut_to_fit)?\(\s*"(\w+)"'
    sources = [text for file, text in CODE.items() if file.parts[0] in ("service", "runtime")]
    recorded = {reason for text in sources for reason in re.findall(event, text)}
    assert "Evict" in recorded
    assert recorded - set(quoted(PAGES["controller.md"])) <= listed("jobs.md", "Status and Events", table=1)
    assert {"WouldEvict"} <= in_code(event, of_agent=True) <= set(quoted(section("agent.md", "Monitoring")))


def test_the_scheduler_s_own_metrics():
    """Those with Volcano's names are compared with what a live process serves."""
    assert {name.removesuffix("_total") for name in listed("operating.md", "Metrics")} == in_code(r'"(lahar_\w+)",')
