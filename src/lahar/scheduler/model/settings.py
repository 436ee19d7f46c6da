"""Declares the configuration's `evictions` section, which is Lahar's own, and Volcano's `metrics` section."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from lahar.configurable.arguments import Configurable, Key
from lahar.objects.duration import Duration, Period

Rate = Annotated[float, Meta(gt=0, le=1e6)]


class Brake(StrEnum):
    """Says whether an action evicts, only reports what it would evict, or does neither."""

    ON = "on"
    REPORT = "report"
    OFF = "off"


class Evictions(Configurable):
    """Holds the operator's brakes, budget and rates for evictions."""

    name = "evictions"
    preempt: Brake = Brake.ON
    """The brake of `preempt`. `on` evicts, `report` only says what it would evict, and `off` does neither."""
    reclaim: Brake = Brake.ON
    """The same for `reclaim`."""
    gangpreempt: Brake = Brake.ON
    """The same for `gangpreempt`."""
    gangreclaim: Brake = Brake.ON
    """The same for `gangreclaim`."""
    consolidate: Brake = Brake.ON
    """The same for `consolidate`."""
    shuffle: Brake = Brake.ON
    """The same for `shuffle`."""
    release: Brake = Brake.ON
    """The same for the release of broken gangs."""
    timelimit: Brake = Brake.ON
    """The same for time limits."""
    hourly_budget: Annotated[Annotated[int, Meta(ge=0)] | None, Key("hourlyBudget")] = None
    """The most pods evicted in any hour. A job whose victims would exceed it waits."""
    preemption_rate: Annotated[Rate, Key("claimRate")] = 200
    """Pods a second, for preempt, reclaim and time limits."""
    shuffle_rate: Annotated[Rate, Key("shuffleRate")] = 0.2
    """Pods a second, for consolidate, shuffle and release."""
    max_grace: Annotated[Duration | None, Key("maxGracePeriod")] = None
    """Caps a victim's own grace period. If it is not set, the cap at a time limit is an hour, and there is no other."""
    stuck_after: Annotated[Duration, Key("stuckAfter")] = Duration(120)
    """How long past its deletion deadline a pod still counts as room being freed."""
    release_after: Annotated[Period | None, Key("releaseBrokenGangsAfter")] = None
    """How long a gang that has lost a member may stay under its minimum before its other pods are evicted."""

    def brake(self, action: str) -> Brake:
        """Returns the brake of an action. A user's action is under that of `shuffle`."""
        brake = getattr(self, action, None)
        return brake if isinstance(brake, Brake) else self.shuffle


class Source(StrEnum):
    """Says where the load of the nodes is read from."""

    PROMETHEUS = "prometheus"
    METRICS_API = "metrics_server"


class Metrics(Configurable):
    """Says where the load of the nodes is read from, and how often."""

    name = "metrics"
    source: Annotated[Source | None, Key("type")] = None
    """`prometheus`, or `metrics_server` for the metrics.k8s.io API."""
    address: str = ""
    """Prometheus' URL. It may have a path and a percent-encoded `user:password`."""
    interval: Period = Period(30)
    """Between readings."""
    skips_tls_verify: Annotated[bool, Key("tls.insecureSkipVerify")] = False
    """Accepts any certificate from Prometheus."""

    inert_arguments = {
        f"elasticsearch.{key}": "Lahar does not read Elasticsearch"
        for key in ("index", "hostnameFieldName", "username", "password")
    }

    def argument_warnings(self) -> list[str]:
        lacks_address = self.source is Source.PROMETHEUS and not self.address
        return ["prometheus needs an address, so node load is unknown"] if lacks_address else []
