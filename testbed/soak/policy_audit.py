"""The audit, with the rules of the cluster in `together.py`: devices, limits, racks, holds, windows and budgets.

Pods come and go there while the scheduler decides, so a rule is judged only in a form that no such race can break.
"""

import re
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from math import inf

from testbed import builders as b
from testbed.admin import Admin
from testbed.audit import Auditor, holds_node, request_of, stays
from testbed.devices import RESOURCE
from testbed.soak.together import CARD_MEMORY, MAINTENANCE, MODEL, NAME, PER_USER, RACK, Job
from testbed.waiting import eventually

_CHARGED_QUEUE = "lahar.sh/queue"
_CONDITION_MESSAGE = re.compile(r"(?P<action>[\w ]+?)(?: for \S+/(?P<preemptor>[\w-]+))?:")
"""It matches `preempt for dept-0/vcjob/job-7: ...`, and the API server's own `Eviction API: evicting`."""
_LONGEST_BIND = 60
"""While requests fail, a bind may be seen so many seconds after it was decided."""


class PolicyAuditor(Auditor):
    """It is told of each job before that is submitted, and of each hold before it is lifted."""

    PATHS = (*Auditor.PATHS, f"/apis/{RESOURCE}/resourceclaims", f"/apis/{b.SCHEDULING}/queues")

    def __init__(self, admin: Admin) -> None:
        super().__init__(admin)
        self.jobs: dict[str, Job] = {}
        self.held: set[str] = set()
        self.binds = 0
        self.evictions: Counter[str] = Counter()
        """This counts the victims by the action that the message of their condition names."""

    def pods(self) -> list[dict]:
        return list(self._seen["pods"].values())

    def groups_of(self, job: Job) -> list[dict]:
        groups = list(self._seen["podgroups"].values())
        return [each for each in groups if each["metadata"]["ownerReferences"][0]["name"] == job.name]

    def check_that_nothing_is_left(self) -> None:
        """Once all jobs are deleted, none of their objects may stay, and no queue may say that it holds anything."""

        def left() -> list[str]:
            names = [key for plural in ("pods", "podgroups", "resourceclaims") for key in list(self._seen[plural])]
            queues = list(self._seen["queues"].items())
            return names + [
                name for name, queue in queues if set(queue.get("status", {}).get("allocated", {}).values()) - {"0"}
            ]

        with suppress(AssertionError):
            eventually(lambda: not left())
        assert not left(), f"these are left, or hold something: {left()}"
        self.check()

    def _take_in(self, plural: str, event: dict) -> None:
        super()._take_in(plural, event)
        if plural == "resourceclaims":
            given = Counter(device for claim in self._seen[plural].values() for device in _devices_of(claim))
            self.misdeeds += [f"{device} is in {count} claims" for device, count in given.items() if count > 1]

    def _job_of(self, pod: dict) -> Job:
        return self.jobs[pod["metadata"]["labels"][NAME]]

    def _labels_of_node(self, pod: dict) -> dict:
        return self._seen["nodes"][pod["spec"]["nodeName"]]["metadata"]["labels"]

    def _judge_bind(self, pod: dict) -> None:
        super()._judge_bind(pod)
        self.binds += 1
        job, node = self._job_of(pod), self._seen["nodes"][pod["spec"]["nodeName"]]
        others = self.pods()
        staying = [pod, *filter(stays, others)]
        racks = {self._labels_of_node(each)[RACK] for each in staying if self._job_of(each) is job}
        has_other_model = job.model not in ("", self._labels_of_node(pod)[MODEL])
        broken = {
            "its job is held": job.name in self.held,
            "it is charged to another queue": pod["metadata"]["annotations"].get(_CHARGED_QUEUE) != job.queue,
            "the node has another model": self._gpus_of(pod) > 0 and has_other_model,
            "its job runs in another rack": job.is_in_one_rack and len(racks) > 1,
            "its job would run into maintenance": _runs_into_maintenance(job, node),
            "a card has no room for it": _is_a_card_overfilled([pod, *filter(holds_node, others)]),
            "it lacks a share of a card": "volcano.sh/vgpu-number" in request_of(pod) and not _shares_of(pod),
        }
        for queue in self._queues_above(job.queue):
            below = [each for each in staying if queue in self._queues_above(self._job_of(each).queue)]
            broken |= self._limits_passed(pod, queue, below)
        self._note(f"{pod['metadata']['name']} was bound to {pod['spec']['nodeName']}", broken)

    def _note(self, deed: str, broken: dict[str, bool]) -> None:
        """`broken` words each way in which the deed could break a rule, and says whether it does."""
        self.misdeeds += [f"{deed}, but {why}" for why, is_so in broken.items() if is_so]

    def _queues_above(self, name: str) -> list[dict]:
        """Returns the queue and its ancestors, but not the root."""
        queue = self._seen["queues"][name]
        return [] if name == "root" else [queue, *self._queues_above(queue["spec"]["parent"])]

    def _limits_passed(self, pod: dict, queue: dict, staying: list[dict]) -> dict[str, bool]:
        name, passed = queue["metadata"]["name"], {}
        if (limit := queue["metadata"].get("annotations", {}).get(PER_USER)) and request_of(pod)[b.GPU]:
            held = sum(request_of(each)[b.GPU] for each in staying if self._job_of(each).user == self._job_of(pod).user)
            passed[f"its user holds {held} GPUs in {name}"] = held > int(limit.partition("=")[2])
        model = self._labels_of_node(pod)[MODEL]
        if (limit := queue["spec"].get("capability", {}).get(f"gpu.lahar.sh/{model}")) and self._gpus_of(pod):
            held = sum(self._gpus_of(each) for each in staying if self._labels_of_node(each)[MODEL] == model)
            passed[f"{name} holds {held} {model}"] = held > int(limit)
        return passed

    def _gpus_of(self, pod: dict) -> int:
        """Counts whole GPUs, whether the pod requests or claims them."""
        return self._job_of(pod).gpus if "resourceClaims" in pod["spec"] else request_of(pod)[b.GPU]

    def _judge_eviction(self, victim: dict) -> None:
        """A victim may be in the way of a limit or of a device, so it is not asked on which node room was needed."""
        job, name = self._job_of(victim), victim["metadata"]["name"]
        message = next(each["message"] for each in victim["status"]["conditions"] if each["type"] == "DisruptionTarget")
        action, preemptor = _CONDITION_MESSAGE.match(message).groups()
        self.evictions[action] += 1
        broken = {
            "its budget allows no eviction": job.has_budget,
            "its queue has no such limit": action == "timelimit" and job.seconds < inf,
            "no such preemptor is known": action in ("preempt", "reclaim") and preemptor not in self.jobs,
        }
        if preemptor in self.jobs:
            broken |= self._rules_of_preemption(action, job, self.jobs[preemptor])
        self._note(f"{name} was evicted ({message})", broken)

    def _rules_of_preemption(self, action: str, victim: Job, preemptor: Job) -> dict[str, bool]:
        pods = [pod for pod in self.pods() if self._job_of(pod) is preemptor]
        is_lower = (victim.priority, preemptor.priority) == ("low", "high")
        return {
            "the preemptor is held": preemptor.name in self.held,
            "the preemptor has no nomination": bool(pods) and not any(map(_has_a_node_or_nomination, pods)),
            "the preemptor is of another queue": action == "preempt" and preemptor.queue != victim.queue,
            "it has no lower priority": preemptor.queue == victim.queue and not is_lower,
        }


