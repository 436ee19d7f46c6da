"""What has gone wrong for a pod or a job before, so that trying again does no harm."""

from dataclasses import dataclass, field
from math import inf

from lahar.cluster.reason import EvictionRefused

_NO_PREEMPTION_FOR = 600.0
"""Seconds after a first refused bind. It doubles with each further one."""

_FIRST_PAUSE = 120.0
"""Seconds from the first victims that did not start a job until it may have more."""
_PAUSE_GROWS = 4.0


@dataclass(slots=True)
class PreemptionHistory:
    """The evictions that were carried out for a job, and have not started it yet.

    If victims get stuck, or others take their room, the next victims may well fare the same. Without a growing pause,
    one waiting pod would then empty the cluster.
    """

    evicted_at: float | None = None
    """When the victims that it is waiting for were chosen."""
    failures: int = 0
    pause: float = 0
    paused_until: float = -inf

    def note_failure(self) -> None:
        """The room that its victims were to free can no longer be counted on."""
        if self.evicted_at is not None:
            self.pause = _FIRST_PAUSE * _PAUSE_GROWS ** min(self.failures, 10)
            self.paused_until = self.evicted_at + self.pause
            self.evicted_at, self.failures = None, self.failures + 1


@dataclass(slots=True)
class Failures:
    """What the API server has refused to do with a pod."""

    refused_nodes: set[str] = field(default_factory=set)
    """Its bind to these was refused, so others are tried first."""
    refused_binds: int = 0
    """Rehearsed ones too."""
    last_try: float | None = None
    """The deadline of its gang at which its pause was cut short."""
    preempts_again_at: float | None = None
    """Until then nothing is evicted for it, as it might well not be bound afterwards."""
    eviction: EvictionRefused | None = None
    """Stands until its `retry_at`."""
    has_resisted_eviction: bool = False
    _bans: int = 0

    def note_refused_dry_run(self, node: str) -> None:
        """Now it may claim: each claim is rehearsed before anybody is evicted, and that shows this refusal."""
        self._note_refusal(node)
        self.preempts_again_at, self._bans = None, 0

    def note_refused_bind(self, node: str, retry_at: float) -> float:
        self._note_refusal(node)
        self.preempts_again_at = again = retry_at + _NO_PREEMPTION_FOR * 2.0 ** min(self._bans, 20)
        self._bans += 1
        return again

    def note_refused_eviction(self, refusal: EvictionRefused) -> None:
        self.eviction, self.has_resisted_eviction = refusal, True

    def expire(self, now: float) -> None:
        if (self.preempts_again_at or inf) <= now:
            self.preempts_again_at = None
        if self.eviction and self.eviction.retry_at <= now:
            self.eviction = None

    def _note_refusal(self, node: str) -> None:
        self.refused_nodes.add(node)
        self.refused_binds += 1
