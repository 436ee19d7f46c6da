"""Checks Volcano's scheduler configuration, and turns it into the actions and plugins to make.

What Volcano refuses is refused. What it accepts loads, with a warning for each part that would have no effect.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from lahar.configurable.arguments import Configurable, read_arguments
from lahar.configurable.document import (
    ConfigurationError,
    Findings,
    Refusals,
    as_boolean,
    as_list,
    as_map,
    as_text,
    check_size,
)
from lahar.configurable.spelling import nearest
from lahar.framework.action import Action
from lahar.framework.hooks import ON_BY_DEFAULT, Switch
from lahar.framework.plugin import Plugin
from lahar.framework.policy import PluginEntry
from lahar.framework.wrapper import describe_error
from lahar.scheduler.actions import BuiltInAction
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.actions.backfill import Backfill
from lahar.scheduler.actions.consolidate import Consolidate
from lahar.scheduler.actions.enqueue import Enqueue
from lahar.scheduler.actions.preempt import GangPreempt, GangReclaim, Preempt, Reclaim
from lahar.scheduler.actions.shuffle import Shuffle
from lahar.scheduler.actions.user_action import Hosted
from lahar.scheduler.config.extender import Extender, stand_in
from lahar.scheduler.config.vetting import faults_of, hooks_of, needs_vetting, try_out
from lahar.scheduler.model.settings import Brake, Evictions, Metrics, Source

DEFAULT = {
    "actions": "enqueue, allocate, backfill",
    "tiers": [
        {"plugins": [{"name": name} for name in ("priority", "gang", "conformance")]},
        {"plugins": [{"name": name} for name in ("overcommit", "drf", "predicates", "proportion", "nodeorder")]},
    ],
}
"""This is what Volcano uses when it is given no file."""

ACTIONS: dict[str, type[BuiltInAction]] = {
    action.name: action
    for action in (Enqueue, Allocate, Backfill, Preempt, Reclaim, GangPreempt, GangReclaim, Consolidate, Shuffle)
}
UNSUPPORTED_PLUGINS = ("extender", "numa-aware")
_SWITCHES = {switch.value: switch for switch in Switch}
_ON_OFF = {True: Brake.ON, False: Brake.OFF}
_UNUSED_SWITCHES = (Switch.TARGET_JOB, Switch.RESERVED_NODES, Switch.CLUSTER_ORDER)


class ActionEntry(NamedTuple):
    """One action as the configuration names it. The keys of its arguments are the names of the class's attributes."""

    kind: type[BuiltInAction | Action]
    arguments: Mapping[str, object]


def make_action(entry: ActionEntry) -> BuiltInAction:
    action = entry.kind(**entry.arguments)
    return action if isinstance(action, BuiltInAction) else Hosted(action)


class Configuration(NamedTuple):
    """All that a scheduler is made from. It holds classes and no instances, so several schedulers can share it."""

    actions: tuple[ActionEntry, ...]
    tiers: tuple[tuple[PluginEntry, ...], ...]
    evictions: Evictions
    metrics: Metrics


class Loaded(NamedTuple):
    """A configuration that was accepted, with the warnings about it."""

    configuration: Configuration
    warnings: list[str]
    hazards: list[str]
    """These are the warnings under which pods could be bound that should wait: no plugins, a near miss, an extender."""


def load_configuration(document: object, kinds: Iterable[type[Configurable]]) -> Loaded:
    """Checks a parsed file, or raises ConfigurationError. `kinds` are all the plugins and users' actions."""
    check_size(document)
    loader = _Loader(list(kinds))
    return Loaded(loader.load(document), loader.findings.warnings, loader.findings.hazards)


def names_in(document: object) -> set[str]:
    """Lists the actions and plugins that a parsed file names, or raises ConfigurationError."""
    check_size(document)
    top = as_map(document, "")
    names = {name.strip() for name in as_text(top.get("actions"), "actions").split(",")}
    for i, tier in enumerate(as_list(top.get("tiers"), "tiers")):
        entries = as_list(as_map(tier, f"tiers[{i}]").get("plugins"), f"tiers[{i}].plugins")
        names |= {str(entry["name"]) for entry in entries if isinstance(entry, dict) and entry.get("name")}
    return names - {""}


