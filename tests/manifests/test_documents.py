"""`kubectl cluster-info dump`, which prints the containers' logs between the objects."""

import json

import pytest

from lahar.manifests import InputError, read
from testbed.builders import node, pod
from tests.commands import dump, printed


def log(text, *, ends=True):
    whose = b"logs for container main of pod default/web ====\n"
    return b"\n==== START " + whose + text + (b"==== END " + whose) * ends


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_what_the_real_kubectl_prints_is_planned(control_plane, admin, write, output):
    admin.create(node("a"), pod("report", cpu=1), pod("other", cpu=1, spec={"schedulerName": "other"}))
    dumped = control_plane.kubectl("cluster-info", "dump", "--all-namespaces", f"--output={output}")
    assert dumped.count("==== START logs") == 2
    assert json.loads(printed("plan", write(dumped), "-o", "json"))["binds"] == [
        {"pod": "default/report", "node": "a", "devices": []}
    ]


@pytest.mark.parametrize(
    "text",
    [b"", b"no line break", b"\xff\x00\n", dump(node("logged")).encode(), log(b"").replace(b"main", b"other")],
    ids=["nothing", "no line break", "bytes", "an object", "another log"],
)
def test_nothing_in_a_log_is_read(write, text):
    data = dump(node("a")).encode() + log(text) + dump(node("b")).encode() + log(text)
    assert [name for _, name in read([write(data)]).objects] == ["a", "b"]


@pytest.mark.parametrize(
    ("rest", "message"),
    [(log(b"one\ntwo\n") + b'{"a" 1}', "in.yaml:6: bad JSON"), (log(b"one\n", ends=False), "in.yaml:2: .* cut short")],
)
def test_an_error_names_its_line_in_the_whole_file(write, rest, message):
    with pytest.raises(InputError, match=message):
        read([write(dump(node("a")).encode() + rest)])
