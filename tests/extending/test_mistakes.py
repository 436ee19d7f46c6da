"""A mistake in a user's plugin is named, and harms nothing else."""

import numpy as np
import pytest

from lahar.framework.checks import WrongAnswerError
from lahar.plugin import Action, Depends, Plugin, Reason
from lahar.scheduler import ConfigurationError
from lahar.testing import gang, node, plan
from tests.scheduler.harness import World, config

ASKS = {"group_fields": {"minResources": {"cpu": "1"}}}
CLUSTER = [node("a"), node("b"), gang("f", 1, cpu=1, **ASKS), gang("g", 2, cpu=2, **ASKS)]


class Nameless(Reason, frozen=True):
    pass


def odd(base=Plugin, **members):
    return type("Odd", (base,), {"name": "odd", **members})


def overwrite(array):
    array *= 2
    return array


WRONG = [
    ("filter", lambda _, shape, nodes: np.ones(3, bool), r"an array of 2, one for each of `nodes`, .* shape \(3,\)"),
    ("filter", lambda _, shape, nodes: True, "an array of 2, .* not True"),
    ("filter", lambda _, shape, nodes: nodes.free("cpu"), "True or False is needed for each node, not int64"),
    ("filter_node", lambda _, shape, node: None, "bool is needed, not None"),
    ("score", lambda _, shape, nodes: np.array([1, np.nan]), "node b got the score nan"),
    ("score", lambda _, shape, nodes: ["1", "2"], "a number is needed for each node"),
    ("score", lambda _, shape, nodes: overwrite(nodes.used("cpu")), r"shared, so change only a `.copy\(\)`"),
    ("score", lambda _, shape, nodes: overwrite(nodes.label_number("x", 1)), "shared"),
    ("score_node", lambda _, shape, node: node.labels.get("price", "3"), "float is needed, not '3'"),
    ("score_node", lambda _, shape, node: -np.inf, "node a got the score -inf"),
    ("job_order", lambda _, job: (0, None if job.name == "f" else 1), r"keys \(0, 1\) and \(0, None\) cannot be put"),
    ("job_order", lambda _, job: (0, np.nan), "cannot be put in order"),
    ("pod_order", lambda _, pod: {pod.name: 1}, "cannot be put in order"),
    ("admit", lambda _, *about: False, "Vote or Reason is needed, not False"),
    ("flaw", lambda _, job: "too large", "Reason or None is needed, not 'too large'"),
    ("flaw", lambda _, job: Nameless(), "Nameless needs a `code` and a `__str__`"),
    ("minimums", lambda _, job: [2], "Minimum is needed, not 2"),
    ("next_change", lambda _: 60, "a time in the future is needed"),
    ("next_change", lambda _: None, "float is needed, not None"),
]


@pytest.mark.parametrize(("hook", "answer", "complaint"), WRONG)
def test_a_wrong_answer_is_raised_in_a_test_and_contained_in_a_run(hook, answer, complaint):
    kind, failures = odd(**{hook: answer}), []
    with pytest.raises(WrongAnswerError, match=complaint):
        plan(CLUSTER, plugins=[kind()])
    options = {"config": config(["odd", "gang"]), "on_plugin_failure": lambda why, _: failures.append(str(why))}
    started = World(CLUSTER, plugins=[kind], **options).cycle().started
    assert failures[0].startswith(f"plugin odd failed in `{hook.removesuffix('_node')}`")
    assert sorted(started) == ([] if hook.startswith(("filter", "admit", "flaw")) else ["f", "g"])


def test_a_rule_that_says_it_reads_only_objects_cannot_read_the_load():
    kind = odd(depends=Depends.NODE, score_node=lambda _, shape, node: node.free("cpu"))
    with pytest.raises(LookupError, match=r"only under Depends\.LOAD"):
        plan(CLUSTER, plugins=[kind()])


def test_a_pod_whose_trait_is_unknown_passes_no_node():
    kind = odd(trait=lambda _, pod: [] if pod.job.name == "f" else None, filter=lambda *_: None)
    world = World(CLUSTER, plugins=[kind], config=config(["odd"]), on_plugin_failure=lambda *_: None)
    assert world.cycle().started == ["g"]


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (odd(scores=lambda *_: None), "`scores` is no hook; did you mean `score"),
        (odd(jobOrder=lambda *_: 0), "did you mean `job_order`"),
        (odd(score=lambda self, nodes: None), r"`score` must take \(self, shape, nodes\)"),
        (odd(score=lambda *_: None, score_node=lambda *_: 0), "`score_node` would not be asked"),
        (odd(score=lambda *_: None, depends="NODE"), "`depends` must be one of Depends"),
        (odd(filters=lambda _: 1 / 0), "cannot be made: ZeroDivisionError"),
        (odd(rank=lambda *_: 0), "has no hook"),
        (odd(Action, run=lambda *_: None), "needs the method `act`"),
    ],
)
def test_a_wrong_class_is_refused_when_it_is_named(kind, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        plan(CLUSTER, plugins=[kind()])


@pytest.mark.parametrize("members", [{"weight": 3}, {"__annotations__": {"weight": int}}])
def test_an_argument_that_lacks_a_type_or_a_default_is_not_passed_over(members):
    kind, layout = odd(score=lambda *_: None, **members), config([{"name": "odd", "arguments": {"weight": 2}}])
    with pytest.raises(ConfigurationError, match="`weight` is an argument only with a type and a default"):
        plan(CLUSTER, plugins=[kind()], config=layout)


def test_a_failure_names_the_last_line_that_is_the_plugin_s_own():
    source = "def score(self, shape, nodes):\n  return helper(nodes)\ndef helper(nodes):\n  return np.stack([])"
    exec(compile(source, "/plugins/mine.py", "exec"), scope := {"np": np})
    kind, failures = odd(score=scope["score"]), []
    World(
        CLUSTER, plugins=[kind], config=config(["odd"]), on_plugin_failure=lambda why, _: failures.append(why)
    ).cycle()
    assert str(failures[0]).endswith(" (mine.py:4)")
