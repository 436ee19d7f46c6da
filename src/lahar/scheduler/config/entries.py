"""A configuration once it has been checked: which actions and plugins to make, and with what."""

from collections.abc import Mapping
from typing import NamedTuple

from lahar.framework.action import Action
from lahar.framework.policy import PluginEntry
from lahar.scheduler.actions.action import BuiltInAction
from lahar.scheduler.actions.user_action import Hosted
from lahar.scheduler.model.settings import Evictions, Metrics


class ActionEntry(NamedTuple):
    kind: type[BuiltInAction | Action]
    arguments: Mapping[str, object]


def make_action(entry: ActionEntry) -> BuiltInAction:
    action = entry.kind(**entry.arguments)
    return action if isinstance(action, BuiltInAction) else Hosted(action)


class Configuration(NamedTuple):
    actions: tuple[ActionEntry, ...]
    tiers: tuple[tuple[PluginEntry, ...], ...]
    evictions: Evictions
    metrics: Metrics
