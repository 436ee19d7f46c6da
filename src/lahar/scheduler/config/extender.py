"""Lahar calls no extender. What stands in for one keeps the pods that need its word from being bound without it."""

from collections.abc import Mapping
from typing import Annotated

from lahar.cluster import Job, Reason, State
from lahar.cluster.reason import Unsupported
from lahar.configurable.arguments import Key
from lahar.configurable.findings import Findings
from lahar.configurable.values import read_arguments
from lahar.framework.plugin import Plugin
from lahar.framework.policy import PluginEntry
from lahar.framework.switches import ON_BY_DEFAULT


class Extender(Plugin):
    """Is never called. A job whose pods ask for a resource that it manages stays pending."""

    name = "extender"
    managed: Annotated[list[str], Key("extender.managedResources")] = []
    is_ignorable: Annotated[bool, Key("extender.ignorable")] = False
    filter_verb: Annotated[str, Key("extender.predicateVerb")] = ""
    allocate_verb: Annotated[str, Key("extender.allocateFuncVerb")] = ""

    def flaw(self, job: Job) -> Reason | None:
        shapes = {pod.shape for pod in job.pods if pod.state is State.PENDING}
        resource = next((name for name in self.managed if any(shape.request[name] for shape in shapes)), None)
        return Unsupported(f"the extender that manages {resource}") if resource else None


def stand_in(given: Mapping[str, object], where: str, findings: Findings) -> PluginEntry | None:
    """None if the extender has no say in where a pod may go, or if Volcano too would go on without it."""
    arguments = read_arguments(Extender, given, where, Findings())
    extender, problem = Extender(**arguments), "Lahar does not support the plugin 'extender', so"
    if extender.is_ignorable or not (extender.filter_verb or extender.allocate_verb):
        findings.warn(where, f"{problem} it is skipped")
    elif not extender.managed:
        findings.warn(where, f"{problem} every pod would be bound without its check", hazard=True)
    else:
        findings.warn(where, f"{problem} pods that ask for {', '.join(extender.managed)} stay pending")
        return PluginEntry(Extender, arguments, ON_BY_DEFAULT)
    return None
