"""Runs a stream of jobs on the cluster of `together.py`, while the scheduler and the controller crash and fail over.

Requests fail at random too. All the same, every job must come to the end that it would have had without any fault.
"""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import cycle

import yaml

from testbed import builders as b
from testbed.admin import RefusedError
from testbed.audit import auditor, holds_node
from testbed.control_plane import ControlPlane
from testbed.kubelet import kubelet
from testbed.proxy import Proxy, proxy
from testbed.soak import together
from testbed.soak.policy_audit import PolicyAuditor
from testbed.soak.replicas import ELECTED, Replicas
from testbed.soak.rounds import inject_fault
from testbed.soak.together import HOLD, JOBSET, MAX_RETRY, NAME, VOLCANO_JOB, Job, Together
from testbed.vgpu_plugin import VgpuPlugin

_CONTROLLERS = (
    "--controllers=job-controller,resourceclaim-controller,garbage-collector-controller,disruption-controller"
)
_STEP_SECONDS = 0.25
_JOBS_BETWEEN_CRASHES = 8
"""Crashes go by the jobs that have ended. By the clock, a slow machine would do little else than start processes."""
_JOBS_AT_ONCE = 36
"""So many ask for about twice the GPUs that there are."""
_STALLED_AFTER = 120
"""It is a fault if no job ends for so many seconds. The longest pause of the scheduler or a controller is shorter."""


def run(
    plane: ControlPlane,
    seconds: float,
    seed: int,
    jobs_at_once: int = _JOBS_AT_ONCE,
    jobs_between_crashes: int = _JOBS_BETWEEN_CRASHES,
) -> Counter[str]:
    """Returns how often each thing has happened. An audit that fails raises an `AssertionError`.

    For so many `seconds`, a new job follows each that ends.
    """
    plane.admin.create(b.crd(*JOBSET.rsplit("/", 1)))
    (configuration := plane.folder / "together.conf").write_text(yaml.safe_dump(together.CONFIGURATION))
    with ExitStack() as stack:
        enter = stack.enter_context
        front, audit = enter(proxy(plane)), enter(auditor(plane, PolicyAuditor))
        enter(kubelet(plane.kubeconfig, ends_pods=True))
        enter(plane.component("kube-controller-manager", _CONTROLLERS, "--kube-api-qps=500", "--kube-api-burst=500"))
        flags = (f"--scheduler-conf={configuration}", "--page-address=none")
        daemons = [
            enter(Replicas(plane, front.url, "run", *ELECTED, *flags, count=2)),
            enter(Replicas(plane, front.url, "controller", *ELECTED, count=2)),
        ]
        return _Stream(plane, front, audit, daemons, seed).play(seconds, jobs_at_once, jobs_between_crashes)


