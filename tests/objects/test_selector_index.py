from hypothesis import given, strategies as st

from lahar.objects.selector_index import SelectorIndex, in_namespaces
from lahar.objects.selectors import Requirement, all_accept, equal_to

KEYS, VALUES = st.sampled_from("abc"), st.sampled_from(["", "1", "2"])
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt"])
REQUIREMENTS = st.lists(st.builds(Requirement, KEYS, OPERATORS, st.lists(VALUES).map(tuple)), max_size=3).map(tuple)


@given(st.lists(REQUIREMENTS), st.dictionaries(KEYS, VALUES))
def test_every_selector_that_matches_is_found_once_until_it_is_discarded(selectors, labels):
    index = SelectorIndex()
    for number, requirements in enumerate(selectors):
        index.add(number, requirements)
    index.discard(0)
    found = [number for number in index.likely(labels) if all_accept(selectors[number], labels)]
    assert sorted(found) == [number for number, each in enumerate(selectors) if number and all_accept(each, labels)]


def test_selectors_are_told_apart_by_whichever_label_or_namespace_differs():
    index = SelectorIndex()
    for i in range(100):
        index.add(("job", i), (*equal_to({"app": "x", "job": f"j{i}", "team": "y"}), in_namespaces("shared")))
        index.add(("namespace", i), (*equal_to({"app": "x"}), in_namespaces(f"n{i}")))
    assert len(list(index.likely({"app": "x", "job": "j7", "team": "y"}, "shared"))) <= 4
    assert len(list(index.likely({"app": "x"}, "n7"))) <= 2
