"""What the scheduler asks of an action."""

from collections.abc import Iterator

from lahar.configurable.arguments import Configurable
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.model.decisions import Decision

NO_ERROR_CACHE = {"predicateErrorCacheEnable": "filters' answers are always kept, for each shape of pod"}


class BuiltInAction(Configurable):
    """One phase of the cycle, which the configuration names in `actions`."""

    def run(self, cycle: Cycle) -> Iterator[Decision]:
        """Yields each decision as it is made, and a `Pause` now and then so that the driver can do other work."""
        raise NotImplementedError
