"""What is wrong with a configuration, and where."""

from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import SequenceMatcher

_NEAR_MISS = 0.74
"""Two swapped letters in a name of four are this alike."""
_LONGEST_NAME = 100


class ConfigurationError(Exception):
    def __init__(self, where: str, problem: str) -> None:
        super().__init__(_located(where, problem))


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    hazards: list[str] = field(default_factory=list)

    def warn(self, where: str, problem: str, *, hazard: bool = False) -> None:
        self.warnings.append(_located(where, problem))
        if hazard:
            self.hazards.append(self.warnings[-1])

    def unknown(self, where: str, what: str, name: str, known: Collection[str], *, can_harm: bool = True) -> None:
        problem = f"unknown {what} {name[:_LONGEST_NAME]!r} has no effect"
        if not known:
            self.warn(where, f"{problem}; there are none here")
        elif is_slip(name, best := nearest(name, known)):
            self.warn(where, f"{problem}; did you mean {best!r}?", hazard=can_harm)
        else:
            self.warn(where, f"{problem}; the nearest known one is {best!r}")


def nearest(name: str, known: Collection[str]) -> str:
    return max(known, key=lambda each: _likeness(name, each))


def is_slip(name: str, meant: str) -> bool:
    """A vendor's `kmpredicates` or `proportionpf` is a name of its own, and no slip."""
    return abs(len(name) - len(meant)) <= 1 and _likeness(name, meant) >= _NEAR_MISS


def _likeness(name: str, known: str) -> float:
    return SequenceMatcher(None, name[:_LONGEST_NAME].lower(), known.lower()).ratio()


def _located(where: str, problem: str) -> str:
    return f"{where}: {problem}" if where else problem
