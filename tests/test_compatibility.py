"""The table of compatibility says what the code does."""

import re

import pytest

from lahar.cli.go_flags import INERT_OPTIONS, INERT_SWITCHES
from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import ACTIONS, UNSUPPORTED_PLUGINS
from testbed.builders import gang, node
from tests.scheduler.harness import config, plan
from tests.test_docs import quoted, rows, section

OWN_PLUGINS = {"reservation"}
OWN_FLAGS = {"--lenient-config", "--dry-run", "--controllers", "--healthz-timeout", "--log-format", "--page-address"}
FLAG = r"`(--[\w-]+)`"


def listed_actions():
    return set(re.findall(r"`(\w+)`", section("volcano.md", "Actions")))


def supported_plugins():
    text = section("volcano.md", "Plugins").partition("|")[0]
    return {*quoted(text), *(name.strip("`") for name, _ in rows("volcano.md", "Plugins"))}


def unsupported_plugins():
    return {name for names, *_ in rows("volcano.md", "Not supported") for name in quoted(names)}


def listed_flags(page):
    return {name for names, *_ in rows(page, "Flags") for name in re.findall(FLAG, names)} - OWN_FLAGS


def test_it_has_the_actions_plugins_and_flags_that_the_code_has():
    assert listed_actions() == ACTIONS.keys()
    assert supported_plugins() == {kind.name for kind in BUILT_IN} - OWN_PLUGINS
    assert unsupported_plugins() == set(UNSUPPORTED_PLUGINS)
    assert listed_flags("volcano.md") == {f"--{name}" for name in (*INERT_OPTIONS, *INERT_SWITCHES)}


DEVICES = ("volcano.sh/gpu-memory", "volcano.sh/vgpu-number", "huawei.com/npu-core", "huawei.com/Ascend910B-memory")
EXTENDER = {"extender.predicateVerb": "filter", "extender.managedResources": ["example.com/fpga"]}


@pytest.mark.parametrize(
    ("plugin", "needs"),
    [
        *(({"name": "deviceshare"}, {device: 1}) for device in DEVICES),
        ({"name": "numa-aware"}, {"annotations": {"volcano.sh/numa-topology-policy": "restricted"}}),
        ({"name": "extender", "arguments": EXTENDER}, {"example.com/fpga": 1}),
        ({"name": "predicates"}, {"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}}),
    ],
)
def test_a_pod_that_needs_what_is_not_supported_holds_its_gang_back_and_no_other(plugin, needs):
    roomy = node("n", **dict.fromkeys((*DEVICES, "example.com/fpga", "huawei.com/Ascend910B"), 8))
    needy = [*gang("needy", 2, cpu=1)[:2], gang("needy", 2, cpu=1, **needs)[2]]
    layout = config(["gang", plugin], actions="enqueue, allocate, preempt, backfill")
    outcome = plan(roomy, needy, gang("whole", 1, **{"huawei.com/Ascend910B": 1}), config=layout)
    assert list(outcome.binds) == ["whole-0"]
    assert outcome.reasons["needy"].startswith("Unsupported")


@pytest.mark.parametrize(
    ("arguments", "warning", "is_hazard"),
    [
        (EXTENDER, "pods that ask for example.com/fpga stay pending", False),
        (EXTENDER | {"extender.ignorable": True}, "it is skipped", False),
        ({"extender.prioritizeVerb": "score"}, "it is skipped", False),
        ({"extender.predicateVerb": "filter"}, "every pod would be bound without its check", True),
    ],
)
def test_an_extender_s_warning_says_what_is_lost(arguments, warning, is_hazard):
    loaded = load_configuration(config(["gang", {"name": "extender", "arguments": arguments}]), BUILT_IN)
    assert loaded.warnings == [f"tiers[0].plugins[1]: Lahar does not support the plugin 'extender', so {warning}"]
    assert bool(loaded.hazards) == is_hazard
