from prometheus_client import CollectorRegistry

from lahar.eviction_queue import Request
from lahar.objects import Metadata
from lahar.runtime.events import Events
from lahar.runtime.eviction_executor import Journal, Outcome, Result
from lahar.runtime.work_queue import WorkQueue


def test_a_pod_that_two_requests_evicted_is_told_of_once():
    queue, registry = WorkQueue(workers=1), CollectorRegistry()
    journal = Journal(Events(None, queue), registry)
    for why in ("for one", "for another"):
        journal.record("preempt", Request(Metadata("p", uid="u"), "n", why, 30), Result(Outcome.ACCEPTED))
    count = registry.get_sample_value("lahar_evictions_total", {"action": "preempt", "outcome": "accepted"})
    assert (count, len(queue)) == (1, 1)
