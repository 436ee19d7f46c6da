"""The configuration file, the command line, and the finding of users' plugins."""

import subprocess

import pytest

from lahar.cli.agent import read_agent_configuration
from lahar.manifests import InputError
from tests.service.harness import LAHAR, bare_environment

PLUGIN = """
from __future__ import annotations
from lahar.agent_plugin import Plugin, Threshold

class {kind}(Plugin):
    name = {name!r}
    limit: Threshold = Threshold("1Gi")
"""


@pytest.fixture
def read(tmp_path):
    def read(text="", **files):
        (file := tmp_path / "agent.yaml").write_text(text)
        (folder := tmp_path / "plugins").mkdir(exist_ok=True)
        for name, source in files.items():
            (folder / f"{name}.py").write_text(source)
        return {plugin.name: plugin for plugin in read_agent_configuration(str(file), folder).plugins}

    return read


@pytest.mark.parametrize("text", ["", "{}", "plugins:", "---\n# nothing\n", '{"plugins": {}}'])
def test_three_plugins_are_on_by_default(read, text):
    assert [*read(text)] == ["memory", "disk", "watermarks"]


def test_sections_enable_disable_and_set(read):
    plugins = read("plugins: {memory: {hard: 1.5Gi, soft: 12.5%}, disk: {enabled: false}, overuse: {dryRun: 'true'}}")
    assert [*plugins] == ["memory", "watermarks", "overuse"]
    assert (plugins["memory"].hard.of(0), plugins["memory"].soft.of(800)) == (3 * 2**29, 100)
    assert plugins["overuse"].dry_run is True


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("quietPeriode: 1m", "agent.yaml: unknown argument 'quietPeriode'.*did you mean 'quietPeriod'"),
        ("plugins: {memroy: {}}", "plugins: unknown plugin 'memroy'.*did you mean 'memory'"),
        ("plugins: {memory: {dryrun: true}}", "plugins.memory: .*did you mean 'dryRun'"),
        ("plugins: {memory: {hard: 5 GB}}", "plugins.memory.hard: '5 GB' cannot be used: a quantity such as 500Mi"),
        ("plugins: {memory: {hard: 120%}}", "plugins.memory.hard: .*from 0% to 100%"),
        ("plugins: {memory: {hard: 5}}", "hard: 5 is less than 1Mi; write a unit"),
        ("plugins: {memory: {hard: }}", "plugins.memory: hard has no value"),
        ("plugins: {memory: false}", "plugins.memory: a map is needed"),
        ("plugins: {disk: {taint: no spaces}}", "plugins.disk.taint: 'no spaces' is no key"),
        ("plugins: {overuse: {ratio: 0.5}}", "ratio: a number from 1 to 1000"),
        ("plugins: {watermarks: {cpuHigh: 0.8}}", "cpuHigh is under cpuLow"),
        ("plugins: [memory]", "agent.yaml: plugins: .* cannot be used"),
        ("period: 5", "agent.yaml: period: 5 cannot be used: a duration"),
        ("clusterBudget: -1", "clusterBudget: -1 cannot be used"),
        ("- period", "a map is needed"),
        ("period: 1s\n---\nperiod: 2s", "agent.yaml:\\d: is a second document"),
        ("period: [", "agent.yaml"),
    ],
)
def test_a_slip_is_refused_and_named(read, text, said):
    with pytest.raises(InputError, match=said):
        read(text)


def test_plugins_are_found_in_a_folder_and_by_entry_point(read, tmp_path, monkeypatch):
    (tmp_path / "packaged_plugin.py").write_text(PLUGIN.format(kind="Packaged", name="packaged"))
    (info := tmp_path / "packaged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: packaged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lahar.agent_plugins]\nany = packaged_plugin:Packaged\n")
    monkeypatch.syspath_prepend(tmp_path)
    files = {name: PLUGIN.format(kind="Own", name=name) for name in ("mine", "unused")} | {"_helper": "1 / 0"}
    plugins = read("plugins: {mine: {limit: 10%}, packaged: }", **files)
    assert (plugins["mine"].limit.of(50), plugins["packaged"].limit.of(50), "unused" in plugins) == (5, 2**30, False)
    (info / "entry_points.txt").write_text("[lahar.agent_plugins]\nany = packaged_plugin:Threshold\n")
    with pytest.raises(InputError, match="the entry point any = packaged_plugin:Threshold: is no Plugin"):
        read()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a": "def ("}, r"a.py: cannot be loaded: SyntaxError.*line 1"),
        ({"a": "\nimport absent"}, "a.py:2: cannot be loaded: ModuleNotFoundError"),
        ({"a": "raise SystemExit"}, "a.py:1: cannot be loaded"),
        ({"a": "x = 1"}, "a.py: defines no Plugin"),
        ({"a": PLUGIN.format(kind="Own", name="")}, "a.py: Own needs a name"),
        (
            {"a": PLUGIN.format(kind="Own", name="disk")},
            "two plugins are named 'disk': one of Lahar itself, and .*a.py",
        ),
        (
            dict.fromkeys("ab", PLUGIN.format(kind="Own", name="x")),
            "two plugins are named 'x': one of .*a.py, and .*b.py",
        ),
        (
            {"a": PLUGIN.format(kind="Own", name="x") + "    other: Absent = 1"},
            "plugins.x: .*cannot be set up: NameError",
        ),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_named(read, files, said):
    with pytest.raises(InputError, match=said):
        read(**files)


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--node=a,b", "--node needs the name of a node"),
        ("--proc-root=absent", "--proc-root: absent/meminfo does not give"),
        ("--budget-lease=name", "--budget-lease: write namespace/name"),
    ],
)
@pytest.mark.slow
def test_a_bad_flag_is_one_line_and_the_scheduler_is_never_imported(machine, tmp_path, flag, said):
    python, *lahar = LAHAR
    command = [python, "-X", "importtime", *lahar, "agent", "--node=n", "--kubeconfig=absent", *machine.flags, flag]
    done = subprocess.run(command, env=bare_environment(tmp_path), capture_output=True, text=True)
    [error] = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    assert (done.returncode, error.startswith(f"error: {said}")) == (2, True)
    assert "lahar.agent.agent" in done.stderr
    assert "numpy" not in done.stderr
    assert "lahar.scheduler" not in done.stderr
