"""The grounds for releasing a gang."""

from lahar.cluster import Reason
from lahar.objects.duration import Duration


class CannotBeCompleted(Reason, frozen=True):
    code = "BrokenGang"

    ready: int
    needed: int
    seconds: float
    cause: Reason | None = None
    of: str = "pods"

    def __str__(self) -> str:
        had = f"its gang has had {self.ready:,} of the {self.needed:,} {self.of} it needs"
        return f"{had} for {Duration(round(self.seconds))}" + (f": {self.cause}" if self.cause else "")


class GoingWhole(Reason, frozen=True):
    code = "BrokenGang"

    def __str__(self) -> str:
        return "its job had begun to be evicted whole"
