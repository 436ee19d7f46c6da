"""What PodGroups, pods and Queues say of themselves."""

from lahar.service.status.groups import GroupBoard
from lahar.service.status.pods import PodBoard
from lahar.service.status.queues import QueueBoard
from lahar.service.status.updater import Board

__all__ = ["Board", "GroupBoard", "PodBoard", "QueueBoard"]
