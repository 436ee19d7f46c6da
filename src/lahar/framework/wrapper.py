"""Stands between the scheduler and one plugin, to check the plugin's answers and to contain its failures."""

import traceback
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from lahar.cluster import Nodes, Reason, Shape
from lahar.cluster.nodes import Unloaded
from lahar.framework.answers import Depends, Filter, Scorer
from lahar.framework.checks import Checker, WrongAnswerError
from lahar.framework.hooks import APPLIES, CLASHES, HOOKS, Hook
from lahar.framework.plugin import Plugin, overrides
from lahar.framework.views import Overview

_Ask = Callable[..., Any]

_WRAPPED_AS_RULES = frozenset({"filter", "score", "filters", "scorers"})


class PluginFailed(Reason, frozen=True):
    """A plugin has raised an error, or has given a wrong answer."""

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


def describe_error(error: Exception) -> str:
    """Words the error with its last line in the plugin's own file, which is the first file outside Lahar."""
    if isinstance(error, WrongAnswerError):
        return str(error)
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("lahar.")
    ]
    places = [f" ({file.rpartition('/')[2]}:{line})" for file, line in frames if file == frames[0][0]]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


class Wrapper(Plugin):
    """A plugin as the scheduler calls it. It has the same hooks, each wrapped as its row in `HOOKS` says.

    Answers are checked unless the plugin declares `skips_checks`. If there is an `on_failure`, it is told of a wrong
    answer or an exception, and the hook gives its safe answer. Without one, as in a test, the error is raised.
    A hook that needs neither is the plugin's own method, and so costs nothing more.
    """

    def __init__(self, plugin: Plugin, now: Callable[[], float], on_failure: OnFailure | None) -> None:
        self.plugin = plugin
        self.hooks = frozenset(name for name in HOOKS if overrides(plugin, name))
        """These are the hooks that the plugin overrides. The others keep the defaults of `Plugin`."""
        self.failed_filters: dict[Shape, PluginFailed] = {}
        """Has each shape on which one of its filters has failed. The policy empties it as a cycle begins."""
        self.has_recovered = False
        """If true, its latest `begin` was the first to succeed after a failure, so that cached answers are wrong."""
        self._now, self._on_failure = now, on_failure
        self._failed_begin: PluginFailed | None = None
        members = vars(self)
        members.update(name=plugin.name, depends=plugin.depends, queues_interact=plugin.queues_interact)
        for name in self.hooks - _WRAPPED_AS_RULES - {"begin"}:
            members[name] = self._contained(HOOKS[name], self._checked(HOOKS[name], getattr(plugin, name)))
        self._filters = [self._wrap_filter(rule) for rule in plugin.filters()]
        self._scorers = [self._wrap_scorer(rule) for rule in plugin.scorers()]

    def begin(self, cluster: Overview) -> None:
        """Briefs the plugin. After a failure here its knowledge is stale, so it is asked nothing until this works."""
        had_failed, self._failed_begin = self._failed_begin is not None, None
        try:
            self.plugin.begin(cluster)
        except Exception as error:
            self._failed_begin = self._report("begin", error)
        self.has_recovered = had_failed and self._failed_begin is None

    def filters(self) -> Iterable[Filter]:
        return self._filters

    def scorers(self) -> Iterable[Scorer]:
        return self._scorers

    def _wrap_filter(self, rule: Filter) -> Filter:
        # The `filter` that this class inherits asks the checked `filter_node` about each node.
        passes = self.filter if self._checks("filter_node") else rule.passes
        return rule._replace(
            passes=self._wrap_rule(HOOKS["filter"], passes, rule.depends),
            clashes=rule.clashes and self._contained(CLASHES, rule.clashes),
            applies=rule.applies and self._contained(APPLIES, rule.applies),
        )

    def _wrap_scorer(self, rule: Scorer) -> Scorer:
        score = self.score if self._checks("score_node") else rule.score
        return rule._replace(
            score=self._wrap_rule(HOOKS["score"], score, rule.depends),
            applies=rule.applies and self._contained(APPLIES, rule.applies),
        )

    def _wrap_rule(self, hook: Hook, ask: _Ask, depends: Depends) -> _Ask:
        if not self.plugin.skips_checks:
            ask = _kept_to(depends, ask)
        contained = self._contained(hook, self._checked(hook, ask))
        if self._on_failure is None or "trait" not in self.hooks:
            return contained

        def unless_trait_failed(shape: Shape, nodes: Nodes) -> object:
            if isinstance(why := shape.trait(self), PluginFailed):
                return self._safe_answer(hook, why, shape, nodes)
            return contained(shape, nodes)

        return unless_trait_failed

    def _checks(self, hook: str) -> bool:
        return hook in self.hooks and not self.plugin.skips_checks

    def _checked(self, hook: Hook, ask: _Ask) -> _Ask:
        """Returns a function that raises rather than give a wrong answer."""
        if self.plugin.skips_checks or (check := hook.check) is None:
            return ask
        checker = Checker(hook.name, self._now, partial(self._report, hook.name))
        return wraps(ask)(lambda *about: check(checker, ask(*about), about))

    def _contained(self, hook: Hook, ask: _Ask) -> _Ask:
        """Returns a function that gives the hook's safe answer rather than raise."""
        if self._on_failure is None or hook.safe_answer is None:
            return ask
        may_yield = hook.may_yield

        def contained(*about: object) -> object:
            if self._failed_begin:
                return self._safe_answer(hook, self._failed_begin, *about)
            try:
                return tuple(ask(*about)) if may_yield else ask(*about)
            except Exception as error:
                return self._safe_answer(hook, self._report(hook.name, error), *about)

        return contained

    def _safe_answer(self, hook: Hook, why: PluginFailed, *about: Any) -> object:
        assert hook.safe_answer
        if hook.name == "filter":
            # A mask cannot say why it refuses, so the job's reason is looked up here later.
            self.failed_filters[about[0]] = why
        return hook.safe_answer(why, *about)

    def _report(self, hook: str, error: Exception) -> PluginFailed:
        if self._on_failure is None:
            raise error
        failure = PluginFailed.of(self.name, hook, error)
        self._on_failure(failure, error)
        return failure


def _kept_to(depends: Depends, ask: _Ask) -> _Ask:
    """Returns the rule so that it raises if it writes to `nodes`, or reads more of them than `depends` says."""
    if not isinstance(depends, Depends):
        raise WrongAnswerError(f"`depends` must be one of Depends, not {depends!r:.60}")

    def kept(shape: Shape, nodes: Nodes) -> object:
        try:
            return ask(shape, Unloaded(nodes) if depends is Depends.NODE else nodes)
        except ValueError as error:
            if "read-only" in str(error):
                raise WrongAnswerError("the arrays of `nodes` are shared, so change only a `.copy()`") from error
            raise

    return kept
