"""`lahar run --dry-run`: decides beside the acting scheduler, writes nothing, and says where the two differ."""

from lahar.service.shadow.shadow import Shadow

__all__ = ["Shadow"]
