import copy
import json
from contextlib import suppress

import yaml
from hypothesis import given, strategies as st

from lahar.manifests import InputError, complete, read, read_configuration
from testbed.builders import apart, gang, manifest, node, pod, pod_term, priority_class, queue
from tests.manifests.workloads import SUBMITTED, owned_by, task, volcano_job, workload
from tests.properties import SYNTAX, examples, slots_in

SIBLING = owned_by("apps/v1", "DaemonSet", "agent")
CLUSTER = [
    node("n1"),
    queue("q", meta=SUBMITTED, capability={"cpu": "4"}),
    priority_class("a", 1, globalDefault=True),
    priority_class("b", 1, globalDefault=True),
    *gang("g", 1, cpu=1, spec=apart(pod_term(app="web")), group_fields={"minTaskMember": {"w": 1}}),
    pod("first", meta=SIBLING, cpu=1),
    pod("second", meta=SIBLING, cpu=2, spec={"priorityClassName": "unknown"}),
    pod("", meta={"generateName": "run-"}),
    workload("Job", parallelism=2),
    workload("Deployment", replicas=2),
    workload("StatefulSet", "train-a", volumeClaimTemplates=[{"metadata": {"name": "data"}}]),
    volcano_job(task("a", 2, partitionPolicy={"partitionSize": 1}), volumes=[{"volumeClaim": {}}]),
    manifest("v1", "ConfigMap", "c", data={"volcano-scheduler.conf": "actions: allocate"}),
]

scalars = (
    st.none() | st.booleans() | st.integers(-2, 9) | st.sampled_from([2**31 - 1, 10**30]) | st.floats() | st.text()
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)


def outcome(name):
    manifests = read([name])
    objects = complete(manifests, scheduler_names=["volcano"], default_queue="default")
    manifests.configuration()
    return objects, manifests.warnings


def read_every_way(name):
    for way in (outcome, read_configuration):
        with suppress(InputError):
            way(name)


@examples(300)
@given(st.binary() | st.lists(st.sampled_from(SYNTAX)).map("".join))
def test_any_bytes_give_a_value_or_an_input_error(write, content):
    read_every_way(write(content))


@examples(500)
@given(st.sampled_from(CLUSTER), st.integers(min_value=0), values, st.sampled_from([json.dumps, yaml.safe_dump]))
def test_any_value_in_any_field_gives_a_value_or_an_input_error(write, written, position, value, dump):
    listing = {"kind": "List", "items": [copy.deepcopy(written)]}
    slots = list(slots_in(listing))
    parent, key = slots[position % len(slots)]
    parent[key] = value
    read_every_way(write(dump(listing)))


@examples(300)
@given(st.sampled_from(CLUSTER), st.integers(min_value=0), st.binary(max_size=2))
def test_damaged_json_gives_a_value_or_an_input_error(write, written, position, damage):
    text = json.dumps(written).encode()
    position %= len(text)
    read_every_way(write(text[:position] + damage + text[position + 1 :]))


@examples(20)
@given(st.permutations(CLUSTER))
def test_neither_order_nor_format_changes_the_result(write, shuffled):
    assert outcome(write("".join(map(json.dumps, shuffled)))) == outcome(write(CLUSTER))
