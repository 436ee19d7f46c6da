"""The metrics of what users have used. They come from the history, so they go on where the last leader stopped."""

import time
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from lahar.cluster.history.usage import GPUS, Usage
from lahar.objects.quantity import CPU, MODEL_PREFIX

_THOUSAND = 1000


class UsageMetrics:
    """A collector of the series about users. Its counters start again with each month, which `increase` allows for."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage

    def collect(self) -> Iterator[Metric]:
        now, usage, labels = time.time(), self._usage, ["queue", "user"]
        gpus = CounterMetricFamily("lahar_user_gpu_seconds", "GPU time held this month.", labels=[*labels, "model"])
        cpus = CounterMetricFamily("lahar_user_cpu_seconds", "CPU time held this month.", labels=labels)
        decayed = GaugeMetricFamily(
            "lahar_user_decayed_usage",
            "A moving average of the GPUs or cores that a user has held.",
            labels=[*labels, "resource"],
        )
        for key, used in usage.this_month(now).items():
            cpus.add_metric(key, used[CPU] / _THOUSAND)
            for name, amount in used.items():
                if name != CPU:
                    gpus.add_metric((*key, name.removeprefix(MODEL_PREFIX)), amount / _THOUSAND)
        for queue, user in usage.accounts:
            for resource in (GPUS, CPU) if user is not None else ():
                if mean := usage.decayed(queue, user, resource, now):
                    decayed.add_metric((queue, user or "", resource), mean / _THOUSAND)
        yield from (gpus, cpus, decayed)
