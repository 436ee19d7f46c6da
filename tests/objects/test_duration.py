from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, strategies as st

from lahar.objects import convert
from lahar.objects.duration import Duration, Period
from lahar.report.simulation import spans
from lahar.report.text import roughly
from tests.properties import anything, garbled

NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "μs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 6 * 10**10,
    "h": 36 * 10**11,
}
well_formed = st.from_regex(r"([0-9]{1,12}(\.[0-9]{0,20})?([nuµm]?s|m|h)){1,4}", fullmatch=True)
parts = st.tuples(st.integers(0, 9999), st.integers(0, 999), st.sampled_from(list(NANOSECONDS)))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[(form, 0) for form in ("0", "+0", "0s", "0.h", "0m0s", 0)],
        *[(form, 5400) for form in ("90m", "1h30m", "30m1h", "1.5h", "+1.5h", "45m45m", "01.50h", "5400.s", ".5h1h")],
        *[(form, 0.002) for form in ("2ms", "2000us", "2000µs", "2000μs", "2000000ns")],
        ("1m1ms", 60.001),
        ("1h2m3s4ms5us6ns", 3723.004005006),
        ("2562047h", 9223369200),
    ],
)
def test_each_of_gos_forms_is_read(text, seconds):
    assert Duration.parse(text) == pytest.approx(seconds, rel=1e-14)


@pytest.mark.parametrize(
    "text",
    [
        *[
            "",
            "+",
            "s",
            ".s",
            "1",
            "00",
            "0.0",
            "1h30",
            "1w",
            "1H",
            "1sec",
            "1,234d",
            "1h 30m",
            "1h+30m",
            "++1s",
            "1..5s",
        ],
        *["1.2.3s", "1e3s", "1,5s", "1_000s", "infs", "٣s", "1m1ss", 30, 1.5, True, None, ["1s"]],
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="such as 90s"):
        Duration.parse(text)


def test_unlike_in_go_space_around_is_ignored_and_nothing_is_negative():
    assert Duration.parse(" 5m\n") == 300
    with pytest.raises(ValueError, match="such as 90s"):
        Duration.parse("-5m")


@pytest.mark.parametrize("text", ["0", "0s", "0h0.0m"])
def test_a_period_is_above_zero(text):
    with pytest.raises(msgspec.ValidationError, match="10ms or more"):
        convert(text, Period)


@pytest.mark.parametrize("kind", [Duration, Period])
def test_a_field_is_read_as_its_own_type(kind):
    found = convert("2m", kind)
    assert (type(found), found) == (kind, 120)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.25, "0.25s"), (59.9996, "1m"), (90, "1m30s"), (3600, "1h"), (3601.5, "1h1.5s"), (172800, "48h")],
)
def test_it_is_shown_in_hours_minutes_and_seconds(seconds, text):
    assert str(Duration(seconds)) == text


@given(st.lists(parts, min_size=1, max_size=8))
def test_parts_add_up_in_any_order(parts):
    text = "".join(f"{whole}.{thousandths:03}{unit}" for whole, thousandths, unit in parts)
    picoseconds = sum((1000 * whole + thousandths) * NANOSECONDS[unit] for whole, thousandths, unit in parts)
    assert Duration.parse(text) == pytest.approx(picoseconds / 10**12, rel=1e-14)


@given(st.integers(0, 10**12))
def test_what_is_shown_reads_back_to_the_millisecond(milliseconds):
    assert round(1000 * Duration.parse(str(Duration(milliseconds / 1000)))) == milliseconds


@pytest.mark.parametrize(("text", "seconds"), [("1d20h", 158_400), ("2d", 172_800), ("16.1 min", 966), ("85 s", 85)])
def test_the_forms_that_reports_print_are_read(text, seconds):
    assert Duration.parse(text) == pytest.approx(seconds)


@pytest.mark.parametrize("printed", [roughly, lambda seconds: spans([seconds])[0]])
@given(seconds=st.integers(0, 9 * 10**9))
def test_whatever_a_report_prints_reads_back_but_for_its_rounding(printed, seconds):
    assert Duration.parse(printed(seconds)) == pytest.approx(seconds, rel=0.05)


@given(well_formed | garbled(well_formed) | anything)
def test_any_text_is_a_finite_duration_or_a_value_error(text):
    with suppress(ValueError):
        assert 0 <= Duration.parse(text) < float("inf")
