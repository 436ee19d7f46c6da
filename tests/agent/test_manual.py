"""docs/agent.md and the chart say what the agent does."""

import pytest
import typer
import yaml

from lahar import agent_plugin
from lahar.cli.app import new_app
from testbed import builders, helm
from testbed.machine import MI
from tests.manual.pages import block, quoted, rows

PAGE = "agent.md"
COMMAND = typer.main.get_command(new_app()).commands["agent"]


def test_every_public_name_is_listed():
    public = {
        name: quoted(attributes) for names, attributes, *_ in rows(PAGE, "What is public") for name in quoted(names)
    }
    assert public.keys() == set(agent_plugin.__all__)
    for name, attributes in public.items():
        kind = getattr(agent_plugin, name)
        declared = {field for each in getattr(kind, "__mro__", ()) for field in getattr(each, "__annotations__", {})}
        assert set(attributes) <= declared | set(dir(kind))


def test_the_examples_work(bench):
    bench.start(**yaml.safe_load(block(PAGE, "yaml")))
    assert [*bench.judge.plugins] == ["memory", "watermarks", "overuse"]
    exec(block(PAGE, "python"), scope := {})
    bench.start(scope["CpuStall"], period="5s", plugins={"cpu-stall": {"hold": "20s"}})
    (bench.machine.proc / "pressure/cpu").write_text("some avg10=55.00 avg60=0.00 avg300=0.00 total=0\n")
    bench.pod("batch", MI, batch=True)
    began = bench.now

    def work():
        bench.machine.work(5, busy=1)
        bench.use("batch", MI, cpu_seconds=2 * (bench.now - began))

    assert (bench.run(40, work), bench.taints) == (["batch"], {"example.com/cpu-stall"})


@pytest.mark.usefixtures("binaries")
def test_the_chart_grants_what_is_listed_and_a_dry_run_cannot_act():
    def rights(**values):
        release = helm.render_agent("rbac", **values)
        return {(name, verb) for kind in ("ClusterRole", "Role") for _, name, verb in helm.granted(release[kind])}

    listed = {
        (name, verb)
        for names, verbs, *_ in rows(PAGE, "Permissions")
        for name in quoted(names)
        for verb in quoted(verbs)
    }
    assert rights(dryRun=False) == listed
    assert rights(dryRun=True) == listed - {("nodes", "patch"), ("pods/eviction", "create")}
    values = yaml.safe_load((helm.CHART / "values.yaml").read_text())["agent"]
    assert {name for cell, *_ in rows(PAGE, "The chart") for name in quoted(cell)} == values.keys()


def test_the_daemon_set_is_off_then_dry_and_the_server_and_the_command_take_it(admin):
    assert "DaemonSet" not in helm.render()
    configuration = {"clusterBudget": 1000, "plugins": {"memory": {"hard": "5%"}, "overuse": {}}}
    values = {"configuration": configuration, "pluginsConfigMap": "own", "kubelet": {"insecureTLS": True}}
    release = helm.render_agent("daemonset", **values)
    assert yaml.safe_load(release["ConfigMap"]["data"]["agent.yaml"]) == configuration
    admin.create(
        builders.namespace(helm.NAMESPACE), *release.values(), helm.render_agent("cleanup", dryRun=False)["Job"]
    )
    template = release["DaemonSet"]["spec"]["template"]
    assert not helm.render()["Service"]["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    given = COMMAND.make_context("agent", template["spec"]["containers"][0]["args"][1:]).params
    assert (given["dry_run"], given["kubelet_insecure_tls"]) == (True, True)
    assert given["budget_lease"] == f"{helm.NAMESPACE}/lahar-agent"
