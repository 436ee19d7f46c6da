"""Durations as Go writes them: `90s`, `1h30m`, `1.5h`."""

import re
from typing import Self

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_SECONDS)})", re.ASCII)
_LONGEST = 100


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, text: object) -> Self:
        written = str(text).strip().removeprefix("+")
        if written != "0" and (not 0 < len(written) <= _LONGEST or _PART.sub("", written)):
            raise ValueError("a duration such as 90s, 10m or 1h30m is needed")
        return cls(sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(written)))

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self, 3), 60)
        parts = ((minutes // 60, "h"), (minutes % 60, "m"), (seconds, "s"))
        return "".join(f"{number:g}{unit}" for number, unit in parts if number) or "0s"


class Period(Duration):
    """A duration above zero."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if not (period := super().parse(text)):
            raise ValueError("a duration above zero is needed")
        return period
