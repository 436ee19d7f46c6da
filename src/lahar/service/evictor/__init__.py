"""The scheduler's side of an eviction: what is written before it, and what the core hears after it.

A preemption takes many requests, and the process may die between any two. So before the first victim goes, the API
server has all that the next process needs in order to finish: the preemptor's nominations, the marks on the jobs that
go whole, and the hourly count (`checkpoints.py`). The requests themselves are sent by `runtime/eviction_executor/`.
Afterwards each victim's PodGroup gets a record for its owner (`records.py`).
"""

from lahar.service.evictor.evictor import Evictor

__all__ = ["Evictor"]
