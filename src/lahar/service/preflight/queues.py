"""Checks the queues' quotas, as `lahar queues` does."""

import time
from collections import deque
from collections.abc import Sequence

from lahar.cluster import Cluster
from lahar.objects import Object, Pod
from lahar.objects.podgroups import AnyGroup
from lahar.report.preflight import Area, Report
from lahar.report.queue_problems import queue_problems
from lahar.scheduler import Configuration, Scheduler


def check_queues(objects: Sequence[Object], configuration: Configuration, report: Report) -> None:
    """Leaves out the jobs, since what is wrong with a quota does not depend on them."""
    cluster, scheduler = Cluster(), Scheduler(configuration, on_plugin_failure=lambda *_: None)
    for each in objects:
        if not isinstance(each, Pod | AnyGroup):
            cluster.apply(each)
    deque(scheduler.survey(cluster, time.time()), maxlen=0)
    for queue, problem in queue_problems(cluster, scheduler):
        report.add(Area.QUEUE, f"Queue {queue}", problem)
