"""A plugin that raises harms only the jobs that make it raise, and never causes a start or an eviction."""

import pytest

from lahar.framework.hooks import HOOKS
from lahar.plugin import Plugin, Vote
from testbed.builders import gang, node, priority_class, queue
from tests.scheduler.harness import World, config

GUARDED = ["priority", {"name": "gang", "enablePreemptable": False}, "predicates", "odd"]


def world(hooks, *manifests, actions="enqueue, allocate"):
    failures = []
    odd = type("Odd", (Plugin,), {"name": "odd", **hooks})
    layout = config(GUARDED, actions=actions)
    built = World(*manifests, config=layout, plugins=[odd], on_plugin_failure=lambda why, _: failures.append(why.hook))
    return built, failures


def fail(*_):
    raise KeyError("price")


def for_bad(answer):
    return lambda self, job, *_: fail() if job.name == "bad" else answer


def test_every_hook_that_is_asked_in_a_cycle_has_a_safe_answer():
    assert list(HOOKS) == [name for name, member in vars(Plugin).items() if callable(member) and name[0] != "_"]
    assert {hook.name for hook in HOOKS.values() if not hook.safe_answer} == {
        "begin",
        "filters",
        "scorers",
        "filter_node",
        "score_node",
    }


@pytest.mark.parametrize(("hook", "answer"), [("admit", Vote.ABSTAIN), ("flaw", None)])
def test_the_job_that_it_fails_on_waits_and_is_told_why(hook, answer):
    asks = {"group_fields": {"minResources": {"cpu": "1"}}, "cpu": 1}
    built, failures = world({hook: for_bad(answer)}, node("a"), gang("bad", 2, **asks), gang("good", 2, **asks))
    outcome = built.cycle()
    assert outcome.started == ["good"]
    assert outcome.reasons.keys() == {"bad"}
    assert outcome.reasons["bad"].startswith(f"PluginFailed: plugin odd failed in `{hook}`: KeyError: 'price' (test_")
    assert set(failures) == {hook}


def test_a_filter_that_fails_on_the_second_kind_of_pod_leaves_none_of_the_gang_placed():
    def passes(self, shape, nodes):
        return fail() if shape.request["cpu"] == 2000 else None

    mixed = [*gang("mixed", 1, min_member=2, cpu=1), gang("mixed", 2, cpu=2)[2]]
    built, _ = world({"filter": passes}, node("a"), mixed, gang("good", 1, cpu=1))
    outcome = built.cycle()
    assert list(outcome.binds) == ["good-0"]
    assert outcome.reasons["mixed"].startswith("PluginFailed: plugin odd failed in `filter`: KeyError: 'price' (test_")


@pytest.mark.parametrize("hook", ["score", "pod_order", "queue_order", "twin_key", "next_change", "minimums", "begin"])
def test_a_failure_that_bears_on_no_rule_stops_nothing(hook):
    hooks = {"admit": lambda *_: Vote.ABSTAIN} if hook == "twin_key" else {}
    asks = {"group_fields": {"minResources": {"cpu": "2"}}}
    large = [queue("other"), gang("large", 2, cpu=40, queue="other")]
    built, failures = world({hook: fail} | hooks, node("a"), gang("g", 2, cpu=1, **asks), large)
    assert built.cycle().started == ["g"]
    assert set(failures) == {hook}


def test_a_job_that_cannot_be_ordered_goes_last():
    built, _ = world({"job_order": for_bad(0)}, node("a"), gang("bad", 1, cpu=1), gang("good", 1, cpu=1))
    assert built.cycle().started == ["good", "bad"]


@pytest.mark.parametrize("hook", ["guard", "preempt_ground", "starving", None])
def test_nobody_is_evicted_on_the_word_of_a_plugin_that_failed(hook):
    preemptor = gang("urgent", 1, gpu=8, group_fields={"priorityClassName": "high"})
    full = [node("a", gpu=8), gang("low", 1, on="a", gpu=8), priority_class("high", 10)]
    built, _ = world({hook: fail} if hook else {}, full, preemptor, actions="enqueue, allocate, preempt")
    assert built.cycle().victims == ([] if hook else ["low-0"])


def test_after_a_failed_beginning_its_stale_answers_are_not_used_and_later_ones_are():
    def begin(self, cluster):
        if any(queue.demand["cpu"] == 3000 for queue in cluster.queues):
            fail()

    bad = gang("bad", 1, cpu=2)
    built, _ = world({"begin": begin, "filter": lambda *_: None}, node("a"), gang("g", 1, cpu=1), bad)
    assert built.cycle().reasons["g"].startswith("PluginFailed: plugin odd failed in `begin`")
    built.delete(bad[1])
    assert built.cycle().started == ["g"]


def test_a_filter_that_works_again_is_no_longer_blamed():
    built, _ = world({"filter": lambda _, shape, nodes: None if len(nodes) > 1 else fail()}, node("a"))
    built.apply(gang("large", 1, cpu=99))
    assert built.cycle().reasons["large"].startswith("PluginFailed")
    built.apply(node("b"))
    assert built.cycle().reasons["large"].startswith("NoNodeFits")


def test_without_a_listener_the_exception_is_raised():
    odd = type("Odd", (Plugin,), {"name": "odd", "score": fail})
    with pytest.raises(KeyError):
        World(node("a"), gang("g", 1, cpu=1), config=config(GUARDED), plugins=[odd]).cycle()
