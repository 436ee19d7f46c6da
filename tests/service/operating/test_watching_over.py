"""Health, the log, signals and metrics."""

import json
import re
import signal
import socket
import subprocess

import urllib3

from testbed.audit import auditor
from testbed.builders import GPU, gang, node, pod, queue
from testbed.proxy import ALWAYS, Answer
from testbed.waiting import eventually
from tests.manual.pages import quoted, rows
from tests.scheduler.harness import config
from tests.service.evictor.scenes import occupied, urgent
from tests.service.harness import LAHAR
from tests.service.operating.probes import HEALTH, METRICS, probe, records

HANGS = """
import pathlib, time
class Odd(Plugin):
    name = "odd"
    def flaw(self, job):
        while not pathlib.Path({release!r}).exists():
            time.sleep(0.01)
"""
RAISES = """
class Odd(Plugin):
    name = "odd"
    def flaw(self, job):
        return 1 / 0 if job.name == "bad" else None
"""


def test_it_is_ready_only_once_it_has_read_the_cluster_and_can_say_so_over_tls(lahar, proxy, control_plane):
    proxy.inject(Answer(429, retry_after=1), r"/pods\?limit", times=ALWAYS)
    tls = (f"--tls-cert-file={control_plane.certificate}", f"--tls-private-key-file={control_plane.key}")
    process, trust = lahar(*HEALTH, *tls), {"ca_certs": control_plane.certificate}
    eventually(lambda: proxy.count(r"/pods\?limit"))
    assert probe(process, "/healthz", **trust) == (200, "ok")
    assert probe(process, "/readyz", **trust) == (503, "reading the cluster")
    proxy.heal()
    process.wait_for("scheduling")
    assert probe(process, "/readyz", **trust) == (200, "ok")
    assert "serving https://" in process.log


def test_it_is_unhealthy_for_as_long_as_the_loop_is_stuck(with_plugin, admin, view, tmp_path):
    release = tmp_path / "release"
    process = with_plugin(HANGS.format(release=str(release)), *HEALTH, "--healthz-timeout=500ms")
    process.wait_for("scheduling")
    eventually(lambda: probe(process, "/healthz") == (200, "ok"))
    admin.create(node("a"), *gang("g", 1, cpu=1))
    eventually(lambda: re.search("has not come round for [2-9] s", probe(process, "/healthz")[1]))
    assert probe(process, "/readyz")[0] == 503
    release.touch()
    view.wait_bound("g-0")
    eventually(lambda: probe(process, "/healthz") == (200, "ok"))


def test_a_plugin_that_raises_stops_only_the_job_that_it_raises_for(with_plugin, admin, view, control_plane):
    admin.create(node("a"), *gang("bad", 2, cpu=1), *gang("good", 2, cpu=1))
    with auditor(control_plane) as audit:
        process = with_plugin(RAISES, *METRICS)
        assert "ZeroDivisionError" in view.wait_reason("PodGroup", "bad", "PluginFailed")["message"]
        audit.check(may_wait={"bad"})
    assert set(view.nodes()) == {"good-0", "good-1"}
    assert process.metric("lahar_plugin_failures_total", plugin="odd") >= 1
    [line] = (line for line in process.log.splitlines() if "plugin odd failed" in line)
    assert "in flaw" in line
    process.forget_log()


def test_the_log_says_why_a_job_was_killed(lahar, admin, view, preempting, kubelet):
    admin.create(*occupied("a", 2), *urgent("urgent"))
    process = lahar(preempting, "--log-format=json", "--schedule-period=1s")
    view.wait_bound("urgent-0")
    job = {"job": "default/urgent", "queue": "default", "priority": 1000}
    [admitted], [started] = records(process, "admit"), records(process, "start")
    assert job.items() <= admitted.items()
    assert (job | {"pods": {"urgent-0": "a"}, "request": f"8 {GPU}"}).items() <= started.items()
    evictions = eventually(lambda: len(found := records(process, "evict")) == 2 and found)
    assert {line["pod"] for line in evictions} == {"default/on-a-0", "default/on-a-1"}
    why = {"outcome": "accepted", "action": "preempt", "node": "a", "job": "default/on-a", "priority": 0}
    why |= {"wholeJob": True, "claimant": "default/urgent", "claimantQueue": "default", "claimantPriority": 1000}
    assert why.items() <= evictions[0].items()
    assert "priority" in evictions[0]["ground"]


