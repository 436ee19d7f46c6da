"""The `overuse` plugin, for a pod that keeps using more memory than it asked for."""

from collections.abc import Iterator
from typing import Annotated

from lahar.agent_plugin import MEMORY, Duration, Key, Offender, Plugin, Sample, describe_amount


class Overuse(Plugin):
    """Names as offenders the pods that stay over their memory request. A pod that requests none is left alone."""

    name = "overuse"
    ratio: float = 1.2
    """The multiple of its memory request that a pod may use."""
    hold: Duration = Duration(300)
    """How long it may use more."""
    batch_only: Annotated[bool, Key("batchOnly")] = False
    """Whether it evicts only batch pods."""

    def argument_warnings(self) -> Iterator[str]:
        if not 1 <= self.ratio <= 1000:
            yield f"ratio: a number from 1 to 1000 is needed, not {self.ratio}"

    def offenders(self, sample: Sample) -> Iterator[Offender]:
        for pod in sample.pods:
            request, used = pod.request[MEMORY], pod.use.memory
            if request and used and used > request * self.ratio and (pod.is_batch or not self.batch_only):
                amounts = (describe_amount(MEMORY, amount) for amount in (used, round(request * self.ratio), request))
                why = "it uses {} of memory, over the threshold of {} for its request of {}".format(*amounts)
                yield Offender(pod, f"{why}, and has for {self.hold}", self.hold)