class _Loader:
    """Reads one file, section by section, and gathers the warnings about it."""

    def __init__(self, kinds: Collection[type[Configurable]]) -> None:
        self.findings = Findings()
        self._registry = {kind.name: kind for kind in kinds if issubclass(kind, Plugin)}
        self._known_actions: dict[str, type[BuiltInAction | Action]] = {
            **{kind.name: kind for kind in kinds if issubclass(kind, Action)},
            **ACTIONS,
        }

    def load(self, document: object) -> Configuration:
        top = self._fields(document, "", ("actions", "tiers", "configurations", "metrics", "evictions"))
        actions = self._actions(as_text(top.get("actions"), "actions"), top.get("configurations"))
        tiers = [self._tier(tier, f"tiers[{i}]") for i, tier in enumerate(as_list(top.get("tiers"), "tiers"))]
        if not any(tiers):
            self.findings.warn("tiers", "no plugin is in effect, so gangs, queues and taints are ignored", hazard=True)
        return Configuration(
            actions, tuple(tiers), self._evictions(top.get("evictions")), self._metrics(top.get("metrics"))
        )

    def _evictions(self, section: object) -> Evictions:
        """Reads the `evictions` section. Any mistake refuses the file, since a brake without effect would be worse."""
        given = as_map(section, "evictions")
        for key, value in given.items():
            if value is None:
                raise ConfigurationError(f"evictions.{key}", "has no value")
            # YAML reads a bare `on` or `off` as a boolean.
            if isinstance(value, bool):
                given[key] = _ON_OFF[value]
        return Evictions(**read_arguments(Evictions, given, "evictions", Refusals()))

    def _metrics(self, section: object) -> Metrics:
        given = {key: as_text(value, f"metrics.{key}") for key, value in as_map(section, "metrics").items()}
        if (source := given.get("type", "")) not in ("", *Source):
            self.findings.warn(
                "metrics.type", f"Lahar reads {' or '.join(Source)}, not {source!r:.60}, so node load is unknown"
            )
            del given["type"]
        return Metrics(
            **read_arguments(Metrics, {key: value for key, value in given.items() if value}, "metrics", self.findings)
        )

    def _actions(self, listed: str, configurations: object) -> tuple[ActionEntry, ...]:
        names, known = [name.strip() for name in listed.split(",")], self._known_actions
        for name in names:
            if not name:
                cause = f"an empty name in {listed!r}" if listed.strip() else "missing"
                raise ConfigurationError("actions", f"{cause}; write it like `actions: {DEFAULT['actions']}`")
            if name not in known:
                raise ConfigurationError(
                    "actions", f"unknown action {name!r:.60}; the nearest is {nearest(name, known)!r}"
                )

        arguments: dict[str, Mapping[str, object]] = {}
        for i, item in enumerate(as_list(configurations, "configurations")):
            where = f"configurations[{i}]"
            entry = self._fields(item, where, ("name", "arguments"))
            name, given = (
                as_text(entry.get("name"), f"{where}.name"),
                as_map(entry.get("arguments"), f"{where}.arguments"),
            )
            if name not in known:
                self.findings.unknown(where, "action", name, known)
            elif name not in names:
                self.findings.warn(where, f"{name!r} is not among the actions, so its arguments have no effect")
            elif name in arguments:
                self.findings.warn(where, f"only the first entry for {name!r} has an effect")
            else:
                arguments[name] = self._arguments(known[name], given, where)
        arguments |= {name: self._arguments(known[name], {}, "actions") for name in names if name not in arguments}
        return tuple(ActionEntry(known[name], arguments[name]) for name in self._in_working_order(names))

    def _in_working_order(self, names: list[str]) -> list[str]:
        """Puts `consolidate` after `allocate`, since it could otherwise take idle room from a job that fits it."""
        if Consolidate.name not in names:
            return names
        if Allocate.name not in names:
            self.findings.warn("actions", "`consolidate` has no effect without `allocate`")
        elif names.index(Consolidate.name) < names.index(Allocate.name):
            self.findings.warn("actions", "`consolidate` is listed before `allocate`, and runs just after it")
            names = [name for name in names if name != Consolidate.name]
            names.insert(names.index(Allocate.name) + 1, Consolidate.name)
        return names

    def _tier(self, tier: object, where: str) -> tuple[PluginEntry, ...]:
        items = as_list(self._fields(tier, where, ("plugins",)).get("plugins"), f"{where}.plugins")
        entries = [entry for i, item in enumerate(items) if (entry := self._plugin(item, f"{where}.plugins[{i}]"))]
        has_tree = any(entry.kind.name == "drf" and Switch.HIERARCHY in entry.switches for entry in entries)
        if has_tree and any(entry.kind.name == "proportion" for entry in entries):
            raise ConfigurationError(where, "proportion and drf with enableHierarchy cannot share a tier")
        return tuple(entries)

    def _plugin(self, item: object, where: str) -> PluginEntry | None:
        entry = self._fields(item, where, ("name", "arguments", *_SWITCHES))
        name, given = as_text(entry.get("name"), f"{where}.name"), as_map(entry.get("arguments"), f"{where}.arguments")
        stated = {
            switch: as_boolean(entry[key], f"{where}.{key}")
            for key, switch in _SWITCHES.items()
            if entry.get(key) is not None
        }
        if name == Extender.name and name not in self._registry:
            return stand_in(given, where, self.findings)
        if name not in self._registry:
            if name in UNSUPPORTED_PLUGINS:
                self.findings.warn(where, f"Lahar does not support the plugin {name!r}, so it is skipped")
            else:
                self.findings.unknown(where, "plugin", name, [*self._registry, *UNSUPPORTED_PLUGINS])
            return None
        for switch in _UNUSED_SWITCHES:
            if stated.get(switch):
                self.findings.warn(f"{where}.{switch}", "no plugin uses this switch")
        kind = self._registry[name]
        if stated.get(Switch.HIERARCHY) and not kind.with_hierarchy():
            self.findings.warn(f"{where}.{Switch.HIERARCHY}", f"{name!r} does not follow a queue tree")
        elif stated.get(Switch.HIERARCHY):
            kind = kind.with_hierarchy() or kind
        switches = frozenset(switch for switch in Switch if stated.get(switch, switch in ON_BY_DEFAULT))
        return PluginEntry(kind, self._arguments(kind, given, where), switches)

    def _arguments(self, kind: type[Configurable], given: Mapping[str, object], where: str) -> dict[str, object]:
        if not needs_vetting(kind):
            return read_arguments(kind, given, f"{where}.arguments", self.findings)
        if fault := next(faults_of(kind, given), None):
            raise ConfigurationError(where, f"{kind.name!r} cannot be used: {fault}")
        if not hooks_of(kind):
            self.findings.warn(where, f"{kind.name!r} has no hook, and so no effect")
        try:
            try_out(kind, arguments := read_arguments(kind, given, f"{where}.arguments", self.findings))
        except Exception as error:
            raise ConfigurationError(where, f"{kind.name!r} cannot be made: {describe_error(error)}") from error
        return arguments

    def _fields(self, value: object, where: str, known: Collection[str]) -> dict[str, Any]:
        fields = as_map(value, where)
        for key in fields:
            if key not in known:
                self.findings.unknown(where, "key", key, known)
        return fields
