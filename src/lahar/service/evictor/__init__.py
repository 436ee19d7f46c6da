"""The scheduler's side of an eviction: what is written before it, and what the core hears after it."""

from lahar.service.evictor.evictor import Evictor

__all__ = ["Evictor"]
