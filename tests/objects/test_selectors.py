from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, strategies as st

from lahar.objects import convert
from lahar.objects.placement import Taint, Toleration
from lahar.objects.selectors import LabelSelector, NodeSelectorTerm, Requirement, all_accept
from tests.properties import WORDS, damaged, written

LABEL_VALUES = [None, "", "a", "4", "10", "-3", "4.5"]


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("a", "4"), ["a", "4"]),
        ("In", ("",), [""]),
        ("In", (), []),
        ("NotIn", ("a", "4"), [None, "", "10", "-3", "4.5"]),
        ("Exists", (), LABEL_VALUES[1:]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("4",), ["10"]),
        ("Lt", ("10",), ["4", "-3"]),
        ("Gt", ("a",), []),
        ("Gt", ("1", "2"), []),
        ("Lt", (), []),
    ],
)
def test_a_requirement_accepts(operator, values, accepted):
    assert [value for value in LABEL_VALUES if Requirement("k", operator, values).accepts(value)] == accepted


@pytest.mark.parametrize(
    ("labels", "matches"),
    [({"app": "web", "tier": "1"}, True), ({"app": "web"}, False), ({"app": "db", "tier": "1"}, False)],
)
def test_a_selector_needs_its_labels_and_its_expressions(labels, matches):
    written = {"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "tier", "operator": "Exists"}]}
    assert all_accept(convert(written, LabelSelector).requirements, labels) is matches


def test_an_empty_selector_matches_everything():
    assert all_accept(LabelSelector().requirements, {})


def test_selectors_that_differ_only_in_order_are_one_value():
    one, other = (convert({"matchLabels": dict.fromkeys(keys, "x")}, LabelSelector) for keys in ("ab", "ba"))
    assert (one, hash(one), one.requirements) == (other, hash(other), other.requirements)


labels = st.dictionaries(st.sampled_from(WORDS), st.text(max_size=3) | st.integers().map(str), max_size=4)


@given(written(LabelSelector) | damaged(written(LabelSelector)), labels)
def test_any_label_selector_is_refused_or_gives_an_answer(document, labels):
    with suppress(msgspec.ValidationError):
        selector = convert(document, LabelSelector)
        assert all_accept(selector.requirements, labels) in (True, False)
        assert hash(selector) == hash(convert(document, LabelSelector))


@given(written(NodeSelectorTerm) | damaged(written(NodeSelectorTerm)), labels)
def test_any_node_selector_is_refused_or_gives_an_answer(document, labels):
    with suppress(msgspec.ValidationError):
        assert convert(document, NodeSelectorTerm).matches("a", labels) in (True, False)


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1))
def test_any_int64_compares_as_a_number(label, bound):
    answers = [Requirement("k", operator, (str(bound),)).accepts(str(label)) for operator in ("Gt", "Lt")]
    assert answers == [label > bound, label < bound]


TOLERATIONS = {
    "the same key, value and effect": (Toleration("gpu", "Equal", "a100", "NoSchedule"), True),
    "no effect stands for any": (Toleration("gpu", "Equal", "a100"), True),
    "no operator means Equal": (Toleration("gpu", "", "a100"), True),
    "Exists takes any value": (Toleration("gpu", "Exists"), True),
    "Exists without a key takes any taint": (Toleration(operator="Exists"), True),
    "another value": (Toleration("gpu", "Equal", "t4"), False),
    "no value is not any value": (Toleration("gpu"), False),
    "another key": (Toleration("spot", "Exists"), False),
    "another effect": (Toleration(operator="Exists", effect="NoExecute"), False),
    "an unknown operator": (Toleration("gpu", "Like", "a100"), False),
}


@pytest.mark.parametrize(("toleration", "tolerates"), TOLERATIONS.values(), ids=TOLERATIONS)
def test_tolerations(toleration, tolerates):
    assert toleration.tolerates(Taint("gpu", "NoSchedule", "a100")) is tolerates
