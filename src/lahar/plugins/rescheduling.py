"""`rescheduling`: moves pods from hot nodes to cool ones."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from lahar.plugin import CPU, MEMORY, Overview, Period, Plugin, Pod, Reason, Scores, State, Sweep
from lahar.plugins.node_load import fresh_load

_STRATEGY = "lowNodeUtilization"
Percent = Annotated[float, Meta(ge=0, le=100)]


class Marks(Struct, frozen=True):
    cpu: Percent = 100
    memory: Percent = 100


class Params(Struct, frozen=True, rename="camel"):
    thresholds: Marks = Marks()
    target_thresholds: Marks = Marks()


class Strategy(Struct, frozen=True):
    name: str
    params: Params | None = None

    def __str__(self) -> str:
        return self.name


class HotNode(Reason, frozen=True):
    code = "HotNode"

    cpu: float
    memory: float

    def __str__(self) -> str:
        return f"its node is at {self.cpu:.0f}% CPU and {self.memory:.0f}% memory, and a cooler one can take it"


class Rescheduling(Plugin):
    """Evicts pods from nodes above the target load, if a node below the thresholds can take them and stay under it."""

    name = "rescheduling"
    interval: Period = Period(300)
    """Between sweeps."""
    strategies: list[Strategy] = [Strategy(_STRATEGY)]
    """`lowNodeUtilization`, with `params.thresholds` and `params.targetThresholds` in percent of `cpu` and `memory`."""

    inert_arguments = {"metricsPeriod": "the source in `metrics` sets the period of a reading"}

    def argument_warnings(self) -> Iterator[str]:
        for strategy in self.strategies:
            if strategy.name != _STRATEGY:
                yield f"the strategy {strategy.name!r:.60} has no effect; the only one is {_STRATEGY!r}"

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
    """Loads are a row for each node. A pod is taken to use what it requests."""

    def __init__(self, cluster: Overview, params: Params) -> None:
        self._nodes = nodes = cluster.nodes
        self._measured = np.column_stack(fresh_load(nodes, cluster.now))
        self._load = self._measured.copy()
        self._size = np.maximum(np.column_stack([nodes.allocatable(CPU), nodes.allocatable(MEMORY)]), 1)
        self._target = np.array([params.target_thresholds.cpu, params.target_thresholds.memory])
        self._is_cool = (self._load < [params.thresholds.cpu, params.thresholds.memory]).all(axis=1) & nodes.is_open()

    def run(self, sweep: Sweep) -> None:
        hot = (
            np.flatnonzero((self._load > self._target).any(axis=1) & ~self._is_cool).tolist()
            if self._is_cool.any()
            else ()
        )
        for node in sorted(hot, key=lambda node: -self._load[node].sum()):
            for pod in self._nodes.pods_on(node):
                if pod.state is State.RELEASING:
                    self._load[node] -= self._percent(pod)[node]
            for pod in sorted(sweep.running_on(node), key=lambda pod: (pod.priority, -(pod.started or 0))):
                percent = self._percent(pod)
                # A pod that asks for none of what is too high would be moved with no known gain.
                if ((self._load[node] > self._target) & (percent[node] > 0)).any():
                    able = self._is_cool & (self._load + percent <= self._target).all(axis=1)
                    if (
                        able.any()
                        and (to := sweep.move(pod, HotNode(*self._measured[node].tolist()), able)) is not None
                    ):
                        self._load[node] -= percent[node]
                        self._load[to] += percent[to]

    def _percent(self, pod: Pod) -> Scores:
        """Of each node."""
        percent: Scores = (
            100 * np.array([pod.shape.assumed_request[CPU], pod.shape.assumed_request[MEMORY]], np.float64) / self._size
        )
        return percent
