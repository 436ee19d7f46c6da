"""Users' plugins as the `lahar` command finds them."""

import json
import os
import subprocess
import sys
from zipfile import ZipFile

import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from lahar import catalog
from lahar.cli.app import new_app
from lahar.manifests import Document
from lahar.report.preflight import Report
from lahar.scheduler import ConfigurationError
from lahar.service.preflight.checks import check_configuration
from lahar.testing import gang, node
from tests.commands import dump
from tests.scheduler.harness import config

SOURCE = '''
from lahar.plugin import Action, Plugin

class Favourite(Plugin):
    """Prefers one node."""

    name = "favourite"
    node: str = "b"
    """Its name."""

    def score_node(self, shape, node):
        return node.name == self.node

class Greedy(Action):
    name = "greedy"

    def act(self, cycle):
        for job in cycle.waiting():
            cycle.start(job)
'''
CLUSTER = dump(node("a"), node("b"), gang("g", 1, cpu=1))
LAYOUT = config(["gang", "favourite"], actions="enqueue, greedy")


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "plugins").mkdir()
    (folder / "mine.py").write_text(SOURCE)
    return folder


def install(site, **files):
    """Builds the wheel of a package `acme`, and has pip install it."""
    info = "acme-1.2.dist-info"
    files = {f"acme/{name}.py": text for name, text in files.items()} | {
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.2\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": (
            "[lahar.plugins]\nfavourite = acme.good:Favourite\ngreedy = acme.good:Greedy\nflaky = acme.bad:Flaky\n"
        ),
        f"{info}/RECORD": "",
    }
    with ZipFile(wheel := site.parent / "acme-1.2-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    pip = [sys.executable, "-m", "pip", "install", "--isolated", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", site, wheel], check=True, capture_output=True)


@pytest.mark.slow
def test_a_package_installed_beside_lahar_changes_a_plan_and_is_not_touched_unless_it_is_named(tmp_path):
    install(site := tmp_path / "site", __init__="", good=SOURCE, bad="import nowhere")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])}

    def plan(layout):
        (file := tmp_path / "scheduler.conf").write_text(yaml.safe_dump(layout))
        command = [sys.executable, "-X", "importtime", "-m", "lahar", "plan", "-", "-o", "json", "--config", file]
        return subprocess.run(command, input=CLUSTER, env=environment, cwd=tmp_path, capture_output=True, text=True)

    plain, changed, refused = plan(config(["gang"])), plan(LAYOUT), plan(config(["gang", "flaky"]))
    assert [json.loads(done.stdout)["binds"][0]["node"] for done in (plain, changed)] == ["a", "b"]
    assert ["lahar.discovery" in done.stderr for done in (plain, changed)] == [False, True]
    broken = "the entry point flaky = acme.bad:Flaky: cannot be loaded: ModuleNotFoundError: No module named 'nowhere'"
    assert f"a plugin that it does not name is skipped: {broken}" in changed.stderr
    assert refused.returncode == 2
    assert f"'flaky' cannot be used: {broken}" in refused.stderr


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("class A:\n  name = 'other'\n   x", r"bad\.py: cannot be loaded: IndentationError: .*line 3"),
        ("name = 'other'\nraise SystemExit(3)", r"bad\.py:2: cannot be loaded: SystemExit: 3"),
        ("class A:\n  name = 'other'", r"bad\.py: defines no Plugin or Action"),
        (
            "import lahar.plugin as p\nclass A(p.Plugin):\n  name = 'other'\n  x: 'Missing' = 1",
            "types of its arguments",
        ),
        ("import lahar.plugin as p\nclass A(p.Plugin): name = 'other'\nclass B(A): pass", "two plugins are named"),
    ],
)
def test_a_broken_file_matters_only_if_it_is_named(folder, source, complaint):
    (folder / "bad.py").write_text(source)
    assert [entry.kind.name for entry in catalog.load(LAYOUT, folder).configuration.tiers[0]] == ["gang", "favourite"]
    with pytest.raises(ConfigurationError, match=complaint):
        catalog.load(config(["gang", "other"]), folder)


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbf" + SOURCE.encode(), SOURCE.replace("\n", "\r\n").encode()])
def test_a_file_is_read_as_editors_save_it(folder, saved):
    (folder / "mine.py").write_bytes(saved)
    assert catalog.load(LAYOUT, folder).warnings == []


def test_a_missing_folder_volcano_s_libraries_and_a_slip_are_named(folder):
    with pytest.raises(ConfigurationError, match="nowhere: cannot be loaded: FileNotFoundError"):
        catalog.load(LAYOUT, folder / "nowhere")
    [unneeded] = catalog.load(config(["gang"]), folder / "nowhere").warnings
    assert unneeded.endswith("nowhere: there is no such folder of plugins")
    (folder / "magic.so").touch()
    loaded = catalog.load(config(["gang", "favorite"]), folder)
    assert loaded.warnings[0].endswith("magic.so: is skipped, as Go plugins cannot be loaded")
    assert loaded.hazards == ["tiers[0].plugins[1]: unknown plugin 'favorite' has no effect; did you mean 'favourite'?"]


def test_preflight_misses_a_plugin_only_without_the_folder(folder):
    for given, findings in ((None, 1), (folder, 0)):
        check_configuration(Document("file", config(["gang", "favourite"])), report := Report(), given)
        assert len(report.findings) == findings


def test_they_are_listed_and_described(folder):
    def lahar(*arguments, **options):
        return CliRunner().invoke(new_app(), [*arguments, f"--plugins-dir={folder}"], catch_exceptions=False, **options)

    listed = {each.pop("name"): each for each in json.loads(lahar("plugins", "-o", "json").stdout)["plugins"]}
    assert listed["favourite"] == {
        "kind": "plugin",
        "origin": str(folder / "mine.py"),
        "summary": "Prefers one node.",
        "hooks": ["score_node"],
        "arguments": [{"name": "node", "default": "b", "meaning": "Its name."}],
    }
    assert (listed["greedy"]["kind"], listed["gang"]["origin"]) == ("action", "Lahar itself")
    checked = lahar("config", "check", "-", input=yaml.safe_dump(LAYOUT))
    assert (checked.exit_code, "Prefers one node." in checked.stdout) == (0, True)
    (folder / "bad.py").write_text("1 / 0")
    assert (lahar("plugins").exit_code, lahar("plugins", "favourite").exit_code) == (1, 0)
    assert "node: b  Its name." in lahar("plugins", "favourite").stdout


def test_every_command_that_takes_a_configuration_takes_the_folder():
    commands = get_command(new_app()).commands
    options = {name: {flag for each in command.params for flag in each.opts} for name, command in commands.items()}
    configured = {name for name, flags in options.items() if flags & {"--config", "--scheduler-conf"}}
    assert {"plan", "run", "preflight"} <= configured <= {name for name in options if "--plugins-dir" in options[name]}
