"""What an operator has built around vc-scheduler goes on working: its chart's arguments, and dashboards."""

import re
import signal
import socket
from functools import partial

import pytest
import urllib3
import yaml

from testbed.builders import gang, node, quantities, queue
from testbed.control_plane import LOOPBACK
from testbed.helm import helm
from tests.beside_volcano.scenes import names
from tests.service.harness import RUN
from tests.service.operating.probes import probe

NO_LIMIT = 2**63
"""Where a queue of a tree has no limit, Volcano shows this much or more."""


@pytest.mark.parametrize("elects", ["false", "true"])
def test_lahar_takes_the_arguments_and_the_configuration_that_volcano_s_chart_renders(
    volcano, control_plane, admin, view, spawn, tmp_path, elects
):
    only = "--show-only=templates/scheduler.yaml"
    rendered = helm("template", "volcano", volcano.chart, only, f"--set=custom.leader_elect_enable={elects}")
    release = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    for name, content in release["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(content)
    [container] = release["Deployment"]["spec"]["template"]["spec"]["containers"]
    arguments = [each.replace("/volcano.scheduler", str(tmp_path)) for each in container["args"]]
    on_loopback = (f"--listen-address={LOOPBACK}:0", f"--healthz-address={LOOPBACK}:0")

    admin.create(node("a"), *gang("training", 2, cpu=1))
    process = spawn(*RUN, *on_loopback, *arguments, KUBECONFIG=str(control_plane.kubeconfig))
    view.wait_bound(*names("training", 2))
    assert probe(process, "/healthz") == (200, "ok")
    assert process.metric("lahar_leader") == 1
    assert (admin.get("Lease", "volcano", "volcano-system") is not None) == (elects == "true")
    assert process.stop() == 0
    assert not re.search("WARNING|ERROR", process.log)


def scrape(url):
    """The values of each series of Volcano's, by their labels as written."""
    series = {}
    for name, labels, value in re.findall(
        r"^(volcano_\w+)(\S*) (\S+)$", urllib3.request("GET", url).data.decode(), re.M
    ):
        series.setdefault(name, {})[frozenset(re.findall(r'(\w+)="(.*?)"', labels))] = float(value)
    return series


def label_names(values):
    return {frozenset(dict(labels)) for labels in values}


def bounds(values):
    return {dict(labels).get("le") for labels in values}


def unlike(ours, theirs, names):
    """Both values of each series that both serve, where they differ."""
    pairs = {
        (name, *sorted(labels)): (value, theirs[name][labels])
        for name in names
        for labels, value in ours[name].items()
        if theirs[name].get(labels, NO_LIMIT) < NO_LIMIT
    }
    return {series: pair for series, pair in pairs.items() if pair[0] != pytest.approx(pair[1])}


@pytest.mark.parametrize(
    ("plugin", "ours_alone"),
    [
        ("name: proportion", "volcano_queue_(real_)?capacity_.*"),
        ("name: capacity", "volcano_queue_weight"),
        ("name: capacity, enableHierarchy: true", "volcano_queue_weight"),
    ],
    ids=["proportion", "capacity", "tree"],
)
def test_the_series_under_volcano_s_names_have_its_labels_units_and_buckets(
    vc_scheduler, lahar_run, configuration, admin, view, kubelet, plugin, ours_alone
):
    configuration.write_text(configuration.read_text().replace("name: proportion", plugin))
    deserved, capability = quantities(cpu=20, memory="8Gi", gpu=16), quantities(cpu=100, memory="64Gi", gpu=24)
    admin.create(queue("root"), queue(parent="root", deserved=quantities(cpu=1)), *map(partial(node, gpu=8), "abc"))
    admin.create(queue("team", parent="root", weight=3, deserved=deserved, capability=capability))
    admin.create(*gang("too-large", 1, queue="team", cpu=80))

    def start(name):
        admin.create(*gang(name, 2, queue="team", gpu=4, cpu=2, memory="2Gi"))
        view.wait_status("PodGroup", name, phase="Running", running=2)

    # Each places one job, as some series begin only then.
    process = lahar_run()
    start("first")
    process.send(signal.SIGSTOP)
    with socket.create_server((LOOPBACK, 0)) as spare:
        address = f"{LOOPBACK}:{spare.getsockname()[1]}"
    volcano = vc_scheduler("--enable-metrics", f"--listen-address={address}")
    start("second")
    volcano.wait_cycles(2)
    theirs = scrape(f"http://{address}/metrics")
    volcano.stop()
    process.send(signal.SIGCONT)
    view.wait_caught_up()
    admin.delete("PodGroup", "marker-1")
    process.wait_metric("volcano_unschedule_job_count", 1)
    ours = scrape(re.search(r"serving (\S+)", process.log)[1])

    both = ours.keys() & theirs.keys()
    assert [name for name in ours.keys() - both if not re.fullmatch(ours_alone, name)] == []
    assert {name: label_names(ours[name]) for name in both} == {name: label_names(theirs[name]) for name in both}
    assert {name: bounds(ours[name]) for name in both} == {name: bounds(theirs[name]) for name in both}
    states = [name for name in both if re.match("volcano_(queue|unschedule|job_share|e2e_job_scheduling_start)", name)]
    assert len(states) > 10
    assert unlike(ours, theirs, states) == {}
