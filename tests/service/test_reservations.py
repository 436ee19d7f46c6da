"""Reservations and run times, on the real API server."""

import yaml

from lahar.objects.volcano import RUNTIME_ANNOTATION
from testbed.builders import gang, group, manifest, node, pod, quantities
from testbed.waiting import eventually
from tests.scheduler.reservations.scenes import reserving
from tests.service.controllers.scenes import workload
from tests.service.harness import WRITES
from tests.service.job_controller.scenes import task

VOLCANO = "batch.volcano.sh/v1alpha1"


def job(name, runtime, size=1):
    fields = {"annotations": {RUNTIME_ANNOTATION: runtime}, "minResources": quantities(gpu=8 * size)}
    return gang(name, size, gpu=8, group_fields=fields)


def test_a_gang_that_needs_every_node_starts_although_small_jobs_keep_arriving(
    lahar, admin, view, kubelet, proxy, tmp_path
):
    def finish(name):
        view.wait_status("Pod", f"{name}-0", phase="Running")
        admin.patch("Pod", f"{name}-0", {"status": {"phase": "Succeeded"}}, status=True)

    (file := tmp_path / "scheduler.conf").write_text(yaml.safe_dump(reserving("overcommit", "drf", "proportion")))
    admin.create(*(node(name, gpu=8) for name in "abc"), *job("a0", "1h"), *job("a1", "1h"), *job("a2", "1h"))
    process = lahar(f"--scheduler-conf={file}")
    view.wait_bound("a0-0", "a1-0", "a2-0")
    admin.create(*job("big", "1h", 3))
    told = view.wait_reason("PodGroup", "big", "Reserved")["message"]
    assert "expected to start by" in told

    # Each node that comes free goes to a short job, and never to a long one.
    for turn in range(2):
        admin.create(*job(f"long{turn}", "2h"), *job(f"short{turn}", "10m"))
        finish(f"a{turn}")
        view.wait_bound(f"short{turn}-0")
        finish(f"short{turn}")
        assert "reserved for default/big" in view.wait_reason("PodGroup", "long0", "HeldBack")["message"]

    # Another process works out the same from the objects alone.
    assert process.stop() == 0
    lahar(f"--scheduler-conf={file}")
    admin.create(*job("short2", "10m"))
    view.wait_bound("short2-0")
    finish("short2")
    view.wait_status("PodGroup", "short2", phase="Completed")
    assert view.conditions("PodGroup", "big")["Unschedulable"]["message"].split(";")[0] == told.split(";")[0]
    assert proxy.count(f"{WRITES}.*/(big|long.)-./binding") == 0

    finish("a2")
    view.wait_bound("big-0", "big-1", "big-2")
    assert not any(name.startswith("long") for name in view.nodes())


def test_groups_get_the_run_times_of_their_workloads(lahar, admin, proxy):
    def owned_by(owner):
        [made] = admin.create(owner)
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        return {"ownerReferences": [reference | {key: made["metadata"][key] for key in ("name", "uid")}]}

    def runtimes():
        groups = (each["metadata"] for each in admin.list("PodGroup"))
        return {
            each["ownerReferences"][0]["name"]: each.get("annotations", {}).get(RUNTIME_ANNOTATION) for each in groups
        }

    def volcano_job(name, stated=None, **spec):
        return group(
            name, annotations=stated, meta=owned_by(manifest(VOLCANO, "Job", name, spec=spec | {"tasks": [task("a")]}))
        )

    admin.create(volcano_job("silent"), volcano_job("early", runningEstimate="1h30m0s"))
    lahar("--controllers=podgroup").wait_for("scheduling")
    admin.create(volcano_job("stated", {RUNTIME_ANNOTATION: "5m"}, runningEstimate="1h"))
    admin.create(volcano_job("late", runningEstimate="2h"), pod("bare", annotations={RUNTIME_ANNOTATION: "3m"}))
    batch = workload("Job", "batch")
    batch["spec"]["activeDeadlineSeconds"] = 600
    admin.create(pod("batch-0", meta=owned_by(batch)))
    wanted = {"silent": None, "early": "1h30m0s", "stated": "5m", "late": "2h", "bare": "3m", "batch": "600s"}
    eventually(lambda: runtimes() == wanted, "the run times")
    assert proxy.count("batch.volcano.sh") == len(["silent", "early", "late"])
