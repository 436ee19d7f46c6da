"""Volcano Jobs, and a job that goes through its steps in memory. Nothing is kept between steps but what is stored."""

import json

import msgspec

from lahar.objects import PodGroup, convert, decode
from lahar.objects.volcano import Command
from lahar.service.job_controller import children
from lahar.service.job_controller.job import Job
from lahar.service.job_controller.lifecycle import next_step
from lahar.service.job_controller.objects import JobPod, StoredJob
from lahar.service.job_controller.plugins import plugins_of
from tests.scheduler.harness import NOW, stamp

API_VERSION = "batch.volcano.sh/v1alpha1"
KIND = f"{API_VERSION}/Job"


def task(name, replicas=1, spec=None, cpu="1", **fields):
    container = {"name": name or "main", "image": "busybox", "resources": {"requests": {"cpu": cpu}}}
    pod = {"containers": [container], "restartPolicy": "Never"} | (spec or {})
    return {"replicas": replicas, "template": {"spec": pod}} | ({"name": name} if name else {}) | fields


def vcjob(*tasks, name="job", meta=None, **spec):
    metadata = {"name": name, "namespace": "default"} | (meta or {})
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": {"tasks": list(tasks)} | spec}


def on(event, action, **fields):
    return {"event": event, "action": action} | fields


def ended(code, at=NOW, **fields):
    """Returns the status of a pod whose second container has ended with this code."""
    exits = [{"exitCode": each, "finishedAt": stamp(at)} for each in (0, code)]
    containers = [
        {"name": name, "state": {"terminated": each}, "image": "busybox", "imageID": "", "ready": False}
        for name, each in zip(("a-sidecar", "main"), exits, strict=True)
    ]
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": containers} | fields


def read(manifest):
    meta = {"uid": "uid-job", "creationTimestamp": stamp(NOW)} | manifest["metadata"]
    return Job(decode(json.dumps(manifest | {"metadata": meta}).encode(), StoredJob))


def pod_of(job, replica):
    pod = children.pod_document(job, replica, job.status)
    for plugin in plugins_of(job):
        plugin.add_to(pod, job, replica)
    return pod


class Run:
    def __init__(self, *tasks, **spec):
        self.manifest, self.now, self.group_phase = vcjob(*tasks, **spec), NOW, "Inqueue"
        self.manifest["spec"] = read(self.manifest).spec
        self.pods, self.commands, self.phases, self.created = {}, [], [], []
        self.settle()

    @property
    def status(self):
        return read(self.manifest).status

    @property
    def phase(self):
        return self.status.state.phase

    @property
    def leaving(self):
        return {name for name, pod in self.pods.items() if "deletionTimestamp" in pod["metadata"]}

    def step(self, does=lambda: True):
        """Takes one step, and says whether anything changed. `does` is asked before each write after the status."""
        job = read(self.manifest)
        group = convert({"metadata": {}, "status": {"phase": self.group_phase}}, PodGroup)
        pods = [convert(each, JobPod) for each in self.pods.values()]
        self.last = step = next_step(job, pods, group, self.commands, self.now)
        self.manifest["status"] = msgspec.to_builtins(step.status)
        if step.status.state.phase != job.status.state.phase:
            self.phases.append(step.status.state.phase)
        self.commands = [each for each in self.commands if not (each in step.spent and does())]
        for pod in step.to_delete:
            if does():
                self.evict(pod.metadata.name.removeprefix("job-"))
        for replica in step.missing:
            if does():
                pod = pod_of(read(self.manifest), replica)
                pod["metadata"]["creationTimestamp"] = stamp(self.now)
                self.pods[name := f"{replica.task}-{replica.number}"] = pod | {"status": {"phase": "Pending"}}
                self.created.append(name)
        return step.status != job.status or bool(step.to_delete or step.missing or step.spent)

    def settle(self, after=0):
        self.now += after
        assert any(not self.step() for _ in range(12)), "it does not come to rest"
        return self.phase

    def start(self, *names):
        for name in names or [name for name, pod in self.pods.items() if pod["status"]["phase"] == "Pending"]:
            self.pods[name]["spec"]["nodeName"] = "n1"
            self.pods[name]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        return self.settle()

    def end(self, code, *names):
        for name in names:
            self.pods[name]["status"] = ended(code, self.now)

    def evict(self, name):
        """As the API server does, it lets a pod go at once unless that is on a node and has not ended."""
        if self.pods[name]["status"]["phase"] == "Running":
            self.pods[name]["metadata"]["deletionTimestamp"] = stamp(self.now + 30)
        else:
            del self.pods[name]

    def let_go(self):
        self.pods = {name: pod for name, pod in self.pods.items() if name not in self.leaving}
        return self.settle()

    def command(self, action):
        meta = {"name": action, "uid": f"{action}-{len(self.phases)}-{len(self.commands)}-{self.now}"}
        self.commands.append(convert({"metadata": meta, "action": action}, Command))


def running(*tasks, **spec):
    run = Run(*tasks, **spec)
    assert run.start() == "Running"
    run.phases.clear()
    run.created.clear()
    return run
