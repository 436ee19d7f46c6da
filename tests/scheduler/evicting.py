"""Builders for the tests of evictions."""

from testbed.builders import gang, priority_class
from tests.scheduler.harness import NOW, config, stamp

CLASSES = (priority_class("low", 10), priority_class("mid", 100), priority_class("high", 1000))
FULL_TIERS = (["priority", "gang", "conformance"], ["overcommit", "drf", "predicates", "proportion", "nodeorder"])


def evicting(*tiers, actions="enqueue, allocate, preempt, backfill", **rest):
    return config(*(tiers or FULL_TIERS), actions=actions, **rest)


def job(name, priority, size=1, *, group_fields=None, **fields):
    return gang(name, size, group_fields={"priorityClassName": priority} | (group_fields or {}), **fields)


def since(minutes):
    """The status of a pod that has run for so long."""
    return {"startTime": stamp(NOW - 60 * minutes)}


def terminating(pod, deadline=NOW + 30):
    return pod | {"metadata": pod["metadata"] | {"deletionTimestamp": stamp(deadline)}}
