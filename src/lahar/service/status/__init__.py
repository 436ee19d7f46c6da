"""What PodGroups, pods and Queues say of themselves."""

from lahar.service.status.groups import GroupStatusUpdater
from lahar.service.status.pods import PodStatusUpdater
from lahar.service.status.queues import QueueStatusUpdater
from lahar.service.status.updater import UnreadableObjects

__all__ = ["GroupStatusUpdater", "PodStatusUpdater", "QueueStatusUpdater", "UnreadableObjects"]
