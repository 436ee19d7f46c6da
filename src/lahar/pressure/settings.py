"""The agent's configuration file. A setting that was silently ignored could cost pods, so unknown keys are refused."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from lahar.configurable.arguments import Configurable, Key, read_arguments
from lahar.configurable.document import ConfigurationError, Refusals, as_map, check_size
from lahar.objects.duration import Duration, Period
from lahar.pressure.contracts import Plugin

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_TAINT_KEY = re.compile(
    rf"((?=.{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?", re.A
)


class Settings(Configurable):
    """The top level of the configuration file."""

    name = "agent"
    period: Period = Period(0.5)
    """The time between samples. Pods' cgroups are read every 10 s, and before each choice."""
    quiet_period: Annotated[Period, Key("quietPeriod")] = Period(300)
    """How long the node must be calm before a taint is lifted. A restart may add a fifth to that."""
    urgent_grace: Annotated[Duration, Key("urgentGracePeriod")] = Duration(30)
    """Caps the grace period of an urgent eviction. None is under 1 s."""
    exempt_namespaces: Annotated[list[str], Key("exemptNamespaces")] = ["kube-system"]
    """Their pods are never evicted."""
    exempt_keys: Annotated[list[str], Key("exemptKeys")] = []
    """Pods with such a label or annotation are never evicted, whatever its value."""
    node_interval: Annotated[Period, Key("nodeInterval")] = Period(10)
    """The time between a node's evictions that are not urgent."""
    cluster_budget: Annotated[int, Meta(ge=0, le=1000), Key("clusterBudget")] = 10
    """The most such evictions in the whole cluster, from 0 to 1000."""
    cluster_window: Annotated[Period, Key("clusterWindow")] = Period(600)
    """The time over which that budget is counted."""
    plugins: dict[str, Any] = {}
    """Each plugin's section, by name."""


class AgentConfiguration(NamedTuple):
    """A configuration file that has been read and checked."""

    settings: Settings
    plugins: Sequence[Plugin]
    """The plugins that are enabled, each set up with its arguments."""


def load_configuration(document: object, kinds: Mapping[str, type[Plugin]]) -> AgentConfiguration:
    """Reads a parsed file, given the known plugins by name. Raises a `ConfigurationError` if anything is wrong."""
    check_size(document)
    settings = Settings(**_arguments(Settings, document, ""))
    for name in settings.plugins:
        if name not in kinds:
            Refusals().unknown("plugins", "plugin", name, kinds)
    plugins = [_plugin(kind, settings.plugins) for kind in kinds.values()]
    return AgentConfiguration(settings, [plugin for plugin in plugins if plugin.enabled])


def _plugin(kind: type[Plugin], sections: Mapping[str, object]) -> Plugin:
    """Sets up one plugin. Having a section in the file enables it, unless the section says otherwise."""
    where = f"plugins.{kind.name}"
    try:
        arguments: dict[str, object] = {}
        if kind.name in sections:
            arguments = {"enabled": True} | _arguments(kind, sections[kind.name], where)
        plugin = kind(**arguments)
        is_key = not plugin.taint or _TAINT_KEY.fullmatch(plugin.taint)
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(where, f"the plugin cannot be set up: {error!r}") from error
    if not is_key:  # The API server would refuse the other plugins' taints along with it.
        raise ConfigurationError(f"{where}.taint", f"{plugin.taint!r:.60} is no key such as example.com/pressure")
    return plugin


def _arguments(kind: type[Configurable], section: object, where: str) -> dict[str, object]:
    given = as_map(section, where)
    arguments = read_arguments(kind, given, where, Refusals())
    for key, value in given.items():
        if value is None and key != "plugins":
            raise ConfigurationError(where, f"{key} has no value")
    return arguments
