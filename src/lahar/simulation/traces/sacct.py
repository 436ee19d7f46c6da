"""Reads Slurm's accounting, as `sacct --parsable2` and `sacct --parsable` print it.

A job becomes a gang with one pod for each of its nodes. Steps are left out, as they run inside their job's allocation.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, combinations_with_replacement, islice
from typing import NamedTuple

from lahar.cluster.reason import counted
from lahar.manifests import InputError
from lahar.objects.quantity import CPU, MEMORY, parse_amount
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU
from lahar.simulation.traces.rows import (
    NO_LIMIT,
    PodSet,
    Row,
    moment,
    name_of,
    pod_count,
    priority_of,
    rack_need,
    seconds,
)
from lahar.simulation.traces.table import HEAD, TITLE_ROWS, Line, NoHeaderError, Table

COMMAND = "sacct -a -X -P -S 2026-01-01 -o JobID,User,Account,Submit,Elapsed,Timelimit,AllocTRES,ReqTRES,State"
MAPPABLE = ("arrival", "queue", "user", "priority", "rack", "checkpoint")
"""These are the columns of a CSV trace that `--column` can take from sacct's."""

_IDS = ("jobid", "jobidraw")
_TRES = ("alloctres", "reqtres")
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("nnodes", "allocnodes", "reqnodes")
_FIELDS = {"jobname", "partition", "account", "state", "submit", "elapsed", "elapsedraw", *_TRES, *_CPUS, *_NODES}
_HEADER = re.compile(r'[\w\s|,;"-]+')

_ID = re.compile(r"(?P<job>\d{1,10}(?:_\d{1,10}|_\[[^.]*)?)(?:\+(?P<component>\d{1,5}))?(?P<step>\..+)?", re.ASCII)
_MEMORY = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", re.ASCII)
_MINUTES_AND_SECONDS = re.compile(r"\d\d:\d\d(\.\d+)?", re.ASCII)
_NO_TIME = ("", "unknown", "none")
_NEVER_RAN = ("PENDING", "CANCELLED", "REVOKED", "DEADLINE")
"""A job in one of these states never started, if no time has elapsed."""
_UNENDED = ("RUNNING", "SUSPENDED")
_ONLY_MEASURED = ("gres/gpumem", "gres/gpuutil")

_FREE_TEXT = {"jobname", "constraints", "comment", "admincomment", "systemcomment", "extra", "submitline", "workdir"}
_FREE_TEXT |= {"stdin", "stdout", "stderr", "container", "licenses", "wckey"}
"""These columns hold what users wrote, and sacct neither quotes nor escapes a bar in it."""
_FORMS = {
    **dict.fromkeys(_IDS, _ID),
    **dict.fromkeys(("submit", "eligible", "start", "end"), re.compile(r"\d{4}-\d\d-.*|\d{9,}|Unknown|None|")),
    **dict.fromkeys(("elapsed", "timelimit"), re.compile(r"[\d-]+:[\d:.]+|UNLIMITED|Partition_Limit|INVALID|")),
    **dict.fromkeys(_TRES, re.compile(r".+=.+|")),
    **dict.fromkeys(("elapsedraw", *_CPUS, *_NODES), re.compile(r"\d*")),
    "state": re.compile(r"[A-Z_]+( by \d+)?"),
}
_READ = (*_FORMS, "account", "partition", "user", "timelimitraw", "reqmem", "cluster")
_MOST_READINGS = 200


def is_sacct(start: str) -> bool:
    """Says whether a file that starts so has sacct's header. One with a `duration` column is a CSV trace."""
    for line in start[:HEAD].strip().lower().splitlines()[:TITLE_ROWS]:
        # Without -P only spaces part the columns. Such a file is known too, so that it gets the right advice.
        names = {*re.findall(r"\w+", line), *map(_Accounting.column_name, re.findall(r"[\w -]+", line))}
        words = names if _HEADER.fullmatch(line) else set()
        if not words.isdisjoint(_IDS) and not words.isdisjoint(_FIELDS):
            return "duration" not in words
    return False


