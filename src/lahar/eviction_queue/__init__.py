"""The queue through which every eviction passes, whether the scheduler, the agent or the simulator asks for it.

Evictions differ in urgency, must not all go at once, and may stop being wanted while they wait. So they wait in lanes,
each with a rate of its own, and can be withdrawn until the API server has accepted them. A pod has at most one entry,
its most urgent. Once one pod of a job that goes whole has been accepted, the rest follow ahead of all lanes, and can no
longer be withdrawn. The queue does no I/O and reads no clock.
"""

from lahar.eviction_queue.queue import Entry, EvictionQueue
from lahar.eviction_queue.requests import EvictionUnit, Lane, Request, WholeJob

__all__ = ["Entry", "EvictionQueue", "EvictionUnit", "Lane", "Request", "WholeJob"]
