"""A configuration in words."""

from collections.abc import Iterator
from itertools import chain

from lahar.configurable.arguments import arguments_of
from lahar.framework.policy import PluginEntry, Policy
from lahar.framework.switches import ON_BY_DEFAULT, Switch
from lahar.objects.duration import Duration
from lahar.report.evictions import describe_evictions
from lahar.scheduler import Configuration
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.config.entries import ActionEntry

_ALLOCATE_WITHOUT_GANGS = "Binds the pods that ask for resources, one at a time."


def describe_configuration(configuration: Configuration) -> Iterator[str]:
    entries: list[ActionEntry | PluginEntry] = [*configuration.actions, *chain(*configuration.tiers)]
    width = max((len(entry.kind.name) for entry in entries), default=0) + 1
    policy = Policy(configuration.tiers)
    keeps_gangs = any(policy.by_tier("minimums", Switch.JOB_READY))
    yield "Each cycle runs:"
    for action in configuration.actions:
        splits_gangs = action.kind is Allocate and not keeps_gangs
        yield from _entry(action, [], width, _ALLOCATE_WITHOUT_GANGS if splits_gangs else "")
    if not configuration.actions:
        yield "  nothing"
    for number, tier in enumerate(configuration.tiers, 1):
        if tier:
            yield f"Tier {number}:"
        for plugin in tier:
            changed = sorted(plugin.switches ^ ON_BY_DEFAULT)
            yield from _entry(
                plugin, [f"{switch}: {show_value(switch in plugin.switches)}" for switch in changed], width
            )
    if not keeps_gangs:
        cause = f"{Switch.JOB_READY} is false" if any(policy.by_tier("minimums")) else "there is no gang plugin"
        yield "Gangs:"
        yield f"  Gangs are not kept whole, as {cause}: a job may start with fewer pods than its minMember."
    yield "Evictions:"
    yield from (f"  {line}" for line in describe_evictions(configuration))


def _entry(entry: ActionEntry | PluginEntry, switches: list[str], width: int, summary: str = "") -> Iterator[str]:
    summary = summary or (entry.kind.__doc__ or "").partition("\n")[0]
    yield f"  {entry.kind.name:<{width}} {summary}"
    settings = list(switches)
    for argument in arguments_of(entry.kind):
        value = entry.arguments.get(argument.attribute)
        if isinstance(value, dict):
            settings += [f"{argument.key.removesuffix('.')}.{key}: {show_value(each)}" for key, each in value.items()]
        elif value is not None:
            settings.append(f"{argument.key}: {show_value(value)}")
    yield from (f"  {'':<{width}}   {setting}" for setting in settings)


def show_value(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float() if not isinstance(value, Duration):
            return f"{value:g}"
        case list():
            return ", ".join(map(str, value))
    return str(value)
