"""Reports what the agent finds and does, in the log, in Events and in metrics."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily

from lahar.agent.kubelet import Summaries
from lahar.agent_plugins import BUILT_IN
from lahar.eviction_queue import Request
from lahar.objects import Metadata, Node, Pod
from lahar.pressure.judge import Verdict
from lahar.pressure.samples import Sample
from lahar.runtime.events import Events
from lahar.runtime.eviction_executor import Journal, Outcome, Result
from lahar.runtime.notice import Notice

log = logging.getLogger(__name__)


class Reporter:
    """Logs and records each sample, verdict and eviction. It is also the Prometheus collector of the agent's gauges."""

    def __init__(self, events: Events, summaries: Summaries, registry: CollectorRegistry) -> None:
        self._events = events
        self._summaries = summaries
        self._journal = Journal(events, registry)
        self._failures = Counter(
            "lahar_agent_plugin_failures", "Errors raised by a plugin.", ["plugin"], registry=registry
        )
        self._logged_failures: dict[str, type[Exception]] = {}
        self._sample: Sample | None = None
        self._verdicts: dict[bool, Verdict] = {}
        """The last verdict of each judge, by whether that judge is a dry run."""
        self._is_blind = False
        ProcessCollector(registry=registry)
        registry.register(self)

    def record(self, plugin: str, request: Request, result: Result) -> None:
        self._journal.record(plugin, request, result)
        if result.outcome is Outcome.REPORTED:
            self._events.tell(Pod.api, request.pod, Notice.cut_to_fit("WouldEvict", request.why))

    def record_dry(self, plugin: str, request: Request, result: Result) -> None:
        """Records the outcome of a dry run. A failure is reported as a withdrawal, since no eviction was tried."""
        if result.is_failure:
            result = Result(Outcome.WITHDRAWN, f"dry run: {result.why}")
        self.record(plugin, request, result)

    def observe(self, sample: Sample) -> None:
        """Keeps the sample for the metrics, and warns when no pod's cgroup can be read any more."""
        self._sample = sample
        if sample.is_fresh:
            is_blind = bool(sample.pods) and all(pod.use.memory is None for pod in sample.pods)
            if is_blind and not self._is_blind:
                log.warning(
                    "no pod's cgroup can be read, so none can be evicted for memory or CPU: check --cgroup-root"
                )
            self._is_blind = is_blind

    def tell(self, verdict: Verdict, node: Metadata, *, is_dry_run: bool) -> None:
        earlier = self._verdicts.get(is_dry_run, Verdict())
        self._verdicts[is_dry_run] = verdict
        mode = "dry run: " if is_dry_run else ""
        for plugin, reason, message, for_the_log in verdict.events:
            facts = {"event": "pressure", "reason": reason, "plugin": plugin, "node": node.name}
            log.warning("%s%s%s", mode, message, for_the_log, extra={"facts": facts})
            self._events.warn(Node.api, node, Notice.cut_to_fit(reason, mode + message))
        for key in sorted(verdict.taints.keys() ^ earlier.taints.keys()):
            if key in verdict.taints:
                event, words = "taint", "tainting the node with"
            else:
                event, words = "untaint", "lifting the taint"
            log.info("%s%s %s", mode, words, key, extra={"facts": {"event": event, "taint": key, "node": node.name}})
        for plugin, error in verdict.failures.items():
            self._failures.labels(plugin).inc()
            if self._logged_failures.get(plugin) is not type(error):
                self._logged_failures[plugin] = type(error)
                log.error("the plugin %s failed, and evicts nothing while it does: %r", plugin, error, exc_info=error)
                self._events.warn(Node.api, node, Notice.cut_to_fit("PluginFailed", _failure(plugin, error)))

    def collect(self) -> Iterator[Metric]:
        verdicts = [(str(is_dry_run).lower(), verdict) for is_dry_run, verdict in self._verdicts.items()]
        levels = {(*cause, dry): level for dry, verdict in verdicts for cause, level in verdict.levels.items()}
        taints = {(key, dry): 1 for dry, verdict in verdicts for key in verdict.taints}
        yield _gauge("lahar_agent_pressure", "1 for soft pressure, 2 for hard.", ["plugin", "scope", "dry_run"], levels)
        yield _gauge("lahar_agent_taint", "1 for each taint that is set.", ["key", "dry_run"], taints)
        yield _gauge(
            "lahar_agent_summary_timestamp_seconds",
            "When the kubelet last answered.",
            [],
            {(): self._summaries.read_at},
        )
        if sample := self._sample:
            measured = sum(pod.use.memory is not None for pod in sample.pods)
            pods = {("true",): measured, ("false",): len(sample.pods) - measured}
            yield _gauge("lahar_agent_pods", "The node's pods, by whether their cgroup was read.", ["measured"], pods)
            available = {(): sample.memory.available} if sample.memory else {}
            yield _gauge(
                "lahar_agent_memory_available_bytes",
                "Available memory, with the cache that can be dropped.",
                [],
                available,
            )
            stalls = {(resource,): percent / 100 for resource, percent in sample.stalls.items()}
            yield _gauge(
                "lahar_agent_stall_ratio", "The share of recent time in which a task waited.", ["resource"], stalls
            )


def _failure(plugin: str, error: Exception) -> str:
    """Words a plugin's error for an Event.

    That of a user's plugin may quote any tenant's pod, so its text is left out.
    """
    if any(plugin == kind.name for kind in BUILT_IN):
        return f"{plugin}: {error!r}"
    return f"{plugin}: {type(error).__name__}; the agent's log has the rest"


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
