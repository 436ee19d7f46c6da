"""Gives a job its title, which is the name that a person gave it, as in `job/sweep`.

A controller names a PodGroup after its workload's UID, which nobody knows by heart. Such a job is shown under the kind
and name of the workload, as kubectl writes them. Any other job is shown under its group's name. A title is for people
only: two jobs can share one, so programs go by the job's key.
"""

import re
from collections.abc import Mapping

from lahar.objects.meta import Metadata, OwnerReference
from lahar.objects.owners import is_volcano_job
from lahar.objects.podgroups import NAME_PREFIX

TEMPLATE_HASH = "pod-template-hash"

_TITLE = re.compile(r"[a-z0-9]{1,63}/[-a-z0-9.]{1,300}")
_TITLE_OF_A_GANG = re.compile(r"([^/]+/(?:jobset|leaderworkerset)/[^.]+)(\.[0-9]+)+")
_GANG_OF_A_SET = re.compile(r"(\.[0-9]+)*")


def title_of(name: str, group: Metadata | None, pod_labels: Mapping[str, str]) -> str:
    """Returns the title of the job with this name, given its group and the labels of any one of its pods."""
    owner = group.controller if group else None
    if owner is None or (suffix := _after_generated_name(name, owner)) is None:
        return name
    if owner.kind == "ReplicaSet" and TEMPLATE_HASH in pod_labels:
        owner = OwnerReference(kind="Deployment", name=owner.name.removesuffix(f"-{pod_labels[TEMPLATE_HASH]}"))
    title = title_of_workload(owner) + suffix
    # The API server does not check the name in an owner reference, so a tenant can write anything there.
    return title if _TITLE.fullmatch(title) else name


def title_of_workload(workload: OwnerReference) -> str:
    return f"{'vcjob' if is_volcano_job(workload) else workload.kind.lower()}/{workload.name}"


def without_gang(full_title: str) -> str:
    """Returns the title of the whole set, given that of one of its gangs. Any other title is returned as it is."""
    found = _TITLE_OF_A_GANG.fullmatch(full_title)
    return found[1] if found else full_title


def _after_generated_name(name: str, owner: OwnerReference) -> str | None:
    """Returns None unless a controller made up the name. The text tells the gangs of one set apart, as `.1` does."""
    if name in (f"{owner.name}-{owner.uid}", f"ray-{owner.name}-pg", f"spark-{owner.name}-pg"):
        return ""
    prefix = NAME_PREFIX + (owner.uid or f"{owner.kind.lower()}-{owner.name}")
    suffix = name.removeprefix(prefix)
    return suffix if name.startswith(prefix) and _GANG_OF_A_SET.fullmatch(suffix) else None
