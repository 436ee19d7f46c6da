"""Standard error and exit statuses. Results alone go to standard output."""

import sys
from collections.abc import Iterable

from lahar.report.text import printable

BAD_INPUT = 2


def tell(level: str, message: str) -> None:
    print(f"{level}: {printable(message)}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell("warning", warning)
