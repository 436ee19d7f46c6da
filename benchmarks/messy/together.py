"""The soak test's cluster with every feature on, at the scale given. Prints how long its cycles take.

The scheduler fills the cluster itself. Five minutes later a backlog has built up, and a new scheduler starts on it. Its
decisions are carried out at once, and a controller replaces each victim. Then jobs come and end while it is still
preempting, so those cycles are hurried, as `lahar run` would hurry them for a new job.
"""

import json
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from benchmarks.messy.builder import NOW
from benchmarks.process import require
from benchmarks.standing import Standing
from lahar.cluster.devices.allocations import Allocations, Origin
from lahar.scheduler.model.decisions import Decision, Evict, JobStatus, Start
from testbed import builders as b, devices as d
from testbed.soak.together import CONFIGURATION, Job, Together, budget, roles_of

ROUNDS = 5
_RACK_SIZE = 10
_EARLIER_JOBS, _LATER_JOBS = 10, 15
"""So many are submitted for every five nodes."""
_HURRIED_AFTER = 0.1


class Played:
    """Keeps the manifests, and plays the API server and the controllers."""

    def __init__(self, departments: int, rack_size: int = _RACK_SIZE) -> None:
        self.together = Together(random.Random(0), departments=departments, rack_size=rack_size)
        self.world = Standing(CONFIGURATION, NOW.timestamp())
        self.stored: dict[tuple[str, str], dict] = {}
        self.jobs: dict[str, Job] = {}
        self.decided: Counter[str] = Counter()
        self._serial = 0
        self._put(b.queue("root"), *self.together.setting(self.world.now))

    def restart(self) -> None:
        self.world = Standing(CONFIGURATION, self.world.now)
        self.world.apply(*self.stored.values())

    def submit(self) -> None:
        job = self.together.job()
        self.jobs[f"{job.namespace}/{job.name}"] = job
        self._put(*_manifests_of(job))

    def end_a_job(self) -> None:
        key = next(key for key in self.jobs if self.stored["PodGroup", key]["status"]["phase"] == "Running")
        self._delete(*_manifests_of(self.jobs.pop(key)))

    def cycle(self, *, is_hurried: bool = False) -> float:
        """Runs one cycle a second after the last, carries it out, and returns how long it took."""
        world, began, decisions = self.world, time.perf_counter(), []
        world.now += 1
        for decision in world.scheduler.cycle(world.cluster, world.now):
            decisions.append(decision)
            if is_hurried and time.perf_counter() - began > _HURRIED_AFTER:
                world.scheduler.hurry()
        seconds = time.perf_counter() - began
        for decision in decisions:
            self._carry_out(decision)
        return seconds

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Start():
                self._bind(decision)
            case Evict():
                self.decided["evictions"] += len(decision.victims)
                for victim in decision.victims:
                    own = [each for each in _manifests_of(self.jobs[victim.job]) if _key(each)[1] == victim.pod.key]
                    self._delete(*own)
                    self._put(*own)
            case JobStatus(phase=phase) if group := self.stored.get(("PodGroup", decision.key)):
                if group["status"]["phase"] != phase:
                    self._put(group | {"status": {"phase": phase.value}})

    def _bind(self, start: Start) -> None:
        devices = dict(start.claims.devices) if start.claims else {}
        self.decided["binds"] += len(start.placements)
        for ref, node in start.placements:
            pod = self.stored["Pod", ref.key]
            self._give(pod, node, devices.get(ref, ()))
            pod["metadata"]["annotations"]["lahar.sh/queue"] = start.queue
            pod["spec"]["nodeName"] = node
            self._put(pod | {"status": {"phase": "Running", "startTime": self._stamp()}})

    def _give(self, pod: dict, node: str, allocations: Allocations) -> None:
        meta = pod["metadata"]
        for _, origin, results in allocations:
            if origin is Origin.VGPU:
                meta["annotations"] |= d.shares_annotation(results)
            else:
                given = d.allocated_claim("", node, [each.device.name for each in results], consumers=[pod])
                self._put(self.stored["ResourceClaim", _key(pod)[1]] | {"status": given["status"]})

    def _put(self, *manifests: dict) -> None:
        for manifest in manifests:
            self._serial += 1
            manifest["metadata"].setdefault("uid", f"uid-{self._serial}")
            manifest["metadata"].setdefault("creationTimestamp", self._stamp())
            self.stored[_key(manifest)] = manifest
        self.world.apply(*manifests)

    def _delete(self, *manifests: dict) -> None:
        for key in map(_key, manifests):
            del self.stored[key]
            self.world.delete(*key)

    def _stamp(self) -> str:
        return datetime.fromtimestamp(self.world.now, UTC).isoformat()


def _key(manifest: dict) -> tuple[str, str]:
    meta = manifest["metadata"]
    return manifest["kind"], f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else meta["name"]


def _manifests_of(job: Job) -> Iterator[dict]:
    """Yields what the scheduler sees of a job, once its controller has been at work. A claim is named as its pod is."""
    roles, minimum = roles_of(job), job.minimum + job.has_launcher
    spec = {"queue": job.queue, "priorityClassName": job.priority} | (b.within(1) if job.is_in_one_rack else {})
    spec["minTaskMember"] = {role: min(replicas, job.minimum) for role, replicas, _ in roles}
    spec["minResources"] = b.quantities(gpu=job.minimum * job.request.get("gpu", 0), cpu=f"{500 * minimum}m")
    yield b.group(job.name, minimum, namespace=job.namespace, labels=job.labels, annotations=job.annotations, **spec)
    if job.has_budget:
        yield budget(job)
    for role, replicas, template in roles:
        for name in (f"{job.name}-{role}-{number}" for number in range(replicas)):
            fields = {"namespace": job.namespace, "role": role, "labels": job.labels, "meta": b.CONTROLLED}
            pod = b.pod(name, job.name, spec=template["spec"], **fields)
            if "resourceClaims" in pod["spec"]:
                pod["spec"] |= d.claiming(name)
                yield d.resource_claim(name, d.request("gpus", job.gpus), namespace=job.namespace)
            yield pod


def measure(scale: float) -> dict[str, list[float]]:
    departments, rack_size = (round(2 * scale), _RACK_SIZE) if scale >= 0.5 else (1, 2)
    played, seconds = Played(departments, rack_size), defaultdict(list)
    for _ in range(_EARLIER_JOBS * departments * rack_size):
        played.submit()
    seconds["The first cycle on empty nodes"].append(played.cycle())
    played.world.now += 300
    for _ in range(_LATER_JOBS * departments * rack_size):
        played.submit()
    played.restart()
    seconds["The first cycle on full nodes, with a backlog, if nothing hurries it"].append(played.cycle())
    for _ in range(ROUNDS):
        played.submit()
        played.end_a_job()
        seconds["A later cycle, which a new job hurries: median"].append(played.cycle(is_hurried=True))
    require("whether pods were bound and evicted", played.decided.keys(), {"binds", "evictions"})
    return seconds


if __name__ == "__main__":
    print(json.dumps(measure(float(sys.argv[1]))))
