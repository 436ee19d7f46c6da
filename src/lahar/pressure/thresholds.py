"""Thresholds as they are written in the configuration."""

import re
from typing import Self

from lahar.objects.quantity import parse_amount

_PERCENT = re.compile(r"(\d{1,3}(?:\.\d{1,9})?) ?%?", re.ASCII)


class Percent(float):
    """`80` or `80%`."""

    @classmethod
    def parse(cls, text: object) -> Self:
        form = _PERCENT.fullmatch(str(text).strip())
        if form is None or float(form[1]) > 100:
            raise ValueError("a percentage from 0% to 100% is needed")
        return cls(form[1])

    def of(self, total: int) -> int:
        return round(total * self / 100)

    def __str__(self) -> str:
        return f"{self:g}%"


class Threshold:
    """A quantity such as `500Mi`, or a percentage such as `5%`."""

    def __init__(self, text: str) -> None:
        self._text = text = text.strip()
        try:
            self._value = Percent.parse(text) if text.endswith("%") else parse_amount("", text)
        except ValueError:
            raise ValueError("a quantity such as 500Mi, or a percentage from 0% to 100%, is needed") from None

    @classmethod
    def parse(cls, text: object) -> Self:
        return cls(str(text))

    @property
    def quantity(self) -> int | None:
        return None if isinstance(self._value, Percent) else self._value

    def of(self, total: int) -> int:
        return self._value.of(total) if isinstance(self._value, Percent) else self._value

    def __str__(self) -> str:
        return self._text
