"""Every command that the manual shows is run, in the order of its page, and prints what the page shows."""

import os
import re

import pytest
import yaml

from lahar.scheduler.config.loader import DEFAULT
from testbed import builders
from testbed.binaries import Suite, find_binaries
from testbed.helm import HELM, reader_role
from testbed.waiting import eventually
from tests.commands import every_command
from tests.manual import pages
from tests.manual.not_run import EXCUSES, stand_in_for
from tests.manual.pages import PAGES, ROOT, prose, quoted
from tests.manual.reader import Reader
from tests.service.evictor.scenes import ConfigurationFile, urgent

SHELL_TOOLS = Suite("jq-1.8.2-curl-8", ("jq==1.8.2", "curl=8"), ("jq", "curl"))

LIVE_PAGES = {
    "users.md",
    "installing.md",
    "agent.md",
    "recipes.md",
    "teams.md",
    "input.md",
    "operating.md",
    "volcano.md",
    "researchers.md",
}
"""Each is followed in one of the tests below, on a cluster like the one that it speaks of.

`test_sandbox.py` follows start.md.
"""
OTHER_PAGES = sorted(page for page in PAGES.keys() - LIVE_PAGES - {"start.md"} if any(pages.commands(page)))


@pytest.fixture
def reader(tmp_path, spawn):
    return Reader(tmp_path, spawn)


@pytest.fixture
def operator(reader, control_plane):
    """A reader with a cluster."""
    folders = [str(find_binaries(suite)) for suite in (HELM, SHELL_TOOLS)] + [str(find_binaries())]
    reader.environment["PATH"] = os.pathsep.join([*folders, reader.environment["PATH"]])
    reader.environment["KUBECONFIG"] = str(control_plane.kubeconfig)
    return reader


@pytest.mark.parametrize("page", OTHER_PAGES)
@pytest.mark.slow
def test_a_page_that_needs_no_cluster(reader, page):
    assert reader.follow(page)


def test_installing_and_then_the_agent_and_a_policy(operator, admin):
    operator.follow("installing.md")
    operator.follow("agent.md")
    [agent] = admin.get("DaemonSet", "lahar-agent", "lahar")["spec"]["template"]["spec"]["containers"]
    assert "--dry-run" not in agent["args"]
    operator.follow("teams.md")
    assert admin.get("Queue", "speech")["spec"]["parent"] == "research"
    assert "fairshare" in str(admin.get("ConfigMap", "lahar", "lahar")["data"])


def test_planning_for_a_cluster(operator, admin):
    admin.create(builders.queue(), builders.node("roomy", gpu=16), *builders.gang("live", 1, cpu=1))
    assert len(re.findall(r"default/live +default +1 +roomy", operator.follow("input.md"))) == 2


def test_operating_a_scheduler_that_has_evicted_and_closing_a_queue(operator, admin, view, kubelet):
    admin.create(*map(builders.namespace, ("lahar", "vision")), builders.priority_class("high", 1000))
    victim = builders.gang("detector", 1, on="a", gpu=8, namespace="vision")
    admin.create(builders.queue("vision"), builders.node("a", gpu=8), *victim, *urgent("urgent"))
    admin.create(builders.node("gpu-7", labels={"rack": "r7"}))
    (configuration := ConfigurationFile(operator.home / "scheduler.conf")).write()
    flags = ("--log-format=json", "--leader-elect-resource-namespace=lahar", f"--scheduler-conf={configuration.path}")
    scheduler = operator.start_scheduler(*flags)
    view.wait_bound("urgent-0")
    scheduler.wait_for('"evict"')
    (operator.home / "lahar.log").write_text(scheduler.log)

    printed = operator.follow("operating.md")
    assert re.search(r"^\d{4}-\S+ .*vision/detector-0.*default/urgent", printed, re.MULTILINE)
    assert printed.split()[-1] == "4"

    assert scheduler.stop() == 0
    assert "vision" in operator.follow("users.md")
    operator.start_scheduler("--leader-elect=false")
    assert "gpu-7" in operator.follow("recipes.md")
    eventually(lambda: admin.get("Queue", "vision")["status"]["state"] == "Closed", "the queue to close")


