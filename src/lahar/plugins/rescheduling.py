"""`rescheduling`: moves pods from hot nodes to cool ones."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from lahar.plugin import CPU, MEMORY, Overview, Period, Plugin, Pod, Reason, Scores, State, Sweep
from lahar.plugins.common.node_load import Percent, fresh_load

_STRATEGY = "lowNodeUtilization"
_MEASURED = (CPU, MEMORY)


class Params(Struct, frozen=True, rename="camel"):
    """The loads below which a node is cool, and those above which it is hot."""

    thresholds: dict[str, Percent] = {}
    target_thresholds: dict[str, Percent] = {}


class Strategy(Struct, frozen=True):
    """One entry of the argument `strategies`."""

    name: str
    params: Params | None = None

    def __str__(self) -> str:
        return self.name


class HotNode(Reason, frozen=True):
    """The pod is moved because its node is above the target load."""

    code = "HotNode"

    cpu: float
    memory: float

    def __str__(self) -> str:
        return f"its node is at {self.cpu:.0f}% CPU and {self.memory:.0f}% memory, and a cooler one can take it"


class Rescheduling(Plugin):
    """Evicts pods from nodes above the target load, if a node below the thresholds can take them and stay under it."""

    name = "rescheduling"
    skips_checks = True
    interval: Period = Period(300)
    """Between sweeps."""
    strategies: list[Strategy] = [Strategy(_STRATEGY)]
    """`lowNodeUtilization`, with `params.thresholds` and `params.targetThresholds` in percent of `cpu` and `memory`."""

    inert_arguments = {
        "metricsPeriod": "the source in `metrics` sets the period of a reading",
        "queueSelector": "as in Volcano, pods of any queue may be moved",
        "labelSelector": "as in Volcano, pods with any labels may be moved",
    }

    def argument_warnings(self) -> Iterator[str]:
        for strategy in self.strategies:
            if strategy.name != _STRATEGY:
                yield f"the strategy {strategy.name!r:.60} has no effect; the only one is {_STRATEGY!r}"
            elif params := strategy.params:
                for name in sorted({*params.thresholds, *params.target_thresholds}.difference(_MEASURED)):
                    yield f"a threshold for {name!r:.60} has no effect; only cpu and memory are measured"

    def begin(self, cluster: Overview) -> None:
        self._cluster = cluster

    def shuffle_period(self) -> float:
        return self.interval

    def shuffle(self, sweep: Sweep) -> None:
        """Pods on hot nodes that a cooler node can take."""
        for strategy in self.strategies:
            if strategy.name == _STRATEGY:
                _Rebalancing(self._cluster, strategy.params or Params()).run(sweep)


class _Rebalancing:
    """One sweep of one strategy. Its arrays have a row for each node, and a pod is taken to use what it requests."""

    def __init__(self, cluster: Overview, params: Params) -> None:
        self._nodes = nodes = cluster.nodes
        self._measured = np.column_stack(fresh_load(nodes, cluster.now))
        self._load = self._measured.copy()
        self._size = np.maximum(np.column_stack([nodes.allocatable(name) for name in _MEASURED]), 1)
        self._target = _as_row(params.target_thresholds)
        self._is_cool = (self._load < _as_row(params.thresholds)).all(axis=1) & nodes.is_open()

    def run(self, sweep: Sweep) -> None:
        if not self._is_cool.any():
            return
        hot = np.flatnonzero((self._load > self._target).any(axis=1) & ~self._is_cool).tolist()
        for node in sorted(hot, key=lambda node: -self._load[node].sum()):
            for pod in self._nodes.pods_on(node):
                if pod.state in (State.RELEASING, State.LINGERING):
                    self._load[node] -= self._percent(pod)[node]
            # The youngest has the least work to lose.
            for pod in sorted(sweep.running_on(node), key=lambda pod: (pod.shape.priority, -(pod.started or 0))):
                self._move_if_it_helps(sweep, pod, node)

    def _move_if_it_helps(self, sweep: Sweep, pod: Pod, node: int) -> None:
        percent = self._percent(pod)
        if not ((self._load[node] > self._target) & (percent[node] > 0)).any():
            return
        able = self._is_cool & (self._load + percent <= self._target).all(axis=1)
        why = HotNode(*self._measured[node].tolist())
        if able.any() and (to := sweep.move(pod, why, able)) is not None:
            self._load[node] -= percent[node]
            self._load[to] += percent[to]

    def _percent(self, pod: Pod) -> Scores:
        """Returns the pod's request as a percentage of each node's CPU and memory."""
        request = np.array([pod.shape.assumed_request[name] for name in _MEASURED], np.float64)
        percent: Scores = 100 * request / self._size
        return percent


def _as_row(thresholds: dict[str, float]) -> Scores:
    return np.array([thresholds.get(name, 100) for name in _MEASURED], np.float64)
