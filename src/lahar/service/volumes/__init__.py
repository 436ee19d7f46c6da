"""What stands between a `Start` and its binds: the pods' volume claims."""

from lahar.service.volumes.waiting import WaitingRoom

__all__ = ["WaitingRoom"]
