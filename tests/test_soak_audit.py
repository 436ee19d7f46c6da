"""Each check of the soak test's audit is shown one deed that breaks its rule. A sound scheduler shows it none."""

import copy
import random
import time

import pytest

from testbed import builders as b, devices as d
from testbed.soak.policy_audit import PolicyAuditor
from testbed.soak.together import CARD_MEMORY, VOLCANO_JOB, Job, Together

H100, SOON_IN_MAINTENANCE, OTHER_RACK = "dept-0-rack-0-0", "dept-0-rack-1-0", "dept-0-rack-1-1"
IN_MAINTENANCE, CLAIMED, SHARED = "dept-0-rack-2-0", "dept-0-rack-3-0", "dept-0-rack-4-0"
USUAL = Job(
    name="",
    kind=VOLCANO_JOB,
    namespace="dept-0",
    queue="dept-0-production",
    user="ann",
    priority="low",
    workers=1,
    minimum=1,
    gpus=1,
    asked_as="whole",
    model="",
    cpu="1",
    seconds=5,
    runtime="",
    is_in_one_rack=False,
    is_held=False,
    has_budget=False,
    fails=False,
    on_eviction="",
)


class Watched:
    """Plays the watches from which the auditor learns of the cluster."""

    def __init__(self, age=0):
        self.audit, self._pods = PolicyAuditor(None), 0
        setting = Together(random.Random(0), departments=1, rack_size=2).setting(time.time() - age)
        for manifest in [b.queue("root", parent=""), *setting]:
            self.show(manifest)

    def show(self, manifest):
        self.audit._take_in(f"{manifest['kind'].lower()}s", {"type": "MODIFIED", "object": copy.deepcopy(manifest)})

    def submit(self, name, annotations=None, **fields):
        """Returns one more waiting pod of the job."""
        job = self.audit.jobs.setdefault(name, USUAL._replace(name=name, **fields))
        self.audit.held |= {name} if job.is_held else set()
        self._pods += 1
        annotations = {"lahar.sh/queue": job.queue} | (annotations or {})
        spec = d.claiming(name) if job.asked_as == "claim" else {}
        pod = b.pod(f"pod-{self._pods}", labels=job.labels, annotations=annotations, spec=spec, **job.request)
        self.show(pod)
        return pod

    def bind(self, name, node=H100, **fields):
        pod = self.submit(name, **fields)
        pod["spec"]["nodeName"] = node
        self.show(pod)
        return pod

    def evict(self, pod, message):
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        pod["status"]["conditions"] = [{"type": "DisruptionTarget", "message": message}]
        self.show(pod)

    @property
    def faults(self):
        return [each.rpartition(", but ")[2] for each in self.audit.misdeeds]


def share(memory, cores):
    shares = f"card,NVIDIA,{memory},{cores}:"
    return {"node": SHARED, "asked_as": "share", "annotations": {"volcano.sh/vgpu-ids-new": shares}}


VISION = {"queue": "dept-0-vision", "gpus": 8}
SPEECH = {"queue": "dept-0-speech", "gpus": 8}


@pytest.mark.parametrize(
    ("binds", "fault"),
    [
        ([{"is_held": True}], "its job is held"),
        ([{"annotations": {"lahar.sh/queue": "dept-0-debug"}}], "it is charged to another queue"),
        ([{"model": "H100"}, {"model": "L4"}], "the node has another model"),
        (
            [{"name": "a", "is_in_one_rack": True}, {"name": "a"}, {"name": "a", "node": OTHER_RACK}],
            "its job runs in another rack",
        ),
        ([{"node": IN_MAINTENANCE}], "its job would run into maintenance"),
        (
            [{"node": SOON_IN_MAINTENANCE, "runtime": runtime} for runtime in ("20m", "4h")],
            "its job would run into maintenance",
        ),
        ([share(CARD_MEMORY, 0), share(1, 0)], "a card has no room for it"),
        ([share(1, 100), share(1, 1)], "a card has no room for it"),
        ([{"node": SHARED, "asked_as": "share"}], "it lacks a share of a card"),
        (
            [VISION, SPEECH | {"node": OTHER_RACK}, VISION | {"node": SOON_IN_MAINTENANCE, "gpus": 1}],
            "its user holds 17 GPUs in dept-0-research",
        ),
        (
            [
                SPEECH,
                SPEECH | {"node": OTHER_RACK},
                SPEECH | {"node": CLAIMED, "asked_as": "claim", "gpus": 4},
                SPEECH | {"node": SOON_IN_MAINTENANCE, "gpus": 1, "user": "bob"},
            ],
            "dept-0-speech holds 21 H100",
        ),
    ],
)
def test_only_the_last_of_these_binds_breaks_a_rule(binds, fault):
    watched = Watched()
    for number, fields in enumerate(binds):
        assert watched.faults == []
        watched.bind(**{"name": f"job-{number}"} | fields)
    assert watched.faults == [fault]


def test_a_bind_that_was_decided_just_in_time_for_a_window_may_be_seen_a_little_later():
    watched = Watched(age=610)
    watched.bind("job", SOON_IN_MAINTENANCE, runtime="20m")
    assert watched.faults == []


@pytest.mark.parametrize(
    ("victim", "preemptor", "message", "faults"),
    [
        ({}, {}, "preempt for dept-0/vcjob/new: why", []),
        (VISION, {"priority": "low"}, "reclaim for dept-0/jobset/new: why", []),
        ({"has_budget": True}, {}, "Eviction API: evicting", ["its budget allows no eviction"]),
        ({}, {}, "timelimit: why", ["its queue has no such limit"]),
        ({}, {}, "preempt for dept-0/podgroup-123: why", ["no such preemptor is known"]),
        ({}, {"is_held": True}, "preempt for dept-0/job/new: why", ["the preemptor is held"]),
        ({}, {"nominated": False}, "preempt for dept-0/job/new: why", ["the preemptor has no nomination"]),
        (VISION, {}, "preempt for dept-0/job/new: why", ["the preemptor is of another queue"]),
        ({}, {"priority": "low"}, "preempt for dept-0/job/new: why", ["it has no lower priority"]),
    ],
)
def test_an_eviction_is_judged(victim, preemptor, message, faults):
    watched, fields = Watched(), {"priority": "high"} | preemptor
    running, is_nominated = watched.bind("old", **victim), fields.pop("nominated", True)
    waiting = watched.submit("new", **fields)
    if is_nominated:
        waiting["status"]["nominatedNodeName"] = H100
        watched.show(waiting)
    watched.evict(running, message)
    assert watched.faults == faults


def test_a_device_may_be_in_only_one_claim():
    watched = Watched()
    for name, device in (("a", "gpu-0"), ("b", "gpu-1"), ("c", "gpu-0")):
        assert watched.faults == []
        watched.show(d.allocated_claim(name, CLAIMED, [device]))
    assert watched.faults == [f"{CLAIMED}/gpu-0 is in 2 claims"]
