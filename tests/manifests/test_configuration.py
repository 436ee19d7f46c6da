import json
from pathlib import Path

import pytest

from lahar.manifests import InputError, read, read_configuration
from lahar.manifests.configuration import read_document
from testbed.builders import manifest, node

TEXT = "actions: allocate\ntiers:\n- plugins: [{name: gang}]\n"
CONTENT = {"actions": "allocate", "tiers": [{"plugins": [{"name": "gang"}]}]}
PLANS = "tiers:\n- {name: free, seats: 3}\n"
USUAL = "volcano-scheduler.conf"


def config_map(data, name="settings"):
    return manifest("v1", "ConfigMap", name, data=data)


PLACES = {
    "bare": TEXT,
    "bare, as JSON": json.dumps(CONTENT),
    "bare, before a second one": f"{TEXT}---\nactions: backfill",
    "in its ConfigMap": [config_map({USUAL: TEXT})],
    "in Volcano's ConfigMap": [config_map({"readme": "hello", "custom.yaml": TEXT}, "volcano-scheduler-configmap")],
    "in another release's": [config_map({"volcano-scheduler-ci.conf": TEXT}, "batch-scheduler-configmap")],
    "beside another scheduler's": [
        config_map({"agent-scheduler.conf": "actions: allocate"}),
        config_map({USUAL: TEXT}),
    ],
    "in the values of Volcano's chart": [{"basic": {}, "custom": {"scheduler_config_override": TEXT}}],
    "in the values of Lahar's chart": [{"replicas": 1, "configuration": TEXT, "existingConfigMap": {"name": ""}}],
    "under the usual key before any other": [config_map({"old.conf": "actions: backfill", USUAL: TEXT})],
    "in a JSON list": json.dumps({"kind": "List", "items": [node("n1"), config_map({USUAL: TEXT})]}),
    "in an install file": [None, node("n1"), config_map({"port": 80}, "other"), config_map({USUAL: TEXT})],
    "twice the same": [config_map({USUAL: TEXT}), config_map({USUAL: f"# a copy\n{TEXT}"}, "copy")],
}


@pytest.mark.parametrize("content", PLACES.values(), ids=PLACES)
def test_a_configuration_is_found(write, content):
    name = write(content)
    assert read_configuration(name).content == CONTENT
    assert read([name]).configuration().content == CONTENT


def test_the_origin_names_the_config_map_and_its_key(write):
    assert read_configuration(write([config_map({USUAL: TEXT})])).origin == f"in.yaml:1: ConfigMap settings, {USUAL}"


@pytest.mark.parametrize(
    ("text", "content"),
    [
        pytest.param("", None, id="an empty file"),
        pytest.param("teirs: []", {"teirs": []}, id="a misspelt key"),
        pytest.param("actions: a\n---\n[", {"actions": "a"}, id="a broken second document"),
    ],
)
def test_the_content_is_not_judged(write, text, content):
    assert read_configuration(write(text)).content == content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([config_map({"plans.yaml": PLANS})], "no ConfigMap with a scheduler configuration"),
        ("custom: {scheduler_replicas: 0}", "Helm values that set neither `custom.scheduler_config_override` nor"),
        ([{"configuration": TEXT, "existingConfigMap": {"name": "mine"}}], "from the ConfigMap 'mine'"),
        ([{"configuration": CONTENT}], "configuration: the chart needs text here"),
        ([node("n1")], "no ConfigMap with a scheduler configuration"),
        (f"---\n---\n{TEXT}", "in.yaml:3: Volcano reads only the first YAML document"),
        ([config_map({USUAL: "actions: a\n tiers: b"})], f"ConfigMap settings, {USUAL}:2: bad YAML"),
    ],
)
def test_refusals(write, content, message):
    with pytest.raises(InputError, match=message):
        read_configuration(write(content))


def test_a_key_set_twice_is_a_warning_in_volcanos_configuration_and_an_error_in_our_own(write):
    twice, cause = "actions: a\nactions: b", "2: 'actions' is set a second time, which discards its first value"
    assert read_configuration(write(twice))[1:] == ({"actions": "b"}, [f"in.yaml:{cause}"])
    [warning] = read_configuration(write([config_map({USUAL: twice})])).warnings
    assert warning == f"in.yaml:1: ConfigMap settings, {USUAL}:{cause}"
    with pytest.raises(InputError, match=cause):
        read_document(write(twice))
    with pytest.raises(InputError, match=r"'plugins\.disk' is set a second time"):
        read_document(write('{"plugins": {"disk": {"enabled": false}, "disk": {}}}'))


def test_two_different_configurations_are_an_error_only_when_one_is_asked_for(write):
    manifests = read([write(TEXT, "a.yaml"), write("actions: backfill", "b.yaml")])
    with pytest.raises(InputError, match=r"a\.yaml:1 and b\.yaml:1 are different"):
        manifests.configuration()


def test_another_programs_actions_are_no_configuration(write):
    assert read([write([config_map({"curator.yml": "actions:\n  1: delete"})])]).configuration() is None


def test_an_applications_tiers_are_no_configuration_in_a_config_map_or_a_folder(write):
    write([config_map({"plans.yaml": PLANS})], "shop/all.yaml")
    write(PLANS, "shop/plans.yaml")
    manifests = read(["shop"])
    assert (manifests.configuration(), manifests.configurations.lookalikes) == (None, [])


def test_a_config_map_that_may_be_another_schedulers_counts_only_if_it_is_named_as_the_configuration(write):
    name = write([config_map({"agent-scheduler.conf": TEXT}, "volcano-agent-scheduler-configmap")])
    assert read([name]).configuration() is None
    assert read_configuration(name).content == CONTENT


def test_the_charts_own_values_hold_a_configuration():
    assert "tiers" in read_configuration(str(Path(__file__).parents[2] / "deploy/chart/values.yaml")).content
