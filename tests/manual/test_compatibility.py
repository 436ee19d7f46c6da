"""The table of compatibility says what the code does."""

import pytest

from lahar.plugins import BUILT_IN
from lahar.scheduler import load_configuration
from lahar.scheduler.config.loader import ACTIONS, UNSUPPORTED_PLUGINS
from testbed.builders import gang, node
from tests.manual.compatibility import (
    listed_actions,
    supported_plugins,
    unsupported_plugins,
)
from tests.scheduler.harness import config, plan

OWN_ACTIONS = {"consolidate"}
OWN_PLUGINS = {"fragmentation", "reservation"}
"""Volcano v1.15.1 has none of these."""


def test_it_has_the_actions_and_plugins_that_the_code_has():
    assert listed_actions() == ACTIONS.keys() - OWN_ACTIONS
    assert supported_plugins() == {kind.name for kind in BUILT_IN} - OWN_PLUGINS
    assert unsupported_plugins() == set(UNSUPPORTED_PLUGINS)


DEVICES = ("volcano.sh/gpu-memory", "volcano.sh/vgpu-number", "huawei.com/npu-core", "huawei.com/Ascend910B-memory")
VGPU = {"name": "deviceshare", "arguments": {"deviceshare.VGPUEnable": True}}
EXTENDER = {"extender.predicateVerb": "filter", "extender.managedResources": ["example.com/fpga"]}


@pytest.mark.parametrize(
    ("plugin", "needs"),
    [
        *(({"name": "deviceshare"}, {device: 1}) for device in DEVICES),
        ({"name": "numa-aware"}, {"annotations": {"volcano.sh/numa-topology-policy": "restricted"}}),
        ({"name": "extender", "arguments": EXTENDER}, {"example.com/fpga": 1}),
        (VGPU, {"volcano.sh/vgpu-number": 1, "annotations": {"volcano.sh/vgpu-mode": "mig"}}),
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
