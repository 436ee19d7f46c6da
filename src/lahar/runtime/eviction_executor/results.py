"""How a request ends."""

from enum import StrEnum, auto
from typing import NamedTuple, Self

from lahar import kube


class Outcome(StrEnum):
    ACCEPTED = auto()
    REFUSED = auto()
    """By a disruption budget."""
    FAILED = auto()
    WITHDRAWN = auto()
    """It is no longer needed: the producer said so, or the pod left by itself."""
    INTERRUPTED = auto()
    """The process is stopping, and will not hear whether the pod went."""
    REPORTED = auto()
    """It was never meant to be sent."""


class NoUseError(kube.KubeError):
    """Evicting a unit would be of no use, through no fault of its pods."""


class Result(NamedTuple):
    outcome: Outcome
    why: str = ""
    is_transient: bool = False
    """The fault was the server's or the network's, and says nothing about the pod."""

    @classmethod
    def of(cls, error: kube.KubeError) -> Self:
        return cls(
            Outcome.REFUSED if isinstance(error, kube.BudgetError) else Outcome.FAILED, str(error), error.transient
        )

    @property
    def is_setback(self) -> bool:
        return self.outcome in (Outcome.REFUSED, Outcome.FAILED)


ACCEPTED = Result(Outcome.ACCEPTED)
WITHDRAWN = Result(Outcome.WITHDRAWN, "it is no longer needed")
LEFT_BY_ITSELF = Result(Outcome.WITHDRAWN, "it has left by itself")
HELD_BACK = Result(Outcome.WITHDRAWN, "another pod that had to go with it stays")
