"""The chart's dashboard in a real Prometheus, on what a real scheduler and Job controller have served."""

import json
import re
import time
from collections import defaultdict
from math import isfinite

from prometheus_client.parser import text_string_to_metric_families

from testbed import builders as b, helm
from testbed.prometheus import Series, prometheus
from testbed.waiting import eventually
from tests.scheduler.harness import stamp
from tests.service.evictor.scenes import ConfigurationFile, urgent
from tests.service.harness import LAHAR
from tests.service.job_controller.scenes import task, vcjob
from tests.service.operating.probes import METRICS, records

MODEL = "nvidia.com/gpu.product"
VARIABLES = {
    "$namespace": helm.NAMESPACE,
    "$job": helm.RELEASE,
    "$queue": ".*",
    "$resource": b.GPU,
    "$__rate_interval": "5m",
}


def stating(runtime):
    return {"annotations": {"lahar.sh/runtime": runtime}}


def nodes():
    now = time.time()
    window = {"lahar.sh/maintenance": f"{stamp(now - 60)}/{stamp(now + 9000)}"}
    yield from (b.node(name, gpu=8, labels={MODEL: "H100"}) for name in "abc")
    yield b.node("serviced", gpu=4, labels={MODEL: "L4"}, annotations=window)
    yield b.node("cordoned", gpu=2, spec={"unschedulable": True})


def running():
    """Node a has a victim, node b has 3 idle GPUs beside a broken gang, and node c is full."""
    began, high = {"startTime": stamp(time.time() - 3600)}, {"priorityClassName": "high"}
    yield from b.gang("victim", 1, on="a", gpu=8, status=began)
    yield from b.gang("broken", 1, min_member=2, on="b", gpu=5, group_fields=high | stating("1h"))
    yield from b.gang("steady", 1, on="c", gpu=8, group_fields=high | stating("2h"))


def series_of(pages, job):
    """Returns the series of these pages of /metrics, each of which is given under its time."""
    samples = defaultdict(dict)
    for at, page in pages.items():
        for sample in (each for family in text_string_to_metric_families(page) for each in family.samples):
            labels = sample.labels | {"__name__": sample.name, "job": job, "pod": "one", "namespace": helm.NAMESPACE}
            samples[frozenset(labels.items())][at] = sample.value
    return [Series(dict(labels), values) for labels, values in samples.items()]


def queries_of(dashboard):
    """Yields the title, the PromQL and the labels in the legend of each panel's queries, and of each variable's."""
    for panel in dashboard["panels"]:
        for target in panel.get("targets", ()):
            yield panel["title"], target["expr"], re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            yield variable["name"], series, [label]


def test_the_series_are_right_and_every_query_gets_data(lahar, admin, view, kubelet, control_plane, spawn, tmp_path):
    admin.create(b.priority_class("high", 1000), b.queue(), *nodes(), *running())
    file = ConfigurationFile(tmp_path / "scheduler.conf")
    file.plugins += [{"name": "reservation"}, {"name": "proportion"}]
    file.write(hourlyBudget=100)
    process = lahar(f"--scheduler-conf={file.path}", "--log-format=json", *METRICS)
    flags = (f"--kubeconfig={control_plane.kubeconfig}", "--leader-elect=false", "--listen-address=127.0.0.1:0")
    controller = spawn(*LAHAR, "controller", *flags)
    process.wait_metric("lahar_broken_gangs", 1, queue_name="default")
    controller.wait_metric("lahar_controller_leader", 1)
    early = process.page(), controller.page()

    admin.create(*urgent("urgent"))
    view.wait_bound("urgent-0")
    admin.create(*b.gang("next", 1, gpu=8, group_fields=stating("1h")), *b.gang("lost", 1, queue="made-up", cpu=1))
    admin.create(vcjob(task("main", cpu="1000")))
    controller.wait_metric("lahar_controller_jobs", 1, phase="Pending")
    file.reload(process, hourlyBudget=100, reclaim="off")
    assert records(process, "reload")[-1]["changes"] == ["evictions.reclaim: (default) -> off"]
    for name, value, labels in (
        ("lahar_gpus", 21, {"model": "H100", "state": "used"}),
        ("lahar_gpus", 3, {"model": "H100", "state": "reserved"}),
        ("lahar_gpus", 4, {"model": "L4", "state": "maintenance"}),
        ("lahar_gpus", 2, {"model": "(none)", "state": "unavailable"}),
        ("lahar_gpus", 30, {}),
        ("lahar_waiting_jobs", 1, {"queue_name": "(none)", "reason": "NoQueue"}),
        ("lahar_waiting_jobs", 1, {"queue_name": "default", "reason": "Reserved"}),
        ("lahar_queue_wait_seconds_count", 1, {"queue_name": "default"}),
        ("lahar_queue_evicted_pods_total", 1, {"queue_name": "default"}),
        ("lahar_maintenance_nodes", 1, {"state": "under_way"}),
        ("lahar_eviction_brake", 1, {"action": "reclaim", "setting": "off"}),
    ):
        process.wait_metric(name, value, **labels)
    assert 8 * 3600 <= process.metric("lahar_queue_lost_gpu_seconds_total", queue_name="default") < 8 * 4000
    assert "made-up" not in process.page()

    dashboard, now = json.loads(helm.render_dashboard()["data"]["lahar.json"]), int(time.time())
    with prometheus(tmp_path / "prometheus") as server:
        jobs = (helm.RELEASE, f"{helm.NAMESPACE}/{helm.RELEASE}-controller")
        for job, first, each in zip(jobs, early, (process, controller), strict=True):
            server.write(series_of({now - 120: first, now - 60: each.page(), now: each.page()}, job))
        queries = list(queries_of(dashboard))
        assert len(queries) > 30
        for title, query, legend in queries:
            found = server.query(re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query), now)
            assert any(isfinite(float(each["value"][1])) for each in found), title
            assert all(set(legend) <= each["metric"].keys() for each in found), title

    admin.delete("Queue", "default")
    eventually(lambda: 'queue_name="default"' not in process.page(), "the queue's series to go")
