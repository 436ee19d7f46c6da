"""Finds which known name an unknown one was meant to be."""

from collections.abc import Collection
from difflib import SequenceMatcher

_LETTERS_COMPARED = 100


def nearest(name: str, known: Collection[str]) -> str:
    return max(known, key=lambda each: _letters_in_common(name, each) / (len(name) + len(each)))


def is_slip(name: str, meant: str) -> bool:
    """Says whether the name is a typo: one letter missed, added, changed or swapped, or in a long name two.

    A vendor's `proportionpf` is not one.
    """
    wrong = max(len(name), len(meant)) - _letters_in_common(name, meant)
    return abs(len(name) - len(meant)) <= 1 and wrong <= (2 if len(meant) >= 8 else 1)


def _letters_in_common(name: str, known: str) -> int:
    matcher = SequenceMatcher(None, name[:_LETTERS_COMPARED].strip().lower(), known.lower())
    return sum(block.size for block in matcher.get_matching_blocks())
