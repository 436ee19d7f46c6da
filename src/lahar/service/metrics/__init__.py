"""What `/metrics` shows of the scheduler. Other parts add their own few series to the same registry."""

from lahar.service.metrics.process import ProcessMetrics
from lahar.service.metrics.schedule import ScheduleMetrics

__all__ = ["ProcessMetrics", "ScheduleMetrics"]
