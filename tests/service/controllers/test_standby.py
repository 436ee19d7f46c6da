"""Controllers that do not run still take in every object."""

import pickle

from lahar.objects import Pod, PodGroup, Queue
from lahar.service.controllers.groups import GroupController
from lahar.service.controllers.queues import QueueController
from testbed.builders import group, pod, queue
from tests.scheduler.harness import as_object


def test_a_standby_needs_no_client_and_keeps_nothing_of_what_has_gone():
    controllers = [GroupController(None, None, ["volcano"], "default"), QueueController(None, None, "default")]

    def churn(number):
        uid = {"uid": f"u{number}"}
        name = f"podgroup-u{number}"
        story = [pod(f"p{number}", meta=uid), queue(f"q{number}"), group(name, queue=f"q{number}")]
        story += [pod(f"p{number}", name, meta=uid), pod(f"p{number}", name, meta=uid, on="n")]
        for controller in controllers:
            for item in map(as_object, story):
                controller.observe(type(item), item)
        held = len(pickle.dumps(controllers))
        for controller in controllers:
            controller.forget(PodGroup, f"default/{name}")
            controller.forget(Pod, f"default/p{number}")
            controller.forget(Queue, f"q{number}")
        return held

    empty = len(pickle.dumps(controllers))
    assert all(churn(number) > empty for number in range(50))
    assert len(pickle.dumps(controllers)) == empty
