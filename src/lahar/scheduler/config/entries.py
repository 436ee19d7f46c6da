"""A configuration once it has been checked: which actions and plugins to make, and with what."""

from collections.abc import Mapping
from typing import NamedTuple

from lahar.framework.action import Action
from lahar.framework.policy import PluginEntry
from lahar.scheduler.actions import BuiltInAction
from lahar.scheduler.actions.user_action import Hosted
from lahar.scheduler.model.settings import Evictions, Metrics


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
