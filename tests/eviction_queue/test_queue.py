from math import inf

import pytest

from lahar.eviction_queue import EvictionQueue, EvictionUnit, Lane, Request, WholeJob
from lahar.objects import Metadata

GANG = WholeJob("default/gang", "0")


def unit(uids, lane=Lane.PREEMPTION, producer="preempt", job=None, **fields):
    """Each letter is a pod."""
    return EvictionUnit(
        producer, lane, tuple(Request(Metadata(uid=uid), "n", "why", 30, job) for uid in uids), **fields
    )


def letters(entries):
    return "".join(entry.uid for entry in entries)


def popped(queue, now=0, limit=None):
    return [letters(entries) for entries in queue.pop(now, limit)]


@pytest.fixture
def queue():
    return EvictionQueue()


def test_lanes_are_served_in_order_and_each_is_first_in_first_out(queue):
    queue.add([unit("a", Lane.SLOW), unit("b"), unit("c", Lane.PRESSURE), unit("d")])
    assert popped(queue) == ["c", "b", "d", "a"]


@pytest.mark.parametrize(("limit", "taken"), [(0, []), (1, ["abc"]), (3, ["abc"]), (None, ["abc", "d"])])
def test_a_unit_may_overdraw_a_limit_that_is_not_zero(queue, limit, taken):
    queue.add([unit("abc"), unit("d")])
    assert popped(queue, limit=limit) == taken


def test_a_lane_that_has_overdrawn_its_rate_waits_and_holds_up_no_other(queue):
    queue.set_rate(Lane.PREEMPTION, 1)
    queue.add([unit("abcde"), unit("f"), unit("g", Lane.SLOW)])
    assert popped(queue, now=100) == ["abcde", "g"]
    assert (queue.next_due, popped(queue, now=103.9), popped(queue, now=104)) == (104, [], ["f"])
    assert queue.next_due == inf


def test_a_new_rate_applies_to_what_is_owed_already(queue):
    queue.set_rate(Lane.PREEMPTION, 0.001)
    queue.add([unit("a"), unit("b")])
    assert popped(queue) == ["a"]
    queue.set_rate(Lane.PREEMPTION, 10)
    assert popped(queue) == ["b"]


def test_a_second_request_for_a_pod_counts_only_if_it_is_more_urgent(queue):
    queue.add([unit("ab"), unit("a", Lane.SLOW), unit("ac"), unit("b", Lane.PRESSURE)])
    assert popped(queue) == ["b", "a", "c"]


def test_replacing_leaves_other_producers_and_repeats_that_are_on_their_way(queue):
    queue.add([unit("ab", producer="memory"), unit("c", producer="memory"), unit("d", producer="disk")])
    [[first, second]] = queue.pop(0, limit=1)
    queue.add([unit("ae", producer="memory")], replacing="memory")
    assert (queue.wants(first), queue.wants(second)) == (True, False)
    assert popped(queue) == ["d", "e"]


def test_the_rest_of_a_job_follows_a_pod_that_was_accepted_just_as_it_was_withdrawn(queue):
    queue.add([unit("abc", job=GANG)])
    [[first, *_]] = queue.pop(0)
    assert letters(queue.withdraw("abc")) == "abc"
    queue.accept(first)
    assert queue.withdraw("abc") == []
    assert letters(queue.entries()) == "bc"


def test_no_rate_or_withdrawal_holds_back_a_job_that_is_under_way(queue):
    queue.set_rate(Lane.SLOW, 0.001)
    queue.add([unit("a", Lane.SLOW), unit("b", Lane.SLOW)])
    queue.pop(0)
    queue.add([unit("cd", Lane.SLOW, job=GANG, is_under_way=True)])
    assert queue.withdraw("cd") == []
    assert popped(queue) == ["cd"]
