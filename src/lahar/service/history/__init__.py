"""Keeps the core's history in ConfigMaps, so that it outlives this process with no database to run.

The invariant is that nothing stored is lost to a mistake of ours: what cannot be read is never overwritten, and each
write names the version that it replaces. Scheduling never waits long for any of this. Start reading at `store.py`.
"""

from lahar.service.history.store import HistoryStore

__all__ = ["HistoryStore"]
