"""Carries out the evictions that wait in the eviction queue, for the scheduler and the node agent alike.

An eviction cannot be undone, and half of a preemption destroys work without making room. So everything that could stop
one pod of a unit is tried before its first pod is evicted, and every request ends in exactly one recorded result. Start
reading at `executor.py`.
"""

from lahar.runtime.eviction_executor.executor import Executor, Producer
from lahar.runtime.eviction_executor.results import Journal, NoUseError, Outcome, Result, UnpreparedError

__all__ = ["Executor", "Journal", "NoUseError", "Outcome", "Producer", "Result", "UnpreparedError"]
