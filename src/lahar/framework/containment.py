"""Keeps a plugin that raises from stopping the scheduler.

The question that it failed to answer gets the answer that can do no harm: nothing starts and nobody is evicted on its
word. So only the jobs, queues or victims that make it fail are affected.
"""

from collections.abc import Callable
from functools import total_ordering
from math import inf
from typing import Any

import numpy as np

from lahar.cluster import Nodes, Reason, Shape
from lahar.framework.answer_checks import describe_error
from lahar.framework.answers import Minimum, Vote
from lahar.framework.plugin import Plugin, overrides
from lahar.framework.rules import Filter, Scorer
from lahar.framework.views import Overview


class PluginFailed(Reason, frozen=True):
    code = "PluginFailed"

    plugin: str
    hook: str
    error: str

    @classmethod
    def of(cls, plugin: str, hook: str, error: Exception) -> "PluginFailed":
        return cls(plugin, hook, describe_error(error))

    def __str__(self) -> str:
        return f"plugin {self.plugin} failed in `{self.hook}`: {self.error}"


OnFailure = Callable[[PluginFailed, Exception], None]


@total_ordering
class _Last:
    """Sorts after a key of any type."""

    def __lt__(self, other: object) -> bool:
        return False


_LAST = _Last()

_SAFE_ANSWERS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(
        ("admit", "flaw", "over_limit", "over_share", "overused", "queue_warning", "guard"), lambda why, *_: why
    ),
    **dict.fromkeys(("queue_order", "job_order", "line_order", "pod_order", "victim_order"), lambda *_: _LAST),
    **dict.fromkeys(("preempt_ground", "reclaim_ground"), lambda *_: Vote.REJECT),
    **dict.fromkeys(("starving", "may_reclaim", "reserves", "reserves_on_request"), lambda *_: False),
    **dict.fromkeys(("score", "shuffle", "deserved", "assured", "ceiling"), lambda *_: None),
    **dict.fromkeys(("shields", "applies"), lambda *_: True),
    "next_change": lambda _: inf,
    "shuffle_period": lambda _: 60,
    "reservation_depth": lambda _: 0,
    "reservation_patience": lambda _: inf,
    "trait": lambda why, _: why,
    "twin_key": lambda _, job: job.key,
    "minimums": lambda _, job: [Minimum(None, job.spec.min_member)],
    "filter": lambda _, shape, nodes: np.zeros(len(nodes), np.bool_),
    "clashes": lambda *_: (),
}
_MAY_BE_GENERATORS = ("minimums", "clashes")
_PARTS_OF_RULES = ("filter", "score", "clashes", "applies")


class Containment:
    """Replaces the hooks of one plugin with ones that never raise."""

    def __init__(self, plugin: Plugin, on_failure: OnFailure, failed_filters: dict[Shape, PluginFailed]) -> None:
        """It enters in `failed_filters` each shape that a filter fails on."""
        self.has_recovered = False
        """Its latest `begin` was the first to succeed after a failure, so answers that were kept are wrong."""
        self._plugin, self._name = plugin, plugin.name
        self._on_failure, self._failed_filters = on_failure, failed_filters
        self._unprepared: PluginFailed | None = None
        self._begin = plugin.begin
        filters = [self._contain_filter(rule) for rule in plugin.filters()]
        scorers = [self._contain_scorer(rule) for rule in plugin.scorers()]
        hooks = [hook for hook in _SAFE_ANSWERS if hook not in _PARTS_OF_RULES and overrides(plugin, hook)]
        vars(plugin).update({hook: self._contain(hook, getattr(plugin, hook)) for hook in hooks})
        vars(plugin).update(begin=self._try_to_begin, filters=lambda: filters, scorers=lambda: scorers)

    def _try_to_begin(self, cluster: Overview) -> None:
        """What a plugin knows after a failed `begin` is stale, so until one succeeds it is asked nothing."""
        had_failed, self._unprepared = self._unprepared is not None, None
        try:
            self._begin(cluster)
        except Exception as error:
            self._unprepared = self._report("begin", error)
        self.has_recovered = had_failed and self._unprepared is None

    def _contain_filter(self, rule: Filter) -> Filter:
        clashes = rule.clashes and self._contain("clashes", rule.clashes)
        applies = rule.applies and self._contain("applies", rule.applies)
        return rule._replace(passes=self._contain_rule("filter", rule.passes), clashes=clashes, applies=applies)

    def _contain_scorer(self, rule: Scorer) -> Scorer:
        applies = rule.applies and self._contain("applies", rule.applies)
        return rule._replace(score=self._contain_rule("score", rule.score), applies=applies)

    def _contain_rule(self, hook: str, ask: Callable[..., Any]) -> Callable[..., Any]:
        contained = self._contain(hook, ask)

        def unless_trait_failed(shape: Shape, nodes: Nodes) -> object:
            why = shape.trait(self._plugin)
            return (
                self._fall_back(hook, why, shape, nodes) if isinstance(why, PluginFailed) else contained(shape, nodes)
            )

        return unless_trait_failed if overrides(self._plugin, "trait") else contained

    def _contain(self, hook: str, ask: Callable[..., Any]) -> Callable[..., Any]:
        is_lazy = hook in _MAY_BE_GENERATORS

        def contained(*about: object) -> object:
            if self._unprepared:
                return self._fall_back(hook, self._unprepared, *about)
            try:
                return tuple(ask(*about)) if is_lazy else ask(*about)
            except Exception as error:
                return self._fall_back(hook, self._report(hook, error), *about)

        return contained

    def _fall_back(self, hook: str, why: PluginFailed, *about: Any) -> object:
        if hook == "filter":
            self._failed_filters[about[0]] = why
        return _SAFE_ANSWERS[hook](why, *about)

    def _report(self, hook: str, error: Exception) -> PluginFailed:
        failure = PluginFailed.of(self._name, hook, error)
        self._on_failure(failure, error)
        return failure
