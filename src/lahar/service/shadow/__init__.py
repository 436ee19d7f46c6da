"""`lahar run --dry-run`: decides beside the acting scheduler, and says where the two differ.

It must be safe on a production cluster, so it writes nothing, and its client refuses to. Since none of its decisions
happens, each plan is made afresh from the real state and then rolled back. The code calls this shadowing, to keep it
apart from the server-side dry runs of binds and evictions.
"""

from lahar.service.shadow.shadow import Shadow

__all__ = ["Shadow"]
