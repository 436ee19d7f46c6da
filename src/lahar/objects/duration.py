"""Durations as Go writes them (`90s`, `1h30m`, `1.5h`), and as Lahar's own reports do (`1d20h`, `16.1 min`).

People copy what a report shows into an annotation or a flag, so every form that is printed can also be read.
"""

import re
from typing import Self

from lahar import limits

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "m": 60,
    "h": 3600,
    "d": 86400,
}
_PART = re.compile(rf"(\d+(?:\.\d*)?|\.\d+) ?({'|'.join(_SECONDS)})", re.ASCII)
_MOST_SECONDS = (limits.DURATION_HOURS + 1) * _SECONDS["h"]
"""The extra hour lets in Go's longest duration, which it prints as `DURATION_HOURS` and 47 minutes."""


class Duration(float):
    """A number of seconds that is read and written as text, such as `1h30m`."""

    @classmethod
    def parse(cls, text: object) -> Self:
        written = str(text).strip().removeprefix("+")
        if len(written) > limits.NUMBER_CHARACTERS:
            raise ValueError(f"a duration may have at most {limits.NUMBER_CHARACTERS} characters")
        if written != "0" and (not written or _PART.sub("", written)):
            raise ValueError("a duration such as 90s, 10m or 1h30m is needed")
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(written))
        if seconds >= _MOST_SECONDS:
            raise ValueError(f"a duration may be at most {limits.DURATION_HOURS}h")
        return cls(seconds)

    @classmethod
    def positive(cls, text: str | None) -> Self | None:
        """Reads an annotation. Returns None if it is absent, zero or no duration."""
        try:
            return None if text is None else cls.parse(text) or None
        except ValueError:
            return None

    def __str__(self) -> str:
        """Uses only Go's units, since this text is also written to fields that Volcano reads."""
        minutes, seconds = divmod(round(self, 3), 60)
        parts = ((minutes // 60, "h"), (minutes % 60, "m"), (seconds, "s"))
        return "".join(f"{number:.10g}{unit}" for number, unit in parts if number) or "0s"


class Period(Duration):
    """The time between two runs of something. It is at least 10 ms."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if (period := super().parse(text)) < 0.01:
            raise ValueError("a duration of 10ms or more is needed")
        return period
