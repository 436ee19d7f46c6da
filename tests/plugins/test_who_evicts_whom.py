from itertools import takewhile

import pytest

from lahar.plugins import BUILT_IN
from lahar.report.configuration import describe_evictions
from lahar.scheduler import load_configuration
from tests.scheduler.harness import config

SPARES_MARKED = "  never evicts pods and PodGroups whose volcano.sh/preemptable is false"
UNBOUND_REST = "  takes a gang whose other pods cannot be bound for 30s at its start, or are refused for 10m"


def words(*tiers, **rest):
    return list(describe_evictions(load_configuration(config(*tiers, **rest), BUILT_IN).configuration))


def words_on_actions(*tiers, **rest):
    return list(takewhile(lambda line: line != "release", words(*tiers, **rest)))


@pytest.mark.parametrize(
    ("plugins", "action", "expected"),
    [
        (["priority"], "allocate", "None of these actions evicts, so no job can displace another."),
        (["drf"], "preempt", "  evicts nobody: no plugin says which jobs may preempt (gang and priority can)"),
        (["gang"], "preempt", "  evicts nobody: no plugin gives a ground (priority can)"),
        (["priority"], "reclaim", "  evicts nobody: no plugin gives a ground (a queue plugin can)"),
        (["pdb"], "shuffle", "  evicts nobody: no plugin names any pod (tdm and rescheduling can)"),
    ],
)
def test_it_says_why_nobody_is_evicted(plugins, action, expected):
    assert words_on_actions(plugins, actions=action)[-1] == expected


def test_it_gives_grounds_by_tier_and_then_guards():
    assert words_on_actions(["priority", "gang"], ["drf", "pdb", "cdp"], actions="preempt") == [
        "preempt",
        "  for a job if it has a pending pod (priority) and it is under its minimum (gang)",
        "  from its own queue",
        "  takes jobs of lower priority, and within a job its pods of lower priority (priority)",
        "  if those plugins abstain (built-in ones never do), takes pods of a job that keeps at least the preemptor's"
        " share without them (drf)",
        "  takes a gang's surplus pods, or else all of it",
        SPARES_MARKED,
        "  never evicts pods whose disruption budget is spent (pdb)",
        "  never evicts pods within their cooldown time (cdp)",
    ]


@pytest.mark.parametrize(
    ("gang", "expected"),
    [
        ([], "  takes any part of a job, as no plugin keeps gangs"),
        ([{"name": "gang", "enablePreemptable": False}], "  takes a gang's surplus pods, or else all of it"),
        (
            ["gang"],
            "  never evicts a whole job, only pods beyond its minimum: "
            "to allow it, set enablePreemptable: false on gang",
        ),
    ],
)
def test_it_says_what_becomes_of_a_gang(gang, expected):
    assert words_on_actions(["priority", *gang], actions="preempt")[-2] == expected


def test_it_shows_brakes_release_and_the_budget():
    evictions = {"shuffle": "report", "release": "off", "releaseBrokenGangsAfter": "10m", "hourlyBudget": 1000}
    assert words(["gang", "tdm"], actions="shuffle", evictions=evictions) == [
        "shuffle (only reported)",
        "  takes pods on the nodes of a revocable zone that is closed (tdm)",
        SPARES_MARKED,
        "release (switched off)",
        UNBOUND_REST,
        "  takes a gang that is under its minimum for 10m",
        SPARES_MARKED,
        "In all, at most 1,000 pods an hour.",
    ]


def test_with_gang_it_names_the_release_that_needs_no_setting():
    assert words(["gang"])[1:] == ["release", UNBOUND_REST, SPARES_MARKED]


def test_without_gang_nothing_is_released():
    assert words(["priority"], evictions={"releaseBrokenGangsAfter": "10m"})[1:] == [
        "release",
        "  evicts nobody: no plugin keeps gangs (gang can)",
    ]
