"""What `/metrics` shows of the Job controller. No series names a job or a namespace, so anybody may read them."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily

from lahar.service.cache import ObjectCache
from lahar.service.job_controller.objects import JobPhase, StoredJob
from lahar.service.job_controller.volcano import VolcanosController

_STEP_SECONDS = (0.001, 0.01, 0.1, 1, 10, 60)


class ControllerMetrics:
    """The registry, with the controller's series. Only the leader counts the jobs, so that a sum counts each once."""

    def __init__(self, cache: ObjectCache, volcano: VolcanosController) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.is_leading = False
        self.steps = Histogram(
            "lahar_controller_step_seconds",
            "The time of one step of one job.",
            buckets=_STEP_SECONDS,
            registry=registry,
        )
        self.failures = Counter("lahar_controller_failures", "Steps that met a bug in Lahar.", registry=registry)
        self.refusals = Counter("lahar_controller_refusals", "Steps in which a write was refused.", registry=registry)
        leader = Gauge("lahar_controller_leader", "1 while this process leads.", registry=registry)
        leader.set_function(lambda: self.is_leading)
        yields = Gauge("lahar_controller_standing_by", "1 while Volcano's Job controller works.", registry=registry)
        yields.set_function(lambda: bool(volcano.evidence))
        self._jobs = cache.store(StoredJob)
        registry.register(self)
        ProcessCollector(registry=registry)

    def collect(self) -> Iterator[Metric]:
        if self.is_leading:
            jobs = (job for job in self._jobs.values() if isinstance(job, StoredJob))
            counts = Tally(job.status.state.phase or JobPhase.PENDING for job in jobs)
            family = GaugeMetricFamily("lahar_controller_jobs", "The Volcano Jobs in each phase.", labels=["phase"])
            for phase in JobPhase:
                family.add_metric([phase], counts[phase])
            yield family
