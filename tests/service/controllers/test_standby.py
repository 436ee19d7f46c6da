"""Controllers that do not run still take in every object."""

import pickle

from lahar import kube
from lahar.objects import Pod, PodGroup, Queue
from lahar.service.cache import ObjectCache
from lahar.service.controllers import Controllers
from lahar.service.settings import ControllerName
from testbed.builders import group, pod, queue
from tests.scheduler.harness import as_object


def test_a_standby_needs_no_client_and_keeps_nothing_of_what_has_gone():
    cache = ObjectCache(None, ())
    controllers = Controllers(
        None, cache, None, enabled=set(ControllerName), scheduler_names=["volcano"], default_queue="default"
    )

    def churn(number):
        uid = {"uid": f"u{number}"}
        name = f"podgroup-u{number}"
        story = [pod(f"p{number}", meta=uid), queue(f"q{number}"), group(name, queue=f"q{number}")]
        story += [pod(f"p{number}", name, meta=uid), pod(f"p{number}", name, meta=uid, on="n")]
        for item in map(as_object, story):
            cache.apply(kube.Changed(item))
        size = len(pickle.dumps(controllers))
        for kind, key in ((PodGroup, f"default/{name}"), (Pod, f"default/p{number}"), (Queue, f"q{number}")):
            cache.apply(kube.Deleted(kind, key))
        return size

    churn(0)
    empty = len(pickle.dumps(controllers))
    assert all(churn(number) > empty for number in range(50))
    assert len(pickle.dumps(controllers)) == empty
