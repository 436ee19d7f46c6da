"""What `/metrics` shows of the scheduler. Other parts add their own few series to the same registry."""

from lahar.service.metrics.process import Meters
from lahar.service.metrics.schedule import ScheduleMeters

__all__ = ["Meters", "ScheduleMeters"]
