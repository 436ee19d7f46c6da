"""The metrics of the process, whether it leads, stands by or only looks."""

import time
from collections.abc import Iterator
from math import inf

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from lahar.cluster import Cluster
from lahar.service.configuration import ConfigurationSource
from lahar.service.metrics.latencies import Latencies


class Meters:
    def __init__(self, cluster: Cluster, source: ConfigurationSource) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.leader = Gauge("lahar_leader", "1 while this process schedules.", registry=registry)
        self.audit_mismatches = Counter(
            "lahar_audit_mismatches", "Jobs that only an audit started. Each is a bug in Lahar.", registry=registry
        )
        self.latencies = Latencies(cluster)
        self._binds = Counter("lahar_binds", "Binds, by what came of them.", ["outcome"], registry=registry)
        for outcome in ("bound", "superseded", "refused"):
            self._binds.labels(outcome)
        self._cluster = cluster
        self._source = source
        registry.register(self)
        ProcessCollector(registry=registry)

    def note_bind(self, pod: str, outcome: str) -> None:
        self._binds.labels(outcome).inc()
        if outcome == "bound":
            self.latencies.note_bound(pod)

    def collect(self) -> Iterator[Metric]:
        source, budget = self._source, self._source.current.configuration.evictions.hourly_budget
        yield CounterMetricFamily(
            "lahar_configuration_reload_failures", "Changed configuration files that were refused.", source.refusals
        )
        yield GaugeMetricFamily(
            "lahar_configuration_stale", "1 while the file is refused, and an older one is in force.", source.is_stale
        )
        yield GaugeMetricFamily(
            "lahar_eviction_budget_limit", "The most pods evicted in any hour.", inf if budget is None else budget
        )
        yield GaugeMetricFamily(
            "lahar_eviction_budget_used",
            "Pods counted against the hourly budget.",
            self._cluster.evictions.spent(time.time()),
        )
