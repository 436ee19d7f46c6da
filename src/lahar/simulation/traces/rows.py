"""Provides what the readers of traces share: a job as a `Row`, the objects made of it, and parsers for its values.

The parsers of numbers, durations and dates raise ValueError, and their caller adds the file and the line.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from msgspec.structs import replace

from lahar import limits
from lahar.manifests import InputError
from lahar.manifests.groups import group_request
from lahar.objects import Metadata, Pod, PodGroup, vgpu
from lahar.objects.duration import Duration
from lahar.objects.placement import Affinity, NodeAffinity, Toleration
from lahar.objects.pod import Container, PodSpec, ResourceRequirements
from lahar.objects.resources import NOTHING, Resources
from lahar.objects.selectors import NodeSelector, NodeSelectorTerm, Requirement
from lahar.objects.volcano import GROUP_ANNOTATION, RUNTIME_ANNOTATION, USER_LABEL, NetworkTopology, PodGroupSpec
from lahar.simulation.scenario import Arrival, Replicas

MOST_SECONDS = limits.TRACE_YEARS * 365 * 86_400

NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
"""Slurm writes one of these for a job without a time limit of its own."""
RACK_TIER = 1
"""A rack is a domain of the network's lowest tier."""

_NAMESPACE = "default"
_RACK_MODES = {
    **dict.fromkeys(("hard", "required", "yes", "true", "1"), "hard"),
    **dict.fromkeys(("soft", "preferred"), "soft"),
    **dict.fromkeys(("no", "false", "0", "any"), ""),
}

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,9})(?:-| days?,? ))?(\d{1,9}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)", re.ASCII)
"""Matches a length of time as Slurm, a spreadsheet or pandas writes it: `1-02:00:00`, `26:00:00`, `1 days 02:00:00`."""
_HALF_A_CLOCK = re.compile(r"(\d+-)?\d+:\d\d(\.\d+)?", re.ASCII)
YEARS = range(1971, 2200)

_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?!\d)[^.,]*", re.ASCII)
_MARKED = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<mark>[,. '\xa0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<fraction>\d+))?(?P<unit>[A-Za-z]*|[eE][+-]?\d+)",
    re.ASCII,
)


class PodSet(NamedTuple):
    """Equal pods of one job."""

    request: Resources
    replicas: int
    models: tuple[str, ...] = ()
    """They run only on nodes with one of these models of GPU, if there are any."""


class Row(NamedTuple):
    """One job of a trace, in a form that does not depend on the trace's format."""

    name: str
    arrival: float
    """This is Unix time if the row `is_dated`, and otherwise seconds from the start."""
    duration: float
    pods: tuple[PodSet, ...]
    estimate: float | None = None
    minimum: int | None = None
    queue: str = ""
    priority: int = 0
    is_dated: bool = False
    user: str = ""
    rack: str = ""
    """This is `hard` if its pods must share a rack, and `soft` if they would like to."""
    checkpoint: float = 0
    """The time between its checkpoints, or 0 if it does not say."""


def with_unique_names(file: str, rows: Iterable[tuple[int, Row]]) -> Iterator[Row]:
    """Yields the rows without their line numbers, and raises InputError if two have the same name."""
    lines: dict[str, int] = {}
    for line, row in rows:
        if (earlier := lines.setdefault(row.name, line)) != line:
            raise InputError(f"{file}:{line}: line {earlier} has a job of the same name, {row.name!r:.70}")
        yield row


def priority_class(priority: int) -> str:
    return f"priority-{priority}" if priority else ""


def arrival_of(
    row: Row, start: float, scheduler: str, model_label: str, tolerations_of: Callable[[PodSet], tuple[Toleration, ...]]
) -> Arrival:
    """Returns the PodGroup and the pods that a controller would create for the row."""
    at = round(row.arrival if row.is_dated else start + row.arrival, 3)
    created = datetime.fromtimestamp(at, UTC)
    stated = {RUNTIME_ANNOTATION: str(Duration(row.estimate))} if row.estimate else {}
    labels = {USER_LABEL: row.user} if row.user else {}
    spec = _group_spec(row.pods, row.minimum, row.queue, row.priority, row.rack)
    group = PodGroup(
        Metadata(row.name, _NAMESPACE, creation_timestamp=created, labels=labels, annotations=stated), spec
    )
    pods, number, in_group = [], 0, {GROUP_ANNOTATION: row.name}
    for each in row.pods:
        meta = Metadata(f"{row.name}-{number}", _NAMESPACE, creation_timestamp=created, annotations=in_group)
        models = Requirement(model_label, "In", each.models) if each.models else None
        pod = Pod(meta, _pod_spec(each.request, scheduler, row.priority, models, tolerations_of(each)))
        pods.append(Replicas(pod, each.replicas - 1, number + 1))
        number += each.replicas
    return Arrival(at, row.duration, group, tuple(pods))


