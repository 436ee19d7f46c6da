"""The metrics of the process, whether it leads, stands by or only shadows another scheduler."""

import time
from collections.abc import Iterator, Mapping
from math import exp, inf, log

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from lahar.cluster import Cluster
from lahar.objects import Metadata
from lahar.scheduler.model.decisions import Start
from lahar.scheduler.model.settings import Brake, Evictions
from lahar.scheduler.scheduler import OPENING
from lahar.service.configuration import ConfigurationSource


class ProcessMetrics:
    """The registry, with the series that belong to no job or queue."""

    def __init__(self, cluster: Cluster, source: ConfigurationSource) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.leader = Gauge("lahar_leader", "1 while this process schedules.", registry=registry)
        self.audit_mismatches = Counter(
            "lahar_audit_mismatches",
            "Jobs that only the recheck each minute started. Each is a bug in Lahar.",
            registry=registry,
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
            "lahar_configuration_stale",
            "1 while the configuration file is refused, and an older one is in force.",
            source.is_stale,
        )
        yield GaugeMetricFamily(
            "lahar_eviction_budget_limit", "The most pods evicted in any hour.", inf if budget is None else budget
        )
        yield GaugeMetricFamily(
            "lahar_eviction_budget_used",
            "Pods counted against the hourly budget.",
            self._cluster.evictions.spent(time.time()),
        )
        brakes = GaugeMetricFamily(
            "lahar_eviction_brake", "1 for the setting of each action's brake.", labels=["action", "setting"]
        )
        evictions = source.current.configuration.evictions
        for action in (name for name, default in vars(Evictions).items() if isinstance(default, Brake)):
            brakes.add_metric([action, evictions.brake(action)], 1)
        yield brakes


class Latencies:
    """Says how long things take, in Volcano's histograms and with its buckets."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._registry = CollectorRegistry()
        self._cycle = self._histogram("e2e_scheduling_latency", "A whole cycle.", 1, 5000, 20)
        self._opening = self._histogram("open_session_duration", "A cycle, before its first action.", 1, 5000, 20)
        self._action = self._histogram("action_scheduling_latency", "One action.", 1, 2000, 20, "action")
        self._job = self._histogram("e2e_job_scheduling_latency", "A group's age at each placement.", 100, 120000, 30)
        pods = self._histogram("task_scheduling_latency", "A pod's age at each stage.", 50, 60000, 30, "stage")
        self._watched, self._assumed, self._bound = map(pods.labels, ("Watched", "Assumed", "Bound"))

    def note_cycle(self, seconds_by_step: Mapping[str | None, float]) -> None:
        self._cycle.observe(1000 * sum(seconds_by_step.values()))
        for step, seconds in seconds_by_step.items():
            if step:
                (self._opening if step == OPENING else self._action.labels(step)).observe(1000 * seconds)

    def note_watched(self, pod: Metadata) -> None:
        self._watched.observe(_age(pod.created))

    def note_start(self, start: Start) -> None:
        job_age = _age(self._cluster.jobs[start.job].created)
        for pod, _ in start.placements:
            self._job.observe(job_age)
            self._assumed.observe(_age(self._cluster.pods[pod.key].created))

    def note_bound(self, key: str) -> None:
        if pod := self._cluster.pods.get(key):
            self._bound.observe(_age(pod.created))

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            for sample in family.samples:
                if "le" in sample.labels:  # Volcano writes `1`, and to Prometheus 2 `1.0` is another series.
                    sample.labels["le"] = sample.labels["le"].removesuffix(".0")
            yield family

    def _histogram(self, name: str, meaning: str, first: float, last: float, count: int, *labels: str) -> Histogram:
        growth = exp(1 / (count - 1) * log(last / first))
        buckets = [first * _power(growth, position) for position in range(count)]
        return Histogram(f"volcano_{name}_milliseconds", meaning, labels, registry=self._registry, buckets=buckets)


def _power(base: float, exponent: int) -> float:
    """Raises to a power by squaring, which rounds as Go does.

    Buckets add up only if their bounds agree in every digit.
    """
    result = 1.0
    while exponent:
        if exponent % 2:
            result *= base
        base, exponent = base * base, exponent // 2
    return result


def _age(created: float) -> float:
    return 1000 * max(time.time() - created, 0)
