"""What an action is."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from lahar.configurable.arguments import Configurable
from lahar.scheduler.model.decisions import Decision

if TYPE_CHECKING:
    from lahar.scheduler.cycle import Context

NO_ERROR_CACHE = {"predicateErrorCacheEnable": "filters' answers are always kept, for each shape of pod"}


class BuiltInAction(Configurable):
    """One step of the cycle, named in the configuration's `actions`."""

    claims: ClassVar[bool] = False
    """Whether it evicts on behalf of waiting jobs."""

    def run(self, context: "Context") -> Iterator[Decision]:
        raise NotImplementedError
