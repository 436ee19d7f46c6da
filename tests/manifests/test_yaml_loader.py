import pytest

from lahar.manifests import InputError
from lahar.manifests.yaml_loader import load_yaml


def load(text):
    return [content for _, content in load_yaml("f", text)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, True) for word in ("y", "Y", "yes", "On", "TRUE")],
        *[(word, False) for word in ("n", "No", "off", "false")],
        *[(word, None) for word in ("", "~", "Null")],
        *[(number, 8) for number in ("8", "+8", "010", "0o10", "0x8", "0b1000", '!!int "8"')],
        ("1_000", 1000),
        ("08", 8.0),
        ("1e3", 1000.0),
        ("-.5", -0.5),
        *[(text, text) for text in ("oN", "22:00", "=", "2026-01-01", "2026-01-01T00:00:00Z", "_1", "12e345", "1Gi")],
        pytest.param("Note:\u00a0a", "Note:\u00a0a", id="a non-breaking space within text"),
        *[(quoted, "1") for quoted in ("'1'", '"1"', "!!str 1", "!other 1", "! 1", "|-\n  1")],
        pytest.param("9" * 5000, "9" * 5000, id="5000 digits"),
    ],
)
def test_a_scalar_means_what_it_does_to_kubectl(text, value):
    [document] = load(f"key: {text}")
    assert (document["key"], type(document["key"])) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        pytest.param("{<<: *a, q: 3}", {"q": 3, "r": 1}, id="a later key overrides a merge"),
        pytest.param("{q: 3, <<: *a}", {"q": 1, "r": 1}, id="a later merge overrides a key"),
        pytest.param("{<<: [{q: 2}, *a]}", {"q": 2, "r": 1}, id="the first of several merged maps wins"),
        pytest.param("[&a 2, *a]", [2, 2], id="an anchor's name may be used again"),
        pytest.param("{1: a, on: b}", {"1": "a", "on": "b"}, id="keys are text"),
    ],
)
def test_maps_and_anchors(text, value):
    assert load(f"a: &a {{q: 1, r: 1}}\nb: {text}")[0]["b"] == value


def test_the_last_of_equal_keys_wins_with_a_warning_if_a_value_is_lost():
    warnings = []
    text = "a: &a {k: 1}\nsame: {k: 1, k: 1}\nmerged: {<<: *a, k: 2}\nlost: {k: 1,\n  k: 2}"
    [(_, document)] = load_yaml("f", text, warn=warnings.append)
    assert document["lost"] == {"k": 2}
    assert warnings == ["f:5: 'k' is set a second time, which discards its first value"]


def test_dumps_need_nothing_between_them():
    dump = 'apiVersion: v1\nitems: [{}]\nkind: List\nmetadata:\n  resourceVersion: ""\n'.format
    documents = load_yaml("f", f"{dump('a')}{dump('b')}{dump('c')}---\n{dump('d')}")
    assert [(line, *content["items"]) for line, content in documents] == [(1, "a"), (6, "b"), (11, "c"), (17, "d")]


def doubling(first, step):
    return "\n".join([f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {step.replace('@', f'*a{n}')}" for n in range(300))])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("a: 1\nb: [1,\nc: }", "f:3: bad YAML", id="bad syntax names its line"),
        pytest.param("a: {{ .Values.a }}", "must be rendered first", id="an unrendered template is named as one"),
        pytest.param("{{- if .Values.a }}\na: 1", "f:1: .*`helm template`", id="so is a template's condition"),
        pytest.param("a:\n\tb: 1", "f:2: .*indent with spaces, not tabs", id="a tab is named as one"),
        pytest.param("a:\n\u00a0\u00a0b: 1", "f:2: .*a non-breaking space", id="indentation from a web page"),
        pytest.param("a:\u00a01", "f:1: .*a non-breaking space", id="a space from a web page"),
        pytest.param("```yaml\na: 1\n```", "f:1: .*remove Markdown's", id="a fence from a web page"),
        pytest.param("kind: Pod\nkind: Node", "f:2: .*put a line --- between", id="two objects in one document"),
        pytest.param("a: &a [*a]", r"\*a names no anchor", id="a value cannot hold itself"),
        pytest.param("a: &a 1\n---\nb: *a", r"f:3: .*\*a names no anchor", id="an anchor ends with its document"),
        pytest.param("<<: 1", "<< needs a map", id="only maps merge"),
        pytest.param("[" * 50_000, "nest", id="deep nesting"),
        pytest.param(doubling("1", "[@]"), "nested more than the limit of 200 deep", id="deep nesting through aliases"),
        pytest.param(doubling("x" * 640, "[@, @]"), "aliases expand to more than", id="an alias bomb"),
        pytest.param(b"a: caf\xe9 noir", "f: is not UTF-8 text", id="another encoding"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_merging_the_same_map_over_and_over_stays_small():
    assert load(doubling("{k: 1}", "{<<: [@, @]}"))[0]["a300"] == {"k": 1}
