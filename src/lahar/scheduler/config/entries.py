"""A configuration once it has been checked: which actions and plugins to make, and with what."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from lahar.framework.action import Action
from lahar.framework.policy import PluginEntry
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.model.settings import Evictions, Metrics

if TYPE_CHECKING:
    pass


class ActionEntry(NamedTuple):
    kind: "type[BuiltInAction | Action]"
    arguments: Mapping[str, object]


class Configuration(NamedTuple):
    actions: tuple[ActionEntry, ...]
    tiers: tuple[tuple[PluginEntry, ...], ...]
    evictions: Evictions
    metrics: Metrics
