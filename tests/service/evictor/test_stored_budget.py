"""The count behind `hourlyBudget` outlives the process."""

import json
import time

import pytest

from lahar.cluster.evictions import EvictionCount, encode_count
from testbed.builders import queue
from testbed.proxy import ALWAYS, DELETES, Answer, LoseAnswer
from testbed.waiting import eventually
from tests.service.evictor.scenes import occupied, urgent

COUNT = "evictions.lahar.sh/volcano"
USED = "lahar_eviction_budget_used"


def stored(admin):
    return sum(json.loads(admin.get("Queue", "root")["metadata"]["annotations"][COUNT])["pods"].values())


def wait_for_spent_budget(view, job, pods):
    spent = f"{pods} of the hourly {pods} are spent"
    eventually(lambda: spent in str(view.conditions("PodGroup", job)), "the reason")


def test_neither_a_crash_nor_a_failover_renews_the_budget(lahar, start, admin, view, proxy, configuration, audit):
    admin.create(*occupied("a"), *occupied("b"), *occupied("c"), *urgent("first", only="a"))
    proxy.inject(LoseAnswer(), DELETES)
    process = start(hourlyBudget=2)
    view.wait_terminating("on-a-0")
    process.kill()
    assert stored(admin) == 1

    flags = (f"--scheduler-conf={configuration.path}", "--leader-elect=true", "--leader-elect-retry-period=100ms")
    leader = lahar(*flags)
    leader.wait_for("scheduling")
    standby = lahar(*flags)
    standby.wait_for("standing by")
    admin.create(*urgent("second", only="b"))
    view.wait_event("on-b-0", "Evict")
    leader.stop()
    standby.wait_for("scheduling")
    admin.create(*urgent("third", only="c"))
    wait_for_spent_budget(view, "third", 2)
    audit.check()
    assert (audit.victims, stored(admin)) == (["on-a-0", "on-b-0"], 2)


def test_evictions_of_more_than_an_hour_ago_are_dropped(start, admin, view):
    now = int(time.time())
    count = json.dumps({"version": 1, "pods": {now - 3700: 5, now - 600: 1}})
    admin.create(queue("root", annotations={COUNT: count}), *occupied("a"), *urgent("preemptor"))
    process = start(hourlyBudget=2)
    view.wait_event("on-a-0", "Evict")
    assert stored(admin) == process.metric(USED) == 2


def test_a_count_that_cannot_be_read_is_taken_for_a_spent_budget(start, admin, view, audit):
    admin.create(queue("root", annotations={COUNT: '{"version": 2}'}), *occupied("a"), *urgent("preemptor"))
    start(hourlyBudget=3).wait_for(f"cannot read the annotation {COUNT}")
    wait_for_spent_budget(view, "preemptor", 3)
    eventually(lambda: "pods" in admin.get("Queue", "root")["metadata"]["annotations"][COUNT], "a new count")
    assert (audit.victims, stored(admin)) == ([], 3)


def test_a_count_that_is_nested_without_end_is_only_unreadable():
    count = EvictionCount(["volcano"])
    count.read({COUNT: '{"more":' + "[" * 100_000})
    assert count.problem


def test_nobody_is_evicted_while_the_count_cannot_be_written(start, admin, view, proxy):
    admin.create(queue("root"), *occupied("a"), *urgent("preemptor"))
    proxy.inject(Answer(403), "^PATCH .*/queues/root$", ALWAYS)
    process = start(hourlyBudget=1)
    assert "cannot write the hourly count of evictions" in view.wait_event("on-a-0", "EvictFailed")
    process.wait_metric(USED, 0)
    assert proxy.count(DELETES) == 0


def test_a_pod_that_stays_is_taken_off_the_count(start, admin, view, proxy):
    admin.create(queue("root"), *occupied("a"), *urgent("preemptor"))
    proxy.inject(Answer(403), DELETES, ALWAYS)
    start(hourlyBudget=1)
    view.wait_event("on-a-0", "EvictFailed")
    eventually(lambda: stored(admin) == 0, "the count to go down")


@pytest.mark.parametrize(("now", "pods"), [(7200, 5), (7259, 5), (7260, 3), (10800, 0)])
def test_version_1_of_the_format(now, pods):
    text, count = '{"version":1,"pods":{"3660":2,"7200":3}}', EvictionCount(["volcano"])
    count.read({COUNT: text})
    assert (count.within_hour_of(now), encode_count(count.pods)) == (pods, text)
