"""How long the client waits, and how often it tries."""

import random
from dataclasses import dataclass

_LONGEST_RETRY_AFTER = 60
_MOST_DOUBLINGS = 20


@dataclass(frozen=True, slots=True)
class Patience:
    """All times are in seconds."""

    attempts: int = 6
    first_pause: float = 0.1
    longest_pause: float = 5
    connect_timeout: float = 5
    answer_timeout: float = 35
    """The server waits up to 30 s for a webhook, and its answer then names the webhook."""
    watch_length: int = 30
    """The server ends each watch after this long, so one that is silent for much longer has a dead connection."""

    def pause(self, failures: int, retry_after: int = 0) -> float:
        """The wait after so many failures in a row. It is jittered, so that what failed together returns apart."""
        backoff = min(self.first_pause * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), self.longest_pause)
        return min(retry_after, _LONGEST_RETRY_AFTER) + backoff * random.uniform(0.5, 1)
