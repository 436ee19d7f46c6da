"""Runs one cycle of the scheduler on some manifests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from lahar import objects
from lahar.cluster import Cluster, validate
from lahar.configurable.arguments import arguments_of
from lahar.framework.policy import PluginEntry
from lahar.objects.podgroups import OTHER_GROUP_KINDS
from lahar.plugin import Action, Plugin
from lahar.plugins import BUILT_IN
from lahar.report.plan import Plan
from lahar.scheduler import ConfigurationError, Scheduler, load_configuration
from lahar.scheduler.config.loader import DEFAULT, ActionEntry
from lahar.testing.builders import Manifest, queue

Entry = TypeVar("Entry", ActionEntry, PluginEntry)

_KINDS = {kind.api.kind: kind for kind in objects.KINDS}
_OTHER_GROUPS = {api.api_version: kind for kind in OTHER_GROUP_KINDS for api in kind.api.versions}
_NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@dataclass(frozen=True)
class Outcome:
    """Says what one cycle decided. Names in the namespace `default` are bare, and others are `namespace/name`."""

    binds: dict[str, str]
    """Gives each bound pod's node, in the order of binding."""
    victims: list[str]
    reasons: dict[str, str]
    """Says why each job waits, as `Code: words`."""


def plan(
    *manifests: Manifest | Iterable[Any],
    plugins: Sequence[Plugin | Action] = (),
    config: Mapping[str, object] | None = None,
    now: datetime = _NOON,
) -> Outcome:
    """Does what `lahar plan` would, except that a plugin's exception is raised, and so is a warning about `config`.

    Without a `config` it uses Volcano's default, with these plugins first and these actions just before `allocate`.
    """
    loaded = load_configuration(dict(config or _default_with(plugins)), [*BUILT_IN, *map(type, plugins)])
    if loaded.warnings:
        raise ConfigurationError("", loaded.warnings[0])
    configuration = loaded.configuration._replace(
        actions=tuple(_with_arguments(entry, plugins) for entry in loaded.configuration.actions),
        tiers=tuple(tuple(_with_arguments(entry, plugins) for entry in tier) for tier in loaded.configuration.tiers),
    )
    cluster = Cluster()
    for manifest in flatten([queue(), manifests]):
        cluster.apply(as_object(manifest))
    decided = Plan.of(Scheduler(configuration, zone=now.tzinfo).cycle(cluster, now.timestamp()))
    validate(cluster)
    return Outcome(
        binds={short(each.pod.key): each.node for placements in decided.starts.values() for each in placements},
        victims=sorted(short(victim.pod.key) for each in decided.evictions for victim in each.victims),
        reasons={short(job.key): f"{reason.code}: {reason}" for job, reason in decided.waiting},
    )


def flatten(manifests: Iterable[Any]) -> Iterator[Manifest]:
    for each in manifests:
        if isinstance(each, dict):
            yield each
        else:
            yield from flatten(each)


def as_object(manifest: Manifest) -> objects.Object:
    kind = _KINDS[manifest["kind"]]
    if kind is objects.PodGroup:
        kind = _OTHER_GROUPS.get(manifest.get("apiVersion", ""), kind)
    return objects.convert(manifest, kind)


def short(key: str) -> str:
    return key.removeprefix("default/")


def _default_with(own: Sequence[Plugin | Action]) -> dict[str, object]:
    default: dict[str, Any] = DEFAULT
    actions = [each.name for each in own if isinstance(each, Action)]
    first, *others = default["tiers"]
    plugins = [{"name": each.name} for each in own if isinstance(each, Plugin)]
    return {
        "actions": default["actions"].replace("allocate", ", ".join([*actions, "allocate"])),
        "tiers": [{"plugins": plugins + first["plugins"]}, *others],
    }


def _with_arguments(entry: Entry, own: Sequence[Plugin | Action]) -> Entry:
    """A scheduler makes its own instances, so it is told what these were made with."""
    given = next((vars(each) for each in own if each.name == entry.kind.name), {})
    made_with = {each.attribute: given[each.attribute] for each in arguments_of(entry.kind) if each.attribute in given}
    return entry._replace(arguments={**entry.arguments, **made_with})
