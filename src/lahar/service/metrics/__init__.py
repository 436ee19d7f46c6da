"""Provides what `/metrics` shows of the scheduler.

Dashboards that were built for Volcano must go on working, so its series keep their names, units and buckets. Only the
leader serves those, so that a sum over replicas counts nothing twice. Other parts of the process add their own few
series to the same registry.
"""

from lahar.service.metrics.process import ProcessMetrics
from lahar.service.metrics.schedule import ScheduleMetrics
from lahar.service.metrics.usage import UsageMetrics

__all__ = ["ProcessMetrics", "ScheduleMetrics", "UsageMetrics"]
