"""The queue through which every eviction passes. It does no I/O and reads no clock."""

from lahar.eviction_queue.queue import Entry, EvictionQueue
from lahar.eviction_queue.requests import Lane, Request, Unit, WholeJob

__all__ = ["Entry", "EvictionQueue", "Lane", "Request", "Unit", "WholeJob"]
