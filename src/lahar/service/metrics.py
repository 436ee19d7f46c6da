"""The scheduler's own metrics. The executor adds those of the eviction queue to the same registry."""

import time
from math import inf

from prometheus_client import CollectorRegistry, Counter, Gauge

from lahar.cluster import Cluster
from lahar.scheduler.config.settings import Evictions


class Meters:
    def __init__(self, cluster: Cluster) -> None:
        self.registry = registry = CollectorRegistry()
        self.reload_failures = Counter(
            "lahar_configuration_reload_failures", "Changed configuration files that were refused.", registry=registry
        )
        self.audit_mismatches = Counter(
            "lahar_audit_mismatches", "Jobs that only an audit started. Each is a bug in Lahar.", registry=registry
        )
        self._binds = Counter("lahar_binds", "Binds, by what came of them.", ["outcome"], registry=registry)
        self._budget = Gauge("lahar_eviction_budget_limit", "The most pods evicted in any hour.", registry=registry)
        used = Gauge("lahar_eviction_budget_used", "Pods counted against the hourly budget.", registry=registry)
        used.set_function(lambda: cluster.evictions.spent(time.time()))

    def note_bind(self, pod: str, outcome: str) -> None:
        self._binds.labels(outcome).inc()

    def configure(self, settings: Evictions) -> None:
        self._budget.set(inf if settings.hourly_budget is None else settings.hourly_budget)