def test_a_researcher_with_rights_in_one_namespace(operator, control_plane, admin, view):
    def submitted(name, api_version, user, **fields):
        owner = {"apiVersion": api_version, "kind": "Job", "name": name, "uid": "u", "controller": True}
        return {"meta": {"ownerReferences": [owner]}, "labels": {"lahar.sh/user": user}} | fields

    here = {"namespace": "vision", "queue": "vision"}
    tune = submitted("tune", "batch.volcano.sh/v1alpha1", "grace", annotations={"lahar.sh/runtime": "1h"})
    admin.create(builders.namespace("vision"), builders.queue("vision"), builders.node("a", gpu=8), reader_role())
    admin.create(*builders.gang("tune-u", 1, on="a", gpu=6, group_fields=tune, **here))
    admin.create(*builders.gang("podgroup-u", 2, gpu=4, group_fields=submitted("sweep", "batch/v1", "ada"), **here))
    (configuration := ConfigurationFile(operator.home / "scheduler.conf")).plugins.append({"name": "reservation"})
    configuration.actions = "enqueue, allocate"
    configuration.write()
    operator.start_scheduler("--leader-elect=false", "--controllers=none", f"--scheduler-conf={configuration.path}")
    eventually(lambda: "Reserved" in str(admin.get("PodGroup", "podgroup-u", "vision")), "the reservation")

    control_plane.kubectl("create", "role", "holder", "-n=vision", "--verb=patch", "--resource=podgroups")
    for name, role in (("reads", "--clusterrole=lahar-reader"), ("holds", "--role=holder")):
        control_plane.kubectl("create", "rolebinding", name, "-n=vision", role, "--user=ada")
    path = control_plane.write_kubeconfig(operator.home / "ada.conf", user={"token": control_plane.token, "as": "ada"})
    path.write_text(path.read_text().replace("    user: testbed", "    user: testbed\n    namespace: vision"))
    operator.environment["KUBECONFIG"] = str(path)
    assert "vision/job/sweep is held\nvision/job/sweep is released\nvision/sweep " in operator.follow("researchers.md")


def test_moving_from_volcano_and_back(operator, admin):
    admin.create(builders.namespace("volcano-system"), *volcano_as_installed())
    assert "Nothing would stop working" in operator.follow("volcano.md")
    scheduler = admin.get("Deployment", "volcano-scheduler", "volcano-system")
    assert (scheduler["metadata"]["generation"], scheduler["spec"]["replicas"]) == (3, 1)
    assert admin.get("Deployment", "lahar", "volcano-system") is None


def volcano_as_installed():
    meta, labels = {"namespace": "volcano-system"}, {"app": "volcano-scheduler"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "s", "image": "vc-scheduler"}]}}
    spec, data = {"selector": {"matchLabels": labels}, "template": pod}, {"volcano-scheduler.conf": yaml.dump(DEFAULT)}
    yield builders.manifest("apps/v1", "Deployment", "volcano-scheduler", meta=meta, spec=spec)
    yield builders.manifest("v1", "ConfigMap", "volcano-scheduler-configmap", meta=meta, data=data)


def test_no_command_hides_in_another_kind_of_block_and_every_excuse_is_needed():
    for page in PAGES:
        for language, text in pages.blocks(page):
            assert language in {"sh", "console", "text", "yaml", "json", "python", "csv", "toml", "mermaid"}, page
            assert language != "text" or not re.search(r"^(\$|lahar|kubectl|helm|make|pip) ", text, re.M), page
    excused = [each.command for page in PAGES for each in pages.commands(page) if stand_in_for(each.command)]
    assert [each.reason for each in EXCUSES if not any(re.match(each.pattern, line) for line in excused)] == []


def test_the_commands_flags_and_targets_that_sentences_name_exist():
    known = every_command()
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = quoted(prose("".join(PAGES.values())))
    for line in (each for each in named if each.startswith("lahar ")):
        typed = max((name for name in known if f"{line} ".startswith(f"{name} ")), key=len)
        flags = {"--help", *(name for each in known[typed].params for name in each.opts)}
        assert typed != "lahar" or line.startswith("lahar -"), line
        assert set(re.findall(r"(?<= )--?[\w-]+", line)) <= flags, line
    assert {each.split()[1] for each in named if each.startswith("make ")} <= set(targets)
