"""What stands between a `Start` and its binds: the pods' volume claims."""

from lahar.service.binding.volumes import WaitingRoom

__all__ = ["WaitingRoom"]
