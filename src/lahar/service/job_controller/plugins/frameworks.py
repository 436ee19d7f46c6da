"""The plugins that tell each pod its place in the job, in the way that a framework for distributed work expects."""

import shlex
from typing import Annotated

import msgspec

from lahar.objects.volcano import ROLE_KEY
from lahar.service.job_controller.children import Companion, append
from lahar.service.job_controller.job import Document, Job
from lahar.service.job_controller.objects import Replica
from lahar.service.job_controller.plugins.plugin import (
    LONGEST_VARIABLE,
    JobPlugin,
    Port,
    all_containers,
    open_port,
    selector_of,
    set_variables,
)
from lahar.service.job_controller.plugins.svc import SERVICE

_WAIT_FOR_PORT = (
    'end=$(($(date +%s) + $3)); until nc -z -w 2 "$1" "$2"; do '
    '[ "$(date +%s)" -lt "$end" ] || { echo "no answer from $1:$2 in $3 s"; exit 1; }; sleep 2; done'
)
"""This shell script takes a host, a port, and the seconds after which it gives up."""


class Env(JobPlugin, frozen=True):
    """Gives each pod its index."""

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        set_variables(all_containers(pod), {"VK_TASK_INDEX": replica.number, "VC_TASK_INDEX": replica.number})


class PyTorch(JobPlugin, frozen=True):
    """Sets the variables that `torch.distributed` reads. It does nothing for a job without a master."""

    master: str = "master"
    worker: str = "worker"
    port: Port = 23456
    wait_master_enabled: bool = False
    wait_master_timeout: Annotated[int, msgspec.Meta(ge=0)] = 300
    wait_master_image: str = "busybox:1.36.1"

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        if not (masters := job.addresses.get(self.master)):
            return
        containers = pod["spec"]["containers"]
        size = sum(task.replicas for name, task in job.tasks.items() if name in (self.master, self.worker))
        open_port(containers, "pytorchjob-port", self.port)
        set_variables(containers, {"MASTER_ADDR": masters[0], "MASTER_PORT": self.port, "WORLD_SIZE": size})
        if (rank := _rank(job, replica, self.master, self.worker)) is not None:
            set_variables(containers, {"RANK": rank})
        if self.wait_master_enabled and replica.task == self.worker != self.master:
            command = ["sh", "-c", _WAIT_FOR_PORT, "sh", masters[0], str(self.port), str(self.wait_master_timeout)]
            waiter = {"name": "wait-for-master", "image": self.wait_master_image, "command": command}
            append(pod["spec"], "initContainers", waiter)


class TensorFlow(JobPlugin, frozen=True):
    """Sets `TF_CONFIG`, unless the job is a single pod."""

    ps: str = "ps"
    worker: str = "worker"
    chief: str = "chief"
    evaluator: str = "evaluator"
    port: Port = 2222

    def check(self, job: Job) -> None:
        _require_room("TF_CONFIG", job, (self.ps, self.worker, self.chief, self.evaluator), len('"":65535,'))

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        if len(job.tasks) == job.size == 1:
            return
        roles = {self.ps: "ps", self.worker: "worker", self.chief: "chief", self.evaluator: "evaluator"}
        cluster = {
            role: [f"{address}:{self.port}" for address in job.addresses[task]]
            for task, role in roles.items()
            if job.addresses.get(task)
        }
        config = {"cluster": cluster, "task": {"type": roles.get(replica.task, replica.task), "index": replica.number}}
        set_variables(pod["spec"]["containers"], {"TF_CONFIG": msgspec.json.encode(config).decode()})


class Mpi(JobPlugin, frozen=True):
    """Gives the master the addresses of the workers."""

    master: str = "master"
    worker: str = "worker"
    port: Port = 22

    def check(self, job: Job) -> None:
        _require_task(job, self.master, "--master")
        _require_room("MPI_HOST", job, (self.worker,), len(","))

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        open_port(all_containers(pod), "mpijob-port", self.port)
        if replica.task == self.master and self.worker in job.tasks:
            set_variables(all_containers(pod), {"MPI_HOST": ",".join(job.addresses[self.worker])})


class Ray(JobPlugin, frozen=True, rename="camel"):
    """Starts a Ray cluster, and makes a Service for its head."""

    head: str = "head"
    head_container: str = "head"
    worker: str = "worker"
    worker_container: str = "worker"
    port: Port = 6379
    dashboard_port: Port = 8265
    client_port: Port = 10001

    @property
    def _ports(self) -> dict[str, int]:
        return {"gcs": self.port, "dashboard": self.dashboard_port, "client-server": self.client_port}

    def check(self, job: Job) -> None:
        _require_task(job, self.head, "--head")

    def companions(self, job: Job) -> list[Companion]:
        ports = [{"name": name, "port": number, "targetPort": number} for name, number in self._ports.items()]
        fields = {"spec": {"selector": selector_of(job) | {ROLE_KEY: self.head}, "ports": ports}}
        return [Companion(SERVICE, f"{job.name}-head-svc", fields.copy)]

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        for container in pod["spec"]["containers"]:
            place = (replica.task, container.get("name"))
            if place == (self.head, self.head_container):
                flags = ["--head", "--block", "--dashboard-host=0.0.0.0", f"--port={self.port}"]
                flags += [f"--dashboard-port={self.dashboard_port}", f"--ray-client-server-port={self.client_port}"]
                for name, number in self._ports.items():
                    open_port([container], name, number)
            elif place == (self.worker, self.worker_container) and (heads := job.addresses[self.head]):
                flags = ["--block", f"--address={heads[0]}:{self.port}"]
            else:
                continue
            container["command"] = ["sh", "-c", shlex.join(["ray", "start", *flags])]


class HcclRank(JobPlugin, frozen=True):
    """Annotates each pod with its rank, for Ascend's collective communication."""

    master: str = "master"
    worker: str = "worker"

    def add_to(self, pod: Document, job: Job, replica: Replica) -> None:
        variables = (each for container in pod["spec"]["containers"] for each in container.get("env", ()))
        stated = next((each.get("value") for each in variables if each.get("name") == "RANK"), None)
        if (rank := stated or _rank(job, replica, self.master, self.worker)) is not None:
            pod["metadata"]["annotations"]["hccl/rankIndex"] = str(rank)


def _rank(job: Job, replica: Replica, master: str, worker: str) -> int | None:
    """Numbers the masters and then the workers. The pods of any other task have no rank."""
    if replica.task == master:
        return replica.number
    masters = job.tasks[master].replicas if master in job.tasks else 0
    return masters + replica.number if replica.task == worker else None


def _require_task(job: Job, name: str, flag: str) -> None:
    if name not in job.tasks:
        raise ValueError(f"the job has no task {name!r:.70}, so name one with {flag}")


def _require_room(variable: str, job: Job, tasks: tuple[str, ...], separator: int) -> None:
    if sum(len(each) + separator for task in tasks for each in job.addresses.get(task, ())) > LONGEST_VARIABLE:
        raise ValueError(f"the addresses of so many pods do not fit in {variable}, so no container could start")
