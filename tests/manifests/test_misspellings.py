import json
import re

import pytest
import yaml

from lahar.manifests import read
from lahar.manifests.feedback import SET_TWICE
from lahar.manifests.misspellings import SpellChecker
from lahar.manifests.reader import READ_KINDS
from lahar.objects.devices import DeviceTaintRule
from lahar.objects.podgroups import KubernetesGroup
from testbed.builders import GPU, SCHEDULING, manifest, pod, queue
from tests.manifests.workloads import SUBMITTED, template, workload


def pod_group(name="g", meta=None, **spec):
    return manifest(SCHEDULING, "PodGroup", name, None, None, meta, spec=spec)


@pytest.mark.parametrize("key", ["minMembers", "minmember", "min_member", "MinMember", "minMemebr"])
def test_a_misspelt_field_is_ignored_and_named(completed, key):
    found = completed(pod_group(**{key: 4}))
    assert found.warnings == [f"in.yaml:1: PodGroup default/g: 'spec.{key}' has no effect; did you mean 'minMember'?"]
    assert found.groups["g"].spec == completed(pod_group()).groups["g"].spec


def test_json_is_checked_too_down_to_the_items_of_lists(write):
    deployment = workload("Deployment", template=template(spec={"containers": [{"resources": {"limit": {"cpu": 1}}}]}))
    assert read([write(json.dumps(deployment), "in.json")]).warnings == [
        "in.json: Deployment default/web: 'spec.template.spec.containers[0].resources.limit' has no effect; "
        "did you mean 'limits'?"
    ]


def test_a_pods_field_at_the_wrong_indentation_is_told_where_it_belongs(completed):
    assert completed(workload("Job", nodeSelector={"gpu": "a100"})).warnings == [
        "in.yaml:1: Job default/web: 'spec.nodeSelector' has no effect; "
        "it belongs in the pod's spec, beside 'containers'"
    ]


@pytest.mark.parametrize(
    ("written", "place", "home"),
    [
        (queue("q", guarantee={GPU: 8}), f"spec.guarantee.{GPU}", "'resource'"),
        (pod_group(cpu=8), "spec.cpu", "'minResources'"),
        (pod("p", spec={"resources": {"memory": "1Gi"}}), "spec.resources.memory", "'requests' or 'limits'"),
    ],
)
def test_an_amount_one_level_too_high_is_told_where_it_belongs(completed, written, place, home):
    [warning] = completed(written).warnings
    assert warning.endswith(f"{place!r} has no effect; amounts belong one level down, under {home}")


@pytest.mark.parametrize(
    "written",
    [
        pytest.param(pod_group(minMembers=None), id="a null field"),
        pytest.param(pod_group(vendorsOwn=1), id="a field like no other"),
        pytest.param(pod_group(minResources={"queues": 1}), id="a key of the user's choosing"),
    ],
)
def test_there_is_no_warning_about(completed, written):
    assert completed(written).warnings == []


def test_each_file_gives_ten_warnings_at_most(write):
    files = [write([pod_group(f"{name}{n}", minMembers=4) for n in range(30)], name) for name in "ab"]
    assert [warning[0] for warning in read(files).warnings] == ["a"] * 10 + ["b"] * 10


BULK = manifest("v1", "Secret", "bulk", data={"key": "x" * 2**21})


@pytest.mark.parametrize("meta", [None, SUBMITTED], ids=["written", "edited in a dump"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump], ids=["JSON", "YAML"])
@pytest.mark.slow
def test_a_large_file_is_checked_too(write, dump, meta):
    [warning] = read([write(dump({"kind": "List", "items": [BULK, pod_group(meta=meta, minMembers=4)]}))]).warnings
    assert warning.endswith("did you mean 'minMember'?")


def test_a_slip_made_in_editing_a_dump_is_named(completed):
    [warning] = completed(pod("p", meta=SUBMITTED, spec={"nodeSelecter": {"zone": "a"}})).warnings
    assert warning.endswith("did you mean 'nodeSelector'?")


@pytest.mark.parametrize("meta", [None, SUBMITTED], ids=["written", "edited in a dump"])
@pytest.mark.parametrize("note", ["", "QUOTES"])
def test_a_key_set_twice_is_found_in_large_json(write, meta, note):
    text = json.dumps({"kind": "List", "items": [BULK, pod_group(meta=meta, minMember=4, note=note)]})
    text = text.replace('"minMember"', '"minMember": 1, "minMember"').replace("QUOTES", r"\u0022\u0022")
    assert read([write(text)]).warnings == [f"in.yaml, item 2: 'spec.minMember' {SET_TWICE}"]


def test_a_second_list_of_items_that_discards_the_first_is_found(write):
    text = f'{{"kind": "List", "items": [{json.dumps(pod_group())}], "items": [{json.dumps(BULK)}]}}'
    assert read([write(text)]).warnings == [f"in.yaml: 'items' {SET_TWICE}"]


def with_every_field(schema, schemas):
    if referred := schema.get("$ref"):
        return with_every_field(schemas[referred.rpartition("/")[2]], schemas)
    if "allOf" in schema:
        return with_every_field(schema["allOf"][0], schemas)
    if "additionalProperties" in schema:
        return {"name": with_every_field(schema["additionalProperties"], schemas)}
    if "items" in schema:
        return [with_every_field(schema["items"], schemas)]
    return {key: with_every_field(part, schemas) for key, part in schema.get("properties", {}).items()}


def test_no_field_of_kubernetes_own_kinds_is_taken_for_a_misspelling(admin):
    added = r"volcano|metrics|kubeflow|x-k8s|ray\.io|sparkoperator"
    unserved = (DeviceTaintRule, KubernetesGroup)  # This version of Kubernetes does not serve them by default.
    built_in = [kind for kind in READ_KINDS if kind not in unserved and not re.search(added, kind.api.api_version)]
    assert len(built_in) > 10
    for kind in built_in:
        path = "api/v1" if kind.api.api_version == "v1" else f"apis/{kind.api.api_version}"
        schemas = admin.request("GET", f"/openapi/v3/{path}", headers={"Accept": "application/json"})["components"][
            "schemas"
        ]
        [schema] = (schema for name, schema in schemas.items() if name.endswith(f".{kind.api.kind}"))
        content = with_every_field(schema, schemas) | {"metdata": {}}
        assert list(SpellChecker().warnings(content, kind)) == ["'metdata' has no effect; did you mean 'metadata'?"]
