"""Tells the operator of plugins that raise, without flooding the log."""

import logging
import time
from math import inf

from prometheus_client import CollectorRegistry, Counter

from lahar.framework.containment import PluginFailed

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60


class PluginFailures:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._count = Counter("lahar_plugin_failures", "Calls of a plugin that raised.", ["plugin"], registry=registry)
        self._logged_at: dict[tuple[str, str], float] = {}

    def note(self, failure: PluginFailed, error: Exception) -> None:
        self._count.labels(failure.plugin).inc()
        where, now = (failure.plugin, failure.hook), time.monotonic()
        if now >= self._logged_at.get(where, -inf) + _QUIET_SECONDS:
            self._logged_at[where] = now
            log.error("%s", failure, exc_info=error)
