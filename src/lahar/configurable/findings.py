"""What is wrong with a configuration, and where."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lahar.configurable.spelling import is_slip, nearest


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

    def unknown(self, where: str, what: str, name: str, known: Collection[str], *, slip_is_hazard: bool = True) -> None:
        problem = f"unknown {what} {name[:100]!r} has no effect"
        if not known:
            self.warn(where, f"{problem}; there are none here")
        elif is_slip(name, best := nearest(name, known)):
            self.warn(where, f"{problem}; did you mean {best!r}?", hazard=slip_is_hazard)
        else:
            self.warn(where, f"{problem}; the nearest known one is {best!r}")


class Refusals(Findings):
    """For a section in which nothing may go unheeded."""

    def warn(self, where: str, problem: str, *, hazard: bool = False) -> None:
        raise ConfigurationError(where, problem)


def _located(where: str, problem: str) -> str:
    return f"{where}: {problem}" if where else problem
