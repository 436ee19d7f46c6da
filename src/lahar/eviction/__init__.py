"""The queue through which every eviction passes. It does no I/O and reads no clock."""

from lahar.eviction.queue import Entry, EvictionQueue
from lahar.eviction.requests import Lane, Request, Unit, WholeJob

__all__ = ["Entry", "EvictionQueue", "Lane", "Request", "Unit", "WholeJob"]
