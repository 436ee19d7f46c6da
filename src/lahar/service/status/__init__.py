"""Keeps the status of PodGroups, pods and Queues in line with what the core reports.

Status is written later than it is decided, and others write to the same objects. So an updater compares what an object
shows with what it should show, and each write names the version that was compared. A late write can thus undo nothing
newer, and what is shown already is never written again. Start reading at `updater.py`.
"""

from lahar.service.status.groups import GroupStatusUpdater
from lahar.service.status.pods import PodStatusUpdater
from lahar.service.status.queues import QueueStatusUpdater
from lahar.service.status.updater import UnreadableObjects

__all__ = ["GroupStatusUpdater", "PodStatusUpdater", "QueueStatusUpdater", "UnreadableObjects"]
