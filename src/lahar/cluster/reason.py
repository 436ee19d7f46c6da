"""Why something waits: a code and numbers, recorded while deciding and worded only when shown."""

from typing import ClassVar

import msgspec


class Reason(msgspec.Struct, frozen=True):
    """A refusal. Its fields hold the numbers, `code` names its kind, and `str()` words it."""

    code: ClassVar[str]

    def __str__(self) -> str:
        raise NotImplementedError


class Gated(Reason, frozen=True):
    code = "SchedulingGated"

    gates: tuple[str, ...]

    def __str__(self) -> str:
        return f"held by {counted(len(self.gates), 'scheduling gate')}: {', '.join(self.gates)}"


class Unsupported(Reason, frozen=True):
    code = "Unsupported"

    need: str

    def __str__(self) -> str:
        return f"needs {self.need}, which Lahar cannot check"


class ClaimNotReady(Reason, frozen=True):
    code = "ClaimNotReady"

    claim: str
    problem: str

    def __str__(self) -> str:
        return f"its claim {self.claim} {self.problem}"


class BindFailed(Reason, frozen=True):
    code = "BindFailed"

    node: str
    error: str
    retry_at: float

    def __str__(self) -> str:
        return f"could not be bound to {self.node}, and will be tried again: {self.error}"


class VolumeFailed(BindFailed, frozen=True):
    code = "VolumeFailed"

    def __str__(self) -> str:
        return f"gave up waiting for volumes, and will be tried again: {self.error}"


class EvictionRefused(Reason, frozen=True):
    code = "EvictionRefused"

    error: str
    retry_at: float
    was_for_claimant: bool
    """A claimant's victims are deleted. Other evictions can be refused by a budget that says nothing to those."""

    def __str__(self) -> str:
        return f"its eviction was refused: {self.error}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