def test_the_log_level_changes_for_a_while_through_the_socket(lahar, admin, tmp_path_factory, monkeypatch):
    def ask(target):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(path))
            connection.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
            head, _, body = connection.makefile().read().partition("\n\n")
        return int(head.split()[1]), body

    path = (folder := tmp_path_factory.mktemp("s")) / "klog-klog.sock"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    process = lahar("-v=3", DEBUG_SOCKET_DIR=str(folder))
    process.wait_for("scheduling")
    assert path.stat().st_mode & 0o777 == 0o700
    assert ask("/getlevel") == (200, "Current klog log level: 3\n")
    for query in (
        "",
        "level=4",
        "level=0&duration=1m",
        "level=x&duration=1m",
        "level=4&duration=1",
        "level=4&duration=0",
    ):
        assert ask(f"/setlevel?{query}")[0] == 400

    assert ask("/setlevel?level=5&duration=300ms")[0] == ask("/setlevel?level=6&duration=1h")[0] == 200
    admin.create(*gang("g", 1))
    process.wait_for("DEBUG default/g waits: there is no node")
    process.wait_for("TRACE PATCH /apis/scheduling.volcano.sh")
    assert ask("/getlevel")[1].endswith(" 6\n")
    ask("/setlevel?level=4&duration=1ms")
    eventually(lambda: ask("/getlevel")[1].endswith(" 3\n"))


def test_signals_dump_a_state_that_plan_reads_and_log_its_figures(lahar, admin, view, preempting, tmp_path):
    secret = {"containers": [{"name": "main", "image": "busybox", "env": [{"name": "KEY", "value": "hunter2"}]}]}
    admin.create(node("a", gpu=8), *gang("g", 2, gpu=8), pod("old", on="a", spec=secret))
    with (tmp_path / "scheduler.conf").open("a") as file:
        file.write("owner: \N{VOLCANO}\n")
    process = lahar(preempting, f"--cache-dump-dir={tmp_path}")
    reason = view.wait_reason("PodGroup", "g", "NoNodeFits")["message"]
    process.send(signal.SIGUSR1)
    process.send(signal.SIGUSR2)
    process.wait_for("dumped the state")
    process.wait_for('pods={"Pending":2,"Running":1}')
    [dump] = tmp_path.glob("snapshot-*.json")
    assert "hunter2" not in dump.read_text()
    planned = subprocess.run([*LAHAR, "plan", dump, "-o", "json"], capture_output=True, check=True)
    assert [each["message"] for each in json.loads(planned.stdout)["pending"]] == [reason]


def test_metrics_follow_jobs_and_queues_and_go_with_them(lahar, admin, view, kubelet):
    team = {"queue": "team", "gpu": 4, "cpu": 2}
    manifests = [queue("team", weight=3, capability={GPU: "16"}), *gang("runs", 2, **team), *gang("waits", 3, **team)]
    admin.create(node("a", gpu=8), *manifests)
    process = lahar(*METRICS)
    view.wait_status("PodGroup", "runs", phase="Running")
    of_team, gpus = {"queue_name": "team"}, {"queue_name": "team", "resource": GPU}
    expected = [
        ("volcano_queue_allocated_milli_cpu", of_team, 4000),
        ("volcano_queue_allocated_scalar_resources", gpus, 8000),
        ("volcano_queue_request_scalar_resources", gpus, 20_000),
        ("volcano_queue_deserved_scalar_resources", gpus, 8000),
        ("volcano_queue_capacity_scalar_resources", gpus, 16_000),
        ("volcano_queue_real_capacity_scalar_resources", gpus, 8000),
        ("volcano_queue_share", of_team, 1),
        ("volcano_queue_weight", of_team, 3),
        ("volcano_job_share", {"job_ns": "default", "job_id": "runs"}, 1),
        ("volcano_unschedule_job_count", {}, 1),
        ("volcano_unschedule_task_count", {"job_id": "waits"}, 3),
        ("volcano_task_scheduling_latency_milliseconds_count", {"stage": "Bound"}, 2),
        ("lahar_binds_total", {"outcome": "bound"}, 2),
    ]
    for name, labels, value in expected:
        process.wait_metric(name, value, **labels)
    assert process.metric("volcano_action_scheduling_latency_milliseconds_count", action="allocate") > 0
    assert process.metric("volcano_e2e_job_scheduling_duration", job_name="runs", queue="team") > 0
    for name, labels in (("lahar_queue_oldest_wait_seconds", of_team), ("lahar_queue_resource_seconds_total", gpus)):
        assert 0 < process.metric(name, **labels) < process.metric(name, **labels)

    served = set(re.findall(r"^# TYPE ((?:lahar|volcano)_\w+)", process.page(), re.MULTILINE))
    names = [name for names, _ in rows("metrics.md", "Volcano's metrics") for name in quoted(names)]
    patterns = [re.sub("<.*>", "[a-z_]+", name) for name in names]
    assert [name for name in served if name.startswith("volcano_") and not re.fullmatch("|".join(patterns), name)] == []
    unserved = [each for each in patterns if not any(re.fullmatch(each, name) for name in served)]
    assert unserved == ["volcano_queue_pod_group_[a-z_]+_count"]  # The Queue controller is off.

    for each in manifests:
        admin.delete(each["kind"], each["metadata"]["name"], force=True)
    # What users have used stays, since that is history.
    series = re.compile('^(?!lahar_user_).*"(team|runs|waits)"', re.MULTILINE)
    eventually(lambda: not series.search(process.page()), "their series to go")