class _Accounting(Table):
    """A table whose cells are never quoted, unless a spreadsheet has saved it."""

    @staticmethod
    def column_name(written: str) -> str:
        """People and libraries respell `AllocTRES` as `Alloc TRES` or `alloc_tres`."""
        return re.sub("[ _-]", "", written.strip().lower())

    def _has_quoting(self, part_of_header: str) -> bool:
        return self.delimiter != "|" or '"' in part_of_header

    def _by_column(self, cells: list[str]) -> dict[str, str]:
        """Gives any surplus cells back to the columns of free text, in the one way that leaves the rest well formed."""
        if len(cells) < len(self.columns) and any(self.columns[len(cells) :]):
            causes = "it is cut short, or a column such as JobName or SubmitLine has a line break: leave that out of -o"
            raise self._error(f"has {len(cells)} cells for {len(self.columns)} columns; {causes}")
        free = [place for place, name in enumerate(self.columns) if name in _FREE_TEXT]
        if (surplus := len(cells) - len(self.columns)) <= 0 or self.delimiter != "|" or not free:
            return super()._by_column(cells)
        ways = list(islice(combinations_with_replacement(free, surplus), _MOST_READINGS + 1))
        readings = {}
        for way in ways:
            more, rest = Counter(way), iter(cells)
            row = {name: "|".join(islice(rest, 1 + more[place])) for place, name in enumerate(self.columns)}
            if len(ways) == 1 or all(form.fullmatch(row[name]) for name, form in _FORMS.items() if name in row):
                readings[tuple(map(row.get, (*_READ, *self.mapped.values())))] = row
        if len(readings) != 1 or len(ways) > _MOST_READINGS:
            names = " or ".join(self.columns[place] for place in free)
            raise self._error(f"has a bar inside {names}, and could be read in several ways: leave those out of -o")
        return readings.popitem()[1]


class _Allocation(NamedTuple):
    """What a job had of Slurm's trackable resources (TRES), on all its nodes together."""

    nodes: int = 0
    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """The names of the other generic resources and of the licences, which a replay leaves out."""


class _Record(NamedTuple):
    """One line of a job that ran. A requeued job has one for each run, and a heterogeneous one for each component."""

    line: int
    row: Row
    is_unended: bool


def read_sacct(
    file: str, text: str, warn: Callable[[str], None], mapped: Mapping[str, str]
) -> Iterator[tuple[int, Row]]:
    """Yields each job with its line number. Its name is its JobID."""
    table = _open(file, text, mapped, warn)
    id_column = next(filter(table.has, _IDS))
    # For each job and each of its components, this has the runs by when they were submitted.
    jobs: defaultdict[tuple[str, str], dict[str, dict[str, _Record]]] = defaultdict(dict)
    never_ran, repeated, left_out = [], [], set[str]()
    for line in table:
        parts = line.read(id_column, _job_id)
        if parts["step"]:
            continue
        if (record := _record(line, parts["job"], left_out)) is None:
            never_ran.append(line.number)
            continue
        runs = jobs[line.cells.get("cluster", ""), parts["job"]].setdefault(parts["component"] or "", {})
        # Exports of two periods both have a job that spans them, and the later one knows more of it.
        if earlier := runs.get(submitted := line.cells.get("submit") or str(record.row.arrival)):
            repeated.append(line.number)
            record = max(record, earlier, key=lambda each: each.row.duration)
        runs[submitted] = record

    unended, names = [], Counter[str]()
    for (_, name), components in jobs.items():
        in_order = [sorted(runs.values(), key=lambda each: each.row.arrival) for runs in components.values()]
        for attempt in range(max(map(len, in_order))):
            records = [runs[attempt] for runs in in_order if attempt < len(runs)]
            unended += [each.line for each in records if each.is_unended][:1]
            names[name] += 1
            yield records[0].line, _gang(name if names[name] == 1 else f"{name}#{names[name]}", records)

    for lines, what in (
        (never_ran, "skipped {} that never ran"),
        (repeated, "skipped a second line for {}"),
        (unended, "{} had not ended, so the time elapsed so far is taken for the duration"),
    ):
        if lines:
            warn(f"{file}:{min(lines)}: {what.format(counted(len(lines), 'job'))}")
    if left_out:
        warn(f"{file}: only CPUs, memory and GPUs are replayed, and not {', '.join(sorted(left_out)):.200}")
    if len(clusters := {cluster for cluster, _ in jobs}) > 1:
        warn(f"{file}: the jobs of {len(clusters)} clusters are replayed on one; choose one with `sacct -M`")


