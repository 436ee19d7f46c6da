"""Booleans and whole numbers in labels, annotations and flags, as Go reads them."""

import re

GO_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
GO_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)
_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


def is_true(text: str) -> bool:
    """Reads a boolean. A text that is no boolean counts as false."""
    return GO_BOOLEANS.get(text, False)


def as_integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None
