"""Carries out what the eviction queue gives. Start reading at `executor.py`."""

from lahar.runtime.evicting.executor import Executor, Producer
from lahar.runtime.evicting.journal import Journal
from lahar.runtime.evicting.results import NoUseError, Outcome, Result

__all__ = ["Executor", "Journal", "NoUseError", "Outcome", "Producer", "Result"]
