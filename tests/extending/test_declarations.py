"""A plugin says for itself what may be trusted or cached. Where its code comes from makes no difference."""

import pytest

from lahar.framework.checks import WrongAnswerError
from lahar.plugin import Plugin
from lahar.plugins import BUILT_IN
from lahar.testing import gang, node, plan
from tests.extending.manual import rows
from tests.scheduler.churn import Churn
from tests.scheduler.harness import World, config

DECLARATIONS = [name for names, *_ in rows("Declarations") for name in names]
UNDECLARED = [type(kind.__name__, (kind,), {}) for kind in BUILT_IN]


def test_a_subclass_inherits_no_declaration():
    for name in DECLARATIONS:
        assert any(getattr(kind.with_hierarchy() or kind, name) for kind in BUILT_IN)
        assert not any(getattr(kind, name) for kind in (Plugin, *UNDECLARED))


@pytest.mark.parametrize("seed", range(0, 40, 5))
@pytest.mark.slow
def test_the_built_in_plugins_pass_the_checks_and_decide_the_same_without_their_declarations(seed):
    churn = Churn(seed)
    trusted, checked = churn.watch(), churn.watch(plugins=UNDECLARED)
    for _ in range(20):
        expected, outcome = trusted.cycle(), checked.cycle()
        assert (outcome.binds, outcome.victims) == (expected.binds, expected.victims)
        churn.carry_out(expected)
        churn.evict({pod.key for pod in trusted.cluster.evictions.queued})
        churn.stir()


def test_a_plugin_that_skips_the_checks_is_taken_at_its_word():
    members = {"name": "odd", "flaw": lambda _, job: False}
    with pytest.raises(WrongAnswerError):
        plan(node("n"), gang("g", 1, cpu=1), plugins=[type("Odd", (Plugin,), members)()])
    trusted = type("Odd", (Plugin,), members | {"skips_checks": True})
    assert plan(node("n"), gang("g", 1, cpu=1), plugins=[trusted()]).binds == {"g-0": "n"}


def test_a_plugin_that_skips_the_checks_still_has_its_failures_contained():
    kind = type("Odd", (Plugin,), {"name": "odd", "skips_checks": True, "flaw": lambda _, job: 1 / 0})
    world = World(node("n"), gang("g", 1, cpu=1), config=config(["odd"]), plugins=[kind], on_plugin_failure=print)
    assert world.cycle().reasons["g"].startswith("PluginFailed")
