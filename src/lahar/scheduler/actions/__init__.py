"""The phases of a cycle. Each decides what to try and for whom, and does it through the `Cycle`.

Most are the actions that a configuration names. `resume.py`, `moves.py` and `repair_gangs.py` are built in, and see to
what earlier cycles have left unfinished. Whatever takes the queues' waiting jobs in turn uses the one loop in
`loop.py`. Those three have only a few jobs, which have already been given their room, and so just sort them.

The actions run in the configured order, and one rule holds across them: a lesser job never takes room that a greater
one would get later in the same cycle. `early_preemption.py` has the steps that run out of order to keep it.
"""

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
