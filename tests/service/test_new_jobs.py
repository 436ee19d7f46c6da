"""A new job does not wait for the turns of many preemptors, whether it arrives before their cycle or during it."""

import pytest

from lahar import kube
from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from lahar.scheduler.model.decisions import Evict
from testbed.builders import node, pod, queue
from tests.scheduler.harness import as_object, flatten
from tests.scheduler.test_work_in_a_backlog import HIGH, configuration, full, odd
from tests.service.test_standby import actor, follower

PREEMPTORS = 30


@pytest.mark.parametrize(
    ("news", "is_delivered", "is_cut_short"),
    [(pod("tiny"), True, True), (pod("tiny"), False, True), (node("more"), False, False)],
    ids=["a job in the cycle", "a job that waits for the next", "other news"],
)
async def test_only_a_new_job_ends_a_cycle_early(monkeypatch, news, is_delivered, is_cut_short):
    monkeypatch.setattr("lahar.service.actor._LONGEST_WAIT_FOR_ARRIVALS", -1)
    monkeypatch.setattr("lahar.service.actor._LONGEST_WAIT_FOR_NEWS", 3600)
    (leader, cluster), decisions = follower(actor), []
    leader._configure(load_configuration(configuration(), BUILT_IN).configuration)
    leader._hand_over = decisions.append
    for manifest in flatten([queue(), full(), odd(PREEMPTORS, (8,), **HIGH)]):
        cluster.apply(as_object(manifest))

    leader._inbox.post(kube.Changed(as_object(news)))
    if is_delivered:
        list(leader._inbox.deliver())
    list(leader._decide_and_hand_over(0))

    evictions = sum(isinstance(each, Evict) for each in decisions)
    assert 0 < evictions < PREEMPTORS / 2 if is_cut_short else evictions == PREEMPTORS
