"""All that `lahar plan` finds: for each configuration, what comes of a drain and of one cycle."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from lahar.cluster import Cluster
from lahar.report.difference import difference_listings, differences
from lahar.report.drain import DrainReport
from lahar.report.listing import Listing
from lahar.report.plan import Plan, plan_document
from lahar.report.text import abridged, as_json
from lahar.scheduler import Scheduler


class Preview(NamedTuple):
    name: str
    """The configuration's file, if one was named."""
    cluster: Cluster
    """As the cycle left it."""
    scheduler: Scheduler
    plan: Plan
    drain: DrainReport | None
    seconds: dict[str, float]
    left_out: Collection[str]
    """The titles of what is in the input, and may have pods that were not planned."""

    @property
    def omissions(self) -> str:
        """A sentence, or nothing if the plan covers all of its input."""
        return f"Not planned: {abridged(sorted(self.left_out))}. The warnings say why." if self.left_out else ""

    def document(self) -> dict[str, object]:
        whole = plan_document(self.plan, self.seconds) | {"notPlanned": sorted(self.left_out)}
        return whole | ({"drain": self.drain.document()} if self.drain else {})


def comparison(first: Preview, second: Preview) -> Iterator[Listing]:
    found = differences(first.plan, second.plan)
    rows = [(each.name, *each.plan.totals) for each in (first, second)]
    summary = "" if found else "both do the same with every job"
    yield Listing("Compares", summary, "plain", ("Configuration", "Starts", "Evicts", "Waits"), rows, len(rows))
    yield from difference_listings(found, (first.name, second.name))


def previews_as_json(previews: Sequence[Preview]) -> bytes:
    if len(previews) == 1:
        return as_json(previews[0].document())
    found = differences(*(each.plan for each in previews))
    return as_json(
        {
            "differences": [{"podGroup": each.job, "kind": each.kind} for each in found],
            "plans": [{"config": each.name} | each.document() for each in previews],
        }
    )
