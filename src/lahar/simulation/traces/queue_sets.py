"""Reads the sets of Queues that `--queues` compares, and gives a default Queue to each name that only a trace has."""

from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from lahar import manifests
from lahar.manifests import InputError
from lahar.manifests.names import some_of
from lahar.objects import Metadata, Object, Queue, Unreadable
from lahar.objects.volcano import NAMESPACES_ANNOTATION, allowed_namespaces
from lahar.simulation.scenario import QueueSet, ScenarioOptions, queue_name


def read_queue_set(source: str, options: ScenarioOptions, warn: Callable[[str], None]) -> QueueSet:
    """Reads the Queues of a file or a folder, and nothing else of it. So a whole dump can stand for today's queues."""
    given = manifests.read([source])
    given.objects = {(kind, key): each for (kind, key), each in given.objects.items() if kind is Queue}
    if not given.objects:
        raise InputError(f"--queues: {source} holds no Queue")
    stored = manifests.complete(given, scheduler_names=options.scheduler_names, default_queue=options.default_queue)
    for warning in given.warnings:
        warn(warning)
    return QueueSet(source, [each for each in stored if (Queue, queue_name(each)) in given.objects])


def missing_queues(
    named: Collection[str],
    objects: Sequence[Object | Unreadable],
    sets: Sequence[QueueSet],
    warn: Callable[[str], None],
) -> list[Queue]:
    """Returns a Queue for each of the names that the manifests lack. If others are stated, that may be a slip."""
    stated = {each.metadata.name for each in objects if isinstance(each, Queue)}
    missing = sorted(set(named) - stated - {""})
    places = {f"in {each.name}": set(map(queue_name, each.queues)) for each in sets}
    for place, its in (places or ({"among the manifests": set()} if len(stated) > 1 else {})).items():
        if titles := [f"Queue {name}" for name in missing if name not in its]:
            warn(f"{some_of(titles)}: not {place}, so the weight is 1")
    return [Queue(Metadata(name)) for name in missing]


def open_to_trace(item: Object | Unreadable) -> Object | Unreadable:
    """Adds `default` to a Queue's list of namespaces. A trace names no namespace, so all its jobs are in that one."""
    if not isinstance(item, Queue) or (allowed := allowed_namespaces(item.metadata)) is None:
        return item
    annotations = {**item.metadata.annotations, NAMESPACES_ANNOTATION: ",".join(sorted(allowed | {"default"}))}
    return replace(item, metadata=replace(item.metadata, annotations=annotations))
