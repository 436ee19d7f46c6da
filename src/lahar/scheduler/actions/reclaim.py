"""`reclaim` and `gangreclaim` evict for a job in other queues, which hold more than their shares."""

from typing import Annotated

from lahar.configurable.arguments import Key
from lahar.framework.policy import Policy
from lahar.scheduler.actions.action import NO_ERROR_CACHE
from lahar.scheduler.actions.claiming import PreemptionAction
from lahar.scheduler.actions.preempt import NO_DOMAINS
from lahar.scheduler.preemption.rules import PreemptionRules


class Reclaim(PreemptionAction):
    """Evicts pods of queues over their shares, for a job whose queue stays within its own."""

    name = "reclaim"
    inert_arguments = NO_ERROR_CACHE

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, "reclaim")


class GangReclaim(PreemptionAction):
    """The same as reclaim, but no plugin's switch applies to it."""

    name = "gangreclaim"
    whole_bundles: Annotated[bool, Key("allowWholeBundle")] = True
    """Whether a gang may be taken whole."""
    inert_arguments = NO_DOMAINS

    def rules(self, policy: Policy) -> PreemptionRules:
        return PreemptionRules(policy, "reclaim", whole_bundles=self.whole_bundles)
