"""One cluster with every feature on, and the jobs that its users submit. The soak test and the benchmarks share it.

It grows by departments. Each brings a tree of queues, its users, and a row of five racks: two of H100 and one of L4
that a device plugin serves, one of H100 that pods claim, and one of L4 that pods share through vGPU.
"""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from testbed import builders as b, devices as d

RACK, ROW, MODEL = "example.com/rack", "example.com/row", "nvidia.com/gpu.product"
USER, HOLD, MAINTENANCE = "lahar.sh/user", "lahar.sh/hold", "lahar.sh/maintenance"
PER_USER, RUNTIME = "lahar.sh/max-per-user", "lahar.sh/runtime"
VOLCANO_JOB, BATCH_JOB, JOBSET = "batch.volcano.sh/v1alpha1/Job", "batch/v1/Job", "jobset.x-k8s.io/v1alpha2/JobSet"
NAME = "example.com/job"
"""This label has the name of the job, on each of its objects."""
CARD_MEMORY = 24_000
MAX_RETRY = 2

_H100, _L4 = "gpu.lahar.sh/H100", "gpu.lahar.sh/L4"
_USERS_IN_A_DEPARTMENT = 6

CONFIGURATION = {
    "actions": "enqueue, allocate, consolidate, preempt, reclaim, backfill",
    "tiers": [
        {
            "plugins": [
                {"name": "priority"},
                {"name": "fairshare", "arguments": {"fairshare.orderQueues": True}},
                {"name": "gang", "enablePreemptable": False, "enableReclaimable": False},
                {"name": "conformance"},
                {"name": "reservation", "arguments": {"depth": 2}},
            ]
        },
        {
            "plugins": [
                *({"name": name} for name in ("overcommit", "drf", "predicates", "pdb", "fragmentation")),
                {"name": "capacity", "enableHierarchy": True},
                {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}},
                {"name": "network-topology-aware", "arguments": {"hypernode.labels": [RACK, ROW]}},
            ]
        },
    ],
    "evictions": {"shuffleRate": 5},
}


class Rack(NamedTuple):
    """Says what each node of a rack has, and how pods ask for it: as `whole` GPUs, by a `claim`, or as a `share`."""

    model: str
    gpus: int
    asked_as: str


RACKS = (
    Rack("H100", 8, "whole"),
    Rack("H100", 8, "whole"),
    Rack("L4", 4, "whole"),
    Rack("H100", 4, "claim"),
    Rack("L4", 2, "share"),
)


