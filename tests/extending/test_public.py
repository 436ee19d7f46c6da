"""What is public is what docs/plugins.md lists, down to the names of parameters. Taking from it breaks users."""

import os
import re
import subprocess
import sys

import pytest

from lahar import plugin, testing
from lahar.framework.hooks import HOOKS
from lahar.plugin import Plugin, Vote
from lahar.testing import gang, node, plan, priority_class
from tests.extending.manual import PAGE, PROVISIONAL, PUBLIC, assert_has, rows
from tests.scheduler.harness import config

EXAMPLES = [each for each in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "def test_" not in each]


def test_the_module_holds_the_listed_names_and_no_other():
    listed = {name: parameters for names, _ in rows(PUBLIC) + rows(PROVISIONAL) for name, parameters in names.items()}
    assert listed.keys() == set(plugin.__all__) == {name for name in vars(plugin) if not name.startswith("_")}
    assert_has(plugin, listed)
    for names, members in rows(PUBLIC) + rows(PROVISIONAL):
        if len(names) == 1:
            assert_has(getattr(plugin, *names), members)
    assert {name for names, _ in rows("Test helpers") for name in names} == set(testing.__all__)


def test_every_hook_is_listed():
    tables = rows("Hooks") + rows("Provisional hooks")
    listed = {name: parameters for names, *_ in tables for name, parameters in names.items()}
    assert listed.keys() == {*HOOKS, "argument_warnings", "with_hierarchy"}
    assert_has(Plugin, listed)


def test_the_examples_change_a_plan():
    scope = {}
    exec("\n".join(EXAMPLES), scope)
    labels = [{"example.com/price": "3"}, {"example.com/price": "0.5"}, {"example.com/price": "2"}]
    labels[2]["example.com/owner"] = "default"
    cluster = [[node(name, labels=each) for name, each in zip("abc", labels, strict=True)], gang("g", 1, cpu=1)]
    own = [scope["PreferCheap"](), scope["PreferCheap"](weight=-1), scope["Owned"]()]
    assert [plan(cluster, plugins=[each]).binds["g-0"] for each in own] == ["b", "a", "c"]


def test_the_example_s_vote_counts_in_the_tier_that_the_page_names_and_no_later():
    scope = {}
    exec("\n".join(EXAMPLES), scope)
    cluster = [node("n"), gang("wide", 65, group_fields={"minResources": {"cpu": 1}})]
    beside, later = config(["overcommit", "narrow"]), config(["overcommit"], ["narrow"])
    reasons = [plan(cluster, plugins=[scope["Narrow"]()], config=each).reasons for each in (beside, later)]
    assert reasons == [{"wide": "TooWide: a gang of 65 pods needs approval"}, {}]


@pytest.mark.slow
def test_the_examples_pass_strict_mypy_and_a_trait_keeps_its_type(tmp_path):
    wrong = "def wrong(shape: Shape) -> str:\n    return shape.trait(Express())\n"
    (file := tmp_path / "mine.py").write_text("\n".join([*EXAMPLES, wrong]))
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", f"--cache-dir={os.devnull}", file]
    [error] = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert 'Incompatible return value type (got "bool", expected "str")' in error


def test_a_ground_is_asked_about_each_preemptor_even_if_they_are_otherwise_equal():
    class Paid(Plugin):
        name = "paid"

        def preempt_ground(self, claim, victims):
            return Vote.PERMIT if "paid" in claim.job.annotations else Vote.REJECT

    preemptors = [
        gang(name, 1, cpu=1, group_fields={"priorityClassName": "high", "annotations": {name: "yes"}})
        for name in ("free", "paid")
    ]
    full = [node("n", cpu=1), gang("old", 1, min_member=0, on="n", cpu=1), priority_class("high", 9)]
    layout = config(["priority", "gang", "paid"], actions="enqueue, allocate, preempt")
    assert plan(full, preemptors, plugins=[Paid()], config=layout).victims == ["old-0"]
