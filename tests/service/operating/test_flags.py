import json
import re

import pytest
from typer.testing import CliRunner

from lahar.cli.app import new_app
from lahar.manifests import InputError
from testbed.builders import gang, node, queue
from tests.service.evictor.scenes import occupied, urgent
from tests.service.operating.probes import HEALTH, METRICS, probe

OF_VOLCANO_S_CHART = [
    *("--logtostderr", "--enable-pprof=true", "--leader-elect=false", "--kube-api-qps=2000", "--kube-api-burst=2000"),
    *("--schedule-period=1s", "--node-worker-threads=20", "--feature-gates=A=true,B=false", "-v=3", "2>&1"),
]


@pytest.fixture
def settings_of(monkeypatch):
    """What `lahar run` would be started with."""
    seen = []

    async def serve(source, cluster, settings):
        seen.append(settings)

    def settings_of(*arguments):
        CliRunner().invoke(new_app(), ["run", *arguments], catch_exceptions=False)
        return seen.pop()

    monkeypatch.setattr("lahar.service.serve", serve)
    monkeypatch.setattr("lahar.cli.run.answer_early_signals", lambda: None)
    monkeypatch.setattr("lahar.runtime.logs.log_to_standard_error", lambda *_: None)
    return settings_of


def test_it_runs_on_the_arguments_of_volcano_s_chart_and_notes_those_without_effect(lahar):
    process = lahar(*OF_VOLCANO_S_CHART, *HEALTH, *METRICS)
    process.wait_for("scheduling")
    assert probe(process, "/healthz") == (200, "ok")
    noted = re.findall(r"--(\S+) has no effect", process.log)
    assert noted == ["logtostderr", "enable-pprof", "schedule-period", "node-worker-threads", "feature-gates"]


def test_it_keeps_to_its_scheduler_names_and_its_nodes(lahar, admin, view):
    admin.create(node("a", labels={"pool": "web"}), node("b", gpu=8, labels={"pool": "train"}), node("c", gpu=8))
    ours = {"spec": {"schedulerName": "lahar"}}
    admin.create(*gang("theirs", 1), *gang("first", 1, gpu=8, **ours), *gang("second", 1, gpu=8, **ours))
    lahar("--scheduler-name=lahar", "--node-selector=pool:train,pool:serve")
    assert "1 of 1 node" in view.wait_reason("PodGroup", "second", "NoNodeFits")["message"]
    assert view.nodes() == {"first-0": "b"}
    admin.patch("Node", "c", {"metadata": {"labels": {"pool": "serve"}}})
    view.wait_bound("second-0")
    assert view.nodes() == {"first-0": "b", "second-0": "c"}


def test_without_priority_classes_nobody_preempts(lahar, admin, view, preempting):
    admin.create(*occupied("a"), *urgent("urgent"))
    lahar(preempting, "--priority-class=false")
    view.wait_reason("PodGroup", "urgent", "NoNodeFits")
    assert view.terminating() == set()


def test_plan_takes_a_node_selector_too(tmp_path):
    manifests = [queue(), node("a"), node("b", labels={"pool": "train"}), *gang("g", 1, cpu=1)]
    (file := tmp_path / "all.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
    planned = CliRunner().invoke(new_app(), ["plan", str(file), "-o", "json", "--node-selector", " pool : train "])
    assert json.loads(planned.stdout)["binds"] == [{"pod": "default/g-0", "node": "b", "devices": []}]


@pytest.mark.parametrize(
    ("arguments", "read", "value"),
    [
        ([], lambda s: (s.election.lease.key, s.election.duration), ("volcano-system/volcano", 15)),
        (["--leader-elect=False"], lambda s: s.election, None),
        (["--leader-elect=0", "--leader-elect"], lambda s: s.election.retry_period, 2),
        (["--leader_elect_resource_name", "a", "--lock-object-namespace=b"], lambda s: s.election.lease.key, "b/a"),
        (["-v", "4"], lambda s: s.endpoints.verbosity, 4),
        (["--v=5", "--schedule-period", "5s", "--vmodule=a=1"], lambda s: s.endpoints.verbosity, 5),
        (["--scheduler-name=a,b", "--scheduler-name", "c"], lambda s: s.scheduler_names, {"a,b", "c"}),
        (["--kubeconfig=", "--master", ""], lambda s: (s.kubeconfig, s.master), (None, None)),
        (["--tls-cert-file=", "--tls_private_key_file=", "--scheduler-conf="], lambda s: s.endpoints.health_tls, None),
        (["--default-queue", "--log_dir"], lambda s: s.default_queue, "--log_dir"),
        (["--controllers=Queue, "], lambda s: s.controllers, {"queue"}),
        (["--dry-run=true", "--cache-dumper=false"], lambda s: (s.is_dry_run, s.endpoints.dump_folder), (True, None)),
    ],
)
def test_flags_are_read_as_go_reads_them(settings_of, arguments, read, value):
    assert read(settings_of(*arguments)) == value


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("--leader-elect=maybe", "true or false"),
        ("--leader-elect-renew-deadline=20s", "must be longer"),
        ("--leader-elect-retry-period=2", "retry-period: a duration such as"),
        ("--leader-elect-lease-duration=600000h", "at most 2,147,483,647 seconds"),
        ("--node-selector=pool=train", "with a colon"),
        ("--controllers=podgroups", "there is no 'podgroups'"),
        ("--controllers=none,queue", "`none` alone"),
        ("--schedule-period", "needs a value"),
        ("--config=a", "calls it --scheduler-conf"),
        ("--tls-cert-file=a", "go together"),
        ("--disable-default-scheduler-config", "needs --scheduler-conf"),
    ],
)
def test_a_senseless_flag_is_named(settings_of, argument, complaint):
    with pytest.raises(InputError, match=complaint):
        settings_of(argument)


def test_the_page_is_on_loopback_unless_it_is_moved_or_switched_off(settings_of):
    assert settings_of().endpoints.page == (("127.0.0.1", 8090), False)
    assert settings_of("--page-address=localhost:9").endpoints.page == (("localhost", 9), True)
    assert settings_of("--page-address=none").endpoints.page is None