def test_metrics_and_a_queues_status_count_models_and_node_groups(lahar, admin, view, kubelet, tmp_path):
    model, group = "nvidia.com/gpu.product", "volcano.sh/nodegroup-name"
    mig, h100 = "nvidia.com/mig-3g.40gb", "gpu.lahar.sh/H100"
    affinity = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["all"]}}
    limits = {"volcano.sh/nodegroup-resource-limits": '{"all": {"cpu": "2500m"}}'}
    admin.create(
        node("a", labels={model: "H100", group: "all"}, **{mig: 2}),
        node("b", labels={model: "L4", group: "all"}, gpu=8),
        queue("team", capability={h100: "0.5"}, affinity=affinity, annotations=limits),
        *gang("slice", 1, queue="team", cpu=1, **{mig: 1}),
        *gang("whole", 1, queue="team", cpu=1, gpu=3),
    )
    (path := tmp_path / "scheduler.yaml").write_text(
        json.dumps(config(["gang", "predicates", "capacity", "nodegroup"]))
    )
    process, team = lahar(*METRICS, f"--scheduler-conf={path}"), {"queue_name": "team"}
    for name, labels, value in [
        ("lahar_queue_gpus", team | {"model": "L4"}, 3),
        ("lahar_queue_gpus", team | {"model": "H100"}, 0.428),
        ("lahar_devices_capacity", {"resource": "gpu.lahar.sh/L4"}, 8),
        ("volcano_queue_allocated_scalar_resources", team | {"resource": h100}, 428),
        ("volcano_queue_capacity_scalar_resources", team | {"resource": h100}, 500),
        ("lahar_queue_node_group_used", team | {"node_group": "all", "resource": "cpu"}, 2),
        ("lahar_queue_node_group_limit", team | {"node_group": "all", "resource": "cpu"}, 2.5),
    ]:
        process.wait_metric(name, value, **labels)
    assert "@all" not in process.page()
    eventually(lambda: admin.get("Queue", "team")["status"].get("allocated", {}).get(h100) == "428m")


def test_jobs_without_a_queue_share_one_wait_metric(lahar, admin, view):
    def labels():
        return set(re.findall(r'queue(?:_name)?="(.*?)"', process.page()))

    def wait():
        return process.metric("lahar_queue_oldest_wait_seconds", queue_name="(none)")

    admin.create(node("a"), *gang("stranded", 1, cpu=1), pod("ungrouped", "deleted", on="a", cpu=1))
    process = lahar("--enable-metrics", "--listen-address=127.0.0.1:0")
    view.wait_bound("stranded-0")
    admin.delete("PodGroup", "stranded")
    view.wait_caught_up()
    admin.delete("PodGroup", "marker-1")
    eventually(lambda: wait() == 0, "running pods not to count as waiting")

    misspelt = [*gang("first", 1, queue="defualt"), *gang("second", 1, queue="deafult")]
    for manifests, jobs in ((misspelt, 2), ([pod("orphan", "no-such-group")], 1)):
        admin.create(*manifests)
        process.wait_metric("volcano_unschedule_job_count", jobs)
        assert wait() > 0
        assert labels() == {"root", "default", "(none)"}
        for each in manifests:
            admin.delete(each["kind"], each["metadata"]["name"])
        eventually(lambda: wait() == 0, "the wait to end")


def test_a_token_file_keeps_the_metrics_from_whoever_lacks_the_token(lahar, tmp_path):
    def status(authorization=None):
        return urllib3.request("GET", url, headers={"Authorization": authorization} if authorization else {}).status

    file = tmp_path / "metrics-token"
    process = lahar(*METRICS, f"--metrics-token-file={file}")
    assert (process.exit_status(), "No such file" in process.log) == (2, True)

    file.write_text("\ufeffold\r\n")
    process = lahar(*METRICS, f"--metrics-token-file={file}")
    process.wait_for("/metrics")
    url = re.search(r"serving (\S+/metrics)", process.log)[1]
    assert {status(each) for each in (None, "Bearer", "Bearer ol", "Bearer \xf6ld", "Basic old", "old")} == {401}
    assert status("Bearer old") == status("bearer old") == 200
    file.write_text("new")
    assert (status("Bearer old"), status("Bearer new")) == (401, 200)
    file.write_text("\n")
    assert status() == status("Bearer ") == 503


def test_a_refused_configuration_shows_until_it_is_mended(lahar, preempting, tmp_path):
    process, file = lahar(preempting, *METRICS), tmp_path / "scheduler.conf"
    process.wait_for("scheduling")
    good = file.read_text()
    for text, stale in (("actions: nonsense", 1), (good, 0)):
        file.write_text(text)
        process.wait_metric("lahar_configuration_stale", stale)