def _has_a_node_or_nomination(pod: dict) -> bool:
    return "nodeName" in pod["spec"] or "nominatedNodeName" in pod["status"]


def _devices_of(claim: dict) -> list[str]:
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [f"{each['pool']}/{each['device']}" for each in results]


def _shares_of(pod: dict) -> list[list[str]]:
    """Returns the card, its type, the memory and the cores of each share."""
    written = pod["metadata"].get("annotations", {}).get("volcano.sh/vgpu-ids-new", "")
    return [each.split(",") for each in written.strip(";").split(":") if each]


def _is_a_card_overfilled(pods: list[dict]) -> bool:
    memory, cores = Counter(), Counter()
    for card, _, own_memory, own_cores in (share for pod in pods for share in _shares_of(pod)):
        memory[card] += int(own_memory)
        cores[card] += int(own_cores)
    return any(memory[card] > CARD_MEMORY or cores[card] > 100 for card in memory)


def _runs_into_maintenance(job: Job, node: dict) -> bool:
    if not (window := node["metadata"].get("annotations", {}).get(MAINTENANCE)):
        return False
    start, end = (datetime.fromisoformat(each).timestamp() for each in window.split("/"))
    stated = int(job.runtime[:-1]) * {"m": 60, "h": 3600}[job.runtime[-1]] if job.runtime else 0
    now = time.time()
    is_under_way = start < now < end
    return is_under_way or now < start < now - _LONGEST_BIND + stated