class _Stream:
    """Plays the users, the operator, the JobSet controller and the vGPU device plugin."""

    def __init__(self, plane: ControlPlane, front: Proxy, audit: PolicyAuditor, daemons: list[Replicas], seed: int):
        self._admin, self._front, self._audit, self._daemons = plane.admin, front, audit, daemons
        self._dice = random.Random(f"faults {seed}")
        self._cluster = Together(random.Random(seed), departments=1, rack_size=2, minute=1)
        self._unfinished: dict[str, Job] = {}
        self._happened: Counter[str] = Counter()
        self._last_end, self._ended_since_crash = time.monotonic(), 0
        self._next_to_crash = cycle(daemons)

    def play(self, seconds: float, jobs_at_once: int, jobs_between_crashes: int) -> Counter[str]:
        self._admin.create(*self._cluster.setting(time.time()))
        until, step = time.monotonic() + seconds, 0
        while (is_open := time.monotonic() < until or len(self._audit.jobs) < jobs_at_once) or self._unfinished:
            step += 1
            for _ in range(min(jobs_at_once - len(self._unfinished), 2) if is_open else 0):
                self._submit(self._cluster.job())
            self._cause_trouble(step)
            if self._ended_since_crash >= jobs_between_crashes and self._unfinished:
                self._end_a_process()
            self._serve_cards()
            if step % 4 == 0:
                self._lift_a_hold()
                self._collect_ended_jobs()
            self._check()
            time.sleep(_STEP_SECONDS)
        self._front.heal()
        self._audit.check_that_nothing_is_left()
        for daemon in self._daemons:
            daemon.check_logs()
        evictions = {f"victims of {action}": count for action, count in self._audit.evictions.items()}
        return self._happened + Counter(evictions, binds=self._audit.binds)

    def _check(self) -> None:
        for daemon in self._daemons:
            daemon.keep_up()
        assert not self._audit.misdeeds, "\n".join(self._audit.misdeeds)
        is_stalled = time.monotonic() - self._last_end > _STALLED_AFTER
        assert not is_stalled, "\n".join(["no job ends any more", *map(self._describe, self._unfinished.values())])

    def _describe(self, job: Job) -> str:
        pods = {
            pod["metadata"]["name"]: pod["spec"].get("nodeName", pod["status"]["phase"])
            for pod in self._audit.pods()
            if pod["metadata"]["labels"][NAME] == job.name
        }
        return f"{job}\n  pods: {pods}\n  group: {[each.get('status') for each in self._audit.groups_of(job)]}"

    def _cause_trouble(self, step: int) -> None:
        if step % 8 == 0:  # Faults that nothing has met would pile up, and then stop one kind of request for long.
            self._front.heal()
        inject_fault(self._front, self._dice)
        if self._dice.random() < 0.01:
            self._front.drop_watches()

    def _end_a_process(self) -> None:
        self._ended_since_crash, daemon = 0, next(self._next_to_crash)
        daemon.end_leader(self._dice.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        self._happened[f"ends of {daemon.name}"] += 1

    def _submit(self, job: Job) -> None:
        self._audit.jobs[job.name] = self._unfinished[job.name] = job
        self._audit.held |= {job.name} if job.is_held else set()
        if job.has_budget:
            self._admin.create(together.budget(job))
        [stored] = self._admin.create(together.workload(job))
        if job.kind == JOBSET:
            self._admin.create(*(_job_of_set(stored, each) for each in stored["spec"]["replicatedJobs"]))

    def _lift_a_hold(self) -> None:
        """Takes it off the workload. A Kubernetes Job is not watched, so its PodGroup needs the same."""
        job = self._unfinished[min(self._audit.held)] if self._audit.held else None
        if job and self._dice.random() < 0.3 and (groups := self._audit.groups_of(job)):
            self._audit.held.remove(job.name)
            unheld = {"metadata": {"annotations": {HOLD: None}}}
            self._admin.patch(job.kind, job.name, unheld, job.namespace)
            if job.kind == together.BATCH_JOB:
                self._admin.patch("PodGroup", groups[0]["metadata"]["name"], unheld, job.namespace)

    def _serve_cards(self) -> None:
        for pod in filter(holds_node, self._audit.pods()):
            meta = pod["metadata"]
            if meta["annotations"].get("volcano.sh/bind-phase") == "allocating":
                with suppress(RefusedError, AssertionError, TypeError):  # The pod has gone, or has just been served.
                    VgpuPlugin(self._admin, meta["namespace"]).admit(meta["name"])

    def _collect_ended_jobs(self) -> None:
        """Checks how each has ended, and deletes it as its user would."""
        statuses = {name: [] for name in self._unfinished}
        for stored in self._admin.list(VOLCANO_JOB) + self._admin.list(together.BATCH_JOB):
            statuses.get(stored["metadata"]["labels"][NAME], []).append(stored.get("status", {}))
        for name, job in list(self._unfinished.items()):
            if ending := self._ending_of(job, statuses[name]):
                assert ending == _expected_ending(job), f"{ending}, but {_expected_ending(job)} was due: {job}"
                self._happened[f"jobs {ending.partition(' after')[0]}"] += 1
                self._last_end = time.monotonic()
                self._ended_since_crash += 1
                del self._unfinished[name]
                self._admin.delete(job.kind, name, job.namespace)
                if job.has_budget:
                    self._admin.delete("PodDisruptionBudget", name, job.namespace)

    def _ending_of(self, job: Job, statuses: list[dict]) -> str | None:
        if any(
            "lahar.sh/hold-reason" in each["metadata"].get("annotations", ()) for each in self._audit.groups_of(job)
        ):
            is_gone = not any(
                holds_node(pod) for pod in self._audit.pods() if pod["metadata"]["labels"][NAME] == job.name
            )
            return "stopped at their time limit" if is_gone else None
        if job.kind == VOLCANO_JOB:
            phase, retries = statuses[0].get("state", {}).get("phase"), statuses[0].get("retryCount", 0)
            return f"{phase.lower()} after {retries} retries" if phase in ("Completed", "Failed") else None
        if any(each.get("failed") for each in statuses):
            return "failed, since an eviction counted as a failure"
        return "completed after 0 retries" if all("completionTime" in each for each in statuses) else None


def _expected_ending(job: Job) -> str:
    if job.queue.endswith("-debug"):
        return "stopped at their time limit"
    return f"failed after {MAX_RETRY} retries" if job.fails else "completed after 0 retries"


def _job_of_set(jobset: dict, replicated: dict) -> dict:
    """Returns the Job that the JobSet controller would make."""
    meta, spec = jobset["metadata"], replicated["template"]["spec"]
    labels = spec["template"]["metadata"]["labels"]
    labels |= {
        "jobset.sigs.k8s.io/jobset-name": meta["name"],
        "jobset.sigs.k8s.io/replicatedjob-name": replicated["name"],
    }
    owner = {key: jobset[key] for key in ("apiVersion", "kind")} | {key: meta[key] for key in ("name", "uid")}
    fields = {"namespace": meta["namespace"], "ownerReferences": [owner | {"controller": True}]}
    return b.manifest("batch/v1", "Job", f"{meta['name']}-{replicated['name']}-0", labels, meta=fields, spec=spec)