@lru_cache(maxsize=4096)
def _group_spec(pods: tuple[PodSet, ...], least: int | None, queue: str, priority: int, rack: str) -> PodGroupSpec:
    minimum = left = least or sum(each.replicas for each in pods)
    resources = NOTHING
    for request, count, _ in pods:
        resources += group_request(_pod_spec(request, "", priority), min(count, left))
        left -= min(count, left)
    spec = PodGroupSpec(minimum, min_resources=resources, queue=queue, priority_class_name=priority_class(priority))
    return replace(spec, network_topology=NetworkTopology(rack, RACK_TIER)) if rack else spec


@lru_cache(maxsize=4096)
def _pod_spec(
    request: Resources,
    scheduler: str,
    priority: int,
    models: Requirement | None = None,
    tolerations: tuple[Toleration, ...] = (),
) -> PodSpec:
    # The vGPU device plugin goes by a container's limits.
    of_cards = Resources({name: amount for name, amount in request.items() if name in vgpu.RESOURCES})
    containers = (Container(resources=ResourceRequirements(request, of_cards)),)
    spec = PodSpec(containers, scheduler_name=scheduler, priority=priority, tolerations=tolerations)
    if models:
        return replace(spec, affinity=Affinity(NodeAffinity(NodeSelector((NodeSelectorTerm((models,)),)))))
    return spec


def plain_number(text: str, *, point_may_group: bool) -> str:
    """Rewrites numbers such as `1.234,5` and `1,234.5` as `1234.5`. Any other text is returned as it is.

    It raises ValueError for `1,500`, which could be read in two ways, and for `1.500` if `point_may_group`.
    """
    if doubt := _EITHER_WAY.fullmatch(text):
        if doubt[1] == "." and not point_may_group:
            return text
        mark = "comma" if doubt[1] == "," else "point"
        raise ValueError(f"its {mark} could mark decimals or thousands; write 1500, or 1.5 or 1.5000")
    if not (parts := _MARKED.fullmatch(text)):
        return text
    whole = parts["whole"].replace(parts["mark"] or " ", "")
    return f"{whole}.{parts['fraction']}{parts['unit']}" if parts["fraction"] else whole + parts["unit"]


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (_NUMBER.fullmatch(text) and least <= (number := float(text)) <= most and number.is_integer()):
            raise ValueError(f"a whole number from {least:,} to the limit of {most:,} is needed")
        return int(number)

    return parse


pod_count = whole_number(1, limits.TRACE_JOB_PODS)
priority_of = whole_number(-(10**9), 10**9)


def name_of(text: str) -> str:
    if len(text) > limits.NAME_CHARACTERS:
        raise ValueError(f"a name may have at most {limits.NAME_CHARACTERS} characters")
    return normalize("NFC", text)


def rack_need(text: str) -> str:
    """Parses whether a job's pods are to share a rack, into the `mode` of a `networkTopology`."""
    if (mode := _RACK_MODES.get(text.lower().removesuffix(".0"))) is None:
        raise ValueError("hard or yes is needed if the job must fit one rack, soft if it would like to, or else no")
    return mode


def gpu_amount(text: str) -> float:
    """Parses a whole number of GPUs, or a share of one. A card is shared in whole percent, so no finer one is taken."""
    if _NUMBER.fullmatch(text) and 0 < (share := float(text)) < 1 and share == round(share, 2):
        return share
    try:
        return whole_number(0, limits.TRACE_JOB_PODS)(text)
    except ValueError as error:
        raise ValueError(f"{error}, or a share of one GPU from 0.01 to 0.99, with at most two decimals") from None


def seconds(text: str) -> float:
    """Parses a length of time: seconds, a duration with units, or hours, minutes and seconds as on a clock."""
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (float(each.replace(",", ".")) for each in clock.groups("0"))
        number = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    elif _HALF_A_CLOCK.fullmatch(text):
        raise ValueError("this could be hours and minutes, or minutes and seconds; write all three, as in 01:30:00")
    else:
        try:
            number = float(text) if _NUMBER.fullmatch(text) else Duration.parse(text)
        except ValueError:
            raise ValueError("seconds are needed, or a duration such as 10m, 1h30m, 01:30:00 or 1-02:00:00") from None
    if not 0 <= number <= MOST_SECONDS:
        raise ValueError(f"a time from 0 to the limit of {limits.TRACE_YEARS} years is needed")
    return round(float(number), 3)


def is_date(text: str) -> bool:
    return _DATE.match(text) is not None


def moment(text: str) -> float:
    """Parses a date and time into Unix time. Without a zone it is taken to be in UTC."""
    try:
        date = datetime.fromisoformat(text.replace("/", "-")) if is_date(text) else None
    except ValueError:
        date = None
    if date is None:
        raise ValueError("a date and time such as 2026-01-31 14:00:00 is needed, with the year first")
    if date.year not in YEARS:
        raise ValueError(f"a year from {YEARS[0]} to {YEARS[-1]} is needed")
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
