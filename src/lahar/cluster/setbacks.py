"""What the API server has refused to do with a pod, so that asking again does no harm."""

from dataclasses import dataclass, field
from math import inf

from lahar.cluster.reason import EvictionRefused

_NO_CLAIMS_FOR = 600.0
"""Seconds after a first refused bind. It doubles with each further one."""


@dataclass(slots=True)
class Setbacks:
    refused_nodes: set[str] = field(default_factory=set)
    """Its bind to these was refused, so others are tried first."""
    refused_binds: int = 0
    """Rehearsed ones too."""
    last_try: float | None = None
    """The deadline of its gang at which its pause was cut short."""
    claims_again_at: float | None = None
    """Until then nothing is evicted for it, as it might well not be bound afterwards."""
    eviction: EvictionRefused | None = None
    """Stands until its `retry_at`."""
    has_resisted_eviction: bool = False
    _bans: int = 0

    def note_refused_rehearsal(self, node: str) -> None:
        """Now it may claim: each claim is rehearsed before anybody is evicted, and that shows this refusal."""
        self._note_refusal(node)
        self.claims_again_at, self._bans = None, 0

    def note_refused_bind(self, node: str, retry_at: float) -> float:
        self._note_refusal(node)
        self.claims_again_at = again = retry_at + _NO_CLAIMS_FOR * 2.0 ** min(self._bans, 20)
        self._bans += 1
        return again

    def note_refused_eviction(self, refusal: EvictionRefused) -> None:
        self.eviction, self.has_resisted_eviction = refusal, True

    def expire(self, now: float) -> None:
        if (self.claims_again_at or inf) <= now:
            self.claims_again_at = None
        if self.eviction and self.eviction.retry_at <= now:
            self.eviction = None

    def _note_refusal(self, node: str) -> None:
        self.refused_nodes.add(node)
        self.refused_binds += 1
