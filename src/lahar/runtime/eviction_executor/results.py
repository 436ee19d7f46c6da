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


class UnpreparedError(kube.KubeError):
    """Something that must be done before a unit is evicted has failed, through no fault of its pods.

    The pods' owners are told only the `summary`, since the error may name objects of another namespace.
    """

    def __init__(self, error: str, summary: str | None = None) -> None:
        super().__init__(error)
        self.summary = summary


class NoUseError(UnpreparedError):
    """Evicting a unit would be of no use, through no fault of its pods."""


class Result(NamedTuple):
    outcome: Outcome
    why: str = ""
    is_transient: bool = False
    """The fault was the server's or the network's, and says nothing about the pod."""
    summary: str | None = None
    """That of an `UnpreparedError`."""

    @classmethod
    def of(cls, error: kube.KubeError) -> Self:
        if isinstance(error, UnpreparedError):
            outcome = Outcome.WITHDRAWN if isinstance(error, NoUseError) else Outcome.FAILED
            return cls(outcome, str(error), summary=error.summary)
        return cls(
            Outcome.REFUSED if isinstance(error, kube.BudgetError) else Outcome.FAILED, str(error), error.transient
        )

    @property
    def message(self) -> str:
        """What the pod's owner may be told."""
        return self.summary or self.why

    @property
    def is_setback(self) -> bool:
        return self.outcome in (Outcome.REFUSED, Outcome.FAILED)


ACCEPTED = Result(Outcome.ACCEPTED)
WITHDRAWN = Result(Outcome.WITHDRAWN, "it is no longer needed")
LEFT_BY_ITSELF = Result(Outcome.WITHDRAWN, "it has left by itself")
HELD_BACK = Result(Outcome.WITHDRAWN, "another pod that had to go with it stays")
