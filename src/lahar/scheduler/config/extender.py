"""A plugin that stands in for an extender, so that no pod is bound without its check. Lahar calls no extender."""

from collections.abc import Mapping
from typing import Annotated

from lahar.cluster import Job, Reason, State
from lahar.cluster.reason import Unsupported
from lahar.configurable.arguments import Key, read_arguments
from lahar.configurable.document import Findings
from lahar.framework.hooks import ON_BY_DEFAULT
from lahar.framework.plugin import Plugin
from lahar.framework.policy import PluginEntry


class Extender(Plugin):
    """Is never called. A job whose pods ask for a resource that it manages stays pending."""

    name = "extender"
    skips_checks = True
    managed: Annotated[list[str], Key("extender.managedResources")] = []
    is_ignorable: Annotated[bool, Key("extender.ignorable")] = False
    filter_verb: Annotated[str, Key("extender.predicateVerb")] = ""
    allocate_verb: Annotated[str, Key("extender.allocateFuncVerb")] = ""

    def flaw(self, job: Job) -> Reason | None:
        shapes = {pod.shape for pod in job.pods if pod.state is State.PENDING}
        resource = next((name for name in self.managed if any(shape.request[name] for shape in shapes)), None)
        return Unsupported(f"the extender that manages {resource}") if resource else None


def stand_in(given: Mapping[str, object], where: str, findings: Findings) -> PluginEntry | None:
    """Returns the entry to use for an extender, and warns of what follows.

    There is none if the extender has no say in where a pod may go, or if Volcano too would go on without it.
    """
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
