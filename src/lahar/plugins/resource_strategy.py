"""`resource-strategy-fit`: packs some resources and spreads others, and saves the nodes that have scarce devices.

As in Volcano, nobody is evicted from a node that `proportional` refuses. Unlike there, a pod may preempt on a node that
has no idle device.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Struct

from lahar.plugin import CPU, MEMORY, Depends, Filter, Key, Mask, Nodes, Plugin, Pod, Scorer, Scores, Shape
from lahar.plugins.common.weights import SignedWeight, Weight

_PACK, _SPREAD = "MostAllocated", "LeastAllocated"
_TYPE_KEY = "volcano.sh/resource-strategy-scoring-type"
_WEIGHTS_KEY = "volcano.sh/resource-strategy-weight"
ANNOTATIONS = (_TYPE_KEY, _WEIGHTS_KEY)
_NAME_OR_PATTERN = re.compile(r"[^*]+\*?")
_PER_DEVICE = {CPU: 1000, MEMORY: 10**9}
"""A proportion is in cores and gigabytes."""


class Strategy(Struct, frozen=True):
    """Says whether one resource is packed or spread, and how much that counts."""

    type: str = _SPREAD
    weight: SignedWeight = 1

    def __str__(self) -> str:
        return f"{self.type} {self.weight:g}"


class _Policy(Struct, frozen=True, rename="camel"):
    """Holds what the arguments `sra` and `proportional` have in common."""

    enable: bool = False
    resources: str | list[str] = ""

    @property
    def devices(self) -> list[str]:
        listed = self.resources.split(",") if isinstance(self.resources, str) else self.resources
        return list(dict.fromkeys(filter(None, map(str.strip, listed)))) if self.enable else []

    def __str__(self) -> str:
        return ", ".join(self.devices) or "off"


class Avoidance(_Policy, frozen=True):
    """The argument `sra`, which is short for scarce resource avoidance."""

    weight: Weight = 0
    resource_weight: dict[str, Weight] = {}


class Proportions(_Policy, frozen=True):
    """The argument `proportional`."""

    resource_proportion: dict[str, Weight] = {}


class ResourceStrategyFit(Plugin):
    """Scores a node by how full, or how empty, the pod would leave each resource that it asks for."""

    name = "resource-strategy-fit"
    skips_checks = True
    weight: Annotated[Weight, Key("resourceStrategyFitWeight")] = 10
    """The best node scores 100 times this."""
    resources: dict[str, Strategy] = {}
    """Each resource's `type` and `weight`. A name may end in `*`. With none, CPU and memory are spread."""
    sra: Avoidance = Avoidance()
    """Steers pods away from nodes that have scarce `resources`: `enable`, `weight`, and each one's `resourceWeight`."""
    proportional: Proportions = Proportions()
    """Keeps CPU and memory free for idle `resources`: `enable`, and `resourceProportion` for each unit."""

    def argument_warnings(self) -> Iterator[str]:
        for name, strategy in self.resources.items():
            if not _NAME_OR_PATTERN.fullmatch(name):
                yield f"resources: {name!r} has no effect, as a pattern is a prefix and one `*`"
            elif strategy.type not in (_PACK, _SPREAD):
                yield f"resources.{name}: the type {strategy.type!r} is not {_PACK}, so it counts as {_SPREAD}"
        for name, policy in (("sra", self.sra), ("proportional", self.proportional)):
            if policy.enable and not policy.devices:
                yield f"{name} has no effect without `resources`"
        if self.sra.devices and not self.sra.weight:
            yield "sra has no effect without a `weight`"
        yield from self._unlisted_devices()

    def _unlisted_devices(self) -> Iterator[str]:
        if self.sra.enable:
            for name in sorted(self.sra.resource_weight.keys() - self.sra.devices):
                yield f"sra.resourceWeight: {name!r} has no effect, as `resources` does not list it"
        if not (known := {f"{device}.{kept}" for device in self.proportional.devices for kept in _PER_DEVICE}):
            return
        for name in sorted(self.proportional.resource_proportion.keys() - known):
            yield f"proportional.resourceProportion: {name!r} has no effect; it takes {', '.join(sorted(known))}"

    def trait(self, pod: Pod) -> tuple[tuple[str, Strategy], ...] | None:
        kind = pod.annotations.get(_TYPE_KEY)
        return _own_strategies(kind, pod.annotations.get(_WEIGHTS_KEY, "")) if kind else None

    def filters(self) -> Iterator[Filter]:
        if self.proportional.devices:
            yield Filter("keeping CPU and memory for idle devices", self._leaves_enough, Depends.LOAD)

    def scorers(self) -> Iterator[Scorer]:
        yield Scorer(self._score_fit, Depends.LOAD, self.weight)
        yield Scorer(self._score_scarcity, Depends.NODE, self.sra.weight)

    def _score_fit(self, shape: Shape, nodes: Nodes) -> Scores | None:
        own = shape.trait(self)
        strategy_for = self._configured if own is None else dict(own).get
        total, weights = np.zeros(len(nodes)), 0.0
        for resource, amount in shape.request.items():
            if amount and (strategy := strategy_for(resource)):
                weight = strategy.weight if strategy.weight > 0 else 1
                full = nodes.fraction_used(resource, amount)
                total += weight * (full if strategy.type == _PACK else 1 - full)
                weights += weight
        return total / weights * 100 if weights else None

    def _configured(self, resource: str) -> Strategy | None:
        if not self.resources:
            return Strategy() if resource in (CPU, MEMORY) else None
        if resource in self.resources:
            return self.resources[resource]
        patterns = [name for name in self.resources if name[1:].endswith("*") and resource.startswith(name[:-1])]
        return self.resources[max(patterns, key=len)] if patterns else None

    def _score_scarcity(self, shape: Shape, nodes: Nodes) -> Scores | None:
        weights = {device: self.sra.resource_weight.get(device, 1) for device in self.sra.devices}
        if not any(weights.values()):
            return None
        lacking = np.zeros(len(nodes))
        for device, weight in weights.items():
            lacking += weight * (nodes.allocatable(device) == 0)
        return lacking / sum(weights.values()) * 100

    def _leaves_enough(self, shape: Shape, nodes: Nodes) -> Mask | None:
        devices = self.proportional.devices
        if any(shape.request[device] for device in devices):
            return None
        passes = np.ones(len(nodes), np.bool_)
        for device in devices:
            idle = nodes.free(device)
            for resource, unit in _PER_DEVICE.items():
                kept = idle * float(unit * self.proportional.resource_proportion.get(f"{device}.{resource}", 1))
                # Where nothing is kept, a lack of room is left to the fit, which an eviction can cure.
                passes &= (kept <= 0) | (nodes.free(resource) - float(shape.request[resource]) >= kept)
        return passes


@lru_cache(maxsize=256)
def _own_strategies(kind: str, weights: str) -> tuple[tuple[str, Strategy], ...]:
    """Reads the strategies in a pod's annotations. If those make no sense, the pod is not scored at all."""
    try:
        stated = msgspec.json.decode(weights, type=dict[str, Weight]) if kind in (_PACK, _SPREAD) else {}
    except msgspec.DecodeError:
        return ()
    return tuple((resource, Strategy(kind, weight)) for resource, weight in sorted(stated.items()) if weight)
