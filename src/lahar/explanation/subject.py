"""Finds what a user means by a name: a PodGroup, a pod, or the workload that owns either."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from heapq import nlargest
from typing import NamedTuple

from lahar import limits
from lahar.manifests import InputError
from lahar.manifests.sets import owners_of
from lahar.manifests.workloads import Owner, Workload, api_group, owner_of
from lahar.objects import Metadata, Object, Pod, Unreadable
from lahar.objects.jobs import JobObjects, jobs_among
from lahar.objects.podgroups import group_behind, job_declared_by, job_key_of
from lahar.objects.titles import without_gang
from lahar.report.text import abridged

_SHORT_KINDS = {
    "pg": "podgroup",
    "po": "pod",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "vcjob": "job.batch.volcano.sh",
    "lws": "leaderworkerset",
    "sparkapp": "sparkapplication",
    "vj": "job.batch.volcano.sh",
}
_KINDS = re.compile(
    rf"(podgroup|pod|(cron|pytorch|tf|mpi|train|ray)?job|(job|replica|stateful|daemon|leaderworker)set|deployment"
    rf"|raycluster|sparkapplication)s?|{'|'.join(_SHORT_KINDS)}"
)
_MOST_NAMED = 8
_MOST_COMPARED = 200


class UnknownNameError(InputError):
    """Nothing has the name that the user typed."""


class Subject(NamedTuple):
    """The job, pod or workload that is to be explained. A workload is given only if it has no job."""

    job: str | None = None
    pod: Pod | None = None
    workload: Workload | None = None
    unreadable: Unreadable | None = None
    """This is given in place of `pod` for a pod that could not be read."""

    @property
    def title(self) -> str:
        """Returns a name that the user can type, and that means this subject and no other."""
        if named := self.pod or self.workload:
            return f"{named.api.kind.lower()}/{named.metadata.key}"
        return f"pod/{self.unreadable.metadata.key}" if self.unreadable else f"podgroup/{self.job}"


class _ObjectName(NamedTuple):
    """The full name of an object. A user may leave out the kind, the namespace or both."""

    kind: str
    group: str
    """This is the API group, such as `apps`."""
    namespace: str
    name: str

    def is_of_kind(self, typed: str) -> bool:
        kind, _, group = _SHORT_KINDS.get(typed.lower(), typed.lower()).partition(".")
        return kind in (self.kind.lower(), f"{self.kind.lower()}s") and group in ("", self.group)

    def answers_to(self, qualifiers: list[str]) -> bool:
        """Returns whether the parts that were typed before the name, a kind or a namespace or both, match."""
        match qualifiers:
            case [either]:
                return either == self.namespace or self.is_of_kind(either)
            case [kind, namespace] if namespace == self.namespace and self.is_of_kind(kind):
                return True
            case [namespace, kind]:
                return namespace == self.namespace and self.is_of_kind(kind)
        return not qualifiers


def namespace_in(typed: str) -> str | None:
    """Returns the namespace in a name, so that only that one need be read. It is the first part that is no kind."""
    qualifiers = typed.strip().split("/")[:-1]
    return next((each for each in qualifiers if "." not in each and not _KINDS.fullmatch(each.lower())), None)


def find_subject(
    typed: str,
    namespace: str | None,
    objects: Sequence[Object | Unreadable],
    workloads: Collection[Workload],
    preferred_namespace: str | None = None,
) -> Subject:
    """Returns what a name of the form `[KIND/][NAMESPACE/]NAME` means. Raises InputError unless that is one thing."""
    jobs = jobs_among(objects)
    meant = _candidates(typed, namespace, jobs, objects, workloads)
    meant = [each for each in meant if each.title.split("/")[1] == preferred_namespace] or meant
    # `job/x` can mean a Volcano Job too, and `jobset/x` each gang of the set, but a job with that title comes first.
    meant = [each for each in meant if each.job and _is_typed(jobs[each.job].full_title, typed)] or meant
    if len(meant) > 1:
        raise _ambiguous(typed, meant, jobs)
    return meant[0]


def find_jobs(typed: str, namespace: str, objects: Sequence[Object | Unreadable]) -> list[JobObjects]:
    """Returns the jobs of the one workload that a name means. A set or a Deployment can have several."""
    jobs = jobs_among(objects)
    meant = _candidates(typed, namespace, jobs, objects, [])
    by_workload: dict[str, list[JobObjects]] = {}
    for job in (jobs[each.job] for each in meant if each.job):
        by_workload.setdefault(without_gang(job.full_title), []).append(job)
    chosen = [title for title in by_workload if _is_typed(title, typed)] or list(by_workload)
    if not chosen:
        raise InputError(
            f"{meant[0].title} is in no PodGroup: it is another scheduler's, or has not been given one yet"
        )
    if len(chosen) > 1:
        raise _ambiguous(typed, meant, jobs)
    return by_workload[chosen[0]]


def _candidates(
    typed: str,
    namespace: str | None,
    jobs: Mapping[str, JobObjects],
    objects: Iterable[Object | Unreadable],
    workloads: Collection[Workload],
) -> list[Subject]:
    """Returns all that a name could mean. Raises InputError if that is nothing."""
    *qualifiers, name = typed.strip().split("/")
    known = _names(objects, workloads)
    for job in jobs.values():
        # No object has given the names of a workload without a group, or those of a set's further gangs.
        if (owner := job.owner) and ((title := job.full_title) != without_gang(title) or job.workload):
            titled = _ObjectName(owner.kind, api_group(owner.api_version), *title.split("/")[::2])
            known.setdefault(titled, []).append(Subject(job.key))
    meant = {
        subject.title: subject
        for each, subjects in known.items()
        if each.name == name and namespace in (None, each.namespace) and each.answers_to(qualifiers)
        for subject in subjects
    }
    if not meant:
        where = f" in namespace {namespace}" if namespace else ""
        raise UnknownNameError(
            f"no PodGroup, pod or workload{where} is called {typed!r:.300}{_suggestion(name, known)}"
        )
    # A pod may have the same name as its own group. That is not ambiguous: the name then means the group.
    whole = {subject.job for subject in meant.values() if subject.job and not subject.pod}
    titles = sorted(title for title, subject in meant.items() if not (subject.pod and subject.job in whole))
    # Groups of several kinds may share a name. Volcano's has no other, so the name that was typed means that one.
    if len(titles) > 1 and len({group_behind(title.partition("/")[2])[1].key for title in titles}) == 1:
        titles = [title for title in titles if title.endswith(f"/{name}")] or titles
    return [meant[title] for title in titles]


def _is_typed(full_title: str, typed: str) -> bool:
    """Says whether the user typed a title with its kind, as `lahar jobs` shows it, with or without the namespace."""
    namespace, *title = full_title.split("/")
    forms = (title, [namespace, *title], [*title[:1], namespace, *title[1:]])
    return len(title) > 1 and typed.strip().lower().split("/") in forms


def _ambiguous(typed: str, meant: Sequence[Subject], jobs: Mapping[str, JobObjects]) -> InputError:
    """Lists the candidates, each by a name that means no other."""
    titles = [jobs[each.job].full_title if each.job and not each.pod else "" for each in meant]
    uses = Counter(titles)
    names = [
        title if title.count("/") > 1 and uses[title] == 1 else each.title
        for title, each in zip(titles, meant, strict=True)
    ]
    return InputError(f"{typed!r} could mean {abridged(sorted(names), _MOST_NAMED)}: name one of these")


def _names(objects: Iterable[Object | Unreadable], workloads: Collection[Workload]) -> dict[_ObjectName, list[Subject]]:
    """Returns every name that a user could ask about, each with the subjects that it stands for."""
    known: dict[_ObjectName, list[Subject]] = {}
    # One pod stands for all those with the same job and owners. A pod that waits is preferred.
    pod_of_owner: dict[tuple[str | None, object], Pod] = {}
    for item in objects:
        meta = item.metadata
        if isinstance(item, Pod):
            job = job_key_of(item)
            known[_ObjectName("Pod", "", meta.namespace, meta.name)] = [Subject(job, item)]
            owner = (job or meta.namespace, meta.owner_references)
            if owner not in pod_of_owner or not item.spec.node_name:
                pod_of_owner[owner] = item
        elif isinstance(item, Unreadable) and item.kind is Pod:
            known[_ObjectName("Pod", "", meta.namespace, meta.name)] = [Subject(unreadable=item)]
        elif job := job_declared_by(item):
            for each in (*_group_names(job), *_owners(meta)):
                known.setdefault(each, []).append(Subject(job))
    for pod in pod_of_owner.values():
        # The pods of another scheduler have no group, so one of them stands for their workload.
        job = job_key_of(pod)
        for each in _group_names(job) if job else ():
            known.setdefault(each, []).append(Subject(job))
        for each in _owners(pod.metadata):
            known.setdefault(each, []).append(Subject(job, None if job else pod))
    for workload in workloads:
        of_delegate = known.get(_name_of(workload.delegate)) if workload.delegate else None
        known.setdefault(_name_of(workload.as_owner), of_delegate or [Subject(workload=workload)])
    return known


def _name_of(owner: Owner) -> _ObjectName:
    namespace, _, name = owner.key.partition("/")
    return _ObjectName(owner.kind, owner.group, namespace, name)


def _group_names(job: str) -> set[_ObjectName]:
    """Returns the name of the job's PodGroup, and the job's own name if that has a suffix."""
    kind, group = group_behind(job)
    names = (group.name, job.partition("/")[2])
    return {_ObjectName(kind.api.kind, api_group(kind.api.api_version), group.namespace, name) for name in names}


def _owners(meta: Metadata) -> Iterator[_ObjectName]:
    """Yields the names of an object's controller and of any Deployment, JobSet or LeaderWorkerSet behind that."""
    controller, owner = meta.controller, owner_of(meta)
    if controller and owner and controller.kind not in ("Pod", "Node"):
        yield _ObjectName(controller.kind, owner.group, meta.namespace, controller.name)
        yield from map(_name_of, owners_of(meta))


def _suggestion(name: str, known: Collection[_ObjectName]) -> str:
    """Returns the end of an error message, which lists the known names that are nearest to a mistyped one."""
    name = name[: limits.NAME_CHARACTERS].lower()
    # Comparing names is slow, so it is done only for those that share the most three-letter pieces with this one.
    parts = list({name[at : at + 3]: None for at in range(0, len(name), 2)})[:8]
    names = sorted({each.name for each in known})
    likely = nlargest(_MOST_COMPARED, names, key=lambda each: (sum(part in each for part in parts), -len(each)))
    nearest = get_close_matches(name, likely, cutoff=0.5)
    keys = sorted({(nearest.index(each.name), each.namespace) for each in known if each.name in nearest})
    if not keys:
        return ""
    return f"; the nearest: {abridged([f'{namespace}/{nearest[rank]}' for rank, namespace in keys], _MOST_NAMED)}"
