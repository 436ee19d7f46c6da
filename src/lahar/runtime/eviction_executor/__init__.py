"""Carries out what the eviction queue gives. Start reading at `executor.py`."""

from lahar.runtime.eviction_executor.executor import Executor, Producer
from lahar.runtime.eviction_executor.journal import Journal
from lahar.runtime.eviction_executor.results import NoUseError, Outcome, Result, UnpreparedError

__all__ = ["Executor", "Journal", "NoUseError", "Outcome", "Producer", "Result", "UnpreparedError"]
