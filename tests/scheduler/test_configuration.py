import pytest

from lahar.framework.hooks import Switch
from lahar.plugins import BUILT_IN
from lahar.scheduler import ConfigurationError, load_configuration
from lahar.scheduler.config.loader import DEFAULT
from tests.scheduler.harness import config


def load(document):
    return load_configuration(document, BUILT_IN)


def with_arguments(name, arguments):
    loaded = load(config([{"name": name, "arguments": arguments}]))
    return loaded.configuration.tiers[0][0].arguments, loaded.warnings


def test_the_default_is_clean():
    loaded = load(DEFAULT)
    assert [action.kind.name for action in loaded.configuration.actions] == ["enqueue", "allocate", "backfill"]
    assert loaded.warnings == []


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (None, "actions: missing; write it like `actions: enqueue, allocate, backfill`"),
        ({"actions": "allocate,"}, "actions: an empty name in 'allocate,'"),
        ({"actions": "alocate"}, "actions: unknown action 'alocate'; the nearest is 'allocate'"),
        ({"actions": ["allocate"]}, "actions: text is needed, not a list"),
        (config(evictions={"preempt": None}), "evictions.preempt: has no value"),
        (
            config(evictions={"preempt": "of"}),
            "evictions.preempt: 'of' cannot be used: one of on, report, off is needed",
        ),
        (config(evictions={"prempt": False}), "evictions: unknown argument 'prempt' has no effect; did you mean"),
        (["allocate"], "a map is needed, not a list"),
        ({"actions": "allocate", "tiers": {"plugins": []}}, "tiers: a list is needed, not a map"),
        ({"actions": "allocate", "tiers": [{"plugins": ["gang"]}]}, "tiers[0].plugins[0]: a map is needed, not 'gang'"),
        (config([{"name": "gang", "enableJobOrder": "true"}]), "tiers[0].plugins[0].enableJobOrder: true or false"),
        (config([{"name": "vendor", "enableJobOrder": 1}]), "tiers[0].plugins[0].enableJobOrder: true or false"),
        (
            config(["proportion", {"name": "drf", "enableHierarchy": True}]),
            "tiers[0]: proportion and drf with enableHierarchy",
        ),
    ],
)
def test_what_volcano_refuses_is_refused(document, message):
    with pytest.raises(ConfigurationError) as refusal:
        load(document)
    assert str(refusal.value).startswith(message)


@pytest.mark.parametrize(
    ("document", "warning", "is_hazard"),
    [
        (
            config(["drf", "gnag"]),
            "tiers[0].plugins[1]: unknown plugin 'gnag' has no effect; did you mean 'gang'?",
            True,
        ),
        (config(["gang", "dfr"]), "did you mean 'drf'?", True),
        (config(["drf", "Gang"]), "did you mean 'gang'?", True),
        (config(["gang"]) | {"teirs": []}, "unknown key 'teirs' has no effect; did you mean 'tiers'?", True),
        (config([{"name": "gang", "enabledJobReady": True}]), "did you mean 'enableJobReady'?", True),
        ({"actions": "allocate"}, "tiers: no plugin is in effect", True),
        (config(["gang", "proportionpf"]), "the nearest known one is 'proportion'", False),
        (config(["gang", "numa-aware"]), "Lahar does not support the plugin 'numa-aware'", False),
        (config([{"name": "gang", "enableTargetJob": True}]), "no plugin uses this switch", False),
        (config([{"name": "binpack", "arguments": {"binpack.wieght": 2}}]), "did you mean 'binpack.weight'?", False),
        (config([{"name": "predicates", "arguments": {"predicate.CacheEnable": True}}]), "always kept", False),
        (config([{"name": "binpack", "arguments": {"binpack.resources.a.com/b": 2}}]), "does not list it", False),
        (config(["gang"], actions="allocate", configurations=[{"name": "enqueue"}]), "not among the actions", False),
        (config(["gang"], configurations=[{"name": "enqueue"}] * 2), "only the first entry", False),
    ],
)
def test_what_has_no_effect_loads_with_one_warning(document, warning, is_hazard):
    loaded = load(document)
    assert len(loaded.warnings) == 1
    assert warning in loaded.warnings[0]
    assert bool(loaded.hazards) == is_hazard


def test_switches_are_on_unless_stated_but_for_hierarchy_and_cluster_order():
    entry = {"name": "gang", "enabledOverused": False, "enableJobOrder": None}
    off = set(Switch) - load(config([entry])).configuration.tiers[0][0].switches
    assert off == {"enabledOverused", "enableHierarchy", "EnabledClusterOrder"}


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("nodeorder", {"leastrequested.weight": "5"}, {"least_requested": 5}),
        ("overcommit", {"overcommit-factor": 2}, {"factor": 2}),
        ("overcommit", {"overcommit-factor": "1.5"}, {"factor": 1.5}),
        ("predicates", {"predicate.NodePortsEnable": "F"}, {"ports": False}),
        (
            "binpack",
            {"binpack.resources": "a.com/b, c.com/d", "binpack.resources.a.com/b": "7"},
            {"resources": ["a.com/b", "c.com/d"], "resource_weights": {"a.com/b": 7}},
        ),
    ],
)
def test_arguments_are_read_as_their_types_quoted_or_not(name, given, read):
    assert with_arguments(name, given) == (read, [])


@pytest.mark.parametrize("value", [0.5, "much", [2], float("nan"), float("inf"), True])
def test_an_argument_that_will_not_do_leaves_the_default_and_says_so(value):
    read, [warning] = with_arguments("overcommit", {"overcommit-factor": value})
    assert read == {}
    assert warning.startswith(f"tiers[0].plugins[0].arguments.overcommit-factor: {value!r} cannot be used")
