"""Combines a trace, manifests and any added nodes into one scenario."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple

from lahar import limits, manifests
from lahar.cluster.label_charges import MODEL_LABEL, gpus_in
from lahar.configurable.spelling import nearest
from lahar.manifests import InputError, Manifests
from lahar.manifests.defaults import default_node, missing_platform_labels
from lahar.manifests.feedback import Progress, blaming, ignore_progress, tracked
from lahar.manifests.names import some_of
from lahar.manifests.sources import TRACE, files_of
from lahar.objects import Metadata, Node, Object, Pod, PriorityClass, Queue, Unreadable
from lahar.objects.core import NodeStatus
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU, Scenario, ScenarioOptions, TraceFormat
from lahar.simulation.traces.gpus import GpuSupply, uses_cards
from lahar.simulation.traces.job_list import read_job_list
from lahar.simulation.traces.rows import Row, arrival_of, priority_class, with_unique_names
from lahar.simulation.traces.submissions import Submissions
from lahar.simulation.traces.swf import PROCESSOR, processors_in, read_swf

GPU_NODE = Resources.parse({"cpu": 64, "memory": "512Gi", GPU: 8})


class _Trace(NamedTuple):
    """The text of a trace file, with its name and format."""

    name: str
    format: TraceFormat
    text: str


def read_scenario(
    sources: Sequence[str], options: ScenarioOptions, progress: Progress = ignore_progress
) -> tuple[Scenario, Manifests]:
    """Reads the scenario. It also returns the manifests, which carry the warnings and perhaps a configuration."""
    formats = [(options.format if place == 0 else None) or _format_of(each) for place, each in enumerate(sources)]
    traces = [(source, kind) for source, kind in zip(sources, formats, strict=True) if kind]
    if len(traces) > 1:
        raise InputError(f"{traces[1][0]}: one trace can be replayed at a time, and {traces[0][0]} is one too")
    trace = _read_trace(*traces[0]) if traces else None
    given = manifests.read([source for source, kind in zip(sources, formats, strict=True) if not kind], progress)
    objects = manifests.complete(given, scheduler_names=options.scheduler_names, default_queue=options.default_queue)
    label = options.model_label or MODEL_LABEL
    added = _more_nodes(objects, trace, options, label)
    given.warnings += missing_platform_labels(added, [each for each in objects if isinstance(each, Pod)])

    rows, warn = [], given.warnings.append
    if trace:
        supply = GpuSupply(objects, added)
        rows = supply.adapt(trace.name, _rows(trace, supply.largest_node, warn), warn)
        added = supply.added
    objects += [*added, *_named_by(rows, objects, warn)]
    if trace:
        _check_models(trace.name, rows, objects, label)
    submissions = Submissions(objects, given, options.scheduler_names)
    start = min((row.arrival for row in rows if row.is_dated), default=None) or submissions.start()
    scheduler = options.scheduler_names[0]
    traced = [arrival_of(row, start, scheduler, label) for row in tracked(rows, "making the jobs", progress)]
    scenario = submissions.scenario(traced, start)
    if not scenario.arrivals:
        raise InputError(f"{trace.name if trace else some_of(list(sources))}: holds no job to replay")
    keys = attrgetter("at", "key")
    return scenario._replace(arrivals=sorted(scenario.arrivals, key=keys), needs_cards=uses_cards(rows)), given


def _format_of(source: str) -> TraceFormat | None:
    suffix = PurePath(source.lower().removesuffix(".gz")).suffix
    return {".swf": TraceFormat.SWF, ".csv": TraceFormat.CSV, ".tsv": TraceFormat.CSV}.get(suffix)


def _read_trace(source: str, kind: TraceFormat) -> _Trace:
    file = files_of(source)[0]
    if file.in_folder:
        raise InputError(f"{source}: is a folder")
    with blaming(file.name):
        _check_lines(file.name, data := bytes(file.read(TRACE)))
        text = str(data, "utf-8-sig")
    if not text or text.isspace():
        raise InputError(f"{file.name}: is empty")
    return _Trace(file.name, kind, text)


def _check_lines(name: str, data: bytes) -> None:
    if data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") > limits.TRACE_LINES:
        raise InputError(f"{name}: has more than the limit of {limits.TRACE_LINES:,} lines")
    for number, line in enumerate(data.splitlines(), 1):
        if len(line) > limits.TRACE_LINE_BYTES:
            raise InputError(f"{name}:{number}: is longer than the limit of {limits.TRACE_LINE_BYTES:,} bytes")


def _rows(trace: _Trace, node_gpus: int, warn: Callable[[str], None]) -> list[Row]:
    if trace.format is TraceFormat.SWF:
        numbered = read_swf(trace.name, trace.text, warn)
    else:
        numbered = read_job_list(trace.name, trace.text, warn, node_gpus or GPU_NODE[GPU])
    with blaming(trace.name):
        return list(with_unique_names(trace.name, _within_limits(trace.name, numbered)))


def _within_limits(name: str, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    pods, queues, priorities = 0, set(), set()
    for line, row in rows:
        pods += sum(count for _, count in row.pods)
        queues.add(row.queue)
        priorities.add(row.priority)
        for what, count, most in (
            ("pods", pods, limits.TRACE_PODS),
            ("queues", len(queues), limits.TRACE_QUEUES),
            ("priorities", len(priorities), limits.TRACE_QUEUES),
        ):
            if count > most:
                raise InputError(f"{name}:{line}: the jobs so far have more than the limit of {most:,} {what}")
        yield line, row


def _more_nodes(
    objects: Sequence[Object | Unreadable], trace: _Trace | None, options: ScenarioOptions, model_label: str
) -> list[Node]:
    """Returns the nodes that the flags add, or that an SWF header implies when no others are given."""
    taken = {each.metadata.name for each in objects if isinstance(each, Node)}
    is_swf = trace is not None and trace.format is TraceFormat.SWF
    models = [model for model, nodes in options.model_nodes for _ in range(nodes)]
    if (count := len(models) + (options.nodes or 0)) > limits.ADDED_NODES:
        raise InputError(f"--nodes and --model-nodes may add at most {limits.ADDED_NODES:,} nodes together")
    if trace and is_swf and not (count or taken or options.node_size):
        count = processors_in(trace.text) or 0
        if count > limits.ADDED_NODES:
            raise InputError(
                f"{trace.name}: its header has {count:,} processors, and the limit is {limits.ADDED_NODES:,} nodes"
            )
    if not (count or taken):
        raise InputError("there are no nodes: give --nodes, or name a file of Node manifests too")
    if options.node_size and not count:
        raise InputError("--node-size is for the nodes that --nodes adds: give that too")
    status = NodeStatus(options.node_size or (PROCESSOR if is_swf else GPU_NODE))
    names = (f"node-{number:06}" for number in range(1, count + len(taken) + 1))
    free = [name for name in names if name not in taken][:count]
    if models and not gpus_in(status.allocatable):
        raise InputError(f"--model-nodes: these nodes would have no GPUs: give --node-size with {GPU}")
    return [
        default_node(Node(Metadata(name, labels={model_label: model} if model else {}), status=status))
        for name, model in zip_longest(free, models)
    ]


def _check_models(trace: str, rows: Sequence[Row], objects: Sequence[Object | Unreadable], label: str) -> None:
    """Refuses a job none of whose models any node has, which is nearly always a misspelling."""
    known = {each.metadata.labels.get(label, "") for each in objects if isinstance(each, Node)} - {""}
    if row := next((row for row in rows if row.models and known.isdisjoint(row.models)), None):
        advice = f"the nearest is {nearest(row.models[0], sorted(known))}" if known else "use --model-nodes"
        raise InputError(
            f"{trace}: job {row.name} needs {some_of(list(row.models))},"
            f" and no node has that in its label {label}: {advice}"
        )


def _named_by(rows: Sequence[Row], objects: Sequence[Object | Unreadable], warn: Callable[[str], None]) -> list[Object]:
    """Returns the queues that the rows name and the manifests lack, and a class for each of the rows' priorities."""
    stated = {each.metadata.name for each in objects if isinstance(each, Queue)}
    missing = sorted({row.queue for row in rows} - stated - {""})
    if missing and len(stated) > 1:
        warn(f"{some_of([f'Queue {name}' for name in missing])}: not among the manifests, so the weight is 1")
    priorities = sorted({row.priority for row in rows} - {0})
    return [
        *(Queue(Metadata(name)) for name in missing),
        *(PriorityClass(Metadata(priority_class(each)), each) for each in priorities),
    ]
