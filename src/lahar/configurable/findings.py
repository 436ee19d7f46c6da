"""What is wrong with a configuration, and where."""

from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import SequenceMatcher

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


class Refusals(Findings):
    """For a section in which nothing may go unheeded."""

    def warn(self, where: str, problem: str, *, hazard: bool = False) -> None:
        raise ConfigurationError(where, problem)


def nearest(name: str, known: Collection[str]) -> str:
    return max(known, key=lambda each: _letters_in_common(name, each) / (len(name) + len(each)))


def is_slip(name: str, meant: str) -> bool:
    """A letter missed, added, changed or swapped; in a long name, two. A vendor's `proportionpf` is no slip."""
    wrong = max(len(name), len(meant)) - _letters_in_common(name, meant)
    return abs(len(name) - len(meant)) <= 1 and wrong <= (2 if len(meant) >= 8 else 1)


def _letters_in_common(name: str, known: str) -> int:
    matcher = SequenceMatcher(None, name[:_LONGEST_NAME].strip().lower(), known.lower())
    return sum(block.size for block in matcher.get_matching_blocks())


def _located(where: str, problem: str) -> str:
    return f"{where}: {problem}" if where else problem
