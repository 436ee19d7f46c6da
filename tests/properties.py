"""The settings of every Hypothesis test, and values for any type that Lahar reads. `conftest.py` imports it."""

import os
from copy import deepcopy

from hypothesis import HealthCheck, settings, strategies as st
from msgspec import inspect

from lahar.configurable.arguments import arguments_of

_TIMES = int(os.environ.get("LAHAR_TEST_EXAMPLES", "1"))

# No test may depend on the machine's speed. Examples that share a fixture overwrite its files.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100 * _TIMES,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def examples(count, **more):
    return settings(max_examples=count * _TIMES, **more)


WORDS = ["cpu", "memory", "nvidia.com/gpu", "nvidia.com/gpu.cpu", "nvidia.com/*", "pods", "*", "", "zone", "a", "4"]
WORDS += ["cpu, nvidia.com/gpu", "MostAllocated", "lowNodeUtilization", "kubernetes.io/hostname", "default", "é"]
SYNTAX = [*"{}[]:,\"'-?|>#!%\n\t\0 1é", ": ", "\n  ", "---\n", "&a ", "*a", "<<", "kind", "List", "items", "tiers"]
_words = st.sampled_from(WORDS)
_quantities = st.sampled_from([0, 1, 4, "1n", "500m", "1Gi", "7Ei", "1e30", 0.5])
_durations = st.sampled_from(["10ms", "1s", "90m", "2562047h"])
_percentages = st.sampled_from([0, "0.000000001%", 50, "100%"])
_OWN_TYPES = {
    "Duration": _durations | st.sampled_from(["0", "1ns"]),
    "Period": _durations,
    "Percent": _percentages,
    "Threshold": st.sampled_from(["0%", "5%", "100%", 0, "1Mi", "15Gi", "1e30"]),
    "Window": st.sampled_from(["00:00-00:00", "00:00-23:59", "12:00-12:01", "23:59-00:00"]),
    "Labels": st.dictionaries(_words, _words, max_size=2),
    "Thousandths": _quantities,
    "Resources": st.dictionaries(_words, _quantities, max_size=3),
}

scalars = st.none() | st.booleans() | st.integers() | st.floats() | _words | st.text(max_size=5)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_words, inner, max_size=3), max_leaves=6
)


def written(hint):
    """What a file could hold for a field of this type. Nearly all is valid, and most lies at the edges of that."""
    return _written(inspect.type_info(hint))


def arguments(kind):
    return st.fixed_dictionaries(
        {},
        optional={
            each.key + "cpu" if each.key.endswith(".") else each.key: (
                _written(inspect.type_info(each.type).value_type) if each.key.endswith(".") else written(each.type)
            )
            for each in arguments_of(kind)
        },
    )


def _written(kind):
    match kind:
        case inspect.BoolType():
            return st.booleans()
        case inspect.IntType() | inspect.FloatType():
            edges = [0, 1, 2, -1, 2**31 - 1, 2**63 - 1, -(2**63), 10**30, kind.ge, kind.le]
            edges += [0.5, 1.5, 5e-324, 1e308, float("inf")] if isinstance(kind, inspect.FloatType) else []
            least, most = (-float("inf") if kind.ge is None else kind.ge), kind.le or float("inf")
            return st.sampled_from([each for each in edges if each is not None and least <= each <= most])
        case inspect.StrType():
            return _words
        case inspect.DateTimeType():
            return st.sampled_from(["2026-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"])
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
        case inspect.EnumType():
            return st.sampled_from([each.value for each in kind.cls])
        case inspect.UnionType():
            return st.one_of([_written(each) for each in kind.types if not isinstance(each, inspect.NoneType)])
        case inspect.ListType() | inspect.VarTupleType():
            return st.lists(_written(kind.item_type), max_size=2)
        case inspect.DictType():
            return st.dictionaries(_words, _written(kind.value_type), max_size=2)
        case inspect.StructType():
            required, optional = (
                {each.encode_name: _written(each.type) for each in kind.fields if each.required is wanted}
                for wanted in (True, False)
            )
            return st.fixed_dictionaries(required, optional=optional)
        case inspect.CustomType():
            return _OWN_TYPES[kind.cls.__name__]
    return anything


def slots_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots_in(value[key])


@st.composite
def damaged(draw, documents):
    """With anything at all in place of one value."""
    holder = [deepcopy(draw(documents))]
    slots = list(slots_in(holder))
    parent, key = slots[-1 - draw(st.integers(0, len(slots) - 1))]
    parent[key] = draw(anything)
    return holder[0]


@st.composite
def garbled(draw, texts):
    """With a few pieces of syntax in place of a few characters."""
    text = draw(texts)
    start = draw(st.integers(0, len(text)))
    pieces = draw(st.lists(st.sampled_from(SYNTAX) | st.text(max_size=2), max_size=3))
    return text[:start] + "".join(pieces) + text[start + draw(st.integers(0, 4)) :]
