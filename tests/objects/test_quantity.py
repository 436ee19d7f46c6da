from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from lahar.objects.quantity import UNLIMITED, describe_amount, format_quantity, parse_amount
from tests.properties import anything, garbled

well_formed = st.from_regex(
    r"[+-]?[0-9]{0,30}\.?[0-9]{1,30}([eE][+-]?[0-9]{1,12}|[KMGTPE]i|[numkMGTPE])?", fullmatch=True
)
resources = st.sampled_from(["cpu", "memory", "hugepages-2Mi", "nvidia.com/gpu"])
amounts = st.integers(0, UNLIMITED) | st.builds(int.__lshift__, st.integers(0, 2000), st.integers(0, 50))


@pytest.mark.parametrize(
    ("quantity", "amount"),
    [
        *[(f"3{prefix}i", 3 * 1024**power) for power, prefix in enumerate("KMGTPE", 1)],
        *[(f"3{prefix}", 3 * 1000**power) for power, prefix in enumerate("kMGTPE", 1)],
        *[(form, 1000) for form in ("1e3", "1E3", "1e+3", "10000e-1", "+1k", "01000", "1000.", "1.k", ".001M", " 1k ")],
        *[(form, 2) for form in ("2000m", "2000000u", "2000000000n", 2, 2.0)],
        *[(form, 0) for form in ("0", "-0", "0Gi", "0e999")],
        ("1.5Gi", 1536 * 2**20),
        ("9007199254740993", 2**53 + 1),
    ],
)
def test_every_form_is_read_exactly(quantity, amount):
    assert parse_amount("memory", quantity) == amount


@pytest.mark.parametrize(
    ("quantity", "amount"), [("1", 1000), ("100m", 100), (0.1, 100), (1.1, 1100), ("1Ki", 1024000)]
)
def test_cpu_is_counted_in_thousandths(quantity, amount):
    assert parse_amount("cpu", quantity) == amount


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "1n", 1),
        ("cpu", "1.0001", 1001),
        ("memory", "100m", 1),
        ("memory", "1.1Ki", 1127),
        ("pods", "1e-999", 1),
    ],
)
def test_a_fraction_is_rounded_up(resource, quantity, amount):
    assert parse_amount(resource, quantity) == amount


@pytest.mark.parametrize(("resource", "quantity"), [("memory", "8Ei"), ("memory", "1e999999999"), ("cpu", "1E")])
def test_a_huge_amount_saturates(resource, quantity):
    assert parse_amount(resource, quantity) == UNLIMITED


@pytest.mark.parametrize(
    "quantity",
    [
        *["", "1K", "1ki", "1GB", "1gi", "1 Gi", "1i", "1e", "1e1.5", "1e3Ki", "1.2.3", "1,5", "1_0", "0x10", "--1"],
        *["-1", "-1n", "\N{ARABIC-INDIC DIGIT ONE}", "1" * 101, True, None, [1], float("inf"), float("nan")],
    ],
    ids=lambda quantity: ascii(quantity)[:12],
)
def test_anything_else_is_refused_under_the_resources_name(quantity):
    with pytest.raises(ValueError, match=r"^memory: "):
        parse_amount("memory", quantity)


@pytest.mark.parametrize(
    ("resource", "amount", "exact", "readable"),
    [
        ("cpu", 0, "0", "0"),
        ("cpu", 1500, "1500m", "1.5"),
        ("cpu", 100_000, "100", "100"),
        ("memory", 0, "0", "0"),
        ("memory", 2**34, "16Gi", "16Gi"),
        ("memory", 10**9, "1G", "1G"),
        ("memory", 2**30 + 2**20, "1025Mi", "1025Mi"),
        ("memory", 1_234_567_891, "1234567891", "1.15Gi"),
        ("nvidia.com/gpu", 1024, "1024", "1024"),
    ],
)
def test_amounts_are_written_exactly_for_the_api_and_briefly_for_people(resource, amount, exact, readable):
    assert (format_quantity(resource, amount), describe_amount(resource, amount)) == (exact, readable)


@given(resources, amounts)
def test_a_formatted_amount_reads_back(resource, amount):
    assert parse_amount(resource, format_quantity(resource, amount)) == amount


@given(resources, amounts)
def test_a_described_amount_is_right_to_a_thousandth(resource, amount):
    assert parse_amount(resource, describe_amount(resource, amount)) == pytest.approx(amount, rel=1e-3)


@given(resources, well_formed | garbled(well_formed) | anything)
def test_any_input_gives_an_amount_or_a_value_error(resource, quantity):
    with suppress(ValueError):
        assert 0 <= parse_amount(resource, quantity) <= UNLIMITED
