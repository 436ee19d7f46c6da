"""Reads the input, and sorts its documents into objects, scheduler configurations and things to skip."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

from lahar.manifests.admission_kinds import LimitRange, RuntimeClass
from lahar.manifests.configuration import Configurations, are_helm_values, is_bare_configuration, is_config_map
from lahar.manifests.decoding import Manifest, decode_manifest, is_from_dump, title_of
from lahar.manifests.documents import SLOW_YAML_BYTES, Document, Header, documents_in, is_json, keys_set_twice, unlisted
from lahar.manifests.feedback import MOST_WARNINGS, InputError, Progress, blaming, ignore_progress
from lahar.manifests.misspellings import SpellChecker
from lahar.manifests.mpi_job import MPIJob
from lahar.manifests.names import NameGenerator, some_of, title
from lahar.manifests.pytorch_job import PyTorchJob
from lahar.manifests.ray import RayCluster, RayJob
from lahar.manifests.sets import SET_KINDS
from lahar.manifests.sources import File, files_of
from lahar.manifests.spark import SparkApplication
from lahar.manifests.store import STORED_KINDS
from lahar.manifests.train_job import RUNTIME_KINDS, TrainJob
from lahar.manifests.volcano_job import VolcanoJobWorkload
from lahar.manifests.workloads import Deployment, Job, Owner, ReplicaSet, StatefulSet, Workload, api_group
from lahar.objects import Object, Pod, PodGroup, Queue, history

_LARGE_BYTES = 2**20

ADMISSION_KINDS: tuple[type[Object], ...] = (LimitRange, RuntimeClass)
"""The kinds that matter only to pods and claims that are yet to be submitted. The scheduler never reads them."""
_OPERATORS_KINDS = (VolcanoJobWorkload, PyTorchJob, MPIJob, TrainJob, RayCluster, RayJob, SparkApplication)
_WORKLOAD_KINDS: tuple[type[Object], ...] = (*_OPERATORS_KINDS, *SET_KINDS, Job, Deployment, ReplicaSet, StatefulSet)
READ_KINDS: tuple[type[Object], ...] = (*STORED_KINDS, *ADMISSION_KINDS, *RUNTIME_KINDS, *_WORKLOAD_KINDS)

_BY_NAME = {(api_group(kind.api.api_version), kind.api.kind): kind for kind in READ_KINDS}

# We list the kinds that make no pods, rather than those that do, because any operator's kind might make some.
_HARMLESS_KINDS = {
    *("ComponentStatus", "ControllerRevision", "Endpoints", "Event", "HorizontalPodAutoscaler", "PodMetrics"),
    *("PodTemplate", "Secret", "Service", "ServiceAccount", "VolumeAttributesClass", "Workload"),
}
_HARMLESS_GROUPS = {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("flowcontrol.apiserver", "gateway.networking", "networking", "rbac.authorization"),
    )
}


@dataclass
class Manifests:
    """The input as it was written, with the warnings about it."""

    objects: dict[tuple[type[Object], str], Manifest] = field(default_factory=dict)
    configurations: Configurations = field(default_factory=Configurations)
    names: NameGenerator = field(default_factory=NameGenerator)
    warnings: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """For the title of each object whose pods may be missing from a plan, the reason. Each also has a warning."""

    def leave_out(self, titles: Collection[str], why: str) -> None:
        self.left_out |= dict.fromkeys(titles, why)
        self.warnings.append(f"{some_of(titles)}: {why}")

    def workloads(self) -> dict[Owner, Workload]:
        written = (manifest.object for manifest in self.objects.values())
        return {each.as_owner: each for each in written if isinstance(each, Workload)}

    def needed_kinds(self) -> list[type[Object]]:
        """Returns the kinds that these manifests depend on, beyond those that the scheduler reads."""
        has_train_jobs = any(kind is TrainJob for kind, _ in self.objects)
        return [*ADMISSION_KINDS, *(RUNTIME_KINDS if has_train_jobs else ())]

    def configuration(self) -> Document | None:
        """Returns the scheduler configuration in the input. Raises InputError if it is bad YAML, or if two differ."""
        return self.configurations.only()


def read(sources: Sequence[str | File], progress: Progress = ignore_progress) -> Manifests:
    """Reads files, pipes, folders, and `-` for standard input."""
    manifests = Manifests()
    skipped: defaultdict[str, list[str]] = defaultdict(list)
    for source in sources:
        for file in [source] if isinstance(source, File) else files_of(source):
            with blaming(file.name):
                reader = _FileReader(file, manifests)
                reader.read(progress)
                for why, what in reader.skipped():
                    skipped[why].append(what)
    for why, titles in sorted(skipped.items()):
        manifests.leave_out(titles, why)
    return manifests


class _FileReader:
    """Adds the documents of one file to the manifests."""

    def __init__(self, file: File, manifests: Manifests) -> None:
        self._file = file
        self._manifests = manifests
        self._warn = manifests.warnings.append
        self._redefined: list[str] = []
        self._unread: list[tuple[str, str, Document]] = []
        self._has_configuration = False
        self._has_pods = False
        self._spell_checker = SpellChecker()
        self._warnings_left = MOST_WARNINGS
        self._is_large = False

    def read(self, progress: Progress) -> None:
        name, data = self._file.name, self._file.read()
        if len(data) >= SLOW_YAML_BYTES and not is_json(data):
            self._warn(f"{name}: YAML of this size is slow to read; `kubectl get -o json` is many times faster")
        self._is_large = len(data) > _LARGE_BYTES
        empty = True
        for document in documents_in(name, data, progress, self._warn):
            if document.content is not None:
                empty = False
                for header, item in unlisted(document, progress):
                    self._take(header, item)
        if empty and not self._file.in_folder:
            self._warn(f"{name}: is empty")
        if self._redefined:
            self._warn(f"{name}: replaces an earlier, different {some_of(self._redefined)}")

    def skipped(self) -> Iterator[tuple[str, str]]:
        """Yields the reason and the title for each skipped object that might have had pods.

        Objects from a dump that includes pods are not reported, because whatever pods they have are in the dump.
        """
        for api_version, kind, document in self._unread:
            if not (self._has_pods and is_from_dump(document)):
                yield why_skipped(api_version, kind), f"{title_of(document, kind)} ({document.origin})"

    def _take(self, header: Header[Any], document: Document) -> None:
        if not header.kind:
            self._warn_within_limit(document.origin, keys_set_twice(document.content))
            self._take_kindless(document.parsed())
        elif is_config_map(header):
            self._take_config_map(document)
        elif header.api_version and (kind := kind_named(header.api_version, header.kind)):
            self._take_object(kind, header.api_version, document)
        elif not header.api_version and kinds_called(header.kind):
            raise InputError(f"{document.origin}: this {header.kind} has no apiVersion")
        elif not is_harmless(header.api_version or "", header.kind):
            self._unread.append((header.api_version or "", header.kind, document))

    def _take_config_map(self, document: Document) -> None:
        match document.parsed().content:
            case {"metadata": {"labels": {history.LABEL: _}}}:
                manifest = decode_manifest(history.HistoryMap, "v1", document, self._manifests.names)
                self._manifests.objects[history.HistoryMap, manifest.object.metadata.key] = manifest
            case _:
                self._manifests.configurations.add_config_map(document)

    def _take_kindless(self, document: Document) -> None:
        match document.content:
            case None:
                pass
            case {"apiVersion": _, "metadata": _}:
                raise InputError(f"{document.origin}: this object needs a kind and an apiVersion, both as text")
            case content if is_bare_configuration(content, was_named=not self._file.in_folder):
                if self._has_configuration:
                    self._warn(f"{document.origin}: skipped, as only a file's first configuration counts")
                else:
                    self._manifests.configurations.add_bare(document)
                self._has_configuration = True
            case _ if self._file.in_folder:
                self._warn(f"{document.origin}: skipped, as it is no Kubernetes object")
            case content if are_helm_values(content):
                self._manifests.configurations.add_helm_values(document)
            case _:
                raise InputError(f"{document.origin}: is no Kubernetes object: it has no kind")

    def _take_object(self, kind: type[Object], api_version: str, document: Document) -> None:
        manifest = decode_manifest(kind, api_version, document, self._manifests.names)
        key = (kind, manifest.object.metadata.key)
        earlier = self._manifests.objects.get(key)
        if earlier and earlier.object != manifest.object:
            self._redefined.append(f"{title(earlier.object)} ({earlier.origin})")
        self._manifests.objects[key] = manifest
        self._has_pods |= kind is Pod
        found = manifest.object
        is_dumped = bool(found.metadata.resource_version)
        # Bound pods are nearly all of a large dump. Searching them for mistakes would make reading about 70% slower.
        if self._is_large and is_dumped and isinstance(found, Pod) and found.spec.node_name:
            return
        self._warn_within_limit(document.origin, keys_set_twice(document.content))
        # People edit a dump to try something out, so it can have misspellings too. In a large dump, looking for them
        # is worth the time only in queues and groups.
        if not (self._is_large and is_dumped) or isinstance(found, Queue | PodGroup):
            content = document.parsed().content
            self._warn_within_limit(f"{document.origin}: {title(found)}", self._spell_checker.warnings(content, kind))

    def _warn_within_limit(self, place: str, warnings: Iterator[str]) -> None:
        """Gives the warnings until the file reaches its limit. They are lazy, so the search for more stops too."""
        for warning in islice(warnings, self._warnings_left):
            self._warn(f"{place}: {warning}")
            self._warnings_left -= 1


@lru_cache(maxsize=256)
def kind_named(api_version: str, name: str) -> type[Object] | None:
    """Returns the struct for a kind that Lahar reads, or None. Any version of its API group is accepted."""
    return _BY_NAME.get((api_group(api_version), name))


def kinds_called(name: str) -> list[type[Object]]:
    """Returns the kinds of this name that Lahar reads, in any API group and ignoring case."""
    return [kind for kind in READ_KINDS if kind.api.kind.lower() == name.lower()]


def is_harmless(api_version: str, name: str) -> bool:
    """Returns whether skipping such an object leaves a plan unchanged.

    The API group matters as well as the name, because another project's Service may well run pods.
    """
    group = api_group(api_version)
    return group in _HARMLESS_GROUPS or (name in _HARMLESS_KINDS and ("." not in group or group.endswith(".k8s.io")))


def why_skipped(api_version: str, name: str) -> str:
    written = f"{api_version:.100} {name:.100}".strip()
    namesakes = kinds_called(name)
    meant = [kind for kind in namesakes if api_group(kind.api.api_version) == api_group(api_version)] or namesakes
    if known := " and ".join(f"{kind.api.api_version} {kind.api.kind}" for kind in meant):
        return f"skipped, as Lahar reads {known}, not {written}"
    return f"skipped, with any pods that would come of it, as Lahar does not read {written}"