def _open(file: str, text: str, mapped: Mapping[str, str], warn: Callable[[str], None]) -> Table:
    if unknown := sorted(mapped.keys() - set(MAPPABLE)):
        raise InputError(f"--column {unknown[0]}: with sacct's output it can name only {', '.join(MAPPABLE)}")
    try:
        table = _Accounting(file, text, _IDS, mapped)
    except NoHeaderError:
        raise InputError(f"{file}:1: sacct's output needs its header, JobID and -P, as from: {COMMAND}") from None
    needed = {
        "Submit": any(map(table.has, ("arrival", "submit", "eligible"))),
        "Elapsed": table.has("elapsed") or table.has("elapsedraw") or (table.has("start") and table.has("end")),
        "AllocTRES": any(map(table.has, (*_TRES, *_CPUS))),
    }
    if missing := [name for name, is_there in needed.items() if not is_there]:
        advice = f"for Slurm's jobs run `{COMMAND}`, and for another table give --column duration=NAME"
        raise InputError(f"{file}:{table.header}: there is no column {' or '.join(missing)}; {advice}")
    if not any(map(table.has, _TRES)):
        warn(f"{file}:{table.header}: there is no column AllocTRES, so the jobs have no GPUs")
    return table


def _record(line: Line, name: str, left_out: set[str]) -> _Record | None:
    """Reads the line of a job, or returns None if it never ran. Resources that are not replayed go into `left_out`."""
    cells = line.cells
    state = cells.get("state", "").partition(" ")[0].upper()
    if state == "PENDING" or cells.get("start", "known").lower() in _NO_TIME:
        return None
    duration = _elapsed(line)
    if not duration and (state in _NEVER_RAN or not state) and not cells.get("alloctres"):
        return None
    had = _allocation_of(line)
    left_out.update(had.others)
    # Slurm records the type that a job got even if any would have done. Only its request tells the two apart.
    types = line.read("reqtres", _tres).gpu_types if cells.get("reqtres") else had.gpu_types
    row = Row(
        name=name,
        arrival=_arrival(line),
        duration=duration,
        pods=_pod_sets(had, types),
        estimate=_time_limit(line),
        queue=line.read(next((each for each in ("queue", "account") if each in cells), "partition"), name_of, ""),
        # Slurm's own Priority is worked out from the job's age and its user's share, and so is no priority class.
        priority=line.figure("priority", priority_of, 0) if "priority" in line.mapped else 0,
        is_dated=True,
        user=line.read("user", name_of, ""),
        rack=line.read("rack", rack_need, ""),
        checkpoint=line.figure("checkpoint", seconds, 0.0),
    )
    return _Record(line.number, row, state in _UNENDED or cells.get("end", "known").lower() in _NO_TIME)


def _gang(name: str, components: list[_Record]) -> Row:
    """Joins the components of a heterogeneous job, which start together."""
    rows = [each.row for each in components]
    estimates = [row.estimate or 0 for row in rows]
    return rows[0]._replace(
        name=name,
        arrival=max(row.arrival for row in rows),
        duration=max(row.duration for row in rows),
        pods=tuple(chain.from_iterable(row.pods for row in rows)),
        estimate=max(estimates) if all(estimates) else None,
    )


def _job_id(text: str) -> re.Match[str]:
    if not (parts := _ID.fullmatch(text)):
        raise ValueError("an ID such as 501, 501_7, 501+1 or 501.batch is needed")
    return parts


def _arrival(line: Line) -> float:
    """Returns when the job could first start. One that is held, or depends on another, is eligible only later."""
    if "arrival" in line.cells:
        return line.read("arrival", _time)
    is_known = line.cells.get("eligible", "").lower() not in _NO_TIME
    return line.read("eligible" if is_known else "submit", _time)


def _elapsed(line: Line) -> float:
    if "elapsed" in line.cells:
        return line.read("elapsed", _length)
    if "elapsedraw" in line.cells:
        return line.figure("elapsedraw", seconds)
    if line.cells["end"].lower() in _NO_TIME:
        raise line.error("end", "the job has not ended: add the column Elapsed")
    if (elapsed := line.read("end", _time) - line.read("start", _time)) < 0:
        raise line.error("end", "is before the start, as when the clocks go back: add the column Elapsed")
    return elapsed


