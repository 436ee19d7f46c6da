"""A configuration once it has been checked: which actions and plugins to make, and with what."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from lahar.scheduler.config.settings import Evictions, Metrics
from lahar.scheduler.config.switches import Switch
from lahar.scheduler.contracts.action import Action as UserAction
from lahar.scheduler.contracts.plugin import Plugin

if TYPE_CHECKING:
    from lahar.scheduler.actions.action import Action


class PluginEntry(NamedTuple):
    kind: type[Plugin]
    arguments: Mapping[str, object]
    """By attribute name."""
    switches: frozenset[Switch]
    """Those that are on."""


class ActionEntry(NamedTuple):
    kind: "type[Action | UserAction]"
    arguments: Mapping[str, object]


class Configuration(NamedTuple):
    actions: tuple[ActionEntry, ...]
    tiers: tuple[tuple[PluginEntry, ...], ...]
    evictions: Evictions
    metrics: Metrics
