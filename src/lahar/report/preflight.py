"""The findings of `lahar preflight`, which are what would stop working under Lahar, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from lahar.cluster.reason import counted
from lahar.report.text import as_json, printable


class Area(StrEnum):
    """The section of the report that a finding belongs in."""

    CRD = "crd"
    CONFIGURATION = "configuration"
    WEBHOOK = "webhook"
    WORKLOAD = "workload"
    QUEUE = "queue"
    NODE = "node"
    UNREADABLE = "unreadable"
    PERMISSION = "permission"
    UNCHECKED = "unchecked"


class Finding(NamedTuple):
    """One thing that would stop working, or that could not be checked."""

    area: Area
    subject: str
    problem: str


_HEADINGS = {
    Area.CRD: "Missing CRDs",
    Area.CONFIGURATION: "Configuration",
    Area.WEBHOOK: "Webhooks that Volcano has left behind",
    Area.WORKLOAD: "Workloads whose pods would stay pending",
    Area.QUEUE: "Queues whose quotas cannot work as written",
    Area.NODE: "Nodes whose cards cannot be shared",
    Area.UNREADABLE: "Objects that Lahar cannot read",
    Area.PERMISSION: "Missing permissions",
    Area.UNCHECKED: "Not checked",
}


@dataclass
class Report:
    """Collects findings without repeats, and gives them back in a fixed order."""

    notes: list[str] = field(default_factory=list)
    """Facts that are worth knowing, although nothing would stop working."""
    _found: set[Finding] = field(default_factory=set)

    def add(self, area: Area, subject: str, problem: str) -> None:
        self._found.add(Finding(area, subject, problem))

    @property
    def findings(self) -> list[Finding]:
        areas = list(Area)
        return sorted(self._found, key=lambda finding: (areas.index(finding.area), finding))


def report_as_json(report: Report) -> bytes:
    return as_json({"findings": [finding._asdict() for finding in report.findings], "notes": report.notes})


def report_as_table(report: Report) -> Iterator[str]:
    findings = report.findings
    for area, alike in groupby(findings, key=lambda finding: finding.area):
        rows = [(printable(finding.subject), printable(finding.problem)) for finding in alike]
        width = max(len(subject) for subject, _ in rows)
        yield from (_HEADINGS[area], *(f"  {subject:<{width}}  {problem}" for subject, problem in rows), "")
    if report.notes:
        yield from ("Notes", *(f"  {printable(note)}" for note in report.notes), "")
    yield f"{counted(len(findings), 'finding')}." if findings else "Nothing would stop working under Lahar."
