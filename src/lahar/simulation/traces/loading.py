"""Combines a trace, manifests and any added nodes into one scenario."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple

from lahar import limits, manifests
from lahar.cluster.label_charges import MODEL_LABEL, gpus_in
from lahar.manifests import InputError, Manifests
from lahar.manifests.defaults import default_node, missing_platform_labels
from lahar.manifests.feedback import Progress, blaming, ignore_progress, tracked
from lahar.manifests.names import some_of
from lahar.manifests.sources import TRACE, File, files_of
from lahar.objects import Metadata, Node, Object, Pod, PriorityClass, Unreadable
from lahar.objects.core import NodeStatus
from lahar.objects.resources import Resources
from lahar.simulation.scenario import GPU, Scenario, ScenarioOptions, TraceFormat
from lahar.simulation.traces.gpus import GpuSupply, uses_cards
from lahar.simulation.traces.job_list import read_job_list
from lahar.simulation.traces.models import with_known_models
from lahar.simulation.traces.queue_sets import missing_queues, open_to_trace, read_queue_set
from lahar.simulation.traces.racks import racks_of
from lahar.simulation.traces.rows import Row, arrival_of, priority_class, with_unique_names
from lahar.simulation.traces.sacct import is_sacct, read_sacct
from lahar.simulation.traces.submissions import Submissions
from lahar.simulation.traces.swf import PROCESSOR, processors_in, read_swf
from lahar.simulation.traces.table import HEAD
from lahar.simulation.traces.taints import GpuTaints

GPU_NODE = Resources.parse({"cpu": 64, "memory": "512Gi", GPU: 8})
_FORMATS = {".swf": TraceFormat.SWF, ".csv": TraceFormat.CSV, ".tsv": TraceFormat.CSV}


class _Trace(NamedTuple):
    """The text of a trace file, with its name and format."""

    name: str
    format: TraceFormat
    text: str


def read_scenario(
    sources: Sequence[str], options: ScenarioOptions, progress: Progress = ignore_progress
) -> tuple[Scenario, Manifests]:
    """Reads the scenario. It also returns the manifests, which carry the warnings and perhaps a configuration."""
    trace, others = _sorted_out(sources, options)
    given = manifests.read(others, progress)
    objects = manifests.complete(given, scheduler_names=options.scheduler_names, default_queue=options.default_queue)
    label = options.model_label or MODEL_LABEL
    added = _more_nodes(objects, trace, options, label)
    given.warnings += missing_platform_labels(added, [each for each in objects if isinstance(each, Pod)])

    rows, warn = [], given.warnings.append
    if trace:
        supply = GpuSupply(objects, added)
        rows = supply.adapt(trace.name, _rows(trace, options, supply.largest_node, warn), warn)
        added = supply.added
        nodes = [each for each in (*objects, *added) if isinstance(each, Node)]
        rows = with_known_models(trace.name, rows, nodes, label, warn if trace.format is TraceFormat.SACCT else None)
    sets = [read_queue_set(source, options, warn) for source in options.queue_sets]
    if rows:
        objects = list(map(open_to_trace, objects))
        sets = [each._replace(queues=list(map(open_to_trace, each.queues))) for each in sets]
    objects += [*added, *missing_queues({row.queue for row in rows}, objects, sets, warn), *_priority_classes(rows)]
    if options.rack_size:
        objects += racks_of(added, options.rack_size, label)

    submissions, taints = Submissions(objects, given, options.scheduler_names), GpuTaints(objects)
    start = min((row.arrival for row in rows if row.is_dated), default=None) or submissions.start()
    scheduler = options.scheduler_names[0]
    traced = [
        arrival_of(row, start, scheduler, label, taints.tolerations)
        for row in tracked(rows, "making the jobs", progress)
    ]
    scenario = submissions.scenario(traced, start, options.default_duration)
    if not scenario.arrivals:
        why = "".join(f"; {each}" for each in given.warnings[:1])
        raise InputError(f"{trace.name if trace else some_of(list(sources))}: holds no job to replay{why}")
    checkpoints = {each.key: row.checkpoint for each, row in zip(traced, rows, strict=True) if row.checkpoint}
    return scenario._replace(
        arrivals=sorted(scenario.arrivals, key=attrgetter("at", "key")),
        needs_cards=uses_cards(rows),
        needs_racks=any(row.rack for row in rows),
        checkpoints={**scenario.checkpoints, **checkpoints},
        default_checkpoint=options.default_checkpoint,
        queue_sets=sets,
        notes=taints.notes if rows else (),
    ), given


def _sorted_out(sources: Sequence[str], options: ScenarioOptions) -> tuple[_Trace | None, list[File]]:
    """Returns the trace, if there is one, and the files of manifests."""
    trace, others = None, []
    for place, source in enumerate(sources):
        stated = options.format if place == 0 else None
        suffix = PurePath(source.lower().removesuffix(".gz")).suffix
        kind, files = stated or _FORMATS.get(suffix), files_of(source)
        if kind and files[0].in_folder:
            raise InputError(f"{source}: is a folder")
        if not (kind or files[0].in_folder or suffix in (".yaml", ".yml", ".json")):
            # The output of sacct has no usual suffix, and often comes through a pipe, so its header has to tell.
            with blaming(files[0].name):
                files = [files[0]._replace(contents=(contents := files[0].read()))]
            kind = TraceFormat.SACCT if is_sacct(str(contents[:HEAD], "utf-8-sig", "replace")) else None
        if not kind:
            others += files
        elif trace:
            raise InputError(f"{source}: one trace can be replayed at a time, and {trace.name} is one too")
        else:
            trace = _read_trace(files[0], kind)
            if kind is TraceFormat.CSV and not stated and "duration" not in options.columns and is_sacct(trace.text):
                trace = trace._replace(format=TraceFormat.SACCT)
    if options.columns and (trace is None or trace.format is TraceFormat.SWF):
        raise InputError("--column is for a CSV trace or the output of sacct, and there is neither")
    return trace, others


def _read_trace(file: File, kind: TraceFormat) -> _Trace:
    with blaming(file.name):
        contents = file.read(TRACE)
        TRACE.check(file.name, len(contents))
        _check_lines(file.name, data := bytes(contents))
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


def _rows(trace: _Trace, options: ScenarioOptions, node_gpus: int, warn: Callable[[str], None]) -> list[Row]:
    if trace.format is TraceFormat.SWF:
        numbered = read_swf(trace.name, trace.text, warn)
    elif trace.format is TraceFormat.SACCT:
        numbered = read_sacct(trace.name, trace.text, warn, options.columns)
    else:
        numbered = read_job_list(trace.name, trace.text, warn, node_gpus or GPU_NODE[GPU], options.columns)
    with blaming(trace.name):
        return list(with_unique_names(trace.name, _within_limits(trace.name, numbered)))


def _within_limits(name: str, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    pods, queues, priorities = 0, set(), set()
    for line, row in rows:
        pods += sum(each.replicas for each in row.pods)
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
    for flag, value in (("--node-size", options.node_size), ("--rack-size", options.rack_size)):
        if value and not count:
            raise InputError(f"{flag} is for the nodes that --nodes adds: give that too")
    status = NodeStatus(options.node_size or (PROCESSOR if is_swf else GPU_NODE))
    names = (f"node-{number:06}" for number in range(1, count + len(taken) + 1))
    free = [name for name in names if name not in taken][:count]
    if models and not gpus_in(status.allocatable):
        raise InputError(f"--model-nodes: these nodes would have no GPUs: give --node-size with {GPU}")
    return [
        default_node(Node(Metadata(name, labels={model_label: model} if model else {}), status=status))
        for name, model in zip_longest(free, models)
    ]


def _priority_classes(rows: Sequence[Row]) -> list[PriorityClass]:
    priorities = sorted({row.priority for row in rows} - {0})
    return [PriorityClass(Metadata(priority_class(each)), each) for each in priorities]
