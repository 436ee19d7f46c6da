"""Any configuration is refused with our own error or runs cycles, and so does any object that can be read."""

import json
from contextlib import suppress

import msgspec
import pytest
import yaml
from hypothesis import event, example, given, strategies as st

from lahar import catalog, objects
from lahar.cluster.events import LoadsMeasured
from lahar.framework.hooks import Switch
from lahar.manifests import InputError, read_configuration
from lahar.objects.node_load import Load
from lahar.plugins import BUILT_IN
from lahar.report.configuration import describe_configuration
from lahar.scheduler import ConfigurationError
from lahar.scheduler.config.loader import ACTIONS
from lahar.scheduler.model.settings import Evictions, Metrics
from testbed.builders import gang, hypernode, node, priority_class, queue, within
from tests.properties import anything, arguments, damaged, examples, garbled, written
from tests.scheduler.harness import NOW, World, config

# NumPy only warns of an overflow, or of a score that is no number.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

REVOCABLE = {"volcano.sh/revocable-zone": "cpu"}
CLUSTER = [
    node("a", cpu=4, gpu=2, labels={"zone": "a"}),
    node("b", cpu=4, labels={"zone": "4"} | REVOCABLE),
    hypernode("rack", 1, nodes=["a", "b"]),
    priority_class("high", 10),
    queue("other", deserved={"cpu": 4}),
    gang("running", 3, min_member=1, on=["a", "a", "b"], cpu=2, annotations=REVOCABLE),
    gang("fits", 1, cpu=1, gpu=0, group_fields=within(1)),
    gang("on-gpus", 1, gpu=1, memory="1Gi"),
    gang("preempts", 1, cpu=3, group_fields={"priorityClassName": "high", "minResources": {"cpu": 3}}),
    gang("reclaims", 1, cpu=4, queue="other", group_fields={"annotations": {"lahar.sh/runtime": "1h"}}),
    gang("idle", 1),
]


def entry(kind, **optional):
    return st.fixed_dictionaries({"name": st.just(kind.name), "arguments": arguments(kind)}, optional=optional)


switches = st.dictionaries(st.sampled_from([each.value for each in Switch]), st.booleans(), max_size=2)
plugins = st.builds(dict.__or__, st.one_of([entry(kind) for kind in BUILT_IN]), switches)
configurations = st.fixed_dictionaries(
    {
        "actions": st.lists(st.sampled_from(list(ACTIONS)), min_size=1, max_size=8).map(", ".join),
        "tiers": st.lists(st.fixed_dictionaries({"plugins": st.lists(plugins, min_size=1)}), min_size=1, max_size=2),
    },
    optional={
        "configurations": st.lists(st.one_of([entry(kind) for kind in ACTIONS.values()]), max_size=2),
        "evictions": arguments(Evictions),
        "metrics": arguments(Metrics),
    },
)
texts = st.builds(lambda dump, document: dump(document), st.sampled_from([json.dumps, yaml.safe_dump]), configurations)


def run(*manifests, config):
    """Two cycles, a day apart, with every reason put in words. The harness checks the books after each."""
    world = World(CLUSTER, *manifests, config=config)
    for after in (0, 86_400):
        world.cluster.apply(LoadsMeasured({"a": Load(95, 95, NOW + after), "b": Load(0, 0, NOW + after)}))
        outcome = world.cycle(after)
        assert all(outcome.reasons.values())
        assert outcome.sleep_until >= world.now


def load_and_run(document):
    try:
        loaded = catalog.load(document, None)
    except ConfigurationError:
        event("refused")
        return
    assert list(describe_configuration(loaded.configuration))
    run(config=document)


@pytest.mark.parametrize("kind", BUILT_IN, ids=lambda kind: kind.name)
@examples(4)
@given(data=st.data())
def test_a_plugin_runs_with_any_arguments_that_its_types_allow(kind, data):
    others = [name for name in ("priority", "gang", "predicates") if name != kind.name]
    run(config=config([data.draw(entry(kind)), *others], actions=", ".join(ACTIONS)))


@examples(30)
@given(configurations | damaged(configurations) | anything)
@example(config([{"name": "binpack", "arguments": {"binpack.cpu": 5e-324, "binpack.memory": 0}}]))
@example(config([{"name": "resource-strategy-fit", "arguments": {"resources": {"cpu": {"weight": 5e-324}}}}]))
def test_any_document_is_refused_or_runs(document):
    load_and_run(document)


@examples(20)
@given(garbled(texts) | st.text())
def test_any_text_is_refused_or_runs(tmp_path, text):
    (file := tmp_path / "scheduler.conf").write_text(text, encoding="utf-8")
    with suppress(InputError):
        load_and_run(read_configuration(str(file)).content)


EVERYTHING = [kind.name for kind in BUILT_IN if kind.name not in ("proportion", "capacity", "nodegroup")]
SHARES = ["proportion", "capacity", {"name": "capacity", "enableHierarchy": True}]
PLACES = {"Node": "a", "Queue": "other", "PodGroup": "reclaims", "HyperNode": "rack", "PriorityClass": "high"}


@pytest.mark.parametrize("kind", objects.KINDS, ids=lambda kind: kind.api.kind)
@examples(4)
@given(data=st.data())
def test_no_object_that_can_be_read_stops_the_cycle(kind, data):
    manifest = data.draw(written(kind)) | {"kind": kind.api.kind}
    place = {"name": PLACES.get(kind.api.kind, "odd"), "namespace": "default" if kind.api.namespaced else ""}
    manifest["metadata"] = manifest["metadata"] | place
    if kind is objects.Pod:
        job, node_name = data.draw(st.sampled_from([("fits", ""), ("reclaims", ""), ("running", "a")]))
        manifest["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": job}
        manifest["spec"] = manifest["spec"] | {"schedulerName": "volcano", "nodeName": node_name}
    try:
        objects.convert(manifest, kind)
    except msgspec.ValidationError:
        event("unreadable")
        return
    run(manifest, config=config([*EVERYTHING, data.draw(st.sampled_from(SHARES))], actions=", ".join(ACTIONS)))
