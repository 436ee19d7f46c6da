"""Describes a scheduler configuration in words, for `lahar config check`.

It lists the actions and plugins, and then who can evict whom. For that it asks the same rules that the scheduler uses,
so the description cannot drift from the behaviour.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from lahar.configurable.arguments import arguments_of
from lahar.framework.hooks import ON_BY_DEFAULT, Switch
from lahar.framework.plugin import Plugin
from lahar.framework.policy import PluginEntry, Policy
from lahar.objects.duration import Duration, Period
from lahar.scheduler import Configuration
from lahar.scheduler.actions.allocate import Allocate
from lahar.scheduler.actions.consolidate import Consolidate
from lahar.scheduler.actions.preempt import PreemptionAction
from lahar.scheduler.actions.shuffle import Shuffle
from lahar.scheduler.actions.user_action import Hosted
from lahar.scheduler.config.loader import ActionEntry, make_action
from lahar.scheduler.evictions import Guards
from lahar.scheduler.model.settings import Brake
from lahar.scheduler.pending.broken_gangs import WAIT_AT_START, WAIT_AT_WORK
from lahar.scheduler.preemption.rules import PreemptionRules

_ALLOCATE_WITHOUT_GANGS = "Binds the pods that ask for resources, one at a time."

_BRAKES = {Brake.ON: "", Brake.REPORT: " (only reported)", Brake.OFF: " (switched off)"}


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
    """Writes an argument's value as it would be written in a configuration."""
    match value:
        case bool():
            return str(value).lower()
        case float() if not isinstance(value, Duration):
            return f"{value:g}"
        case list():
            return ", ".join(map(str, value))
    return str(value)


def describe_evictions(configuration: Configuration) -> Iterator[str]:
    """Yields a section for each action that can evict, which says whom it takes and whom it must leave."""
    policy, settings = Policy(configuration.tiers), configuration.evictions
    sections: dict[str, Iterable[str]] = {}
    for entry in configuration.actions:
        action = make_action(entry)
        if isinstance(action, PreemptionAction):
            sections[action.name] = _preemptions(action.rules(policy), policy)
        elif isinstance(action, Consolidate):
            sections[action.name] = _consolidation(policy)
        elif isinstance(action, Shuffle):
            sections[action.name] = _shuffle(policy)
        elif isinstance(action, Hosted):
            sections[action.name] = (
                "takes any pods that it names, under the brake on shuffle",
                *_guards(Guards(policy)),
            )
    if not sections:
        yield "None of these actions evicts, so no job can displace another."
    if settings.release_after or any(policy.by_tier("minimums")):
        sections["release"] = _release(policy, settings.release_after)
    for name, lines in sections.items():
        yield name + _BRAKES[settings.brake(name)]
        yield from (f"  {line}" for line in lines)
    if sections and settings.hourly_budget is not None:
        yield f"In all, at most {settings.hourly_budget:,} pods an hour."


def _preemptions(rules: PreemptionRules, policy: Policy) -> Iterator[str]:
    if not policy.judges_of_starving:
        yield "evicts nobody: no plugin says which jobs may preempt (gang and priority can)"
        return
    if not any(rules.tiers):
        yield f"evicts nobody: no plugin gives a ground ({'a queue plugin' if rules.is_reclaim else 'priority'} can)"
        return
    yield f"for a job if {' and '.join(_summaries(policy.judges_of_starving, 'starving'))}"
    yield "from other queues that are reclaimable" if rules.is_reclaim else "from its own queue"
    for position, tier in enumerate(filter(None, rules.tiers)):
        first, *others = _summaries(tier, rules.hook)
        yield f"if those plugins abstain (built-in ones never do), takes {first}" if position else f"takes {first}"
        yield from (f"  if they are also {words}" for words in others)
    if not any(policy.by_tier("minimums")):
        yield "takes any part of a job, as no plugin keeps gangs"
    elif rules.against_whole_gangs and rules.is_gang_action:
        yield "never evicts a whole job, only pods beyond its minimum: to allow it, set allowWholeBundle: true"
    elif rules.against_whole_gangs:
        switch = (Switch.RECLAIMABLE if rules.is_reclaim else Switch.PREEMPTABLE).value
        yield f"never evicts a whole job, only pods beyond its minimum: to allow it, set {switch}: false on gang"
    else:
        yield "takes a gang's surplus pods, or else all of it"
    yield from _guards(rules.guards)


def _consolidation(policy: Policy) -> Iterator[str]:
    yield "for a job within its queue's share that would fit if the idle room were not scattered"
    yield "moves pods that have a controller, no higher priority, and room on another node"
    yield "from its own queue, and from other queues that are reclaimable"
    if any(policy.by_tier("minimums")):
        yield "moves a gang's surplus pods, or else all of it"
    else:
        yield "moves any part of a job, as no plugin keeps gangs"
    yield "never moves a pod twice"
    yield from _guards(Guards(policy))


def _shuffle(policy: Policy) -> Iterator[str]:
    plugins = [plugin for tier in policy.enabled("shuffle") for plugin in tier]
    if not plugins:
        yield "evicts nobody: no plugin names any pod (tdm and rescheduling can)"
        return
    yield from (f"takes {words}" for words in _summaries(plugins, "shuffle"))
    yield from _guards(Guards(policy))


def _release(policy: Policy, after: Period | None) -> Iterator[str]:
    if not any(policy.by_tier("minimums")):
        yield "evicts nobody: no plugin keeps gangs (gang can)"
        return
    at_start, at_work = Duration(round(WAIT_AT_START)), Duration(round(WAIT_AT_WORK))
    yield f"takes a gang whose other pods cannot be bound for {at_start} at its start, or are refused for {at_work}"
    if after:
        yield f"takes a gang that is under its minimum for {after}"
    yield from _guards(Guards(policy))


def _guards(guards: Guards) -> Iterator[str]:
    yield "never evicts pods and PodGroups whose volcano.sh/preemptable is false"
    yield from (f"never evicts {words}" for words in _summaries(guards.plugins, "guard"))


def _summaries(plugins: Iterable[Plugin], hook: str) -> Iterator[str]:
    """Yields, for each plugin, the first line of this hook's docstring as a phrase, with the plugin's name."""
    for plugin in plugins:
        line = (getattr(plugin, hook).__doc__ or "What the plugin says.").partition("\n")[0].rstrip(".")
        yield f"{line[:1].lower()}{line[1:]} ({plugin.name})"