class Job(NamedTuple):
    """Describes a job, whichever kind of workload it is submitted as. It could start on an idle department."""

    name: str
    kind: str
    namespace: str
    queue: str
    user: str
    priority: str
    workers: int
    minimum: int
    """So many of its workers are needed. A Volcano Job or a JobSet of several workers has a launcher too."""
    gpus: int
    asked_as: str
    model: str
    """This is empty if any will do."""
    cpu: str
    seconds: float
    """Each worker runs for this long."""
    runtime: str
    is_in_one_rack: bool
    is_held: bool
    has_budget: bool
    fails: bool
    on_eviction: str
    """This is the action of a Volcano Job's policy, if it has one."""

    @property
    def has_launcher(self) -> bool:
        return self.workers > 1 and self.kind != BATCH_JOB

    @property
    def labels(self) -> dict:
        return {NAME: self.name, USER: self.user}

    @property
    def annotations(self) -> dict:
        return ({RUNTIME: self.runtime} if self.runtime else {}) | ({HOLD: "true"} if self.is_held else {})

    @property
    def request(self) -> dict:
        """Returns what a worker asks for, apart from a claim."""
        by_way = {"whole": {"gpu": self.gpus}, "share": d.vgpu(memory=CARD_MEMORY * self.gpus // 4, cores=20)}
        return {"cpu": self.cpu} | by_way.get(self.asked_as, {})


class Together:
    """Makes the objects. `minute` is what counts as a minute in queues' limits, since a test cannot wait for hours."""

    def __init__(self, dice: random.Random, *, departments: int, rack_size: int, minute: float = 60) -> None:
        self._dice, self._rack_size, self._minute = dice, rack_size, minute
        self._departments = [f"dept-{number}" for number in range(departments)]
        self._jobs = 0

    def racks(self) -> Iterator[tuple[str, Rack, list[str]]]:
        """Yields each rack, with the department that bought it and the names of its nodes."""
        for department in self._departments:
            for number, rack in enumerate(RACKS):
                yield department, rack, [f"{department}-rack-{number}-{i}" for i in range(self._rack_size)]

    def setting(self, now: float) -> list[dict]:
        """Returns all but the jobs. In each row one node is in maintenance now, and another will be soon."""
        manifests = [b.priority_class("low", 10), b.priority_class("high", 1000), d.device_class()]
        for department in self._departments:
            manifests += [b.namespace(department), *self._queues(department)]
            manifests += [
                d.claim_template(f"gpus-{count}", d.request("gpus", count), namespace=department) for count in (1, 2, 4)
            ]
        windows = {
            "-rack-2-0": _window(now - 60, now + 20 * self._minute),
            "-rack-1-0": _window(now + 1800, now + 9000),
        }
        for department, rack, names in self.racks():
            for name in names:
                labels = {MODEL: rack.model, RACK: name.rpartition("-")[0], ROW: department}
                fields = {"labels": labels, "annotations": windows.get(name.removeprefix(department), {})}
                if rack.asked_as == "whole":
                    manifests.append(b.node(name, gpu=rack.gpus, **fields))
                elif rack.asked_as == "claim":
                    manifests += [b.node(name, **fields), d.resource_slice(name, d.gpus(rack.gpus))]
                else:
                    manifests.append(d.vgpu_node(name, rack.gpus, memory=CARD_MEMORY, model="NVIDIA-L4", **fields))
        return manifests

    def _queues(self, department: str) -> list[dict]:
        def queue(name: str, parent: str, h100: int, l4: int, annotations: dict, **spec: object) -> dict:
            deserved = {_H100: str(h100 * self._rack_size), _L4: str(l4 * self._rack_size)}
            return b.queue(name, parent=parent, deserved=deserved, annotations=annotations, **spec)

        production, research, debug = (f"{department}-{name}" for name in ("production", "research", "debug"))
        limits = {PER_USER: f"{b.GPU}={8 * self._rack_size}", "lahar.sh/max-runtime": "2d"}
        return [
            queue(department, "root", 20, 6, {"lahar.sh/namespaces": department}),
            queue(production, department, 8, 1, {}, guarantee={"resource": {_H100: str(self._rack_size)}}),
            queue(research, department, 12, 4, limits),
            queue(f"{department}-vision", research, 6, 2, {"lahar.sh/min-runtime": f"{2 * self._minute}s"}),
            queue(f"{department}-speech", research, 6, 2, {}, capability={_H100: str(10 * self._rack_size)}),
            queue(debug, department, 0, 1, {"lahar.sh/max-runtime": f"{10 * self._minute}s"}),
        ]

    def job(self, department: str = "") -> Job:
        """Returns a new job. Those in a queue `debug` never end by themselves."""
        choose, chance = self._dice.choice, self._dice.random
        self._jobs += 1
        department = department or choose(self._departments)
        team = choose(["production"] * 6 + ["vision"] * 7 + ["speech"] * 6 + ["debug"])
        kind = choose([VOLCANO_JOB, VOLCANO_JOB, VOLCANO_JOB, JOBSET, BATCH_JOB])
        asked_as = choose(["whole"] * 6 + ["claim", "claim", "share", "share", "nothing"])
        large = [(1, 8), (2, 8), (4, 4), (4, 2)] if asked_as == "whole" else []
        workers, gpus = choose([(1, 1), (1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (3, 1), *large])
        model = choose(["", "", "H100", "L4" if workers * gpus <= 4 else "H100"]) if asked_as == "whole" else ""
        is_debug, is_volcano = team == "debug", kind == VOLCANO_JOB
        return Job(
            name=f"job-{self._jobs}",
            kind=kind,
            namespace=department,
            queue=f"{department}-{team}",
            user=f"{department}-user-{int(chance() ** 2 * _USERS_IN_A_DEPARTMENT)}",
            priority=choose(["low", "low", "low", "high"]),
            workers=workers,
            minimum=1 if kind != JOBSET and chance() < 0.25 else workers,
            gpus=gpus,
            asked_as=asked_as,
            model=model,
            cpu=f"{gpus * self._dice.randint(500, 7000)}m",
            seconds=float("inf") if is_debug else self._minute * self._dice.randint(2, 8),
            runtime="" if is_debug else choose(["", "", "10m", "20m", "4h"]),
            is_in_one_rack=is_volcano and workers > 1 and chance() < 0.5,
            is_held=chance() < 0.08,
            has_budget=not is_debug and chance() < 0.1,
            fails=is_volcano and not is_debug and chance() < 0.08,
            on_eviction=choose(["", "RestartJob", "RestartJob", "RestartTask"]) if is_volcano else "",
        )


def workload(job: Job) -> dict:
    """Returns the Volcano Job, JobSet or Job that its user submits."""
    api_version, _, kind = job.kind.rpartition("/")
    annotations, roles = job.annotations, roles_of(job)
    if job.kind == VOLCANO_JOB:
        spec = _volcano_spec(job, roles)
    else:
        annotations |= {"scheduling.volcano.sh/queue-name": job.queue}
        specs = {name: _batch_spec(replicas, template) for name, replicas, template in roles}
        if job.kind == JOBSET:
            spec = {"replicatedJobs": [{"name": name, "template": {"spec": each}} for name, each in specs.items()]}
        else:
            spec = specs["worker"]
            annotations |= {"scheduling.volcano.sh/group-min-member": str(job.minimum)}
    return b.manifest(api_version, kind, job.name, job.labels, annotations, {"namespace": job.namespace}, spec=spec)


def budget(job: Job) -> dict:
    """Returns a disruption budget that lets none of the job's pods go."""
    spec = {"minAvailable": job.workers + job.has_launcher, "selector": {"matchLabels": {NAME: job.name}}}
    return b.manifest("policy/v1", "PodDisruptionBudget", job.name, meta={"namespace": job.namespace}, spec=spec)


def roles_of(job: Job) -> list[tuple[str, int, dict]]:
    """Returns the name, the number and the template of each kind of pod."""
    spec = {"nodeSelector": {MODEL: job.model}} if job.model else {}
    spec |= d.claiming(templates=[f"gpus-{job.gpus}"]) if job.asked_as == "claim" else {}
    worker = _template(job, f"sleep {job.seconds}; exit {int(job.fails)}", spec, job.request)
    launcher = _template(job, f"sleep {job.seconds + 1}", {}, {"cpu": "500m"})
    return [("launcher", 1, launcher)] * job.has_launcher + [("worker", job.workers, worker)]


def _template(job: Job, command: str, spec: dict, request: dict) -> dict:
    spec = b.pod("", spec=spec | {"restartPolicy": "Never", "priorityClassName": job.priority}, **request)["spec"]
    spec["containers"][0]["command"] = ["sh", "-c", command]
    return {"metadata": {"labels": job.labels}, "spec": spec}


def _volcano_spec(job: Job, roles: list[tuple[str, int, dict]]) -> dict:
    policies = [{"event": "PodFailed", "action": "RestartJob"}]
    policies += [{"event": "PodEvicted", "action": job.on_eviction}] if job.on_eviction else []
    tasks = [
        {"name": name, "replicas": replicas, "minAvailable": min(replicas, job.minimum), "template": template}
        for name, replicas, template in roles
    ]
    spec = {"queue": job.queue, "priorityClassName": job.priority, "minAvailable": job.minimum + job.has_launcher}
    spec |= {"tasks": tasks, "policies": policies, "maxRetry": MAX_RETRY}
    spec |= {"plugins": {"pytorch": ["--master=launcher"]}} if job.has_launcher else {}
    return spec | (b.within(1) if job.is_in_one_rack else {})


def _batch_spec(replicas: int, template: dict) -> dict:
    ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return {
        "parallelism": replicas,
        "completions": replicas,
        "podFailurePolicy": {"rules": [ignored]},
        "template": template,
    }


def _window(start: float, end: float) -> dict:
    return {MAINTENANCE: "/".join(f"{datetime.fromtimestamp(each, UTC):%Y-%m-%dT%H:%M:%SZ}" for each in (start, end))}
