"""The generator's Volcano Jobs. The real controller decides on their groups and pods, and restarts them."""

import copy
import json
import random

import msgspec

from lahar.objects import PodGroup, convert
from lahar.service.job_controller import children
from lahar.service.job_controller.lifecycle import next_step
from lahar.service.job_controller.objects import LIVE, JobPod
from testbed import builders as b
from tests.scheduler.evicting import terminating
from tests.service.job_controller.scenes import on, pod_of, read, vcjob

_PARTITION = "volcano.sh/partition-id"
_POLICIES = (
    [],
    [on("PodEvicted", "RestartJob"), on("PodFailed", "RestartJob")],
    [on("PodEvicted", "RestartJob"), on("TaskCompleted", "CompleteJob")],
    [on("PodEvicted", "RestartTask"), on("PodFailed", "RestartPod")],
    [on("PodEvicted", "RestartPartition"), on("Unknown", "RestartJob")],
)
_STEPS = 3


class JobChurn:
    """Plays the users who submit Volcano Jobs, and the part of `lahar controller` that reads and writes."""

    def __init__(self, churn, seed):
        self._churn, self._random = churn, random.Random(f"Volcano Jobs {seed}")
        self._jobs = {}

    def stir(self, queues):
        if self._random.random() < 0.1:
            self.submit(queues)
        self.run()

    def submit(self, queues):
        choose, name = self._random.choice, f"vc{len(self._jobs)}"
        workers = self._task("hand", choose([1, 2, 2, 4]), cpu="500m", gpu=choose([1, 1, 2]))
        workers |= choose([{}, {}, {"minAvailable": 1}, {"dependsOn": {"name": ["lead"]}}])
        spec = {"queue": choose(queues), "priorityClassName": choose(["", "", "high", "low"])}
        if "topology" in self._churn.features:
            spec |= choose([{}, b.within(1), b.within(2)])
            if workers["replicas"] == 4 and workers.keys().isdisjoint({"minAvailable", "dependsOn"}):
                partitions = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": choose([1, 2])}
                workers["partitionPolicy"] = partitions | b.within(1)
        spec |= {"policies": choose(_POLICIES)} | choose([{}, {"runningEstimate": "5m"}])
        tasks = [self._task("lead", 1, cpu="500m"), workers]
        self._jobs[name] = job = vcjob(*tasks, name=name, meta={"uid": name}, **spec)
        job["spec"] = read(job).spec

    @staticmethod
    def _task(name, replicas, **request):
        template = {"metadata": {"labels": {"app": "y"}}, "spec": b.pod("", **request)["spec"]}
        return {"name": name, "replicas": replicas, "template": template}

    def owns(self, pod):
        return any(owner["uid"] in self._jobs for owner in pod["metadata"].get("ownerReferences", ()))

    def run(self):
        """Takes each job through its next steps. Now and then a kubelet lets its terminating pods go."""
        for manifest in self._jobs.values():
            if self._random.random() < 0.5:
                for pod in self._pods_of(manifest).values():
                    if "deletionTimestamp" in pod["metadata"]:
                        self._churn.delete(pod)
            for _ in range(_STEPS):
                self._step(manifest)

    def _pods_of(self, manifest):
        owned = (pod for pod in self._churn.all("Pod") if self.owns(pod))
        name = manifest["metadata"]["name"]
        return {pod["metadata"]["name"]: pod for pod in owned if pod["metadata"]["ownerReferences"][0]["uid"] == name}

    def _step(self, manifest):
        churn, job, pods = self._churn, read(manifest), self._pods_of(manifest)
        group = churn.store.get(("PodGroup", f"default/{job.metadata.name}-{job.metadata.uid}"))
        seen = [convert(_as_ready(pod), JobPod) for pod in pods.values()]
        step = next_step(job, seen, group and convert(group, PodGroup), [], churn.now)
        manifest["status"] = msgspec.to_builtins(step.status)
        for pod in (pods[each.metadata.name] for each in step.to_delete):
            if "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running"):
                churn.put(terminating(pod, churn.now + 30))
            else:
                churn.delete(pod)
        if step.status.state.phase in LIVE:
            self._keep_group(job, group, children.wanted_group(job, lambda _: 0, step.done))
            churn.put(*(_new_pod(pod_of(read(manifest), replica)) for replica in step.missing))
        elif group:
            churn.delete(group)

    def _keep_group(self, job, stored, wanted):
        if stored is None:
            made = _plain(children.new_group(job, wanted))
            self._churn.put(made | {"apiVersion": b.SCHEDULING, "kind": "PodGroup", "status": {"phase": "Pending"}})
        elif patch := children.group_patch(job, wanted, convert(stored, PodGroup)):
            self._churn.put(stored | {"spec": _merged(stored["spec"], _plain(patch["spec"]))})


def _as_ready(pod):
    is_running = pod["status"]["phase"] == "Running"
    return pod | {"status": pod["status"] | {"conditions": [{"type": "Ready", "status": str(is_running)}]}}


def _new_pod(document):
    """The invariants know a pod's subgroup by the label `part`."""
    pod = _plain(document) | {"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Pending"}}
    pod["metadata"]["labels"]["part"] = pod["metadata"]["labels"].get(_PARTITION, "")
    return pod


def _plain(document):
    return json.loads(msgspec.json.encode(document))


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    new = copy.copy(old or {}) | {key: _merged((old or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}
