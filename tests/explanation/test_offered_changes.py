"""Whatever change is offered does what is said of it, when it is applied as printed and `plan` is run afresh."""

import os
import re
from collections import Counter

import pytest

from tests.explanation.random_clusters import RandomCluster
from tests.explanation.runner import applied

SEEDS = range(int(os.environ.get("LAHAR_TEST_SEEDS", "160")))
MINE = "default/mine"
KINDS = (
    "capability",
    "guarantee",
    "deserved",
    "weight",
    "reclaimable",
    "Open",
    "namespaces",
    "overcommit",
    "minimum",
    "quota",
    "spread",
    "run time",
)


def jobs_of(rows):
    return Counter(row["pod"].rpartition("-")[0] for row in rows)


def served(plan):
    return set(jobs_of(plan["binds"] + plan["nominations"]))


def outcome_of(plan, manifests):
    if MINE in served(plan):
        return "starts" if MINE in jobs_of(plan["binds"]) else "promised"
    has_pods = any(each["metadata"]["name"] == "mine-0" for each in manifests)
    return "admitted" if not has_pods and {"name": MINE, "phase": "Inqueue"} in plan["podGroups"] else None


def once_victims_have_gone(plan, manifests):
    gone, nominated = (
        {row["pod"] for row in plan["evictions"]},
        {row["pod"]: row["node"] for row in plan["nominations"]},
    )
    phases = {row["name"]: row["phase"] for row in plan["podGroups"]}
    for each in manifests:
        key = f"default/{each['metadata']['name']}"
        if key in nominated:
            yield each | {"status": each["status"] | {"nominatedNodeName": nominated[key]}}
        elif key not in gone:
            yield each | {"status": {"phase": phases[key]}} if each["kind"] == "PodGroup" else each


def one_step_smaller(step):
    """Returns the step with its whole number moved back by one, or None if that would be no change at all."""
    if not (moved := re.search(r"(?:gpu \D+|weight \D+) from (\d+) to (\d+)$", step["message"])):
        return None
    before, after = map(int, moved.groups())
    less = after + (1 if after < before else -1)
    commands = [re.sub(rf'(:"?){after}\b', rf"\g<1>{less}", each) for each in step["commands"]]
    return step | {"commands": commands} if less != before else None


@pytest.mark.slow
def test_an_offered_change_starts_the_job_does_what_else_it_says_and_is_no_larger_than_it_must_be(runner):
    seen = Counter()
    for seed in SEEDS:
        cluster = RandomCluster(seed)
        answer = runner.json("mine", cluster.manifests, config=cluster.config)
        before = runner.plan(cluster.manifests, config=cluster.config) if answer["changes"] else None
        for offer in answer["changes"] or ():
            assert outcome_of(before, cluster.manifests) is None, seed
            manifests, config = applied(offer["steps"], cluster.manifests, cluster.config)
            after = runner.plan(manifests, config=config)
            assert outcome_of(after, manifests) == offer["outcome"], seed
            if offer["outcome"] == "promised":
                later = runner.plan(list(once_victims_have_gone(after, manifests)), config=config)
                assert MINE in jobs_of(later["binds"]), seed

            evicted = {row["pod"] for row in before["evictions"]}
            assert jobs_of(row for row in after["evictions"] if row["pod"] not in evicted) == offer["evicts"], seed
            assert served(after) - served(before) - {MINE} == set(offer["alsoStarts"]), seed
            assert served(before) - served(after) == set(offer["holdsBack"]), seed

            if smaller := one_step_smaller(offer["steps"][0]):
                manifests, config = applied([smaller, *offer["steps"][1:]], cluster.manifests, cluster.config)
                assert outcome_of(runner.plan(manifests, config=config), manifests) is None, seed
            words = " ".join(step["message"] for step in offer["steps"])
            seen.update([offer["outcome"], len(offer["steps"]), *(kind for kind in KINDS if kind in words)])
            seen["smaller"] += bool(smaller)
    assert {"starts", "promised", "admitted", 1, 2, "smaller", *KINDS} <= set(+seen), seen