def _time_limit(line: Line) -> float | None:
    if line.cells.get("timelimit", "").lower() not in NO_LIMIT:
        return line.read("timelimit", _length) or None
    if line.cells.get("timelimitraw", "").lower() not in NO_LIMIT:
        return line.figure("timelimitraw", lambda minutes: seconds(f"{minutes}m")) or None
    return None


def _time(text: str) -> float:
    """Parses a date, or the Unix time that `SLURM_TIME_FORMAT=%s` gives."""
    return float(text) if re.fullmatch("[1-3][0-9]{9}", text) else moment(text)


def _length(text: str) -> float:
    """Parses `[[DD-]HH:]MM:SS`. A bare number is refused, as Slurm reads it as minutes here and as seconds there."""
    if ":" not in text:
        raise ValueError("a time such as 01:30:00 or 1-02:00:00 is needed")
    return seconds(f"0:{text}" if _MINUTES_AND_SECONDS.fullmatch(text) else text)


def _allocation_of(line: Line) -> _Allocation:
    """Returns what the job had, from its TRES as far as they say, and from the older columns otherwise."""

    def first(columns: tuple[str, ...], parse: Callable[[str], int]) -> int:
        return next((line.figure(each, parse) for each in columns if line.cells.get(each, "") not in ("", "0")), 0)

    had = next((line.read(each, _tres) for each in _TRES if line.cells.get(each)), _Allocation())
    nodes, cpus = had.nodes or first(_NODES, pod_count) or 1, had.cpus or first(_CPUS, _count)
    # Older releases of Slurm end ReqMem with `n` if it is for each node, and with `c` if it is for each CPU.
    times = {"n": nodes, "c": cpus}
    memory = had.memory or first(("reqmem",), lambda text: _bytes(text.rstrip("nc?")) * times.get(text[-1], 1))
    return had._replace(nodes=nodes, cpus=cpus, memory=memory)


@lru_cache(maxsize=4096)
def _tres(text: str) -> _Allocation:
    """Parses a list such as `cpu=8,gres/gpu=2,gres/gpu:a100=2,mem=64G,node=1`. The untyped GPUs include the typed."""
    if text.endswith("+"):
        raise ValueError("this is cut short, as sacct does without -P")
    pairs = [item.strip().partition("=") for item in text.split(",")]
    if not all(name and amount for name, _, amount in pairs):
        raise ValueError("a list such as cpu=8,mem=64G,node=1 is needed")
    amounts = {name.lower(): amount for name, _, amount in pairs}
    typed = {name.partition(":")[2]: _count(amounts[name]) for name in amounts if name.startswith("gres/gpu:")}
    others = (name.partition(":")[0] for name in amounts if name.startswith(("gres/", "license/")))
    return _Allocation(
        nodes=pod_count(amounts["node"]) if "node" in amounts else 0,
        cpus=_count(amounts.get("cpu", "0")),
        memory=_bytes(amounts.get("mem", "0")),
        gpus=max(_count(amounts.get("gres/gpu", "0")), sum(typed.values())),
        gpu_types=tuple(sorted(name_of(name) for name, count in typed.items() if count)),
        others=tuple(name for name in others if name not in ("gres/gpu", *_ONLY_MEASURED)),
    )


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError(f"{text!r:.20} is no whole number of at most 9 digits")
    return int(text)


def _bytes(text: str) -> int:
    """Parses an amount of memory. Slurm's units are powers of 1,024, and a bare number is megabytes."""
    if not (parts := _MEMORY.fullmatch(text.upper())):
        raise ValueError("an amount of memory such as 4000M or 62.50G is needed")
    return parse_amount(MEMORY, f"{parts[1]}{parts[2] or 'M'}i")


@lru_cache(maxsize=4096)
def _pod_sets(had: _Allocation, gpu_types: tuple[str, ...]) -> tuple[PodSet, ...]:
    """Divides an allocation evenly between its nodes. If the GPUs leave a remainder, the first pods get one more."""
    each = {CPU: had.cpus * 1000 // had.nodes, MEMORY: had.memory // had.nodes}
    gpus, larger = divmod(had.gpus, had.nodes)
    return tuple(
        PodSet(Resources(each | {GPU: its}).beyond({}), count, gpu_types if its else ())
        for its, count in ((gpus + 1, larger), (gpus, had.nodes - larger))
        if count
    )
